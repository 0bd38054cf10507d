"""A triangular factor of X, with the targets projected onto it.

A *factor* is a small matrix R for which ``R.T @ R`` is the Gram matrix ``X.T @ X``.
Least squares on R gives the coefficients of least squares on X.

The device only multiplies matrices, which every device does quickly. A Gram matrix
squares the condition number. Where that is seen to cost digits, the batch is rotated
onto the eigenvectors just found, and its Gram matrix is taken again. As in Cholesky QR
done twice, the factor is then as accurate as that of a Householder QR.
"""

import enum
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ...._arrays._operations import Array, sum_rows
from ...._arrays._placement import locate
from ...._follow.interface import PrecisionError
from .._batches import Batches
from .._precision import ROUNDING, TOLERANCE
from .._resources._threads import threads_for
from ._blocks import (
    Batch,
    Block,
    Group,
    all_finite,
    cached,
    centre,
    download,
    each_batch,
    is_narrowed,
    overflow,
    require_resolution,
    shares_of,
)

# Up to these condition numbers, a Gram matrix keeps nine digits, or four in float32.
_SAFE_CONDITION = {"float64": 1e7, "float32": 1e3}
_EPS = float(np.finfo(np.float64).eps)
NO_SMALLER = "X has too few rows for its number of columns"


class Accuracy(enum.Enum):
    """What a solver needs of the factor."""

    GRAM = enum.auto()  # no more than a Gram matrix in float64 holds
    COLUMNS = enum.auto()  # the small singular values of X too
    RESIDUALS = enum.auto()  # and the small residuals of y


