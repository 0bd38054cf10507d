"""Each limit that we list is one that scikit-learn has."""

import numpy as np
import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._sklearn_compat import dispatch
from sklearn_device_follow._follow._sklearn_compat.runtime import RELEASE
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.follow.catalogue import build, data_for
from tests.helpers import need, need_device_code

pytestmark = pytest.mark.filterwarnings("ignore")

# Parameters that, between them, meet the condition of every limit.
VARIANTS = [
    {},
    {"init_params": "random"},
    {"solver": "lsqr"},
    {"svd_solver": "full", "n_components": 2},
    {"solver": "newton-cg"},
    {"order": "F"},
    {"store_cv_results": True},
    {"gcv_mode": "svd"},
    {"cv": 3},
]
CASES = [
    pytest.param(name, limit, id=f"{name}-{limit.need}")
    for name, listed in dispatch.LIMITS.items()
    for limit in listed
    if limit.when is not dispatch._since_1_10 or limit.when({}, ())
]


def run(estimator, methods, place):
    X, y, _ = data_for(estimator)
    data = sdf.move_to(place, X, y)
    with sdf.config_context(array_api_dispatch=True):
        estimator.fit(*data[: 1 + (y is not None)])
        for method in sorted(methods & {"transform", "score_samples"}):
            getattr(estimator, method)(data[0])


@pytest.mark.parametrize(("name", "limit"), CASES)
def test_scikit_learn_fails_without_what_it_needs(name, limit):
    need_device_code(build(name))
    if RELEASE < (1, 9) and name.endswith("CV") and limit.need == "eigh":
        pytest.skip("scikit-learn 1.9 is the first to use eigh on a tall X")
    shape = np.shape(data_for(build(name))[0])
    for changes in VARIANTS:
        estimator = build(name)
        if changes.keys() <= estimator.get_params().keys():
            parameters = estimator.set_params(**changes).get_params()
            if limit.when(parameters, shape) and (changes or name != "GaussianMixture"):
                break
    else:
        pytest.fail("No variant meets the limit's condition.")
    if limit.need in (dispatch.NUMPY, dispatch.WRITES):
        place = need("jax-cpu1" if limit.need == dispatch.WRITES else "strict-device1")
        with pytest.raises((IndexError, RuntimeError, TypeError, ValueError)):
            run(estimator, limit.methods, place)
    else:
        place = need("sim-0")
        with SimulatedAccelerator(missing_operators=[limit.need]):
            with pytest.raises((NotImplementedError, ValueError), match=limit.need):
                run(estimator, limit.methods, place)
