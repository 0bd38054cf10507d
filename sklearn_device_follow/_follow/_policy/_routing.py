"""The first half of the decision: the place and the route of a method, and why."""

from typing import Any

from ..._accelerate import _algorithms
from ..._accelerate._algorithms._specs import Fit, find_fit, spec_of
from ..._arrays._dtypes import DTYPES, holds
from ..._arrays._placement import (
    HOST,
    Placement,
    has_float64,
    is_immutable,
    is_lazy,
    locate,
)
from .._sklearn_compat import classes, dispatch
from .._sklearn_compat.classes import FITS, TRANSFORMS
from .._sklearn_compat.outputs import outputs_frames
from ._arithmetic import calls_kernel, method_dtypes
from ._facts import Decision, Facts, Route, fallback
from ._fit_info import fit_info_of, own_settings
from ._kinds import (
    Declaration,
    Kind,
    declaration_for,
    is_third_party,
    is_users_function,
    owner_of,
    state_of,
    tags_of,
    traits_of,
    with_state,
)
from ._support import (
    NO_SUPPORT,
    NOT_SKLEARNS,
    declares_support,
    obstacle,
    only_the_library_hinders,
    other_solvers,
    parameters_of,
    private_override,
    unfitted,
    why_always_on_host,
)

ON_HOST = Decision(HOST, "X is on the host")
SUPPORTED = "scikit-learn supports it on this device"
FITTED_ON_HOST = Decision(HOST, "it was fitted on the host")
_LACKS_FLOAT64 = "it needs float64, which the device lacks"
NO_FLOAT64 = fallback(
    "scikit-learn computes this in float64, which the device lacks",
    "Use a device that has float64.",
)
WANTS_FRAME = fallback(
    "set_output asks it for a data frame, which lives on the host",
    'Use set_output(transform="default") for the steps after MoveTo.',
)


def choose_route(facts: Facts, advise: bool = True) -> Decision:
    """Choose where a method runs and what is run. ``advise`` looks for a remedy."""
    estimator, X, fitted = facts.estimator, facts.X, facts.fitted_device
    origin = X.place if X else HOST
    declared = declaration_for(type(estimator), facts.owner)
    needs_host = declared is not None and declared.runs_on == "host"
    if not needs_host and _is_only_parts(facts):
        return Decision(origin, "it calls its other methods", route=Route.PARTS)
    if not needs_host and (decision := _by_kernel(facts)):
        return decision
    if fitted is HOST and facts.method in FITS and not needs_host:
        return _by_our_fit(facts, origin) or _left_on_host(origin)
    place = fitted or origin
    if place is HOST:
        return _left_on_host(origin)
    if needs_host:
        return fallback("it is registered as needing the host")
    is_unknown = facts.third_party or traits_of(type(estimator)).kind is Kind.FUNCTION
    if X and X.sparse and not (is_unknown and X.place is place):
        remedy = "Make X dense, as MoveTo(densify=True) does, if it fits in memory."
        reason = None if is_unknown else why_always_on_host(facts)
        return fallback(reason) if reason else fallback("X is sparse", remedy)
    if wants_frame(facts):
        return WANTS_FRAME
    if is_unknown:
        if X and X.offloaded and fitted is None:
            return Decision(HOST, NOT_SKLEARNS)
        return _third_partys_route(facts, place, declared)
    decision = _by_our_fit(facts, place) or sklearns_own_route(facts, place)
    return _with_remedy(facts, place, decision) if advise else decision


def _left_on_host(origin: Placement) -> Decision:
    return ON_HOST if origin is HOST else FITTED_ON_HOST


def _is_only_parts(facts: Facts) -> bool:
    """Tell whether a mixin's method should leave it to the methods that it calls."""
    name = facts.owner.__name__
    if facts.method == "score" and name in classes.SCORED_BY_MIXIN:
        name = "ClassifierMixin"
    parts = classes.MIXIN_PARTS.get(name)
    if parts is None or facts.third_party:
        return False
    cls = type(facts.estimator)
    return facts.method == "score" or any(
        is_third_party(owner_of(cls, part)) for part in parts
    )


def wants_frame(facts: Facts) -> bool:
    """Tell whether a step must get the frame that a MoveTo was given."""
    X, method = facts.X, facts.method
    return bool(
        X
        and X.frame
        and not X.offloaded
        and (method in TRANSFORMS or method in FITS)
        and outputs_frames(facts.estimator)
        and (method in FITS or hasattr(facts.estimator, "feature_names_in_"))
    )


