"""Gaussian mixtures, with scikit-learn's own iteration.

Its E step and the sums of its M step are one pass on the device. So scikit-learn is
given zeros in the place of X, and is then handed each component's statistics.
"""

import copy
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import sklearn

from ...._arrays._operations import Array
from ...._arrays._utils._reversible import NOTHING, with_attributes
from ...._follow.interface import FITS, MIXTURE_DTYPE, Dtypes, PrecisionError
from .._batches import Batches
from .._math import classify, differences, logsumexp, squared_norms
from .._prepared import Split
from .._sklearn_fits import redirected, with_methods
from .._solving import fits, is_single, solve, zeros_like
from .._specs import declare, in_fit, prepares, register
from .._summaries._blocks import computes_in, is_narrowed
from .._summaries._columns import column_moments
from .._summaries._factor import Factor, square_root
from .._summaries._passes import Passes
from .._work import Size, Work, iterations
from ._kmeans import fit_kmeans


def _work(model: Any, method: str, size: Size) -> Work:
    has_matrices = model.covariance_type in ("full", "tied")
    each = 10 + size.product * size.n_columns if has_matrices else 1
    each *= model.n_components * size.values
    return iterations(each, size, 160) if method in FITS else Work(each / 2, each)


declare(
    """
    BayesianGaussianMixture: covariance_prior covariance_type degrees_of_freedom_prior
        init_params max_iter mean_precision_prior mean_prior n_components n_init
        random_state reg_covar tol verbose verbose_interval warm_start
        weight_concentration_prior weight_concentration_prior_type
    GaussianMixture: covariance_type init_params max_iter means_init n_components n_init
        precisions_init random_state reg_covar tol verbose verbose_interval warm_start
        weights_init
    """,
    work=_work,
    asks_for_floats=in_fit,
)

_BOTH = "BayesianGaussianMixture GaussianMixture"
_ARRAYS = "means_ precisions_cholesky_ weights_"
_MATRICES = "full", "tied"


class _Mixture(NamedTuple):
    kind: str  # the covariance_type
    means: Split
    factors: Array  # which whiten each component
    constants: Array  # each component's weighted log density at its mean


def _log_peaks(mixture: Any) -> Array:
    """Return each component's weighted log density at its own mean."""
    centred = copy.copy(mixture)
    centred.means_ = np.zeros(mixture.means_.shape)
    return centred._estimate_weighted_log_prob(centred.means_[:1])[0]


@prepares(_ARRAYS, "covariance_type", peaks=_log_peaks)
def _mixture(model: Any, dtypes: Dtypes) -> _Mixture:
    kind, means = model.covariance_type, model.means_
    factors, given = model.precisions_cholesky_, np.dtype(dtypes.given)
    # scikit-learn truncates whitened integers, and the squares of small ones overflow.
    if given.kind != "f" and (kind in _MATRICES or given.itemsize < 4):
        raise PrecisionError(
            "scikit-learn computes this mixture's distances in the integers of X",
            "Convert X to floats.",
        )
    if kind not in _MATRICES:
        factors = factors.reshape(len(means), -1)
    return _Mixture(kind, Split.of(means, dtypes), factors, model.peaks)


def _weighted_log_densities(xp: Any, model: _Mixture, X: Array) -> Array:
    squares = []
    for i, difference in enumerate(differences(X, model.means)):
        factor = model.factors if model.kind == "tied" else model.factors[i, ...]
        whitened = difference @ factor if factor.ndim == 2 else difference * factor
        squares.append(squared_norms(xp, whitened))
    return model.constants - xp.stack(squares, axis=1) / 2


@register(_BOTH, "predict predict_proba", _mixture, MIXTURE_DTYPE)
def _assign(xp: Any, model: _Mixture, X: Array, method: str) -> Any:
    return classify(xp, _weighted_log_densities(xp, model, X), method, model.constants)


@register(_BOTH, "score_samples", _mixture, MIXTURE_DTYPE)
def _score_samples(xp: Any, model: _Mixture, X: Array) -> Array:
    return logsumexp(xp, _weighted_log_densities(xp, model, X))


@register(_BOTH, "score", _mixture, MIXTURE_DTYPE, accepts=["y"])
def _score(xp: Any, model: _Mixture, X: Array) -> Array:
    return xp.mean(_score_samples(xp, model, X))


def _log_responsibilities(
    xp: Any, state: Array, offsets: Array, has_matrices: bool
) -> tuple[Array, Array]:
    """Return a row of them for each component, and the log density of each row of X.

    ``state[k]`` has a component's mean, its constant, and then the factor that whitens
    it. ``offsets[k]`` is X less that mean.
    """
    factors = state[:, 2:, :]
    whitened = offsets @ factors if has_matrices else offsets * factors
    logs = state[:, 1, :1] - xp.linalg.vector_norm(whitened, axis=2) ** 2 / 2
    densities = logsumexp(xp, logs.T)
    return logs - densities, densities


