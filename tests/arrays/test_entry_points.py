"""Another package can add a back end."""

import textwrap

from tests.helpers import ROOT, run_python

BACKEND = """
    import farlib
    from sklearn_device_follow import Backend

    class Far(Backend):
        def device_name(self, device):
            return "near" if device == farlib.Device(True) else "far"

        def dtypes(self, device):
            return super().dtypes(device) - {"float64"}

    BACKEND = Far("farlib", farlib)
"""
ENTRY_POINTS = """
    [sklearn_device_follow.backends]
    farlib = far_backend:BACKEND
    broken = far_backend:Far
    absent = no_such_module:BACKEND
"""


def test_a_back_end_from_an_entry_point(tmp_path):
    files = {
        "farlib.py": (ROOT / "tests/arrays/stranger.py").read_text(),
        "far_backend.py": BACKEND,
        "far-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: far\nVersion: 1\n",
        "far-1.dist-info/entry_points.txt": ENTRY_POINTS,
    }
    (tmp_path / "far-1.dist-info").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(textwrap.dedent(text))
    source = """
        import pickle, sys
        sys.path.append(sys.argv[1])
        import sklearn_device_follow as sdf

        with sdf.record_transfers():
            assert "far_backend" not in sys.modules
        import farlib
        X = farlib.asarray([1], device=farlib.Device(False))
        y = sdf.move_to(X, [0.5])
        print(pickle.loads(pickle.dumps(sdf.placement_of(y))), y.dtype)
        for name in "broken", "absent":
            try:
                sdf.Placement(name)
            except (TypeError, ImportError) as error:
                print(error)
    """
    works, broken, absent = run_python(source, tmp_path).splitlines()
    assert works == "farlib/far float32"
    assert "must be an instance of Backend" in broken
    assert absent.endswith("'no_such_module'). Mend or uninstall far.")
