"""The first half of the decision: the place and the route of a method, and why."""

from collections.abc import Callable
from typing import Any

from ..._arrays._dtypes import DTYPES
from ..._arrays._placement import (
    HOST,
    Placement,
    is_immutable,
    is_lazy,
    locate,
)
from .._sklearn_compat import classes, dispatch
from .._sklearn_compat.classes import FITS, TRANSFORMS
from .._sklearn_compat.neighbors import training_place
from .._sklearn_compat.outputs import outputs_frames
from ._accelerated import noting_accelerator
from ._arithmetic import calls_kernel, method_dtypes
from ._facts import Decision, Facts, Route, fallback
from ._fit_info import fit_info_of, own_settings
from ._kinds import (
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
    declares_support,
    obstacle,
    only_the_library_hinders,
    other_solvers,
    private_override,
)

ON_HOST = Decision(HOST, "X is on the host")
SUPPORTED = "scikit-learn supports it on this device"
FITTED_ON_HOST = Decision(HOST, "it was fitted on the host")
NO_FLOAT64 = fallback(
    "scikit-learn computes this in float64, which the device lacks",
    "Use a device that has float64.",
)
SPARSE = fallback(
    "X is sparse", "Make X dense, as MoveTo(densify=True) does, if it fits in memory."
)
ROWS_ON_DEVICE = fallback("its training rows are there, but this call is not covered")
WANTS_FRAME = fallback(
    "set_output asks it for a data frame, which lives on the host",
    'Use set_output(transform="default") for the steps after MoveTo.',
)


def choose_route(facts: Facts) -> Decision:
    """Choose where a method runs, and what would keep it on the device."""
    decision = settled_route(facts)
    if decision is SPARSE and not _is_unknown(facts):
        is_hindered = only_the_library_hinders(facts.estimator, facts.method, ())
        return decision if is_hindered else fallback(NO_SUPPORT)
    if decision is None:
        decision = sklearns_own_route(facts)
        if lacks_remedy(decision):
            advised = with_other_solver(facts, decision, sklearns_own_route)
            decision = advised or with_other_library(facts, decision)
    elif decision not in (ON_HOST, FITTED_ON_HOST, ROWS_ON_DEVICE):
        return decision
    return noting_accelerator(facts, decision)


def settled_route(facts: Facts) -> Decision | None:
    """Return the route, unless it depends on scikit-learn's support for the device."""
    estimator, X, fitted = facts.estimator, facts.X, facts.fitted_device
    origin = X.place if X else HOST
    if not needs_host(facts):
        if _is_only_parts(facts):
            return Decision(origin, "it calls its other methods", route=Route.PARTS)
        is_use = not (facts.third_party or facts.method in FITS)
        if is_use and training_place(estimator) is not HOST:
            return ROWS_ON_DEVICE
    place = fitted or origin
    if place is HOST:
        return ON_HOST if origin is HOST else FITTED_ON_HOST
    if needs_host(facts):
        return fallback("it is registered as needing the host")
    if X and X.sparse and not (_is_unknown(facts) and X.place is place):
        return SPARSE
    if wants_frame(facts):
        return WANTS_FRAME
    return _third_partys_route(facts, place) if _is_unknown(facts) else None


def needs_host(facts: Facts) -> bool:
    """Tell whether the user has declared that a method needs NumPy."""
    declared = declaration_for(type(facts.estimator), facts.owner)
    return declared is not None and declared.runs_on == "host"


def _is_unknown(facts: Facts) -> bool:
    """Tell whether X would reach code that is not scikit-learn's."""
    return facts.third_party or traits_of(type(facts.estimator)).kind is Kind.FUNCTION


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
        and (method in TRANSFORMS or method in FITS)
        and outputs_frames(facts.estimator)
        and (method in FITS or hasattr(facts.estimator, "feature_names_in_"))
    )


def sklearns_own_route(facts: Facts) -> Decision:
    """Run scikit-learn's own code on the device, if it supports that."""
    estimator, method, X, place = facts.estimator, facts.method, facts.X, facts.device
    traits, shape = traits_of(type(estimator)), X.shape if X else ()
    if method == "sparsify":
        return fallback("sparse coefficients live on the host")
    if X and X.is_complex:  # for scikit-learn to refuse as it does NumPy's
        return Decision(HOST, "X is complex")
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
    if X and str(X.dtype).startswith(dispatch.BAD_DTYPES.get((name, method), ())):
        remedy = "Use integers." if X.dtype == "bool" else "Cast X to float32."
        return fallback(f"it has no device version for {X.dtype}", remedy)
    # A mixin's fit and transform may each compute in a dtype of their own.
    is_mixins = (
        method == "fit_transform" and facts.owner.__name__ in classes.MIXIN_PARTS
    )
    return Decision(place, SUPPORTED, route=Route.PARTS if is_mixins else Route.METHOD)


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


def lacks_remedy(decision: Decision) -> bool:
    """Tell whether a decision gives up the device, and does not say how to keep it."""
    return decision.place is HOST and not (
        decision.remedy or decision is FITTED_ON_HOST
    )


def with_other_solver(
    facts: Facts, decision: Decision, route: Callable[[Facts], Decision]
) -> Decision | None:
    """Name the solvers that give the same model and that ``route`` keeps there."""
    estimator, reason = facts.estimator, decision.reason
    working: dict[str, list[str]] = {}
    for name, value in other_solvers(estimator):
        other = with_state(estimator, {**state_of(estimator), name: value})
        if route(facts._replace(estimator=other)).place is facts.device:
            working.setdefault(name, []).append(f'{name}="{value}"')
    for name, choices in working.items():
        if reason == NO_SUPPORT:
            reason += f' for {name}="{state_of(estimator)[name]}"'
        return decision._replace(reason=reason, remedy=f"Use {' or '.join(choices)}.")
    return None


def with_other_library(facts: Facts, decision: Decision) -> Decision:
    """Name the array libraries on which a call would run, if X's is the obstacle."""
    shape = facts.X.shape if facts.X else ()
    is_library = decision.fallback and (
        is_lazy(facts.device) or is_immutable(facts.device)
    )
    if is_library and only_the_library_hinders(facts.estimator, facts.method, shape):
        return decision._replace(remedy="Use torch or CuPy.")
    return decision


def _label_reader(estimator: Any) -> str | None:
    """Name any third-party code that scikit-learn's fit would show its labels to."""
    state = state_of(estimator)
    if is_users_function(state.get("scoring")):
        return "its scorer"
    cv = state.get("cv")
    if hasattr(cv, "get_n_splits") and not classes.is_sklearns(type(cv)):
        return "its splitter"
    return None


def _third_partys_route(facts: Facts, place: Placement) -> Decision:
    estimator = facts.estimator
    declared = declaration_for(type(estimator), facts.owner)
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
