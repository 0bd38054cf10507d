"""Fit a support vector machine with libsvm, on a kernel that the device computes."""

import copy
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._operations import Array
from ..._arrays._placement import HOST, compiles_shapes, shares_host_memory
from ._batches import Batches
from ._kernel_functions import KernelFunction
from ._resources._memory import reserved_for_threads, room
from ._resources._threads import count_workers, on_threads
from ._resources._trial import MOST_SHARE, is_optional
from ._sklearn_fits import with_methods
from ._solving import fit_on_host
from ._summaries._class_pairs import ClassKernels
from ._summaries._pairs import kernel_matrix
from ._work import Size

_FEWEST_TRIED = 128  # rows
_FEWEST_IN_CLASS = 150  # with fewer rows, starting each pair takes longer than it saves


class _Problem(NamedTuple):
    """What scikit-learn gives libsvm."""

    rows: Array
    y: Array  # for a classifier, each row's position in classes_
    weights: Array  # empty if there are none
    solver: int
    kernel: str
    seed: int

    def of_rows(self, chosen: Array) -> "_Problem":
        weights = self.weights[chosen] if len(self.weights) else self.weights
        return self._replace(rows=self.rows[chosen], y=self.y[chosen], weights=weights)

    def on_kernel(self, matrix: Array) -> "_Problem":
        return self._replace(rows=matrix, kernel="precomputed")


def bytes_of_matrix(svm: Any, size: Size) -> float:
    """Return the size of the kernel of two classes, if all are equally large."""
    return 8 * (size.n_rows * min(1, 2 / max(size.n_targets, 1))) ** 2


def fit_svm(svm: Any, X: Batches, y: Any, sample_weight: Any = None) -> None:
    """Run scikit-learn's fit, and give its libsvm the kernel."""
    libsvm = svm._dense_fit

    def dense_fit(*arguments: Any, random_seed: int) -> None:
        given = _Problem(*arguments, random_seed)  # type: ignore[call-arg]
        # libsvm drops the rows that have no weight, and then numbers the others.
        kept = np.flatnonzero(given.weights > 0)
        drops = len(kept) < len(given.weights)
        problem = given.of_rows(kept) if drops else given
        classes = np.arange(len(getattr(svm, "classes_", ())))
        members = [np.flatnonzero(problem.y == label) for label in classes]
        is_whole = len(problem.y) and all(map(len, members))
        if not is_whole or _is_easy(svm, X, problem, members):
            libsvm(*given)
            return
        source = X.with_rows(problem.rows) if drops else X
        kernel = KernelFunction.of(svm, svm._gamma, X.shape[1])
        held = bytes_of_matrix(
            svm, Size(X.shape[0], X.shape[1], n_targets=len(members) or 1)
        )
        if _has_pairs(svm, source, members):
            _fit_pairs(svm, source, problem, members, kernel, held)
        else:
            with reserved_for_threads(8 * len(problem.y) ** 2, 1, held):
                libsvm(*problem.on_kernel(kernel_matrix(source, problem.rows, kernel)))
        svm.support_vectors_ = problem.rows[svm.support_]

    with with_methods(svm, _dense_fit=dense_fit):
        fit_on_host(svm, X, y, sample_weight)


def _solved(svm: Any, problem: _Problem, **parameters: Any) -> Any:
    """Return a copy of a half-fitted model that libsvm has fitted, with no warning."""
    part = copy.copy(svm)
    vars(part).update(parameters, _warn_from_fit_status=lambda: None)
    if hasattr(svm, "classes_"):
        part.class_weight_ = svm.class_weight_[np.unique(problem.y).astype(int)]
        problem = problem._replace(y=np.unique(problem.y, return_inverse=True)[1] * 1.0)
    type(svm)._dense_fit(part, *problem)
    return part


def _has_pairs(svm: Any, X: Batches, members: list[Array]) -> bool:
    """Tell whether to solve each pair of classes on a matrix of its own."""
    # For probabilities, the pairs share a random generator.
    if len(members) < 3 or svm._effective_probability or svm.verbose:
        return False
    n_rows = X.shape[0]
    is_large = n_rows >= _FEWEST_IN_CLASS * len(members) or 16 * n_rows**2 > room()
    return is_large and X.batch_size >= n_rows and not compiles_shapes(X.place)


