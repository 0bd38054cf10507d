"""The mean of ``[X y]``, and a square factor of its centred Gram matrix.

The device only multiplies matrices, which every device does quickly. A Gram matrix
squares the condition number. Where that is seen to cost digits, the batch is rotated
onto the eigenvectors just found, and its Gram matrix is taken again. As in Cholesky QR
done twice, the factor is then as accurate as that of a Householder QR.
"""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..._arrays._operations import Array
from ..._arrays._placement import locate
from ..._sklearn_compat.fitting import threads_for
from .._batches import Batches
from .._precision import ROUNDING, TOLERANCE, PrecisionError
from ._blocks import (
    Block,
    Group,
    Part,
    Span,
    all_finite,
    cached,
    centre,
    download,
    is_narrowed,
    overflow,
    parts,
    require_resolution,
)

# Up to these condition numbers, a Gram matrix keeps nine digits, or four in float32.
_SAFE_CONDITION = {"float64": 1e7, "float32": 1e3}
NO_SMALLER = "its summary is no smaller than X"


class Accuracy(enum.Enum):
    """What a solver needs of the factor."""

    GRAM = enum.auto()  # no more than a Gram matrix in float64 holds
    COLUMNS = enum.auto()  # the small singular values of X too
    RESIDUALS = enum.auto()  # and the small residuals of y


