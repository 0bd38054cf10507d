"""The rule for what is no estimator: metrics, scorers, splitters and workflows."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .._arrays._errors import is_final
from .._arrays._placement import HOST, locate
from .._patching import assigned, replaced
from . import _internals
from ._answers import deliver
from ._calls import Method, all_on_host, hosted, on_host
from ._composites import host_only_throughout, join_blocks
from ._dispatch import dispatch, users_dispatch
from ._fallback import NO_SUPPORT, falling_back, refusals_raised
from ._internals import Function
from ._methods import adopt
from ._rows import Rows
from ._rule import WRAPPERS, is_on
from ._scope import SCOPE, Scope
from ._traits import holds_wrapper, is_estimator

# A handler takes the function, its arguments by name, and a way to run it with others.
Run = Callable[[dict[str, Any]], Any]
Handler = Callable[[Method, dict[str, Any], Run], Any]

# Plain reductions, which give NumPy's answer on a device and need not leave it.
_METRICS_ON_DEVICE = frozenset(
    {
        "accuracy_score",
        "mean_absolute_error",
        "mean_squared_error",
        "r2_score",
        "root_mean_squared_error",
    }
)
_WORKFLOWS = (
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "learning_curve",
    "permutation_test_score",
    "validation_curve",
)
_DISPLAY_MAKERS = ("from_cv_results", "from_estimator", "from_predictions")


def patches() -> Iterator[AbstractContextManager[Any]]:
    """Yield the changes that bring scikit-learn's functions under the rule."""
    from sklearn import calibration, inspection, metrics, model_selection, utils
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import FeatureUnion

    def public(module: Any) -> list[Any]:
        # Through vars, since looking up an experimental name raises.
        return [value for name, value in vars(module).items() if name[0] != "_"]

    def body(function: Function, handler: Handler) -> AbstractContextManager[Any]:
        return _internals.body_wrapped(function, lambda f: _hook(f, handler, False))

    candidates = public(metrics) + public(metrics.pairwise)
    for function in dict.fromkeys(filter(inspect.isfunction, candidates)):
        source = function.__module__
        if source == metrics.pairwise.__name__:
            yield body(function, _pairwise)
        elif source.startswith(metrics.__name__) and not source.endswith("scorer"):
            yield body(function, _metric)
    yield body(calibration.calibration_curve, _metric)
    yield body(utils.compute_class_weight, _metric)
    yield body(utils.compute_sample_weight, _metric)
    for name in _WORKFLOWS:
        yield body(getattr(model_selection, name), _workflow)
    for function in model_selection.train_test_split, utils.resample:
        yield body(function, _selection)
    for function in inspection.partial_dependence, inspection.permutation_importance:
        yield body(function, _inspection)

    for module in calibration, inspection, metrics, model_selection:
        handler = _inspection if module is inspection else _workflow
        for cls in filter(inspect.isclass, public(module)):
            for name in vars(cls).keys() & _DISPLAY_MAKERS:
                hook = _hook(vars(cls)[name].__func__, handler, True)
                yield replaced(cls, name, classmethod(hook))
    splitters = [c for c in public(model_selection) if hasattr(c, "get_n_splits")]
    for cls in {base for splitter in splitters for base in splitter.__mro__}:
        for name in vars(cls).keys() & {"split", "get_n_splits"}:
            yield replaced(cls, name, _hook(vars(cls)[name], _splitter, True))
    for cls in _internals.scorer_classes():
        yield replaced(cls, "__call__", _hook(cls.__call__, _scorer, True))
    for cls in ColumnTransformer, FeatureUnion:
        join = vars(cls)[_internals.JOIN_METHOD]
        yield replaced(cls, _internals.JOIN_METHOD, _joining(join))
    for module, name in _internals.importance_readers():
        yield replaced(module, name, _hook(getattr(module, name), _importances, False))
    module, name = _internals.frame_maker()
    yield replaced(module, name, _framing(getattr(module, name)))


@functools.cache
def _hook(function: Function, handler: Handler, has_self: bool) -> Function:
    method = Method(function, function.__name__, has_self)
    takes_estimator = handler in (_importances, _inspection, _scorer, _workflow)

    @functools.wraps(function)
    def following(*args: Any, **kwargs: Any) -> Any:
        parent = SCOPE.get()
        if takes_estimator:
            applies = is_on(parent) or (
                parent is None
                and bool(WRAPPERS)
                and any(map(_has_wrapper, (*args[:2], *kwargs.values())))
            )
        else:
            applies = is_on(parent) and not (
                all_on_host(args) and all_on_host(kwargs.values())
            )
        if not applies:
            return function(*args, **kwargs)
        self_, rest = (args[0], args[1:]) if has_self else (None, args)
        run = functools.partial(method.run, self_, n_positional=len(rest))
        return handler(method, method.bind(rest, kwargs), run)

    return following