class Factor(NamedTuple):
    """Some weighted rows of ``[X y]``, as far as their means and products go.

    ``root.T @ root`` has the weighted sums of products of the deviations from the mean.
    Those of two different targets are not kept, so that its size is linear in them.
    """

    weight: float
    mean: Array
    root: Array
    n_targets: int = 0

    @classmethod
    def merge(cls, pieces: Sequence["Factor"]) -> "Factor":
        """Return the factor of all the rows of several pieces."""
        weights = np.array([piece.weight for piece in pieces])
        means = np.array([piece.mean for piece in pieces])
        weight, origin = float(weights.sum()), means[weights.argmax()]
        mean = origin + weights / (weight or 1) @ (means - origin)
        between = np.sqrt(weights)[:, None] * (means - mean)
        root = np.vstack([*(piece.root for piece in pieces), between])
        n_targets = pieces[0].n_targets
        return cls(weight, mean, triangular(root, n_targets), n_targets)

    def covariance(self) -> Array:
        """Return the covariance matrix, with no correction for bias."""
        return self.root.T @ self.root / self.weight

    def about_zero(self) -> "Factor":
        """Return the factor of the deviations from zero, for a fit with no centring."""
        root = np.vstack([self.root, math.sqrt(self.weight) * self.mean])
        root = triangular(root, self.n_targets)
        return self._replace(mean=np.zeros_like(self.mean), root=root)

    @property
    def n_rows(self) -> int:
        """The number of ``rows``."""
        return 2 * (len(self.mean) - max(self.n_targets - 1, 0))

    def rows(self, weight: float | None = None) -> Array:
        """Return a few centred rows whose Gram matrix is ``weight`` covariances.

        By default it is the data's. With ``n_rows``, they have the data's covariance.
        """
        half = np.zeros((self.n_rows // 2, len(self.mean)))
        share = 1.0 if weight is None else weight / self.weight
        half[: len(self.root)] = self.root * math.sqrt(share / 2)
        return np.vstack([half, -half])

    def check_conditioning_for_float32(
        self, X: Batches, ridge: float = 0.0, cutoff: float = 0.0, centred: bool = True
    ) -> None:
        """Raise if rounding X to float32 would change a least-squares solution.

        The solver adds ``ridge`` to the squared singular values, and drops those under
        ``cutoff`` times the largest.
        """
        if not is_narrowed(X):
            return
        k = X.shape[1]
        about_zero = self.about_zero().root[:, :k]
        root = self.root[:, :k] if centred else about_zero
        varies = root.any(axis=0)
        _, values, directions = np.linalg.svd(root[:, varies], full_matrices=False)
        sizes = np.linalg.norm(about_zero[:, varies], axis=0)
        noise = ROUNDING * np.linalg.norm(directions * sizes, axis=1)
        is_dropped = values + 4 * noise < cutoff * values.max(initial=0)
        if not np.all(is_dropped | (noise <= TOLERANCE * np.sqrt(values**2 + ridge))):
            raise PrecisionError(
                "X's columns are too nearly collinear for float32",
                "Regularise the model, or use float64 on a device that has it.",
            )


def triangular(rows: Array, n_targets: int = 0) -> Array:
    """Return a factor's root: a row for each column of X, and one for the targets."""
    k = rows.shape[1] - n_targets
    if len(rows) <= k + bool(n_targets):
        return rows
    with threads_for(rows.size):
        if n_targets <= 1:
            return np.linalg.qr(rows, "r")
        basis, root = np.linalg.qr(rows[:, :k])
        explained = basis.T @ rows[:, k:]
        residuals = np.linalg.norm(rows[:, k:] - basis @ explained, axis=0)
    return np.block([[root, explained], [np.zeros(k), residuals]])


@cached
def factors(
    X: Batches,
    y: Array | None = None,
    weights: Array | None = None,
    groups: Sequence[Group] = (None,),
    accuracy: Accuracy = Accuracy.COLUMNS,
    pooled: bool = False,
    joint: bool = False,
) -> list[Factor]:
    """Return the factor of each group of rows. ``y`` has a column for each target.

    If they are ``pooled``, only the sum of the groups' Gram matrices is right. One
    matrix then leaves the device, and not one for each group. With ``joint``, the
    targets count as further columns of X, so that their own products are kept too.
    """
    y = np.empty((X.shape[0], 0)) if y is None else y
    k, width, n_targets = X.shape[1], X.shape[1] + y.shape[1], y.shape[1] * (not joint)
    empty = np.empty((0, width))
    merged = [Factor(0.0, np.zeros(width), empty, n_targets) for _ in groups]
    if X.shape[0] <= merged[0].n_rows // 2 * (1 if pooled else len(groups)):
        raise PrecisionError(NO_SMALLER, "Use more rows.")
    for batch in each_batch(X):
        sweep = _Sweep(batch, y, weights, groups, pooled, joint)
        roots = sweep.roots(accuracy)
        for group, means in sweep.means.items():
            pieces = [Factor(weight, mean, empty) for weight, mean in means]
            pieces[0] = pieces[0]._replace(root=roots.pop(sweep.slot(group), empty))
            merged[group] = Factor.merge([merged[group], *pieces])
        del batch, sweep  # to make room for the next batch
    weight = sum(factor.weight for factor in merged)
    centres = np.array([factor.mean[:k] for factor in merged if factor.weight])
    squares = sum(np.sum(factor.root[:, :k] ** 2, axis=0) for factor in merged)
    if not all_finite([squares]):
        raise overflow()
    spread = np.sqrt(squares / weight + np.ptp(centres, axis=0) ** 2 / 4)
    require_resolution(X, centres.mean(axis=0), spread)
    return merged


class _Basis(NamedTuple):
    """Other coordinates: X becomes ``X @ forward``, and y becomes ``y - X @ coef``."""

    forward: Array
    inverse: Array
    coef: Array


class _Products(NamedTuple):
    """The sums of products of the deviations, in NumPy or on the device."""

    gram: Array  # X.T @ X
    cross: Array  # X.T @ y
    squares: Array  # the diagonal of y.T @ y

    def root(self, basis: _Basis | None) -> Array:
        """Return the factor's root, in the data's own coordinates."""
        root, explained = _root_and_projection(self.gram, self.cross)
        residuals = np.sqrt(np.maximum(self.squares - np.sum(explained**2, axis=0), 0))
        if basis is not None:
            root = root @ basis.inverse
            explained = explained + root @ basis.coef
        if not len(residuals):
            return root
        return np.block([[root, explained], [np.zeros(root.shape[1]), residuals]])

    def is_safe(self, accuracy: Accuracy, dtype: str) -> bool:
        """Tell whether sums in this dtype have kept the digits that a solver needs."""
        if accuracy is Accuracy.GRAM and dtype == "float64":
            return True
        if not _is_well_conditioned(self.gram, dtype):
            return False
        if accuracy is not Accuracy.RESIDUALS or not len(self.squares):
            return True
        residuals = self.root(None)[-1, len(self.gram) :]
        return bool(np.all(residuals**2 * _SAFE_CONDITION[dtype] >= 4 * self.squares))


class _Sweep:
    """The Gram matrices of one batch's blocks, each centred on its own mean."""

    def __init__(
        self,
        batch: Batch,
        y: Array,
        weights: Array | None,
        groups: Sequence[Group],
        pooled: bool,
        joint: bool,
    ) -> None:
        self.batch, self.y, self.pooled, self.joint = batch, y, pooled, joint
        self.means: dict[int, list[tuple[float, Array]]] = {}
        # The device sees weights and targets of about one, whatever their units.
        rows = slice(batch.start, batch.start + batch.values.shape[0])
        self.unit = 1.0 if weights is None else float(weights[rows].max()) or 1.0
        self.y_units = _power_of_two(np.ptp(y[rows], axis=0))
        blocks = batch.divide(weights, groups, y.shape[1])
        self.blocks, targets = batch.reader(blocks), list(map(self._targets, blocks))
        self.upload_y = batch.uploader([deviations for deviations, _ in targets], "y")
        self.y_means = [mean for _, mean in targets]

    def _targets(self, block: Block) -> tuple[Array | None, Array]:
        """Return a block's weighted deviations of y, if it has any, and their mean."""
        y, origin, offset = centre(
            self.y[block.rows], block.weights, shares_of(block.weights)
        )
        y /= self.y_units
        if block.weights is not None:
            y *= np.sqrt(block.weights[:, None] / self.unit)
        return y if y.size else None, origin + offset

    def slot(self, group: int) -> int:
        """Return which of the Gram matrices a group adds to."""
        return 0 if self.pooled else group

    def roots(self, accuracy: Accuracy) -> dict[int, Array]:
        """Return the root of the factor for each of the Gram matrices."""
        dtype, k = self.batch.dtype, self.batch.values.shape[1]
        bases: dict[int, _Basis] = {}
        found, offsets = self._products(bases)
        squares, limits = sum(np.diag(p.gram) for p in found.values()), np.finfo(dtype)
        is_tiny = (offsets != 0) & (squares < limits.tiny / limits.eps**2)
        if is_tiny.any() or not all(map(all_finite, found.values())):
            scales = _power_of_two(offsets)
            coef = np.zeros_like(next(iter(found.values())).cross)
            basis = _Basis(np.diag(1 / scales), np.diag(scales), coef)
            bases = dict.fromkeys(found, basis)
            found, _ = self._products(bases)
        if not all(map(all_finite, found.values())):
            raise overflow()
        if not all(products.is_safe(accuracy, dtype) for products in found.values()):
            bases = {s: _eigenbasis(found[s], bases.get(s), dtype) for s in found}
            found, _ = self._products(bases)
        units = math.sqrt(self.unit) * np.concatenate([np.ones(k), self.y_units])
        return {slot: found[slot].root(bases.get(slot)) * units for slot in found}

    def _products(self, bases: dict[int, _Basis]) -> tuple[dict[int, _Products], Array]:
        """Return the sums of products, and the size of a deviation in each column."""
        k, n_targets = self.batch.values.shape[1], self.y.shape[1]
        width = k + n_targets * self.joint
        sums: dict[int, list[Array]] = {}
        uploaded: dict[int, Array] = {}
        centres, facts = [], []
        for index, block in enumerate(self.blocks()):
            slot = self.slot(block.group)
            if slot in bases and slot not in uploaded:
                basis = bases[slot]
                uploaded = {slot: block.upload(np.hstack([basis.forward, basis.coef]))}
            terms, products = self._of_block(
                block, self.upload_y(index), uploaded.get(slot)
            )
            for position, before in enumerate(sums.get(slot, ())):
                products[position] += before
            sums[slot] = products
            centres.append(terms)
            facts.append((block.group, block.weight, self.y_means[index]))
        for products in sums.values():
            products[0] = _folded(products[0])
        arrays = iter(download([*centres, *itertools.chain(*sums.values())]))
        centres = list(itertools.islice(arrays, len(centres)))
        if not all_finite(centres):
            self.batch.require_finite()
            raise overflow()
        found = {}
        for slot, products in sums.items():
            gram, *of_y = itertools.islice(arrays, len(products))
            of_y = of_y or [np.empty((width, 0)), np.empty(0)]
            found[slot] = _Products(_unfolded(gram, width), *of_y)
        self.means, offsets = {}, np.zeros(width)
        for (group, weight, y_mean), (origin, offset) in zip(
            facts, centres, strict=True
        ):
            mean = np.concatenate([origin + offset, y_mean])
            self.means.setdefault(group, []).append((weight, mean))
            offsets[:k] = np.maximum(offsets[:k], np.abs(offset))
        return found, offsets

    def _of_block(
        self, block: Block, y: Array | None, change: Array | None
    ) -> tuple[Array, list[Array]]:
        """Return the terms of a block's mean of X, and its sums of products.

        ``change`` has the ``forward`` and the ``coef`` of a basis side by side.
        """
        xp, shares = block.xp, block.shares()
        X, origin, offset = centre(block.values, block.weights, shares)
        if shares is not None:
            X *= xp.sqrt(shares[:, None] * (block.weight / self.unit))
        if self.joint:
            X, y = xp.concat([X, y], axis=1), None
        if change is not None:
            y = None if y is None else y - X @ change[:, X.shape[1] :]
            X = X @ change[:, : X.shape[1]]
        of_y = [] if y is None else [X.T @ y, sum_rows(y * y)]
        return xp.stack([origin, offset]), [X.T @ X, *of_y]


def _folded(gram: Array) -> Array:
    """Return the upper triangle in a rectangle, which halves the bytes that cross."""
    xp, half = locate(gram).xp, (gram.shape[0] + 1) // 2
    rest = gram.shape[0] - half
    top, corner = xp.triu(gram[:half, :]), xp.tril(gram[rest:, rest:])
    zeros = xp.zeros_like(top)
    beside = xp.concat([corner, zeros[:, : rest + 1]], axis=1)
    return xp.concat([zeros[:, :1], top], axis=1) + beside


def _unfolded(folded: Array, size: int) -> Array:
    half, upper = len(folded), np.zeros((size, size))
    upper[-half:, -half:] = np.tril(folded[:, :half]).T
    upper[:half] = np.triu(folded[:, 1:])
    return upper + np.triu(upper, 1).T


def _power_of_two(sizes: Array) -> Array:
    """Return a power of two near each size, and one for zero."""
    return np.ldexp(1.0, np.frexp(sizes)[1])


def _correlations(gram: Array) -> tuple[Array, Array, Array]:
    """Return the columns that are not zero, their norms and their correlations."""
    kept = np.flatnonzero(np.diag(gram) > 0)
    norms = np.sqrt(np.diag(gram)[kept])
    return kept, norms, gram[np.ix_(kept, kept)] / norms / norms[:, None]


def _is_well_conditioned(gram: Array, dtype: str) -> bool:
    """Tell whether a Gram matrix that was summed in a dtype has kept enough digits."""
    kept, _, matrix = _correlations(gram)
    if not kept.size:
        return True
    with threads_for(matrix.size):
        root, failure = linalg.lapack.dpotrf(matrix)
    if failure:
        return False
    reciprocal, _ = linalg.lapack.dpocon(root, np.abs(matrix).sum(axis=0).max())
    return bool(reciprocal * _SAFE_CONDITION[dtype] > 1)


def _eigenbasis(products: _Products, before: _Basis | None, dtype: str) -> _Basis:
    """Return the coordinates in which X is nearly orthogonal, and y is its residual."""
    kept, norms, matrix = _correlations(products.gram)
    values, vectors = np.linalg.eigh(matrix)
    forward, inverse = np.eye(len(products.gram)), np.eye(len(products.gram))
    forward[np.ix_(kept, kept)] = vectors / norms[:, None]
    inverse[np.ix_(kept, kept)] = vectors.T * norms
    is_known = values > 100 * np.finfo(dtype).eps * values.max(initial=0)
    directions = forward[:, kept[is_known]]
    coef = directions / values[is_known] @ (directions.T @ products.cross)
    if before is None:
        return _Basis(forward, inverse, coef)
    outer = before.forward
    return _Basis(outer @ forward, inverse @ before.inverse, outer @ coef)


def square_root(gram: Array) -> Array:
    """Return rows that have this Gram matrix. A column of zeros stays exactly zero."""
    return _root_and_projection(gram, np.empty((len(gram), 0)))[0]


def _root_and_projection(gram: Array, cross: Array) -> tuple[Array, Array]:
    """Return R and Z, where ``R.T @ R`` is ``gram`` and ``R.T @ Z`` is ``cross``."""
    kept, norms, matrix = _correlations(gram)
    cross = cross[kept] / norms[:, None]
    try:
        with threads_for(matrix.size):
            scaled = np.linalg.cholesky(matrix).T
            projection = linalg.solve_triangular(scaled, cross, "T", check_finite=False)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrix)
        roots = np.sqrt(np.where(values > _EPS * values[-1], values, 0))[:, None]
        scaled = roots * vectors.T
        projection = vectors.T @ cross / np.where(roots == 0, np.inf, roots)
    root = np.zeros((len(kept), len(gram)))
    root[:, kept] = scaled * norms
    return root, projection
