"""Patch scikit-learn's functions, and the methods of what is no estimator."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
from joblib.hashing import NumpyHasher
from sklearn.pipeline import Pipeline

from ..._arrays._move import move
from ..._arrays._operations import copy_of, is_array
from ..._arrays._placement import HOST, locate
from ..._arrays._utils._reversible import replaced, undone_by
from .._composition import _meta as handlers
from .._composition._entry import WRAPPED, is_wrapped, run
from .._composition._unions import join_blocks
from .._execution._call import Call, Method
from .._execution._context import (
    CONTEXT,
    SUSPENDED,
    VALID_X,
    interruptible,
    is_following,
)
from .._execution._nested import all_on_host, hosted, on_host
from .._hooks import accelerator
from .._policy._kinds import Kind, is_estimator, tags_of
from .._sklearn_compat import patch_targets as targets
from .._sklearn_compat.outputs import outputs_frames
from .._sklearn_compat.patch_targets import Function
from ._descriptors import FunctionPatch, MethodPatch
from ._methods import adopt

Handler = Callable[[Call], Any]
Patch = AbstractContextManager[Any]

_TAKE_ESTIMATORS = (
    handlers.run_importances,
    handlers.run_inspection,
    handlers.run_scorer,
    handlers.run_workflow,
)


def _may_apply(instance: Any = None) -> bool:
    """Tell whether a function that is given an estimator must look at it."""
    return is_following() or (bool(WRAPPED) and CONTEXT.get() is None)


def _following(instance: Any = None) -> bool:
    return is_following()


def _condition(handler: Handler) -> Callable[..., bool]:
    return _may_apply if handler in _TAKE_ESTIMATORS else _following


@functools.cache
def _replacement(function: Function, handler: Handler, owner: Any = None) -> Function:
    method = Method(function, function.__name__, owner)
    takes_estimator = handler in _TAKE_ESTIMATORS
    X_key = "X" if takes_estimator or handler is handlers.run_splitter else None

    @functools.wraps(function)
    def following(*args: Any, **kwargs: Any) -> Any:
        if takes_estimator:
            given = (*args[:2], *kwargs.values())
            applies = is_following() or (_may_apply() and any(map(_has_wrapper, given)))
            for argument in given if applies else ():
                adopt(argument)
        else:
            on_host = all_on_host(args) and all_on_host(kwargs.values())
            may_go = accelerator(HOST).offloads_function(method.name)
            applies = (may_go or not on_host) and is_following()
        if not applies:
            return function(*args, **kwargs)
        self_, rest = (None, args) if owner is None else (args[0], args[1:])
        call = Call(method, self_, rest, kwargs, CONTEXT.get(), X_key)
        return interruptible(run, handler, call)

    return following


def _has_wrapper(argument: Any) -> bool:
    if isinstance(argument, dict) and type(argument.get("estimator")) is list:
        return any(map(_has_wrapper, argument["estimator"]))  # from cross_validate
    return is_estimator(argument) and is_wrapped(argument)


@functools.cache
def _function_patch(function: Function, handler: Handler) -> FunctionPatch:
    return FunctionPatch(function, _replacement(function, handler), _condition(handler))


@contextmanager
def _bodies(functions: Iterable[Function], handler: Handler) -> Iterator[None]:
    """Patch the public functions that validate their parameters, of which one must."""
    cells = [cell for cell in map(targets.body_cell, functions) if cell is not None]
    if not cells:
        raise LookupError("validate_params no longer keeps a function's body")
    bodies = [cell.cell_contents for cell in cells]

    def undo() -> None:
        for cell, body in zip(cells, bodies, strict=True):
            cell.cell_contents = body

    with undone_by(undo):
        for cell, body in zip(cells, bodies, strict=True):
            cell.cell_contents = _function_patch(body, handler)
        yield


def function(path: str, handler: Handler) -> Patch:
    """Patch one public function."""
    return _bodies([targets.resolve(path)], handler)


def module_functions(path: str, handler: Handler) -> Patch:
    """Patch the functions that a public module defines, but not its submodule's."""
    module = targets.module_named(path)
    others = tuple(f"sklearn.{p}" for p in targets.MODULES_OF_FUNCTIONS if p != path)
    functions = [
        f
        for f in dict.fromkeys(filter(inspect.isfunction, targets.public(module)))
        if f.__module__.startswith(module.__name__)
        and not (f.__module__.startswith(others) or f.__module__.endswith("scorer"))
    ]
    return _bodies(functions, handler)


def _method(cls: type, name: str, handler: Handler) -> Patch:
    original = vars(cls)[name]

    def build() -> Any:
        if isinstance(original, classmethod):
            return classmethod(_replacement(original.__func__, handler, cls))
        return _replacement(original, handler, cls)

    return replaced(cls, name, MethodPatch(original, build, _condition(handler)))


@contextmanager
def _methods(
    classes: Iterable[type], names: Iterable[str], handler: Handler
) -> Iterator[None]:
    with ExitStack() as stack:
        for cls in classes:
            for name in vars(cls).keys() & names:
                stack.enter_context(_method(cls, name, handler))
        yield