def _by_kernel(facts: Facts) -> Decision | None:
    """Apply a fitted model beside X with our array code, if that covers the call."""
    estimator, X, fitted = facts.estimator, facts.X, facts.fitted_device
    if facts.third_party or facts.method in FITS:
        return None
    if (kept := _algorithms.training_place(estimator)) is not HOST:
        is_dense = X is None or not (X.sparse or X.is_complex)
        if is_dense and _algorithms.supports(estimator, facts.method, facts.arguments):
            return Decision(kept, "its training rows are there", route=Route.KERNEL)
        return fallback("its training rows are there, but this call is not covered")
    if X is None or X.place is HOST:
        return None
    if X.sparse or X.is_complex or is_lazy(X.place) or wants_frame(facts):
        return None
    if fitted not in (HOST, None):
        return None
    others = (value for name, value in facts.arguments.items() if name != "y")
    if any(locate(value) is not HOST for value in others):
        return None
    if not _algorithms.supports(estimator, facts.method, facts.arguments):
        return None
    if X.on_host:
        return Decision(HOST, "the model and X are both on the host")
    reason = _algorithms.why_host_is_faster(estimator)
    if reason and not (X.traced or X.wants_gradient):
        return Decision(HOST, reason)
    return Decision(X.place, "the fitted model follows X", route=Route.KERNEL)


def _find_fit(facts: Facts, method: str, place: Placement) -> Fit | str | None:
    X = facts.X
    if facts.third_party or X is None or not X.is_matrix or X.traced:
        return None
    if place is HOST or is_lazy(place) or facts.method not in FITS:
        return None
    if spec_of(facts.estimator).needs_float64(str(X.dtype)) and not has_float64(place):
        return _LACKS_FLOAT64
    return find_fit(facts.estimator, method, X.shape, facts.arguments)


def _by_our_fit(facts: Facts, place: Placement) -> Decision | None:
    """Fit with our array code, if that covers the call."""
    method, reason = facts.method, "the device works on X, and the host solves the rest"
    if spec_of(facts.estimator).needs_all_rows:
        reason = "its rows are kept and searched there"
    if isinstance(_find_fit(facts, method, place), Fit):
        # The arrays go where scikit-learn's own code for devices would leave them.
        leaves_arrays = facts.fitted_device is place or (
            facts.fitted_device is None
            and tags_of(facts.estimator).requires_fit
            and _sklearn_would_fit_there(facts, place)
        )
        return Decision(place, reason, route=Route.FIT, leaves_arrays=leaves_arrays)
    shape = facts.X.shape if facts.X else None
    is_fit_and_use = method == "fit_predict" or (
        method == "fit_transform"
        and (
            facts.owner.__name__ in classes.MIXIN_PARTS
            or _algorithms.transform_equals_fit_transform(
                unfitted(facts.estimator), shape
            )
        )
    )
    if is_fit_and_use and (
        isinstance(_find_fit(facts, "fit", place), Fit) or _only_transform_works(facts)
    ):
        return Decision(place, reason, route=Route.PARTS)
    return None


def _only_transform_works(facts: Facts) -> bool:
    """Tell a model whose fit keeps X on the host, and whose transform we cover."""
    estimator = facts.estimator
    is_covered = _algorithms.supports(unfitted(estimator), "transform")
    return is_covered and spec_of(estimator).only_keeps_X and not facts.third_party


def _sklearn_would_fit_there(facts: Facts, place: Placement) -> bool:
    """Tell whether its own code for devices would fit, in floats as wide as X's."""
    own = sklearns_own_route(facts, place)
    is_narrow = facts.X is not None and holds("float32", str(facts.X.dtype))
    if own is NO_FLOAT64:
        return is_narrow and not calls_kernel(facts.estimator)
    return own.place is place


