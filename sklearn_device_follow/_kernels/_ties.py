"""Let scikit-learn answer the rows in which a kernel had to choose among equals.

Which of several equal neighbours or scores wins depends on scikit-learn's algorithm and
on its rounding, so nothing but its own method can tell.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier

from .._arrays._move import move
from .._arrays._operations import Array, detach, dtype_of, has_graph, replicated
from .._arrays._placement import HOST, locate
from .._sklearn_compat.fitted import rows_for_same_ties
from ._math import Selection
from ._precision import Dtypes
from ._table import covered_class
from ._validation import without_names


def settle_ties(
    estimator: Any,
    method: str,
    X: Array,
    arguments: Mapping[str, Any],
    dtypes: Dtypes,
    result: Array,
    tied: Array,
) -> Array:
    """Return a result with scikit-learn's own answers in the tied rows."""
    place, chosen = locate(X), Selection(tied)
    rows = move(chosen.take(replicated(detach(X))), HOST, "tied rows of X")
    n_rows = max(len(rows), rows_for_same_ties(estimator, X.shape[0]))
    padded = np.resize(rows.astype(str(dtypes.given)), (n_rows, rows.shape[1]))
    answers = _on_host(estimator, method, padded, arguments)[: len(rows)]
    answers = move(answers.astype(dtype_of(result)), place, "answers for tied rows")
    result = replicated(result)
    settled = chosen.put(answers, detach(result))
    # The gradient stays that of the kernel's own choice.
    return settled + (result - detach(result)) if has_graph(result) else settled


def _on_host(estimator: Any, method: str, X: Any, arguments: Mapping[str, Any]) -> Any:
    """Call scikit-learn's method, and not an override, which has run already."""
    model = without_names(estimator, covered_class(type(estimator)))
    with config_context(array_api_dispatch=False):
        answers = getattr(model, method)(X, **arguments)
    if method == "predict" and is_classifier(model):
        order = np.argsort(model.classes_)
        return order[np.searchsorted(model.classes_, answers, sorter=order)]
    return answers[-1] if isinstance(answers, tuple) else answers
