"""The pipeline step that moves X."""

from types import ModuleType
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from ..._arrays._config import check_flag
from ..._arrays._dtypes import DTYPES, dtype_name
from ..._arrays._frames import library_of
from ..._arrays._move import move, requested_dtype
from ..._arrays._operations import is_sparse
from ..._arrays._placement import (
    HOST,
    Placement,
    has_float64,
    library_name,
    locate,
    portable,
    same_library,
)
from ..._arrays._transfers._observers import ESTIMATOR
from ..._arrays._utils._reversible import assigned
from .._composition._pipelines import (
    is_frame_passed_on,
    is_narrowing_followed,
    selects_by_name_next,
    send,
)
from .._policy._kinds import Kind, state_of

_NOT_FOREIGN = ("builtins", "numpy")


class MoveTo(
    OneToOneFeatureMixin,
    TransformerMixin,
    BaseEstimator,
    auto_wrap_output_keys=None,  # type: ignore[call-arg]
):
    """A pipeline step that moves X to an array library and device.

    Parameters
    ----------
    namespace : str, module or Placement
        The library, such as ``"torch"``, or a :class:`Placement` for library and device
        together.
    device : str or device, default=None
        The device, such as ``"cuda"``. ``"auto"`` picks the best one present. With
        ``None``, an array of that library stays where it is, and anything else goes to
        the library's default device.
    dtype : str or dtype, default=None
        The dtype of the result, as for :func:`move_to`.
    densify : bool, default=False
        What to do with a sparse X. By default it stays on the host, as a fallback. With
        ``True`` its entries are sent, and the dense array is built on the device.

    Attributes
    ----------
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : numpy.ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> from sklearn_device_follow import MoveTo
    >>> X = MoveTo("array_api_strict", "device1", "float32").fit_transform([[1.0, 2.0]])
    >>> X.device, X.dtype
    (array_api_strict.Device('device1'), array_api_strict.float32)
    """

    _follow_kind = Kind.MOVER
    densify = False  # for pickles, and subclasses, that know no such parameter
    _sparse = False  # whether the fit's X was
    _frame: str | None = None  # if it was a data frame, the dtype of its array
    # Whether it became float32 on a device without float64, and later steps were not
    # told, as they are when the pipeline is followed.
    _narrowed = False

    def __init__(
        self,
        namespace: Any,
        device: Any = None,
        dtype: Any = None,
        *,
        densify: bool = False,
    ) -> None:
        self.namespace = namespace
        self.device = device
        self.dtype = dtype
        self.densify = densify

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters, and note the features of X. Nothing moves.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.
        y : None
            Ignored.

        Returns
        -------
        self : MoveTo
            This step.
        """
        self._destination(locate(X))  # which checks the parameters
        validate_data(self, X, skip_check_array=True)
        self._source = portable(locate(X))
        for name in "_sparse", "_frame", "_narrowed":
            state_of(self).pop(name, None)
        if is_sparse(X):
            self._sparse = True
        elif library_of(X):
            self._frame = "float64"
        return self

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and move X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.
        y : None
            Ignored.
        **params : dict
            Passed to ``fit``.

        Returns
        -------
        X_moved : array of shape (n_samples, n_features)
            The same values on the device.
        """
        result = super().fit_transform(X, y, **params)
        place = locate(result)
        before, after = (dtype_name(getattr(a, "dtype", "")) for a in (X, result))
        if self._frame:
            self._frame = after
        is_narrowed = after == "float32" != before and not has_float64(place)
        if is_narrowed and not is_narrowing_followed(self):
            self._narrowed = True
        return result

    def transform(self, X: Any) -> Any:
        """Move X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.

        Returns
        -------
        X_moved : array of shape (n_samples, n_features)
            The same values on the device.
        """
        state = vars(self)
        if "n_features_in_" in state:
            is_plain = type(X) is np.ndarray and "feature_names_in_" not in state
            if not is_plain or X.shape[1:] != (state["n_features_in_"],):
                X = self._checked(X)
        token = ESTIMATOR.set(type(self).__name__)
        try:
            return send(self, X)
        finally:
            ESTIMATOR.reset(token)

    def _checked(self, X: Any) -> Any:
        """Check the columns of X as the next step would, if it were given X itself."""
        if library_of(X) and selects_by_name_next(self):
            if is_frame_passed_on(self):
                return X
            names = list(getattr(self, "feature_names_in_", ()))
            if names and set(names) <= set(getattr(X, "column_names", X.columns)):
                X = _safe_indexing(X, names, axis=1)
        validate_data(self, X, reset=False, skip_check_array=True)
        return X

    def inverse_transform(self, X: Any) -> Any:
        """Move X back to where it was in ``fit``, or to the host if unfitted.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data.

        Returns
        -------
        X_original : array of shape (n_samples, n_features)
            The same values.
        """
        with assigned(ESTIMATOR, type(self).__name__):
            return move(X, Placement(*getattr(self, "_source", ("numpy",))), "X")

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a pipeline's ``set_output``. The output stays an array.

        Parameters
        ----------
        transform : str, default=None
            Ignored: a data frame would bring X back to the host.

        Returns
        -------
        self : MoveTo
            This step.
        """
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        tags.requires_fit = False
        tags.no_validation = True
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self._portable_parameters())

    def __getstate__(self) -> dict[str, Any]:
        # By name, so that it loads without the library or the device.
        state = {**super().__getstate__(), **self._portable_parameters()}
        if isinstance(self.namespace, Placement) and self.device is None:
            state["namespace"], state["device"] = portable(self.namespace)
        is_foreign = type(self.dtype).__module__.partition(".")[0] not in _NOT_FOREIGN
        if is_foreign and dtype_name(self.dtype) in DTYPES:
            state["dtype"] = dtype_name(self.dtype)
        return state

    def _portable_parameters(self) -> dict[str, Any]:
        """Return the parameters, naming modules and devices, which do not copy."""
        parameters: dict[str, Any] = self.get_params(deep=False)
        if not isinstance(self.device, str | int | tuple | None):
            parameters["device"] = portable(Placement(self.namespace, self.device))[1]
        if isinstance(self.namespace, ModuleType):
            parameters["namespace"] = library_name(self.namespace)
        return parameters

    def _destination(self, place: Placement) -> tuple[Placement, str | None]:
        """Return the place and dtype for an X that is in a given place."""
        check_flag("densify", self.densify)
        if isinstance(self.namespace, Placement) and self.device is None:
            place = self.namespace
        elif self.device is not None or not same_library(place, self.namespace):
            place = Placement(self.namespace, self.device)
        return place, requested_dtype(self.dtype, place)

    def _retarget(self, place: Placement) -> None:
        """Point this step, which must be a copy, at another place."""
        self.namespace, self.device = portable(place)
        if self.dtype is not None:  # by name, so that it needs no library to load
            self.dtype = requested_dtype(self.dtype, place)
        if place is HOST:
            self.device = None
            if self._narrowed:  # KMeans, for one, insists on the dtype of its fit
                self.dtype = "float32"
        if getattr(self, "_source", ("numpy",))[0] != np.__name__:
            self._source = portable(place)
