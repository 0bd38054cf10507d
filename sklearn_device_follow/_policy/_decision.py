"""The one decision: where a call runs, in which dtype, and why.

It is a pure function of facts. Execution, ``explain``, ``profile``, the warnings and
the support table all read it. It never asks whether NumPy could read X, so a run on CPU
tensors foretells one on a GPU.
"""

from collections.abc import Mapping
from typing import Any

from .._arrays._placement import HOST, Placement, locate
from .._sklearn_compat import classes, limits
from .._sklearn_compat.arithmetic import arithmetic_of
from .._sklearn_compat.classes import FITS, TRANSFORMS
from ._arithmetic import dtypes_for
from ._facts import Data, Decision, Facts, Route
from ._fit_info import fit_info_of, own_settings
from ._kinds import Kind, is_third_party, owner_of, state_of, tags_of, traits_of
from ._registry import declaration_for
from ._support import advice, function_obstacle, needs, obstacle
from ._third_party import code_of, is_users_function

ON_HOST = Decision(HOST, "X is on the host")
FITTED_ON_HOST = Decision(HOST, "it was fitted on the host")
WANTS_FRAME = Decision(
    HOST,
    "set_output asks it for a data frame, which lives on the host",
    'Use set_output(transform="default") for the steps after MoveTo.',
    fallback=True,
)
_SUPPORTED = "scikit-learn supports it on this device"


def fallback(reason: str, remedy: str = "") -> Decision:
    """Return the decision to give up X's device."""
    return Decision(HOST, reason, remedy, fallback=True)


def decide(facts: Facts) -> Decision:
    """Decide where one call of an estimator's method runs."""
    estimator, X, fitted = facts.estimator, facts.X, facts.fitted_device
    origin = X.place if X else HOST
    declared = declaration_for(type(estimator), facts.owner)
    needs_host = declared is not None and declared.runs_on == "host"
    if not needs_host and _is_only_parts(facts):
        return Decision(origin, "it calls its other methods", route=Route.PARTS)
    if facts.follows_X and X and not (needs_host or X.sparse or facts.failure):
        if X.on_host:
            return Decision(HOST, "the model and X are both on the host")
        if not (origin._backend.lazy or _is_complex(X) or _wants_frame(facts)):
            return Decision(origin, "the fitted model follows X", route=Route.INFERENCE)
    place = fitted or origin
    if place is HOST:
        return ON_HOST if origin is HOST else FITTED_ON_HOST
    if needs_host:
        return fallback("it is registered as needing the host")
    is_unknown = facts.third_party or traits_of(type(estimator)).kind is Kind.FUNCTION
    if X and X.sparse and not (is_unknown and X.place is place):
        remedy = "Make X dense, as MoveTo(densify=True) does, if it fits in memory."
        return fallback("X is sparse", remedy)
    if _wants_frame(facts):
        return WANTS_FRAME
    if is_unknown:
        decision = _decide_third_party(facts, place, declared)
    else:
        decision = _decide_sklearns(facts, place, declared is not None)
    if facts.failure and decision.place is not HOST:
        return after_failure(facts, facts.failure)
    return decision


def _is_only_parts(facts: Facts) -> bool:
    """Tell whether a mixin's method should leave it to the methods that it calls."""
    parts = classes.MIXIN_PARTS.get(facts.owner.__name__)
    if parts is None or facts.third_party:
        return False
    cls = type(facts.estimator)
    return facts.method == "score" or any(
        is_third_party(owner_of(cls, part)) for part in parts
    )


def _is_complex(X: Data) -> bool:
    return bool(X.dtype and X.dtype.startswith("complex"))


def _wants_frame(facts: Facts) -> bool:
    return bool(
        facts.X
        and facts.X.frame
        and facts.method in TRANSFORMS
        and classes.outputs_frames(facts.estimator)
        and (facts.method in FITS or hasattr(facts.estimator, "feature_names_in_"))
    )