def _sums(has_matrices: bool, xp: Any, state: Array, X: Array, given: Array) -> Array:
    """Return each component's weighted sums of 1, the offsets and their products.

    The weights are ``given``, or else are the responsibilities. The total log density
    and the entropy of the responsibilities come last.
    """
    offsets = X - state[:, :1, :]
    if given is None:
        logs, densities = _log_responsibilities(xp, state, offsets, has_matrices)
        weights = xp.exp(logs)
        entropy = -xp.sum(xp.where(weights > 0, weights * logs, 0.0))
        totals = xp.stack([xp.sum(densities), entropy])
    else:
        weights, totals = given.T, xp.zeros_like(xp.concat([X[0, :1], X[0, :1]]))
    weighted = offsets * weights[:, :, None]
    squares = (
        xp.permute_dims(weighted, (0, 2, 1)) @ offsets
        if has_matrices
        else xp.sum(weighted * offsets, axis=1)
    )
    parts = xp.sum(weights, axis=1), weights[:, None, :] @ offsets, squares, totals
    return xp.concat([xp.reshape(part, (-1,)) for part in parts])


class _Iteration:
    """The passes of one fit."""

    def __init__(self, model: Any, X: Batches) -> None:
        self.model, self.X, self.passes = model, X, Passes(X)
        self.has_matrices = model.covariance_type in _MATRICES
        self.dtype = np.dtype("float32" if is_single(X) else "float64")
        self.mean = column_moments(X)[0].mean  # which checks X too
        self.last: tuple[Array, ...] = ()  # the last pass's sums, and their centres

    def _pass(self, passes: Passes, state: Array, given: bool) -> tuple[float, float]:
        (k, _, d), state = state.shape, state.astype(computes_in(self.X))
        sums = functools.partial(_sums, self.has_matrices)
        sums = sums if given else functools.partial(sums, given=None)
        found = passes.sum(sums, state, 4 * k * (d + 1), streams=True)
        if not np.isfinite(found).all():
            raise PrecisionError(
                "the squares of X's values overflow the device's floats"
            )
        sizes, first, second, totals = np.split(found, [k, k + k * d, len(found) - 2])
        shape = (k, d, d) if self.has_matrices else (k, d)
        self.last = sizes, first.reshape(k, d), second.reshape(shape), state[:, 0]
        return totals[0], totals[1]

    def state(self) -> Array:
        """Return the model as ``_log_responsibilities`` takes it."""
        means, factors = self.model.means_, self.model.precisions_cholesky_
        k, d = means.shape
        factors = factors if self.has_matrices else factors.reshape(k, 1, -1)
        state = np.empty((k, 2 + (d if self.has_matrices else 1), d))
        state[:, 0], state[:, 2:] = means, factors
        state[:, 1] = _log_peaks(self.model)[:, None]
        return state

    def e_step(self) -> tuple[Any, float]:
        """Return the mean log density and the entropy, and keep the M step's sums."""
        total, entropy = self._pass(self.passes, self.state(), given=False)
        return self.dtype.type(total / self.X.shape[0]), entropy

    def weigh(self, weights: Array) -> None:
        """Keep the sums for given responsibilities, about the means that they give."""
        passes = self.passes.with_targets(responsibilities=weights)
        self._pass(passes, np.tile(self.mean, (weights.shape[1], 1, 1)), given=True)
        sizes, first, _, centres = self.last
        means = centres + first / np.where(sizes > 0, sizes, 1)[:, None]
        self._pass(passes, means[:, None, :], given=True)

    def statistics(
        self, X: Array, weights: Array, reg_covar: float, kind: str, **unused: Any
    ) -> tuple[Array, ...]:
        """Return the sizes, means and covariances, as scikit-learn's function does."""
        dtype = self.dtype
        if len(weights) == self.X.shape[0]:  # a start, and no E step's stand-in
            self.weigh(weights)
        elif hasattr(self.model, "mean_prior"):  # a Bayesian E step gives float64
            dtype = np.dtype("float64")
        counts, first, second, centres = self.last
        sizes = counts + 10 * np.finfo(dtype).eps
        means = (first + counts[:, None] * centres) / sizes[:, None]
        shift = means - centres
        rest = counts[:, None] * shift - first
        if self.has_matrices:
            second = (
                second
                + shift[:, :, None] * rest[:, None]
                - first[:, :, None] * shift[:, None]
            )
            second = (second + np.swapaxes(second, -1, -2)) / 2
            found = second / sizes[:, None, None]
            found = second.sum(axis=0) / sizes.sum() if kind == "tied" else found
            found = found + reg_covar * np.eye(means.shape[1])
        else:
            found = (second + shift * (rest - first)) / sizes[:, None] + reg_covar
            # scikit-learn subtracts the squared mean from the mean square.
            if np.any(np.finfo(self.dtype).eps * means**2 > found):
                reason = "X is so far from zero that rounding decides the variances"
                raise PrecisionError(reason, "Subtract each column's offset first.")
            found = found.mean(axis=1) if kind == "spherical" else found
        if is_narrowed(self.X) and kind in _MATRICES:
            _require_conditioning(found)
        return tuple(part.astype(dtype) for part in (sizes, means, found))

    def rows_like_X(self) -> Array:
        """Return a few rows that have the mean and the unbiased covariance of X."""
        n_rows = self.X.shape[0]
        self.weigh(np.ones((n_rows, 1)))
        _, (first,), (second,), (centre,) = self.last
        root = square_root(second) if self.has_matrices else np.diag(np.sqrt(second))
        factor = Factor(n_rows - 1, centre + first / n_rows, root)
        return factor.mean + factor.rows(factor.n_rows - 1)

    def labels_of_kmeans(self, random_state: Any) -> Array:
        """Return the clusters that scikit-learn starts from."""
        from sklearn.cluster import KMeans

        kmeans = KMeans(self.model.n_components, n_init=1, random_state=random_state)
        fit_kmeans(kmeans, self.X)
        return kmeans.labels_

    def labels(self) -> Array:
        """Return the most likely component of each row, on the host."""

        def assign(xp: Any, state: Array, X: Array) -> Array:
            offsets = X - state[:, :1, :]
            logs, _ = _log_responsibilities(xp, state, offsets, self.has_matrices)
            return xp.argmax(logs, axis=0)

        state = self.state()
        width = 3 * len(state) * (self.X.shape[1] + 1)
        return self.passes.map(assign, state, width).astype(np.intp)