def sklearns_own_route(facts: Facts, place: Placement) -> Decision:
    """Run scikit-learn's own code on the device, if it supports that."""
    estimator, method, X = facts.estimator, facts.method, facts.X
    traits, shape = traits_of(type(estimator)), X.shape if X else ()
    if method == "sparsify":
        return fallback("sparse coefficients live on the host")
    if X and X.is_complex:  # for scikit-learn to refuse as it does NumPy's
        return Decision(HOST, "X is complex")
    if X and X.offloaded:  # on a device, it may choose another solver
        return Decision(HOST, NO_SUPPORT)
    # A model's arrays get to a device only by a fit or a move that supports it there.
    # But in a subclass, they may be the subclass's own.
    is_fitted_there = facts.fitted_device is not None and (
        traits.is_sklearns
        or (
            facts.owner.__name__ in classes.LINEAR_BASES
            and locate(state_of(estimator).get("coef_")) is place
        )
    )
    declared = traits.is_sklearns and declaration_for(type(estimator), facts.owner)
    if not declared:
        reason = obstacle(estimator, method, place, shape, ask_tags=not is_fitted_there)
        if reason is not None:
            return _for_obstacle(facts, place, shape, reason)
    if not traits.is_sklearns and (name := private_override(estimator)):
        cls = type(estimator).__name__
        return fallback(
            f"its method {name} would get arrays that are not NumPy's",
            f'If it can take those, call register_estimator({cls}, runs_on="device").',
        )
    # A model that is on the device already has the precision that it will ever have,
    # unless it measures distances anew in each call.
    is_new = method in FITS or not is_fitted_there or calls_kernel(estimator)
    given = X.dtype if X and is_new else None
    if given in DTYPES and method_dtypes(facts, given, place).narrowed:
        return NO_FLOAT64
    if facts.needs_codes and (reader := _label_reader(estimator)):
        return fallback(
            f"the device would need codes for the labels, which {reader} would see",
            "Use integer labels.",
        )
    name = getattr(traits.sklearn_base, "__name__", "")
    if X and X.dtype == "bool" and (name, method) in dispatch.NO_BOOLEANS:
        return fallback("scikit-learn has no device code for booleans", "Use integers.")
    return Decision(place, SUPPORTED)


def _for_obstacle(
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
    return fallback(reason)


def _with_remedy(facts: Facts, place: Placement, decision: Decision) -> Decision:
    """Say what would put a call on the device and keep its model, if anything."""
    if decision.place is not HOST or decision.remedy or decision is FITTED_ON_HOST:
        return decision
    estimator, reason = facts.estimator, decision.reason
    parameters = parameters_of(estimator)
    working: dict[str, list[str]] = {}
    for name, value in other_solvers(estimator):
        other = with_state(estimator, {**state_of(estimator), name: value})
        if choose_route(facts._replace(estimator=other), False).place is place:
            working.setdefault(name, []).append(f'{name}="{value}"')
    for name, choices in working.items():
        if reason == NO_SUPPORT:
            reason += f' for {name}="{parameters[name]}"'
        return decision._replace(reason=reason, remedy=f"Use {' or '.join(choices)}.")
    if isinstance(uncovered := _find_fit(facts, "fit", place), str):
        reason = uncovered
    elif reason == NO_SUPPORT and facts.method not in FITS:
        reason = why_always_on_host(facts) or reason
    shape, remedy = facts.X.shape if facts.X else (), ""
    if decision.fallback and only_the_library_hinders(estimator, facts.method, shape):
        is_library = is_lazy(place) or is_immutable(place)
        remedy = "Use torch or CuPy." if is_library else ""
    if reason is _LACKS_FLOAT64 and not spec_of(estimator).needs_float64("float32"):
        remedy = "Cast X to float32, or use a device that has float64."
    return decision._replace(reason=reason, remedy=remedy)


def _label_reader(estimator: Any) -> str | None:
    """Name any third-party code that scikit-learn's fit would show its labels to."""
    state = state_of(estimator)
    if is_users_function(state.get("scoring")):
        return "its scorer"
    cv = state.get("cv")
    if hasattr(cv, "get_n_splits") and not classes.is_sklearns(type(cv)):
        return "its splitter"
    return None


def _third_partys_route(
    facts: Facts, place: Placement, declared: Declaration | None
) -> Decision:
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
    if declares_support(estimator):
        return Decision(place, "it declares support for devices")
    # With dispatch on, scikit-learn's checks would pass a tensor on to code that counts
    # on them to give it NumPy.
    dispatch = False
    if facts.fitted_device is not None and (info := fit_info_of(estimator)):
        dispatch = own_settings(estimator, info)[1]
    name = facts.owner.__name__
    return Decision(
        place,
        f"{name} declares nothing, so it is tried where X is, and run on the host if "
        "that fails",
        f'Declare where it runs: register_estimator({name}, runs_on="host"), or '
        'runs_on="device".',
        dispatch=dispatch,
        known=False,
    )