class Factor(NamedTuple):
    """Some weighted rows of ``[X y]``, as far as their first two moments go."""

    weight: float
    mean: Array
    root: Array  # root.T @ root is the weighted sum of the deviations' outer products

    @classmethod
    def merge(cls, pieces: Sequence["Factor"]) -> "Factor":
        """Return the factor of all the rows of several pieces."""
        weights = np.array([piece.weight for piece in pieces])
        means = np.array([piece.mean for piece in pieces])
        weight, origin = float(weights.sum()), means[weights.argmax()]
        mean = origin + weights / (weight or 1) @ (means - origin)
        between = np.sqrt(weights)[:, None] * (means - mean)
        root = np.vstack([*(piece.root for piece in pieces), between])
        return cls(weight, mean, triangular(root))

    def covariance(self) -> Array:
        """Return the covariance matrix, with no correction for bias."""
        return self.root.T @ self.root / self.weight

    def about_zero(self) -> "Factor":
        """Return the factor of the deviations from zero, for a fit with no centring."""
        root = np.vstack([self.root, math.sqrt(self.weight) * self.mean])
        return Factor(self.weight, np.zeros_like(self.mean), triangular(root))

    @property
    def n_rows(self) -> int:
        """The number of ``rows``."""
        return 2 * len(self.mean)

    def rows(self, weight: float | None = None) -> Array:
        """Return a few centred rows whose Gram matrix is ``weight`` covariances.

        By default it is the data's. With ``n_rows``, they have the data's covariance.
        """
        half = np.zeros((len(self.mean),) * 2)
        share = 1.0 if weight is None else weight / self.weight
        half[: len(self.root)] = self.root * math.sqrt(share / 2)
        return np.vstack([half, -half])

    def require_decided(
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


def triangular(rows: Array) -> Array:
    """Return the same Gram matrix from no more rows than columns."""
    with threads_for(rows.size):
        return np.linalg.qr(rows, "r") if len(rows) > rows.shape[1] else rows


@cached
def factors(
    X: Batches,
    y: Array | None = None,
    weights: Array | None = None,
    groups: Sequence[Group] = (None,),
    accuracy: Accuracy = Accuracy.COLUMNS,
    pooled: bool = False,
) -> list[Factor]:
    """Return the factor of each group of rows. ``y`` has a column for each target.

    If they are ``pooled``, only the sum of the groups' Gram matrices is right. One
    matrix then leaves the device, and not one for each group.
    """
    y = np.empty((X.shape[0], 0)) if y is None else y
    k, width = X.shape[1], X.shape[1] + y.shape[1]
    if X.shape[0] <= width * (1 if pooled else len(groups)):
        raise PrecisionError(NO_SMALLER, "Use more rows.")
    empty = np.empty((0, width))
    merged = [Factor(0.0, np.zeros(width), empty) for _ in groups]
    for part in parts(X):
        sweep = _Sweep(part, y, weights, groups, pooled)
        roots = sweep.roots(width if accuracy is Accuracy.RESIDUALS else k, accuracy)
        for group, means in sweep.means.items():
            pieces = [Factor(weight, mean, empty) for weight, mean in means]
            pieces[0] = pieces[0]._replace(root=roots.pop(sweep.slot(group), empty))
            merged[group] = Factor.merge([merged[group], *pieces])
    weight = sum(factor.weight for factor in merged)
    centres = np.array([factor.mean[:k] for factor in merged if factor.weight])
    squares = sum(np.sum(factor.root[:, :k] ** 2, axis=0) for factor in merged)
    if not all_finite([squares]):
        raise overflow()
    spread = np.sqrt(squares / weight + np.ptp(centres, axis=0) ** 2 / 4)
    require_resolution(X, centres.mean(axis=0), spread)
    return merged


class _Basis(NamedTuple):
    """A change of the columns' coordinates, and its inverse."""

    forward: Array
    inverse: Array


class _Sweep:
    """The Gram matrices of one part's blocks, each centred on its own mean."""

    def __init__(
        self,
        part: Part,
        y: Array,
        weights: Array | None,
        groups: Sequence[Group],
        pooled: bool,
    ) -> None:
        self.part, self.y, self.pooled = part, y, pooled
        self.means: dict[int, list[tuple[float, Array]]] = {}
        # The device sees weights and targets of about one, whatever their units.
        rows = slice(part.start, part.start + part.values.shape[0])
        self.unit = 1.0 if weights is None else float(weights[rows].max()) or 1.0
        self.y_units = _power_of_two(np.ptp(y[rows], axis=0))
        self.blocks = part.blocks(weights, groups, y.shape[1])
        targets = [self._targets(span) for span in self.blocks.spans]
        self.upload_y = part.uploader([deviations for deviations, _ in targets], "y")
        self.y_means = [mean for _, mean in targets]

    def _targets(self, span: Span) -> tuple[Array | None, Array]:
        """Return a block's weighted deviations of y, if it has any, and their mean."""
        y, origin, offset = centre(self.y[span.rows], span.weights, span.shares)
        y /= self.y_units
        if span.weights is not None:
            y *= np.sqrt(span.weights[:, None] / self.unit)
        return y if y.size else None, origin + offset

    def slot(self, group: int) -> int:
        """Return which of the Gram matrices a group adds to."""
        return 0 if self.pooled else group

    def roots(self, n_checked: int, accuracy: Accuracy) -> dict[int, Array]:
        """Return each Gram matrix's square root, accurate in the first columns."""
        dtype, k = self.part.dtype, self.part.values.shape[1]
        bases: dict[int, _Basis] = {}
        grams, offsets = self._grams(bases)
        squares = sum(np.diag(gram) for gram in grams.values())
        limits = np.finfo(dtype)
        is_tiny = (offsets != 0) & (squares < limits.tiny / limits.eps**2)
        if is_tiny.any() or not all_finite(list(grams.values())):
            scales = _power_of_two(offsets)
            bases = dict.fromkeys(grams, _Basis(np.diag(1 / scales), np.diag(scales)))
            grams, _ = self._grams(bases)
        if not all_finite(list(grams.values())):
            raise overflow()
        if (accuracy is not Accuracy.GRAM or dtype == "float32") and not all(
            _is_safe(gram[:n_checked, :n_checked], dtype) for gram in grams.values()
        ):
            bases = {slot: _eigenbasis(grams[slot], bases.get(slot)) for slot in grams}
            grams, _ = self._grams(bases)
        units = math.sqrt(self.unit) * np.concatenate([np.ones(k), self.y_units])
        roots = {slot: square_root(gram) for slot, gram in grams.items()}
        for slot, basis in bases.items():
            roots[slot] = roots[slot] @ basis.inverse
        return {slot: root * units for slot, root in roots.items()}

    def _grams(self, bases: dict[int, _Basis]) -> tuple[dict[int, Array], Array]:
        """Return the Gram matrices, and the size of a deviation in each column."""
        k, n_targets = self.part.values.shape[1], self.y.shape[1]
        sums: dict[int, Array] = {}
        forward: dict[int, Array] = {}
        centres, facts = [], []
        for index, block in enumerate(self.blocks):
            slot = self.slot(block.group)
            if slot in bases and slot not in forward:
                forward = {slot: block.upload(bases[slot].forward)}
            gram, terms = self._gram(block, self.upload_y(index), forward.get(slot))
            if slot in sums:
                gram += sums[slot]
            sums[slot] = gram
            centres.append(terms)
            facts.append((block.group, block.weight, self.y_means[index]))
        slots = list(sums)
        arrays = download([*centres, *(_folded(sums.pop(slot)) for slot in slots)])
        centres, triangles = arrays[: len(centres)], arrays[len(centres) :]
        grams = [_unfolded(triangle, k + n_targets) for triangle in triangles]
        if not all_finite(centres):
            self.part.require_finite()
            raise overflow()
        self.means, offsets = {}, np.zeros(k + n_targets)
        for (group, weight, y_mean), (origin, offset) in zip(
            facts, centres, strict=True
        ):
            mean = np.concatenate([origin + offset, y_mean])
            self.means.setdefault(group, []).append((weight, mean))
            offsets[:k] = np.maximum(offsets[:k], np.abs(offset))
        return dict(zip(slots, grams, strict=True)), offsets

    def _gram(
        self, block: Block, y: Array | None, forward: Array | None
    ) -> tuple[Array, Array]:
        """Return a block's Gram matrix, and the terms of the mean of its X."""
        xp, k, shares = block.xp, block.values.shape[1], block.shares()
        X, origin, offset = centre(block.values, block.weights, shares)
        if shares is not None:
            X *= xp.sqrt(shares[:, None] * (block.weight / self.unit))
        if forward is not None:
            X = X @ forward[:k, :]
            if y is not None:
                X += y @ forward[k:, :]
        gram = X.T @ X
        if forward is None and y is not None:  # joining X and y would copy X
            cross = y.T @ X
            above, below = [gram, cross.T], [cross, y.T @ y]
            gram = xp.concat([xp.concat(above, axis=1), xp.concat(below, axis=1)])
        return gram, xp.stack([origin, offset])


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


def _is_safe(gram: Array, dtype: str) -> bool:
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


def _eigenbasis(gram: Array, before: _Basis | None) -> _Basis:
    """Return the coordinates in which the columns are nearly orthogonal."""
    kept, norms, matrix = _correlations(gram)
    vectors = np.linalg.eigh(matrix)[1]
    forward, inverse = np.eye(len(gram)), np.eye(len(gram))
    forward[np.ix_(kept, kept)] = vectors / norms[:, None]
    inverse[np.ix_(kept, kept)] = vectors.T * norms
    if before is None:
        return _Basis(forward, inverse)
    return _Basis(before.forward @ forward, inverse @ before.inverse)


def square_root(gram: Array) -> Array:
    """Return rows that have this Gram matrix. A column of zeros stays exactly zero."""
    kept, norms, matrix = _correlations(gram)
    try:
        with threads_for(matrix.size):
            scaled = np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrix)
        scaled = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
    root = np.zeros((len(kept), len(gram)))
    root[:, kept] = scaled * norms
    return root
