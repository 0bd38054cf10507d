"""Say where each step of a fit would run, before it does."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..._arrays._config import setting
from ..._arrays._labels import some_labels
from ..._arrays._names import device_named
from ..._arrays._nesting import first_leaf
from ..._arrays._placement import HOST, placement_of
from .._composition._plan import Step, Surroundings, plan
from .._composition._report import Report, Row
from .._policy._facts import describe
from .._policy._kinds import is_estimator
from .._policy._moving_steps import may_move_X


def explain(estimator: Any, X: Any, y: Any = None, *, method: str = "fit") -> Report:
    """Say where each step of a fit or a prediction would run, why, and what to change.

    Nothing is fitted, no function of yours is called and no array moves. The report
    holds for a fit under the switch or in a :class:`FollowXTransformer`.

    Parameters
    ----------
    estimator : estimator
        An estimator, pipeline or search, wrapped or not. It is left untouched.
    X : array-like
        The data. Only its place, shape, dtypes and column names are looked at.
    y : array-like, default=None
        The targets. Only the type of the labels matters.
    method : str, default="fit"
        The method to explain, such as ``"predict"``. An unfitted estimator is taken to
        have been fitted on X.

    Returns
    -------
    report : Report
        A row for each step that computes. A step of a search has a row for each
        different outcome among the candidates.

    See Also
    --------
    profile : Says where each step did run.

    Notes
    -----
    Code that is not scikit-learn's and declares nothing is reported where it will be
    tried first. Such a transformer, or your function in a ``FunctionTransformer``, may
    move a host X to a device. The place of the later steps is then unknown, and their
    reasons say what runs if it does. Where only a fit can tell the width or the
    sparsity of a step's output, the later reasons say that it depends on the data.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_device_follow import explain
    >>> X = xp.ones((100, 4), device=xp.Device("device1"))
    >>> (row,) = explain(LogisticRegression(solver="saga"), X)
    >>> print(row.placement, "-", row.reason)
    numpy/cpu - it has no device version for solver="saga"
    >>> 'solver="lbfgs"' in row.remedy
    True
    """
    if not is_estimator(estimator):
        raise TypeError(
            f"estimator must be an estimator instance, not {estimator!r:.60}. Call "
            "explain(estimator, X, y)."
        )
    if not (isinstance(method, str) and hasattr(type(estimator), method)):
        raise ValueError(
            f"method must name a method of {type(estimator).__name__}, such as "
            f"'predict', not {method!r}."
        )
    if isinstance(X, list | tuple):  # its first row speaks for the rest
        data = describe(X, placement_of([first_leaf(X)[0]]))
    else:
        data = describe(X, placement_of(X))
    is_readable = data.place is HOST and data.shape and not data.sparse
    around = Surroundings(some_labels(y), values=X if is_readable else None)
    steps = list(plan(estimator, method, data, around))
    rows = list(map(_row, steps))
    if setting("offload_to") is None and any(may_move_X(s.estimator) for s in steps):
        # The CPU stands for any device that has all of the array API.
        around = around._replace(assumed_move=device_named("cpu"))
        rows = list(_either(steps, plan(estimator, method, data, around)))
    return Report(list(dict.fromkeys(rows)))


def _either(if_kept: Iterable[Step], if_moved: Iterable[Step]) -> Iterator[Row]:
    """Yield the rows of two plans, in one of which the user's own steps move X."""
    mover = None
    for kept, moved in zip(if_kept, if_moved, strict=True):
        row, other = _row(kept), moved.decision
        if row.placement is not HOST or other.reason == row.reason:
            yield row
        elif other.place is HOST:
            reason = f"{mover} may move X, but {other.reason}"
            yield replace(row, reason=reason, remedy=other.remedy)
        else:
            reason = (
                f"the place is unknown after {mover}, which may move X. If X arrives "
                f"on a device, it runs there: {other.reason}"
            )
            yield replace(row, placement=None, reason=reason, remedy=other.remedy)
        if may_move_X(kept.estimator):
            mover = kept.name


def _row(step: Step) -> Row:
    return Row(
        step.name,
        step.method,
        *step.decision[:3],
        batches=step.batches,
        peak_memory=step.decision.peak_memory,
    )
