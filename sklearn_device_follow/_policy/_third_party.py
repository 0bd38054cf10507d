"""What can be told of other people's code without running it.

The names and constants in a function's bytecode show whether it asks for an array's
namespace, and whether it could care what the labels are.
"""

import inspect
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from .._sklearn_compat.classes import (
    BOOKKEEPING_METHODS,
    VALIDATORS,
    is_learnt,
    is_sklearns,
)
from .._sklearn_compat.patch_targets import function_in
from ._kinds import state_of

_ARRAY_API_NAMES = frozenset(
    {
        "__array_namespace__",
        "array_namespace",
        "cupy",
        "decode_labels",
        "get_namespace",
        "get_namespace_and_device",
        "jax",
        "jnp",
        "move_labels_to",
        "move_to",
        "placement_of",
        "torch",
        "validate_fit",
        "validate_predict",
    }
)
# Methods that mean something else on a tensor: torch's std divides by n - 1.
_NUMPYS_STATISTICS = frozenset({"std", "var"})
_LABEL_NAMES = frozenset({"class_weight", "classes", "classes_", "y"})


class Code(NamedTuple):
    """What the third-party classes among the bases of a class have in their methods."""

    sets_support_tag: bool
    uses_array_api: bool
    counts_on_numpy: bool  # given a tensor, it would get other values and no error
    validates: bool  # it calls scikit-learn's checks of X
    # A private method that replaces one of scikit-learn's, and handles labels.
    label_override: str | None
    strings: frozenset[str]


_CODE: weakref.WeakKeyDictionary[type, Code] = weakref.WeakKeyDictionary()


def code_of(cls: type) -> Code:
    """Read the methods of a class that are not scikit-learn's."""
    if cls not in _CODE:
        inherited = {n for base in cls.__mro__ if is_sklearns(base) for n in vars(base)}
        names: set[str] = set()
        strings: set[str] = set()
        override = None
        for name, code in _methods(cls):
            names.update(code.co_names, code.co_freevars)
            strings.update(c for c in code.co_consts if isinstance(c, str))
            if (
                name in inherited
                and is_learnt(name)
                and not (name.endswith("__") or name in BOOKKEEPING_METHODS)
                and _LABEL_NAMES.intersection(code.co_names + code.co_varnames)
            ):
                override = name
        _CODE[cls] = Code(
            "array_api_support" in names | strings,
            bool(_ARRAY_API_NAMES & names),
            bool(_NUMPYS_STATISTICS & names) and not _ARRAY_API_NAMES & names,
            not names.isdisjoint(VALIDATORS),
            override,
            frozenset(strings),
        )
    return _CODE[cls]


def _methods(cls: type) -> Iterator[tuple[str, CodeType]]:
    for base in cls.__mro__[:-1]:
        for name, attribute in () if is_sklearns(base) else list(vars(base).items()):
            if isinstance(attribute, property):
                attribute = attribute.fget
            if hasattr(type(attribute), "__get__"):
                function = inspect.unwrap(function_in(attribute))
                for code in _with_nested(getattr(function, "__code__", None)):
                    yield name, code


def _with_nested(code: Any) -> Iterator[CodeType]:
    if isinstance(code, CodeType):
        yield code
        for constant in code.co_consts:
            yield from _with_nested(constant)


def is_users_function(value: Any) -> bool:
    """Tell whether a parameter is code of the user's, such as a scorer."""
    function = getattr(value, "_score_func", value)
    if not callable(function):
        return isinstance(value, dict | list | tuple) and any(
            map(is_users_function, value.values() if isinstance(value, dict) else value)
        )
    named = function if inspect.isroutine(function) else type(function)
    return not (getattr(named, "__module__", None) and is_sklearns(named))


def names_a_label(estimator: Any, labels: list[Any]) -> bool:
    """Tell whether an estimator's code or parameters spell out one of these labels.

    Given codes instead, it would then go wrong without an error.
    """
    strings = set(code_of(type(estimator)).strings)
    for name, value in state_of(estimator).items():
        if is_learnt(name) or name in ("class_weight", "pos_label"):  # these get codes
            continue
        items = value if isinstance(value, dict | list | set | tuple) else [value]
        strings.update(item for item in items if isinstance(item, str))
        function = getattr(value, "_score_func", value)
        for code in _with_nested(getattr(function, "__code__", None)):
            strings.update(c for c in code.co_consts if isinstance(c, str))
    return not strings.isdisjoint(labels)