def _decide_third_party(facts: Facts, place: Placement, declared: Any) -> Decision:
    estimator = facts.estimator
    if traits_of(type(estimator)).kind is Kind.FUNCTION:
        if state_of(estimator).get("func") is None:
            return Decision(place, "it passes X on")
        return Decision(
            place,
            "its function is tried where X is, and run on the host if that fails",
            known=False,
        )
    if declared is not None:
        codes = declared.labels == "codes"
        return Decision(place, "it is registered as running on devices", codes=codes)
    code, tagged = code_of(type(estimator)), tags_of(estimator).array_api_support
    if tagged and code.sets_support_tag:
        return Decision(place, "its tags declare array API support")
    # With dispatch on, scikit-learn's checks would pass a tensor on to code that counts
    # on them to give it NumPy. So only code that shows it expects one gets dispatch.
    dispatch = code.uses_array_api or (tagged and not code.counts_on_numpy)
    if facts.fitted_device is not None and (info := fit_info_of(estimator)):
        dispatch = own_settings(estimator, info)[1]
    return Decision(
        place,
        f"{facts.owner.__name__} declares nothing, so it is tried where X is, and run "
        "on the host if that fails",
        _declare(facts.owner),
        dispatch=dispatch,
        known=False,
    )


def _declare(cls: type) -> str:
    return (
        f'Declare where it runs: register_estimator({cls.__name__}, runs_on="host"), '
        'or runs_on="device".'
    )


def _decide_sklearns(facts: Facts, place: Placement, declared: bool) -> Decision:
    estimator, method, X = facts.estimator, facts.method, facts.X
    traits, shape = traits_of(type(estimator)), X.shape if X else ()
    if method == "sparsify":
        return fallback("sparse coefficients live on the host")
    if X and _is_complex(X):  # for scikit-learn to refuse as it does NumPy's
        return Decision(HOST, "X is complex")
    # A model's arrays get to a device only by a fit or a move that supports it there.
    # But in a subclass, they may be the subclass's own.
    proven = facts.fitted_device is not None and (
        traits.is_sklearns
        or (
            facts.owner.__name__ in classes.LINEAR_BASES
            and locate(state_of(estimator).get("coef_")) is place
        )
    )
    if not (declared and traits.is_sklearns):
        reason = obstacle(estimator, method, place, shape, ask_tags=not proven)
        if reason is not None:
            return _on_host_for(facts, place, shape, reason)
    if facts.needs_codes and (reader := _label_reader(estimator)):
        return fallback(
            f"the device would need codes for the labels, which {reader} would see",
            "Use integer labels.",
        )
    reason = _SUPPORTED
    if slow := place._backend.host_operations(place.device):
        for need in slow.intersection(
            needs(estimator, method, state_of(estimator), shape)
        ):
            reason += f", though {place.namespace} computes its {need} on the CPU"
    name = getattr(traits.sklearn_base, "__name__", "")
    if X and X.dtype == "bool" and (name, method) in limits.NO_BOOLEANS:
        return fallback("scikit-learn has no device code for booleans", "Use integers.")
    return Decision(place, reason, dtype=_dtype(name, state_of(estimator), X, place))


def _dtype(
    name: str, parameters: Mapping[str, Any], X: Data | None, place: Placement
) -> str | None:
    if X is None:
        return None
    arithmetic = arithmetic_of(name, parameters, X.shape)
    dtype = dtypes_for(arithmetic, (X.dtype,), place).compute
    return None if dtype == X.dtype else dtype


def _on_host_for(
    facts: Facts, place: Placement, shape: tuple[int, ...], reason: str
) -> Decision:
    estimator, method = facts.estimator, facts.method
    if method not in FITS and facts.fitted_device is None:
        if tags_of(estimator).requires_fit and not fit_info_of(estimator):
            return FITTED_ON_HOST  # or not fitted, as the host will say
    elif (
        method == "fit_transform"
        and facts.owner.__name__ in classes.MIXIN_PARTS
        and obstacle(estimator, "fit", place, shape) is None
    ):
        return Decision(place, "only its transform is limited", route=Route.PARTS)
    return fallback(*advice(estimator, method, place, shape, reason))


