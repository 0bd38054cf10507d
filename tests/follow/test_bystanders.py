"""A user's classes, processes and notebook work as if we were not installed."""

import os
import subprocess
import sys
import textwrap

import cloudpickle
import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin

from tests.helpers import need, run_python, since

pytestmark = pytest.mark.slow


def run_script(folder, source, *options):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "sklearn_device_follow", "run", *options, script]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_class_that_is_pickled_by_value_holds_nothing_of_ours(following):
    class Doubler(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            return self

        def transform(self, X):
            return 2 * X

    stored = cloudpickle.dumps(Doubler())
    assert b"sklearn_device_follow" not in stored
    assert cloudpickle.loads(stored).fit_transform(np.ones(1)) == 2


def test_a_script_sends_its_own_classes_to_workers_and_back(tmp_path):
    source = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        import numpy as np
        from sklearn.base import BaseEstimator, TransformerMixin
        from sklearn.linear_model import Ridge
        from sklearn.model_selection import cross_val_score
        from sklearn.pipeline import make_pipeline

        class Doubler(TransformerMixin, BaseEstimator):
            def fit(self, X, y=None):
                return self
            def transform(self, X):
                return 2 * X

        def make():
            return Doubler()

        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(1, context) as pool:
                step = pool.submit(make).result()
            X = np.random.default_rng(0).normal(size=(60, 2))
            scores = cross_val_score(make_pipeline(step, Ridge()), X, X[:, 0], n_jobs=2)
            print(type(step) is Doubler, scores.min() > 0.99)
    """
    assert run_script(tmp_path, source, "--device", "strict-device1") == "True True"


@since("1.9", "offloading")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="os.fork is missing")
@pytest.mark.parametrize("device", ["torch-cpu", "jax-cpu0"])
def test_a_forked_child_runs_on_the_host(device):
    need(device)
    source = """
        import multiprocessing, pickle, sys, warnings
        import numpy as np
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import make_pipeline
        import sklearn_device_follow as sdf
        from sklearn_device_follow.testing import get_device

        warnings.simplefilter("ignore")
        place = get_device(sys.argv[1])
        if place.namespace == "torch":
            sys.modules["torch"].set_num_threads(2)
        X = np.random.default_rng(0).normal(size=(50_000, 20))

        def fit(stored):
            assert pickle.loads(stored) is place
            with sdf.profile() as report:
                Ridge().fit(X, X[:, 0])
                make_pipeline(sdf.MoveTo(place), Ridge()).fit(X, X[:, 0])
            return sorted({row.placement.namespace for row in report})

        sdf.set_config(offload_to=place, offload_min_bytes=0)
        print(fit(pickle.dumps(place)) == [place.namespace])
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(fit, [pickle.dumps(place)]).get(30))
    """
    assert run_python(source, device).split() == ["True", "['numpy']"]


def test_a_worker_keeps_its_environment():
    need("torch-cpu")
    source = """
        import os, joblib, numpy as np, scipy.stats, torch
        from sklearn.pipeline import make_union
        from sklearn.preprocessing import MinMaxScaler, StandardScaler
        import sklearn_device_follow as sdf

        os.environ.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)  # which dev.py sets
        with sdf.config_context(y_follows_X=True):
            union = make_union(StandardScaler(), MinMaxScaler(), n_jobs=2)
            union.fit_transform(torch.rand(20, 3))

        def later():
            ours = [k for k in os.environ if k.startswith(("SCIPY_AR", "XLA_PYTHON"))]
            masked = np.ma.array([1, 4, 9], mask=[0, 0, 1])
            return ours, float(scipy.stats.gmean(masked))

        print(joblib.Parallel(2)([joblib.delayed(later)()]))
    """
    assert run_python(source) == "[([], 2.0)]"


def test_autoreload_runs_the_edited_method(tmp_path):
    pytest.importorskip("IPython")
    source = """
        import os, pathlib, sys, time
        from IPython.core.interactiveshell import InteractiveShell

        module = pathlib.Path(sys.argv[1], "steps.py")

        def write(factor):
            module.write_text(
                "from sklearn.base import BaseEstimator\\n"
                "class Times(BaseEstimator):\\n"
                "    def predict(self, X):\\n"
                f"        return {factor} * X\\n"
            )
            os.utime(module, (time.time() + factor,) * 2)

        sys.path.insert(0, sys.argv[1])
        write(2)
        shell = InteractiveShell.instance()
        for cell in (
            "%load_ext autoreload",
            "%autoreload 2",
            "import sklearn_device_follow as sdf",
            "sdf.set_config(offload_to='strict-device1')",
            "from steps import Times",
            "old = Times(); print(old.predict(1))",
        ):
            shell.run_cell(cell).raise_error()
        write(3)
        shell.run_cell("print(old.predict(1), Times().predict(1))").raise_error()
    """
    assert run_python(source, tmp_path).split() == ["2", "3", "3"]


def test_a_worker_imports_no_module_for_the_sake_of_a_declaration(tmp_path):
    (tmp_path / "late.py").write_text(
        "from sklearn.linear_model import Ridge\nclass Late(Ridge): pass"
    )
    source = """
        import sys, joblib, sklearn_device_follow as sdf

        def job():
            return joblib.Parallel(2)([joblib.delayed(abs)(-1)] * 2)

        def placement(folder):
            sys.path.append(folder)
            X = sdf.move_to(sdf.Placement("array_api_strict", "device1"), [[0.0]] * 9)
            return str(sdf.explain(__import__("late").Late(), X)[0].placement)

        job()  # the workers start, and so never learn of the folder
        sys.path.append(sys.argv[1])
        sdf.register_estimator(__import__("late").Late, runs_on="host")
        sdf.set_config(y_follows_X=True)
        print(job(), joblib.Parallel(2)([joblib.delayed(placement)(sys.argv[1])]))
    """
    assert run_python(source, tmp_path) == "[1, 1] ['numpy/cpu']"