def displays(path: str) -> Patch:
    """Patch the methods that make a module's displays."""
    classes = filter(inspect.isclass, targets.public(targets.module_named(path)))
    handler = handlers.run_inspection if path == "inspection" else handlers.run_workflow
    return _methods(classes, targets.DISPLAY_MAKERS, handler)


def splitters() -> Patch:
    """Patch the splitters."""
    names = "split", "get_n_splits"
    return _methods(targets.splitter_classes(), names, handlers.run_splitter)


def predefined_split() -> Patch:
    """Patch the one splitter that is given its array when it is made."""
    cls = targets.resolve("model_selection.PredefinedSplit")
    return _method(cls, "__init__", handlers.run_splitter)


def scorers() -> Patch:
    """Patch the calls of scorers."""
    return _methods(targets.scorer_classes(), ["__call__"], handlers.run_scorer)


def importance_reader(path: str) -> Patch:
    """Patch the helper with which a selector reads its estimator's weights."""
    patch = _function_patch(targets.resolve(path), handlers.run_importances)
    return replaced(*targets.find(path), patch)


def joiner(path: str) -> Patch:
    """Patch the method that joins the outputs of a union."""
    cls, name = targets.find(path)
    join = vars(cls)[name]
    following = functools.partialmethod(lambda *a, **k: join_blocks(join, *a, **k))
    return replaced(cls, name, MethodPatch(join, lambda: following, _following))


def frame_maker() -> Patch:
    """Patch ``set_output``, so that it makes its data frames of host data."""
    make_frame = targets.resolve(targets.FRAME_MAKER)

    def following(method: str, data: Any, X: Any, estimator: Any) -> Any:
        if locate(data) is not HOST and outputs_frames(estimator):
            data = on_host(data, "X")
        return make_frame(method, data, X, estimator)

    patch = FunctionPatch(
        make_frame, following, lambda: CONTEXT.get() not in (None, SUSPENDED)
    )
    return replaced(*targets.find(targets.FRAME_MAKER), patch)


def input_check(path: str) -> Patch:
    """Patch a module's check of an X whose values we know to be valid."""
    check = targets.resolve(path)

    def following(estimator: Any, *args: Any, **options: Any) -> Any:
        is_plain = len(args) == 1 and options.keys() <= targets.PLAIN_CHECKS
        if not (is_plain and args[0] is VALID_X.get()):
            return check(estimator, *args, **options)
        X, state = args[0], vars(estimator)
        if "feature_names_in_" in state or X.shape[1] != state.get("n_features_in_"):
            check(estimator, X, **options, skip_check_array=True)  # for its complaint
        return copy_of(X) if options.get("copy") else X

    patch = FunctionPatch(check, following, lambda: VALID_X.get() is not None)
    return replaced(*targets.find(path), patch)


def fold_maker(path: str) -> Patch:
    """Patch the selection of a fold, to note which rows of a shared host X it holds."""
    select = targets.resolve(path)

    def following(X: Any, indices: Any, **options: Any) -> Any:
        fold, context = select(X, indices, **options), CONTEXT.get()
        for source in context.shared if context and not options else ():
            if source.value is X and source.place is HOST and np.ndim(indices) == 1:
                rows = np.asarray(indices, None if len(indices) else int)
                source.add_fold(fold, (np.arange(source.shape[0])[rows],))
        return fold

    return replaced(*targets.find(path), FunctionPatch(select, following, is_following))


def candidate_tabulator() -> Patch:
    """Patch the table of a search's candidates, so that it gets host arrays."""
    tabulate = targets.resolve(targets.CANDIDATE_TABULATOR)
    patch = FunctionPatch(
        tabulate, lambda candidates: tabulate([*map(hosted, candidates)]), is_following
    )
    return replaced(*targets.find(targets.CANDIDATE_TABULATOR), patch)


def pipeline_tags() -> Patch:
    """Patch a pipeline's tags, so that it is pairwise if the step after MoveTo is."""
    original = vars(Pipeline)["__sklearn_tags__"]

    def tags_past_movers(pipeline: Any) -> Any:
        tags = original(pipeline)
        steps = (step for _, step in pipeline.steps if not _is_mover(step))
        tags.input_tags.pairwise = tags_of(next(steps, None)).input_tags.pairwise
        return tags

    def starts_with_mover(pipeline: Any) -> bool:
        if (context := CONTEXT.get()) and context.estimator is pipeline:
            return False  # its own methods ask for the tags, but not for this one
        with suppress(AttributeError, LookupError, TypeError):  # the fit will explain
            return _is_mover(pipeline.steps[0][1])
        return False

    patch = MethodPatch(original, lambda: tags_past_movers, starts_with_mover)
    return replaced(Pipeline, "__sklearn_tags__", patch)


def _is_mover(step: Any) -> bool:
    return getattr(type(step), "_follow_kind", None) is Kind.MOVER


def device_arrays_by_value() -> AbstractContextManager[None]:
    """Patch joblib's hashing. It would hash a pickle, where torch puts an address."""
    save = vars(NumpyHasher)["save"]

    def following(hasher: Any, value: Any) -> None:
        if is_array(value) and (place := locate(value)) is not HOST:
            value = str(place), str(value.dtype), move(value, HOST, "cache key")
        save(hasher, value)

    patch = MethodPatch(save, lambda: following, lambda _: is_following())
    return replaced(NumpyHasher, "save", patch)
