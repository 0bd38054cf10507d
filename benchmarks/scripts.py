"""Four whole scripts, as users write them. They know nothing of this library.

Run as a module, it runs the script that is named. ``times`` runs each plain, and under
the command ``run``.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline

from .heavy_cases import classes


def tables(scale):
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.impute import KNNImputer
    from sklearn.linear_model import Lasso, LinearRegression, RidgeCV
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rng, n_rows = np.random.default_rng(0), max(300, int(30_000 * scale))
    frame = pd.DataFrame(rng.normal(size=(n_rows, 50))).add_prefix("x")
    y = frame.to_numpy() @ rng.normal(size=50) + rng.normal(size=n_rows)
    numbers = list(frame)
    KNNImputer().fit_transform(
        frame.mask(rng.random(frame.shape) < 0.02)[: n_rows // 10]
    )
    frame["shop"] = rng.choice(list("abcdefghijklmnopqrst"), n_rows)
    columns = make_column_transformer(
        (StandardScaler(), numbers), (OneHotEncoder(sparse_output=False), ["shop"])
    )
    for model in (
        LinearRegression(),
        RidgeCV(),
        HistGradientBoostingRegressor(max_iter=40, random_state=0),
    ):
        print(cross_val_score(make_pipeline(columns, model), frame, y).mean().round(4))
    grid = {"lasso__alpha": np.logspace(-3, 0, 8)}
    print(
        GridSearchCV(make_pipeline(columns, Lasso()), grid).fit(frame, y).best_params_
    )


def embeddings(scale):
    from sklearn.cluster import HDBSCAN, KMeans
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.svm import SVC

    X, y = classes(max(300, int(4000 * scale)))
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    neighbors = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [5, 15, 45]}, cv=3)
    for model in LogisticRegression(), neighbors, SVC():
        print(round(model.fit(X_train, y_train).score(X_test, y_test), 4))
    print(KMeans(10, random_state=0).fit(X).n_iter_)
    print(HDBSCAN(copy=True).fit(X_train).labels_.max())


def text(scale):
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.naive_bayes import ComplementNB

    rng, n_rows = np.random.default_rng(0), max(300, int(15_000 * scale))
    y = rng.integers(6, size=n_rows)
    words = rng.zipf(1.3, (n_rows, 80)) % 20_000
    words += y[:, None] * (rng.random(words.shape) < 0.05) * 37
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    reduced = TruncatedSVD(50, random_state=0), LogisticRegression()
    for steps in (ComplementNB(),), (LogisticRegression(),), reduced:
        model = make_pipeline(TfidfVectorizer(), *steps)
        print(cross_val_score(model, texts, y, cv=3).mean().round(4))


def wide_data(scale):
    from sklearn.decomposition import PCA
    from sklearn.feature_selection import SelectKBest
    from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    X, y = classes(400, max(600, int(20_000 * scale)), 0.08, "float64")
    for steps in (
        (PCA(0.9), LogisticRegression()),
        (RidgeClassifierCV(),),
        (SelectKBest(k=500), SVC()),
    ):
        print(
            cross_val_score(make_pipeline(StandardScaler(), *steps), X, y)
            .mean()
            .round(4)
        )


GOALS = {"tables": 0.9, "embeddings": 0.75, "text": 1.0, "wide_data": 0.7}


def _timed(arguments):
    # An installed package has its bytecode.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    start, root = time.perf_counter(), Path(__file__).parents[1]
    output = subprocess.check_output([sys.executable, *arguments], cwd=root, env=env)
    return time.perf_counter() - start, output


def times(device, scale):
    """Yield a header, and each script's time from the start of Python to its end."""
    yield ["script", "plain", "under run", "same output", "goal"]
    for name, goal in GOALS.items():
        script = ["-m", __spec__.name, name, str(scale)]
        launcher = ["-m", "sklearn_device_follow", "run", f"--device={device.type}"]
        rounds = [
            (_timed(script), _timed([*launcher, *script]))
            for _ in range(3 if scale >= 1 else 1)
        ]
        (plain, expected), (ours, output) = map(min, zip(*rounds, strict=True))
        verdict = f"{goal}x {'met' if ours <= goal * plain else 'missed'}"
        is_same = "yes" if output == expected else "no"
        yield [
            name.replace("_", " "),
            f"{plain:.3g} s",
            f"{ours / plain:.2f}x",
            is_same,
            verdict,
        ]


if __name__ == "__main__":
    globals()[sys.argv[1]](float(sys.argv[2]))