def _fit_pairs(
    svm: Any,
    X: Batches,
    problem: _Problem,
    members: list[Array],
    kernel: KernelFunction,
    held: float,
) -> None:
    """Set the attributes that libsvm would, from its solutions for each pair."""
    pairs = list(itertools.combinations(range(len(members)), 2))
    labels = problem._replace(rows=np.empty((len(problem.y), 0)))
    largest = sum(sorted(map(len, members))[-2:])

    def solve(i: int, j: int, make_matrix: Callable[[], Array]) -> tuple[Array, Any]:
        both = np.concatenate([members[i], members[j]])
        pair = labels.of_rows(both).on_kernel(make_matrix())
        part = _solved(svm, pair, cache_size=svm.cache_size / n_workers)
        return both[part.support_], part

    with (
        reserved_for_threads(8 * largest**2, count_workers(HOST), held) as n_workers,
        np.errstate(all="ignore"),
    ):
        kernels = ClassKernels(X, problem.rows, members, kernel)
        kernels.prepare()
        tasks = (partial(solve, *pair, kernels.matrix_maker(*pair)) for pair in pairs)
        supports, parts = zip(*on_threads(tasks, n_workers), strict=True)

    # The support vectors are in the order of their classes. Each has a coefficient for
    # each class but its own.
    in_order = np.concatenate(members)
    support = in_order[np.isin(in_order, np.concatenate(supports))]
    columns = np.zeros(len(in_order), np.intp)
    columns[support] = np.arange(len(support))
    svm.support_ = support.astype(np.int32)
    counts = np.bincount(problem.y[support].astype(int), minlength=len(members))
    svm._n_support = counts.astype(np.int32)
    svm.dual_coef_ = np.zeros((len(members) - 1, len(support)))
    for (i, j), rows, part in zip(pairs, supports, parts, strict=True):
        others = np.where(problem.y[rows] == i, j - 1, i)
        svm.dual_coef_[others, columns[rows]] = part.dual_coef_[0]
    for name in "intercept_", "_probA", "_probB", "_num_iter":
        setattr(svm, name, np.concatenate([getattr(part, name) for part in parts]))
    svm.fit_status_ = max(part.fit_status_ for part in parts)
    svm._warn_from_fit_status()


def _is_easy(svm: Any, X: Batches, problem: _Problem, members: list[Array]) -> bool:
    """Tell whether offloading would compute a kernel of which libsvm needs little.

    For each pair of classes, libsvm computes about the rows of the support vectors, and
    at most two in each iteration. We extrapolate their share from fits on two samples.
    """
    n_rows, d = problem.rows.shape
    if not is_optional():
        return False
    n_classes = max(len(members), 2)
    in_pair = n_rows * 2 / n_classes
    # The times for each value of a pair's kernel, as in `Work`.
    theirs = 30 + 0.3 * d
    ours = 14 + 0.05 * d * shares_host_memory(X.place) + 1e7 / n_rows**2
    enough = ours / theirs / MOST_SHARE
    least = getattr(svm, "nu", 0) if svm._impl in ("nu_svc", "one_class") else 0
    if least >= enough or enough > 1:
        return bool(enough > 1)
    if 0 <= svm.max_iter < (enough - least) * in_pair / 2:
        return True
    if n_rows < 4 * _FEWEST_TRIED:
        return False
    count = max(_FEWEST_TRIED, n_rows // 24)
    small, large = (_share_of_rows(svm, problem, n) for n in (count // 2, count))
    return bool(
        large * min(large / (small or 1), 1) ** math.log2(n_rows / count) < enough
    )


def _share_of_rows(svm: Any, problem: _Problem, n_rows: int) -> float:
    """Fit some rows, and return the share of support vectors in a pair of classes."""
    positions = np.linspace(0, len(problem.y) - 1, n_rows).astype(int)
    sample = problem.of_rows(np.argsort(problem.y, kind="stable")[positions])
    options = {"verbose": 0, "_effective_probability": False, "max_iter": 5 * n_rows}
    try:
        coef = _solved(svm, sample, **options).dual_coef_
    except ValueError:  # the sample has one class, or too few rows of one for nu
        return 0
    return np.count_nonzero(coef) / (max(len(coef), 1) * n_rows)
