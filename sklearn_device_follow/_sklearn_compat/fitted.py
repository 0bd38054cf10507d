"""What we read from fitted models beyond their public attributes."""

import functools
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
import sklearn

# A covariance's score is Python's float from 1.10 on.
COVARIANCE_SCORE = np.float64 if sklearn.__version__.startswith("1.9.") else float

# Names of private attributes.
FILL_DTYPE = "_fill_dtype"  # that SimpleImputer gives its statistics
FIT_DTYPE = "_fit_dtype"  # of the X that SimpleImputer was fitted on
LDA_COMPONENTS = "_max_components"  # the number of columns that transform keeps
POLYNOMIAL_DEGREES = "_min_degree", "_max_degree"
# What libsvm predicts with. For two classes the public ones have the opposite sign.
LIBSVM_DUAL_COEF, LIBSVM_INTERCEPT = "_dual_coef_", "_intercept_"
LIBSVM_SIZES = "_n_support"  # the number of support vectors of each class

_SKLEARN_FOLDER = Path(sklearn.__file__).parent


def link_name(glm: Any) -> str | None:
    """Return "log" or "identity" for a generalized linear model, if it is fitted."""
    if not hasattr(glm, "_base_loss"):
        return None
    return type(glm._base_loss.link).__name__.removesuffix("Link").lower()


def is_multilabel(ridge_classifier: Any) -> bool:
    """Tell whether a ridge classifier was fitted on several labels for each row."""
    binarizer = getattr(ridge_classifier, "_label_binarizer", None)
    return binarizer is not None and bool(binarizer.y_type_.startswith("multilabel"))


@functools.cache
def attributes_used(cls: type, method: str) -> frozenset[str]:
    """Return the attributes that a method of scikit-learn's may use, at any depth.

    The names are read from bytecode, so there may be too many, but not too few.
    """
    defined = {name for name in dir(cls) if not name.startswith("__")}
    found, pending = {method}, [method]
    while pending:
        name = pending.pop()
        for owner in cls.__mro__:
            if name not in vars(owner):
                continue
            value = getattr(owner, name)
            function = inspect.unwrap(getattr(value, "fget", value))
            code = getattr(function, "__code__", None)
            if code is None:
                continue
            if Path(code.co_filename).is_relative_to(_SKLEARN_FOLDER):
                names = set(_names_in(code))
            else:  # a patch hides the original, which might use anything
                names = {n for n in defined if not n.startswith(("fit", "_sklearn"))}
            pending.extend((names & defined) - found)
            found |= {n for n in names if n in defined or _looks_fitted(n)}
    # Each subclass has its own of these, whether or not it adds any code.
    setters = {n for n in found if n.startswith("set_") and n.endswith("_request")}
    return frozenset(found - setters - {"_abc_impl"})


def _looks_fitted(name: str) -> bool:
    return "_" in (name[0], name[-1]) and not name.startswith("__")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
