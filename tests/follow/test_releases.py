"""What happens with a scikit-learn that the accelerator has not been tested with."""

import pytest

from tests.helpers import need, run_python

SCRIPT = """
import sys, warnings
import sklearn.linear_model
sklearn.__version__ = sys.argv[1]
import sklearn_device_follow as sdf

warnings.simplefilter("error")
place = sdf.Placement("array_api_strict", "device1")
X, y = sdf.move_to(place, [[0.0], [1.0], [3.0]]), [0.0, 1.0, 3.0]
with warnings.catch_warnings(record=True, action="always") as caught:
    for _ in range(2):
        with sdf.config_context(y_follows_X=True):
            ridge = sklearn.linear_model.Ridge(solver="svd").fit(X, y)
assert sdf.placement_of(ridge.coef_) is place
print(len(caught), *(warning.message for warning in caught))
print(sdf.explain(sklearn.linear_model.Lasso(), X, y)[0].reason)
with sdf.config_context(offload_to="cpu", offload_min_bytes=0), sdf.profile() as report:
    sklearn.linear_model.Lasso().fit([[0.0], [1.0], [3.0]], y)
print(report[0].placement, report[0].reason)
assert not any("_accelerate." in name for name in sys.modules)
"""


@pytest.mark.parametrize(("release", "n_warnings"), [("1.8.0", 0), ("1.99.dev0", 1)])
def test_following_works_and_each_reason_names_the_release(release, n_warnings):
    need("strict-device1")
    warned, explained, profiled = run_python(SCRIPT, release).splitlines()
    assert warned.startswith(str(n_warnings))
    assert warned.count(release) == n_warnings
    assert release in explained
    assert profiled.startswith("numpy/cpu")
    assert release in profiled


@pytest.mark.parametrize("release", ["1.8.0", "1.99.0"])
def test_run_says_so_once(release):
    printed = run_python(
        """
        import runpy, sys
        import sklearn
        sklearn.__version__ = sys.argv.pop()
        sys.stderr = sys.stdout
        script = "from sklearn.svm import SVC; SVC().fit([[0], [1]], [0, 1]); print(1)"
        sys.argv[1:] = "run", "--min-bytes", "0", "-c", script
        runpy.run_module("sklearn_device_follow", run_name="__main__")
        """,
        release,
    )
    said, result = printed.splitlines()
    assert (said.count(release), result) == (1, "1")
