"""Stand in front of scikit-learn's functions, each with the rule that suits it."""

import functools
import importlib
import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from .._arrays._placement import HOST, locate
from .._reversible import replaced
from . import _function_rules as rules
from . import _internals
from ._calls import Method, all_on_host, on_host
from ._composites import join_blocks
from ._internals import Function
from ._rule import WRAPPERS, is_on
from ._scope import SCOPE
from ._traits import holds_wrapper

_MODULES_OF_FUNCTIONS = (
    "cluster",
    "covariance",
    "decomposition",
    "feature_selection",
    "isotonic",
    "linear_model",
    "manifold",
    "metrics",
    "metrics.pairwise",
    "neighbors",
    "preprocessing",
    "svm",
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

    def body(function: Function, handler: rules.Handler) -> AbstractContextManager[Any]:
        return _internals.body_wrapped(function, lambda f: _hook(f, handler, False))

    for name in _MODULES_OF_FUNCTIONS:
        module = importlib.import_module(f"sklearn.{name}")
        for function in dict.fromkeys(filter(inspect.isfunction, public(module))):
            source = function.__module__
            if not source.startswith(module.__name__) or source.endswith("scorer"):
                continue
            if name != "metrics":
                yield body(function, rules.run_of_X)
            elif source != metrics.pairwise.__name__:
                yield body(function, rules.run_metric)
    yield body(calibration.calibration_curve, rules.run_metric)
    yield body(utils.compute_class_weight, rules.run_metric)
    yield body(utils.compute_sample_weight, rules.run_metric)
    for name in rules.WORKFLOWS:
        yield body(getattr(model_selection, name), rules.run_workflow)
    for function in model_selection.train_test_split, utils.resample:
        yield body(function, rules.run_selection)
    for function in inspection.partial_dependence, inspection.permutation_importance:
        yield body(function, rules.run_inspection)

    for module in calibration, inspection, metrics, model_selection:
        handler = rules.run_inspection if module is inspection else rules.run_workflow
        for cls in filter(inspect.isclass, public(module)):
            for name in vars(cls).keys() & _DISPLAY_MAKERS:
                hook = _hook(vars(cls)[name].__func__, handler, True)
                yield replaced(cls, name, classmethod(hook))
    splitters = [c for c in public(model_selection) if hasattr(c, "get_n_splits")]
    splitters.append(type(model_selection.check_cv([])))  # for a list of index pairs
    for cls in {base for splitter in splitters for base in splitter.__mro__}:
        for name in vars(cls).keys() & {"split", "get_n_splits"}:
            yield replaced(cls, name, _hook(vars(cls)[name], rules.run_splitter, True))
    cls = model_selection.PredefinedSplit  # which is given its array when it is made
    yield replaced(cls, "__init__", _hook(cls.__init__, rules.run_splitter, True))
    for cls in _internals.scorer_classes():
        yield replaced(cls, "__call__", _hook(cls.__call__, rules.run_scorer, True))
    for cls in ColumnTransformer, FeatureUnion:
        join = vars(cls)[_internals.JOIN_METHOD]
        yield replaced(cls, _internals.JOIN_METHOD, _joining(join))
    for module, name in _internals.importance_readers():
        yield replaced(
            module, name, _hook(getattr(module, name), rules.run_importances, False)
        )
    module, name = _internals.frame_maker()
    yield replaced(module, name, _framing(getattr(module, name)))


@functools.cache
def _hook(function: Function, handler: rules.Handler, has_self: bool) -> Function:
    method = Method(function, function.__name__, has_self)
    takes_estimator = handler in (
        rules.run_importances,
        rules.run_inspection,
        rules.run_scorer,
        rules.run_workflow,
    )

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
