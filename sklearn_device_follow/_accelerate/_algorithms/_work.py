"""How long a call takes with scikit-learn's code and with ours.

Times are nanoseconds on one slow CPU core, for data in which nothing is especially easy
or hard. Only their ratios matter on a CPU, and ``_speeds.py`` scales them for a GPU.
Where the time depends on the values, a trial has the last word. ``benchmarks/sweep.py``
tests the decisions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._follow.interface import FITS, output_width

TYPICAL_ITERATIONS = 30
PRODUCT = 0.09  # the time of one multiplication in float64, within a product
PASS = 1.0  # the time of an operator such as `+`, for each float64 value


class Size(NamedTuple):
    """What the time of a call depends on, besides the estimator."""

    n_rows: int
    n_columns: int
    is_single: bool = False  # X is float32
    n_targets: int = 1  # or classes
    repeats: int = 1  # how many candidates of a search make this call on these rows

    @property
    def values(self) -> int:
        return self.n_rows * self.n_columns

    @property
    def product(self) -> float:
        """The time of one multiplication within a product of matrices."""
        return PRODUCT / 2 if self.is_single else PRODUCT


class Work(NamedTuple):
    """The times of one call."""

    theirs: float  # scikit-learn's, in all
    ours: float  # our array code's, if the device were that core
    solver: float = 0.0  # what our way leaves to the host
    downloads: float = 0.0  # bytes, besides the output
    compilations: int = 40  # on a device that compiles each operator, as JAX does
    # How often the host launches about as many operators, and then waits for them.
    rounds: float = 2
    is_single: bool = False  # whether our code computes in float32


# Given an estimator, which may be unfitted, a method's name and a size.
Estimate = Callable[[Any, str, Size], Work]


def one_pass(estimator: Any, method: str, size: Size) -> Work:
    """Estimate a method that reads each value once or twice."""
    return Work(5 * size.values, 8 * size.values)


def products(estimator: Any, method: str, size: Size) -> Work:
    """Estimate a fit from a Gram matrix, or a product with the model."""
    d = size.n_columns
    if method in FITS:
        time = size.values * (15 + size.product * d)
        return Work(time + 0.3 * d**3, 1.3 * time, 0.6 * d**3)
    width = output_width(estimator, method, d) or 1
    time = size.values * (3 + size.product * width)
    return Work(time, 1.3 * time, is_single=size.is_single)


def from_summary(
    per_value: float, per_column: float, cubes: float, passes: float = 1
) -> Estimate:
    """Return the estimate of a fit from a factor of X, and of its predictions.

    For each value of X, scikit-learn takes ``per_value``, and ``per_column`` for each
    column. The solver on the factor takes ``cubes`` times the cube of the columns.
    """

    def estimate(estimator: Any, method: str, size: Size) -> Work:
        n, d = size.n_rows, size.n_columns
        if method not in FITS:
            return products(estimator, method, size)
        if d > n:
            return from_gram_of_rows(size, per_value, 0.05)
        targets = n * (size.n_targets - 1)
        theirs = size.values * (per_value + per_column * d) + targets * size.product * d
        ours = passes * (size.values * (14 + 0.11 * d) + targets * (40 + 0.2 * d))
        if size.repeats > 1:  # the factor is kept, once X is known to be the same
            ours = ours / size.repeats + 4 * size.values
        solver = cubes * d**3 + 30 * (n + targets) + d * d * size.n_targets
        return Work(theirs * (0.5 if size.is_single else 1), ours, solver)

    return estimate


def from_gram_of_rows(size: Size, per_value: float, per_row: float) -> Work:
    """Estimate a fit on more columns than rows. The times are for each value of X."""
    n, theirs = size.n_rows, size.values * (per_value + per_row * size.n_rows)
    ours = size.values * (25 + 0.15 * n)
    return Work(theirs * (0.5 if size.is_single else 1), ours, 1.6 * n**3, 8 * n * n)


def iterations(
    each: float, size: Size, compilations: int = 40, count: float = TYPICAL_ITERATIONS
) -> Work:
    """Estimate a solver whose iterations take as long on a CPU either way."""
    return Work(count * each, count * each, 0, 0, compilations, count, size.is_single)
