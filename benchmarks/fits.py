"""Fits on a device: their time against scikit-learn's, their operators and waits."""

import json
import subprocess
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import (
    LinearDiscriminantAnalysis,
    QuadraticDiscriminantAnalysis,
)
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator, get_device

from . import fit_cases, timing
from .work import RNG, switch, waiter


def times(device, scale, rounds, intelex=None):
    """Yield a header, and each fit's time on a tensor as a multiple of NumPy's.

    ``intelex`` is the Python of an environment that has scikit-learn-intelex.
    """
    peer = {}
    if intelex:
        command = [intelex, "-m", fit_cases.__name__, str(scale), str(rounds)]
        output = subprocess.check_output(command, cwd=Path(__file__).parents[1])
        peer = json.loads(output.splitlines()[-1])
    yield ["fit", "on NumPy", "ours", "intelex", "goal"]
    for name, goal, model, X, y in fit_cases.cases(scale):
        tensor = sdf.move_to(sdf.Placement("torch", device), X)
        versions = {
            "hand": fit_cases.fitter(model, X, y),
            "ours": timing.Version(fit_cases.fitter(model, tensor, y), switch),
        }
        limits = fit_cases.MAX_ROUNDS, fit_cases.PAUSE * min(scale, 1)
        work = timing.Work(name, goal, versions, waiter(device), *limits)
        results = timing.measure(work, rounds)
        ratio = results["ours"]["ratio"]
        yield [
            name,
            f"{results['hand']['seconds']:.3g} s",
            f"{ratio:.2f}x",
            f"{peer[name]:.2f}x" if name in peer else "",
            f"{goal}x {'met' if ratio <= goal else 'missed'}",
        ]


def operators(scale):
    """Yield a header, and each fit's operators and waits on the simulator."""
    place, rows = get_device("sim-0"), max(1000, int(5000 * scale))
    models = [
        *(StandardScaler(), MinMaxScaler(), RobustScaler(), SelectKBest()),
        *(LinearRegression(), Ridge(), Lasso(), LassoCV(), RidgeCV()),
        *(PCA(10), TruncatedSVD(10), LedoitWolf(), GaussianNB()),
        *(LinearDiscriminantAnalysis(), QuadraticDiscriminantAnalysis()),
        KMeans(8, max_iter=10, tol=0, random_state=0),
    ]
    sizes = rows, 10 * rows
    yield [
        "fit",
        *(f"{what}, {n:.0e}" for what in ("operators", "waits") for n in sizes),
    ]
    data = [(sdf.move_to(place, RNG.random((n, 100))), np.arange(n) % 3) for n in sizes]
    for model in models:
        counts = []
        for X, y in data:
            with switch(), SimulatedAccelerator() as sim:
                clone(model).fit(X, y)
            counts.append((sim.n_operators, sim.n_syncs))
        yield [str(model), *(str(count) for count in np.transpose(counts).flat)]