def _has_wrapper(argument: Any) -> bool:
    if isinstance(argument, dict) and type(argument.get("estimator")) is list:
        return any(map(holds_wrapper, argument["estimator"]))  # from cross_validate
    return holds_wrapper(argument)


def _on_device_or_host(values: dict[str, Any], run: Run, try_device: bool) -> Any:
    with assigned(SCOPE, Scope(SCOPE.get(), suspended=True)):
        if try_device:
            try:
                with dispatch(True):
                    return run(values)
            except Exception as error:
                if is_final(error):
                    raise
        with dispatch(None):
            return run(hosted(values))


def _places(values: dict[str, Any]) -> set[Any]:
    return {
        locate(v) for v in values.values() if hasattr(v, "shape") or type(v) is list
    }


def _metric(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Compute a metric on the host, unless its arrays are together and it is plain."""
    trusted = method.name in _METRICS_ON_DEVICE or users_dispatch()
    return _on_device_or_host(values, run, trusted and len(_places(values)) == 1)


def _pairwise(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Compute distances or kernels where X is."""
    place = locate(next(iter(values.values())))
    values = {name: deliver(value, place, name) for name, value in values.items()}
    return deliver(_on_device_or_host(values, run, place is not HOST), place, "X")


def _splitter(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Split by ``y`` and ``groups`` on the host. Only the length of X is read."""
    return run(hosted(values, but="X"))


def _selection(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Take the same rows of several arrays, each where it is."""
    for name, value in values.items():
        if name == "stratify" or name == "sample_weight":
            values[name] = on_host(value, name)
        elif locate(value) is not HOST:
            values[name] = Rows(value, _subject(method), name)
    with dispatch(False):
        return run(values)


def _scorer(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Score on the host, so that any metric gives what it gives on NumPy."""
    adopt(values.get("estimator"))
    with assigned(SCOPE, Scope(SCOPE.get(), answers=HOST)), dispatch(None):
        return run(hosted(values, but="X"))


def _workflow(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Run cross-validation or a display on the host, with X left on its device."""
    X, estimator, parent = values.get("X"), values.get("estimator"), SCOPE.get()
    adopt(estimator)
    values = hosted(values, but="X")
    place = X.place if type(X) is Rows else locate(X)
    entry = None
    if place is not HOST and is_estimator(estimator) and method.name in _WORKFLOWS:
        grid = {values.get("param_name"): values.get("param_range", ())}
        entry = host_only_throughout(estimator, grid)
    with (
        falling_back(type(entry), place, NO_SUPPORT)
        if entry is not None
        else nullcontext(),
        refusals_raised(),
        assigned(SCOPE, Scope(parent, answers=HOST)),
        dispatch(None if place is HOST else False),
    ):
        if entry is not None:
            values["X"] = on_host(X, "X")
        elif locate(X) is not HOST:
            values["X"] = Rows(X, _subject(method))
        result = run(values)
    if method.name != "cross_val_predict":
        return result
    return deliver(result, (parent and parent.answers) or place, "predictions")


def _inspection(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Edit the columns of X on the host. The estimator still predicts at home."""
    adopt(values.get("estimator"))
    place = locate(values.get("X"))
    reason = "it edits the columns of X with NumPy"
    with (
        nullcontext()
        if place is HOST
        else falling_back(_subject(method), place, reason),
        assigned(SCOPE, Scope(SCOPE.get(), answers=HOST)),
        dispatch(None),
    ):
        return run(hosted(values))


def _importances(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Let a selector on the host read the weights of an estimator on a device."""
    getter = values["getter"]
    if getter == "auto":
        names = "coef_", "feature_importances_"
        getter = next((n for n in names if hasattr(values["estimator"], n)), None)
    read = operator.attrgetter(getter) if isinstance(getter, str) else getter
    if callable(read):
        values["getter"] = lambda estimator: on_host(read(estimator), "importances")
    return run(values)


def _subject(method: Method) -> Any:
    """Return the public function or class that a method belongs to, for messages."""
    function = method.function
    return getattr(inspect.getmodule(function), function.__qualname__.partition(".")[0])


def _joining(join: Function) -> Function:
    @functools.wraps(join)
    def following(union: Any, Xs: list[Any], **kwargs: Any) -> Any:
        if is_on(SCOPE.get()):
            return join_blocks(join, union, Xs, **kwargs)
        return join(union, Xs, **kwargs)

    return following


def _framing(make_frame: Function) -> Function:
    @functools.wraps(make_frame)
    def following(method: str, data: Any, X: Any, estimator: Any) -> Any:
        following_device = SCOPE.get() is not None and locate(data) is not HOST
        if following_device and _internals.outputs_frames(estimator):
            data = on_host(data, "X")
        return make_frame(method, data, X, estimator)

    return following
