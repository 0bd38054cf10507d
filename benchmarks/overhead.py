"""What work on the host pays for the switch, for ``run`` and for a profile."""

from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sklearn_device_follow as sdf

from .timing import Version, Work, measure


@contextmanager
def _profiled():
    with sdf.config_context(offload_to="cpu"), sdf.profile():
        yield


BLOCKS = {
    "plain": nullcontext,
    "switch": partial(sdf.config_context, y_follows_X=True),
    "run": partial(sdf.config_context, offload_to="cpu"),
    "run --profile": _profiled,
}


def jobs(scale=1.0):
    """Return each piece of work by name. Each looks its methods up as it runs."""
    rng, n_rows = np.random.default_rng(0), max(100, int(2000 * scale))
    X = rng.normal(size=(n_rows, 8))
    y = (X[:, 0] + rng.normal(size=n_rows) > 0) * 1
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=rng.choice([*"abcde"], n_rows))
    columns = make_column_transformer(
        (OneHotEncoder(), ["shop"]), remainder=StandardScaler()
    )
    forest = make_pipeline(columns, RandomForestClassifier(60)).fit(frame, y)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), RidgeClassifier()),
        {"ridgeclassifier__alpha": [0.1, 1, 10]},
        cv=3,
    )
    linear = make_pipeline(StandardScaler(), Ridge()).fit(X, y)
    ridge, row, rows = linear[-1], frame[:1], frame[:200]
    return {
        "A forest's pipeline predicts one row": lambda: forest.predict(row),
        "Its permutation_importance, 200 rows": lambda: permutation_importance(
            forest, rows, y[:200], n_repeats=2
        ),
        "A search of a scaler and RidgeClassifier": lambda: search.fit(X, y),
        "Gradient boosting fits 200 rows": lambda: GradientBoostingRegressor().fit(
            X[:200], y[:200]
        ),
        "A scaler and Ridge predict one row": lambda: linear.predict(X[:1]),
        "Ridge alone predicts one row": lambda: ridge.predict(X[:1]),
    }


def ratios(scale, rounds):
    """Yield a header, and each job's time as a multiple of its time without us."""
    yield ["work", *BLOCKS]
    for name, run in jobs(scale).items():
        versions = {label: Version(run, block) for label, block in BLOCKS.items()}
        plain, *others = measure(Work(name, None, versions), rounds).values()
        cells = (f"{other['ratio']:.2f}x" for other in others)
        yield [name, f"{1e3 * plain['seconds']:.3g} ms", *cells]
