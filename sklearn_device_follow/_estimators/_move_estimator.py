"""Copy a fitted estimator to another place."""

from typing import Any, TypeVar

from .._arrays._placement import placement_of
from .._execution._relocation import relocated
from .._policy._kinds import is_estimator

T = TypeVar("T")


def move_estimator_to(X_ref: Any, estimator: T) -> T:
    """Return a copy of a fitted estimator with its arrays beside a reference.

    Nested estimators are included, and each :class:`MoveTo` step is pointed at the new
    place. What cannot work on a device stays on the host: ``classes_``, feature names,
    search results, the steps before a :class:`MoveTo`, and those of scikit-learn's
    estimators that have no array API support.

    Parameters
    ----------
    X_ref : array-like or Placement
        The reference.
    estimator : estimator
        The estimator, which is left untouched.

    Returns
    -------
    moved : estimator
        The copy. On the host, it runs without the library that it was fitted with.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_device_follow import Placement, config_context, move_estimator_to
    >>> X = xp.asarray([[1.0], [3.0]], device=xp.Device("device1"))
    >>> with config_context(y_follows_X=True):
    ...     scaler = StandardScaler().fit(X)
    >>> move_estimator_to(Placement("numpy"), scaler).mean_
    array([2.])
    """
    if not is_estimator(estimator):
        raise TypeError(
            f"estimator must be an estimator instance, not {estimator!r:.60}. The "
            "reference comes first: move_estimator_to(X, estimator)."
        )
    return relocated(estimator, placement_of(X_ref))