_STARTS = "weights_init", "means_init", "precisions_init"


@contextmanager
def _steps_taken_by(mixture: Any, steps: _Iteration) -> Iterator[None]:
    """Open a block in which the steps of a fit that read X are those of ``steps``."""
    cls, entropy = type(mixture), [0.0]
    is_bayesian = hasattr(mixture, "mean_prior")
    vars(mixture).pop("lower_bounds_", None)  # which a fit sets as it ends

    def check_parameters(X: Array, xp: Any = None) -> None:
        # A Bayesian mixture takes its priors from the mean and the covariance of X.
        cls._check_parameters(mixture, steps.rows_like_X() if is_bayesian else X, xp=xp)
        if is_bayesian and mixture.mean_prior is None:
            mixture.mean_prior_ = mixture.mean_prior_.astype(X.dtype)
        if is_bayesian and not (
            steps.has_matrices or mixture.covariance_prior is not None
        ):
            mixture.covariance_prior_ = mixture.covariance_prior_.astype(X.dtype)

    def initialize(X: Array, random_state: Any, xp: Any = None) -> None:
        is_given = all(getattr(mixture, name, None) is not None for name in _STARTS)
        if is_given or mixture.init_params != "kmeans":
            cls._initialize_parameters(mixture, X, random_state, xp=xp)
        else:
            labels = steps.labels_of_kmeans(random_state)
            mixture._initialize(X, labels[:, None] == np.arange(mixture.n_components))

    def e_step(X: Array, xp: Any = None) -> tuple[Any, Array]:
        """Return the mean log density, and one row in place of the responsibilities."""
        mean = None
        if "lower_bounds_" not in vars(mixture):  # else only the labels are wanted
            mean, entropy[0] = steps.e_step()
        return mean, np.zeros((1, mixture.n_components), X.dtype)

    def lower_bound(*arguments: Any) -> Any:
        bound = cls._compute_lower_bound(mixture, *arguments)
        return bound + float(entropy[0]) if is_bayesian else bound

    # A warm start is not initialised.
    is_warm = mixture.warm_start and hasattr(mixture, "converged_")
    with (
        with_methods(mixture, _check_parameters=check_parameters, _e_step=e_step),
        NOTHING
        if is_warm
        else with_methods(mixture, _initialize_parameters=initialize),
        with_attributes(mixture, _compute_lower_bound=lower_bound),
    ):
        yield


def _require_conditioning(covariances: Array) -> None:
    scales = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
    correlations = covariances / scales[..., None] / scales[..., None, :]
    if not np.linalg.eigvalsh(correlations).min() > 1e-4:
        raise PrecisionError("a covariance is too near singular for float32")


def _obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    if model.max_iter == 0:
        return "max_iter=0 has no device version"
    if model.init_params == "k-means++":
        return "init_params='k-means++' has no device version"
    if model.init_params == "random_from_data" and model.covariance_type == "tied":
        # scikit-learn's first covariance then counts the rows that have no weight.
        return "init_params='random_from_data' has no device version when tied"
    return "X has one row" if shape[0] == 1 else None


def _fit(method: str, model: Any, X: Batches, y: Any) -> Array | None:
    steps, name = _Iteration(model, X), "_estimate_gaussian_parameters"
    modules = "_gaussian_mixture", "_bayesian_mixture"
    with (
        redirected({f"mixture.{m}.{name}": steps.statistics for m in modules}),
        _steps_taken_by(model, steps),
        sklearn.config_context(assume_finite=True),
    ):
        solve(model, zeros_like(X), method="fit_predict")
    return steps.labels() if method == "fit_predict" else None


for _method in "fit", "fit_predict":
    fits(_BOTH, _method, obstacle=_obstacle)(functools.partial(_fit, _method))
