"""What our fits need in order to call scikit-learn's own, and to foretell it."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import sklearn
from sklearn.utils import validation

from ..._arrays._utils._reversible import (
    SharedPatch,
    assigned,
    replaced,
    with_attributes,
)
from ..._follow.interface import Function, PrecisionError, find


def validate_parameters(estimator: Any, method: str) -> None:
    """Check an estimator's parameters if this method of scikit-learn's would."""
    continues = method == "partial_fit" and validation._is_fitted(estimator)
    if not (continues or sklearn.get_config()["skip_parameter_validation"]):
        estimator._validate_params()


_ANSWERS: ContextVar[Mapping[str, Function]] = ContextVar("answers", default={})  # noqa: B039


@functools.cache
def _patch(path: str) -> SharedPatch:
    def apply() -> AbstractContextManager[None]:
        owner, name = find(path)
        original = getattr(owner, name)

        @functools.wraps(original, updated=())
        def choose(*args: Any, **kwargs: Any) -> Any:
            return _ANSWERS.get().get(path, original)(*args, **kwargs)

        return replaced(owner, name, choose)

    return SharedPatch(apply)


@contextmanager
def must_be_called(name: str, *answers: Function) -> Iterator[list[Function]]:
    """Yield some functions, and raise unless scikit-learn then calls one of them.

    Each stands in for a private helper, and often the fit's X is a stand-in too. If a
    release stops calling that helper, the result is of the stand-in, and is worthless.
    """
    calls: set[Function] = set()

    def noting(answer: Function, /, *args: Any, **kwargs: Any) -> Any:
        calls.add(answer)
        return answer(*args, **kwargs)

    yield [functools.partial(noting, answer) for answer in answers]
    if not calls:
        reason = f"this scikit-learn does not call our version of {name}"
        raise PrecisionError(reason, "Upgrade sklearn_device_follow.")


@contextmanager
def redirected(answers: Mapping[str, Function]) -> Iterator[None]:
    """Replace functions in this thread alone. One of them must then be called."""
    with ExitStack() as stack:
        for path in answers:
            stack.enter_context(_patch(path).held())
        name = " or ".join({path.rpartition(".")[2]: None for path in answers})
        noting = stack.enter_context(must_be_called(name, *answers.values()))
        ours = dict(zip(answers, noting, strict=True))
        stack.enter_context(assigned(_ANSWERS, {**_ANSWERS.get(), **ours}))
        yield


@contextmanager
def with_options(paths: Iterable[str], **options: Any) -> Iterator[None]:
    """Override some arguments of functions, in this thread alone."""
    with ExitStack() as stack:
        answers = dict(_ANSWERS.get())
        for path in paths:
            stack.enter_context(_patch(path).held())
            original = getattr(*find(path)).__wrapped__
            answers[path] = functools.partial(_call_with, original, options)
        stack.enter_context(assigned(_ANSWERS, answers))
        yield


def _call_with(function: Function, options: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **{**kwargs, **options})


@contextmanager
def with_methods(estimator: Any, **methods: Function) -> Iterator[None]:
    """Replace methods of one estimator. Each of them must then be called."""
    with ExitStack() as stack:
        for name, method in methods.items():
            (noting,) = stack.enter_context(must_be_called(name, method))
            stack.enter_context(with_attributes(estimator, **{name: noting}))
        yield
