"""Optuna runs its trials in threads of its own."""

import pytest
from sklearn.linear_model import HuberRegressor, Ridge
from sklearn.model_selection import cross_val_score

import sklearn_device_follow as sdf
from tests.helpers import regression

pytestmark = pytest.mark.slow

X, Y, _ = regression()
ALPHAS = [0.1, 1.0, 10.0, 100.0]


def tuned(make, data):
    optuna = pytest.importorskip("optuna")

    def objective(trial):
        return cross_val_score(make(ALPHAS[trial.number]), data, Y, cv=2).mean()

    study = optuna.create_study()
    study.optimize(objective, n_trials=len(ALPHAS), n_jobs=2)
    return [trial.value for trial in study.trials]


def ridge(alpha):
    return Ridge(alpha, solver="svd")


def test_trials_follow_X_and_are_recorded(place):
    data = sdf.move_to(place, X)
    with (
        sdf.config_context(y_follows_X=True, host_fallback="raise", all_threads=True),
        sdf.record_transfers(all_threads=True) as log,
        sdf.profile(all_threads=True) as report,
    ):
        scores = tuned(ridge, data)
    assert scores == pytest.approx(tuned(ridge, X))
    fits = [row.placement for row in report if row.method == "fit"]
    assert fits == [place] * 2 * len(ALPHAS)
    assert [t.name for t in log].count("y") == len(fits)


def test_a_fallback_is_refused(place):
    with pytest.raises(sdf.DeviceTransferError, match="HuberRegressor cannot run"):
        with sdf.config_context(host_fallback="raise", all_threads=True):
            tuned(
                lambda a: sdf.FollowXTransformer(HuberRegressor(alpha=a)),
                sdf.move_to(place, X),
            )


def test_a_transfer_is_forbidden(place):
    data = sdf.move_to(place, X)
    with pytest.raises(sdf.DeviceTransferError, match="forbid_transfers"):
        with sdf.forbid_transfers(all_threads=True):
            tuned(lambda alpha: sdf.FollowXTransformer(ridge(alpha)), data)