def _label_reader(estimator: Any) -> str | None:
    """Name any third-party code that scikit-learn's fit would show its labels to."""
    cls = type(estimator)
    if not traits_of(cls).is_sklearns and (method := code_of(cls).label_override):
        return f"{cls.__name__}.{method}"
    state = state_of(estimator)
    if is_users_function(state.get("scoring")):
        return "its scorer"
    cv = state.get("cv")
    if hasattr(cv, "get_n_splits") and not classes.is_sklearns(type(cv)):
        return "its splitter"
    return None


def after_failure(facts: Facts, reason: str) -> Decision:
    """Decide where a call goes once it has failed on the device."""
    if facts.follows_X and facts.fitted_device is HOST:  # nothing is given up
        return Decision(HOST, reason)
    if traits_of(type(facts.estimator)).kind is Kind.FUNCTION:
        return fallback(reason, "Write the function with the array API.")
    remedy = (
        f"If it needs NumPy, register_estimator({facts.owner.__name__}, "
        'runs_on="host") spares the trial.'
    )
    return fallback(reason, remedy if facts.third_party else "")


def last_resorts(facts: Facts, first: Decision) -> list[Decision]:
    """Return the ways left to run on the device, for when the host is no option.

    That is when ``host_fallback="raise"`` forbids it, or the code cannot take NumPy.
    Each gives third-party code something that it did not ask for.
    """
    place = facts.fitted_device or (facts.X.place if facts.X else HOST)
    if not facts.third_party:
        only_labels = first.fallback and facts.needs_codes
        plain = decide(facts._replace(needs_codes=False)) if only_labels else ON_HOST
        return [] if plain.place is HOST else [plain._replace(codes=True)]
    code = code_of(type(facts.estimator))
    if first.place is HOST or (code.counts_on_numpy and code.validates):
        return []
    options = []
    if not first.dispatch:
        reason = "it runs on the device only with array API dispatch"
        options.append(Decision(place, reason, known=first.known))
    if facts.needs_codes and not first.codes:
        reason = "it runs on the device only with codes for its labels"
        options.append(Decision(place, reason, codes=True, known=first.known))
    return options


def decide_move(X: Data, place: Placement, densify: bool) -> Decision:
    """Decide whether X can follow a ``MoveTo`` to its place."""
    if X.sparse and place is not HOST and not densify:
        return fallback(
            "X is sparse, and is never made dense silently",
            "Use MoveTo(..., densify=True), which sends only the entries.",
        )
    return Decision(place, "it moves X there")


def decide_function(
    name: str, X: Data, arguments: Mapping[str, Any], *, is_metric: bool, trusted: bool
) -> Decision:
    """Decide where one of scikit-learn's functions runs.

    ``trusted`` means that the user has turned on dispatch, and so vouches for it.
    """
    if X.place is HOST:
        return ON_HOST
    supported = limits.METRICS_ON_DEVICE if is_metric else limits.FUNCTIONS_ON_DEVICE
    if _is_complex(X):
        return Decision(HOST, "X is complex")
    if not (name in supported or trusted):
        reason = "scikit-learn has no device code for it"
    elif X.sparse:
        reason = "X is sparse"
    elif X.place._backend.lazy and not is_metric:
        reason = "scikit-learn does not support lazy arrays"
    elif not (reason := function_obstacle(name, arguments, X.place) or ""):
        dtype = _dtype(name, arguments, X, X.place)
        overwrites = arguments.get("copy") is False
        return Decision(X.place, _SUPPORTED, dtype=dtype, known=not overwrites)
    # A metric's arrays are small, and its answer is wanted on the host.
    return Decision(HOST, reason, fallback=not is_metric)
