"""Choose between our own code and scikit-learn's, for one call.

The functions here build on the routes of ``_follow/_policy/_routing.py``. Their facts
describe host data that may be offloaded as if it were on the device.
"""

from dataclasses import replace

from .._arrays._dtypes import DTYPES, holds
from .._arrays._errors import is_out_of_memory
from .._arrays._placement import HOST, has_float64, is_lazy, is_lost_in_fork, locate
from .._arrays._transfers._observers import is_violation
from .._follow.interface import (
    FITS,
    FITTED_ON_HOST,
    FORKED,
    MIXIN_PARTS,
    NO_FLOAT64,
    NO_SUPPORT,
    ON_HOST,
    ROWS_ON_DEVICE,
    SPARSE,
    Call,
    Data,
    Decision,
    Facts,
    Kind,
    PrecisionError,
    Route,
    calls_kernel,
    choose_route,
    completed,
    decide,
    fallback,
    lacks_remedy,
    needs_host,
    settled_route,
    sklearns_own_route,
    tags_of,
    training_place,
    traits_of,
    unfitted,
    wants_frame,
    with_other_library,
    with_other_solver,
)
from . import _algorithms
from ._algorithms._batches import Batches, in_batches_of, is_offloaded
from ._algorithms._functions import OFFLOADED_FUNCTIONS, find_function, function_work
from ._algorithms._precision import HostRoundingError
from ._algorithms._resources._memory import why_no_room
from ._algorithms._resources._trial import HostIsFasterError
from ._algorithms._specs import Fit, find_fit, spec_of
from ._batch_sizes import Batching, Code, batching_of, halved, plan_batches
from ._folds import fit_digest
from ._host_memory import bytes_for_fit, bytes_for_function, bytes_for_method
from ._offers import FunctionOffer, MethodOffer
from ._offloading import (
    as_offloaded,
    changes_dtype,
    if_worthwhile,
    why_never_sent,
    why_not_sent,
)
from ._reasons import NOT_SKLEARNS, why_always_on_host

_LACKS_FLOAT64 = "it needs float64, which the device lacks"


def offer_method(facts: Facts, call: Call | None) -> Decision:
    """Decide a call of a method: our code, scikit-learn's, or the host and why."""
    facts = _staged(facts, call)
    if facts.device is HOST:
        decision, unsent = choose_route(facts), facts.X and why_never_sent(facts.X)
        if unsent is None:  # the method takes no data, or X is a frame of objects
            return decision
        return decision._replace(reason=why_always_on_host(facts) or unsent)
    if is_lost_in_fork(facts.device):
        return FORKED
    decision = _advised_route(facts)
    if is_offloaded(facts.X):
        decision = if_worthwhile(facts, decision)
    if decision.place is HOST:
        return decision
    decision = _completed(facts, decision)
    if facts.X and is_offloaded(facts.X) and changes_dtype(facts, decision):
        return Decision(HOST, f"its output is {facts.X.dtype}, which the device lacks")
    return decision


def _staged(facts: Facts, call: Call | None) -> Facts:
    """Add what only the accelerator needs to know to the facts of a call."""
    if (X := facts.X) is None:
        return facts
    if call is not None and fit_digest(call) and not isinstance(call.X, Batches):
        X = in_batches_of(X, X.shape[0])  # so that its output is deferred
    if facts.device is HOST:  # or else the user has chosen the device
        X = as_offloaded(X, call)
        if call is not None and call.pipeline is not None:
            later = call.pipeline.calls_after(call.estimator) or ()
            facts = facts._replace(later_steps=tuple(step[1:] for step in later))
    return facts if X is facts.X else facts._replace(X=X)


def _advised_route(facts: Facts) -> Decision:
    """Choose the route. For the host, give the reason that a user can act on."""
    X, offloaded = facts.X, is_offloaded(facts.X)
    # Offloading makes its own frames, so a step that must return one may still go.
    settled = settled_route(
        facts._replace(X=X._replace(frame=False)) if X and offloaded else facts
    )
    if settled is None:
        decision = _route(facts)
        if lacks_remedy(decision):
            return with_other_solver(facts, decision, _route) or _explained(
                facts, decision
            )
        if decision is not FITTED_ON_HOST:
            return decision
        settled = decision
    elif settled in (FITTED_ON_HOST, ROWS_ON_DEVICE):
        ours = _by_our_method(facts) or _by_our_fit(facts)
        if ours and not needs_host(facts):
            return ours
    is_function = traits_of(type(facts.estimator)).kind is Kind.FUNCTION
    if settled is FITTED_ON_HOST:
        return settled._replace(reason=why_always_on_host(facts) or settled.reason)
    if settled is SPARSE and not (facts.third_party or is_function):
        return fallback(why) if (why := why_always_on_host(facts)) else settled
    if offloaded and settled.place is not HOST and settled.route is not Route.PARTS:
        return Decision(HOST, NOT_SKLEARNS)
    return settled


def _route(facts: Facts) -> Decision:
    return _by_our_method(facts) or _by_our_fit(facts) or _by_sklearn(facts)


def _by_sklearn(facts: Facts) -> Decision:
    if is_offloaded(facts.X):  # on a device, it may choose another solver
        return Decision(HOST, NO_SUPPORT)
    return sklearns_own_route(facts)


def _by_our_method(facts: Facts) -> Decision | None:
    """Apply a fitted model beside X with our array code, if that covers the call."""
    estimator, X, method = facts.estimator, facts.X, facts.method
    if facts.third_party or method in FITS or (X and (X.sparse or X.is_complex)):
        return None
    offer = MethodOffer(facts, Code.OUR_METHOD)
    if (kept := training_place(estimator)) is not HOST:
        if not _algorithms.supports(estimator, method, facts.arguments):
            return None
        return Decision(kept, "its training rows are there", offer=offer)
    if X is None or X.place is HOST or facts.fitted_device not in (HOST, None):
        return None
    if is_lazy(X.place) or (wants_frame(facts) and not is_offloaded(X)):
        return None
    others = (value for name, value in facts.arguments.items() if name != "y")
    if any(locate(value) is not HOST for value in others):
        return None
    if not _algorithms.supports(estimator, method, facts.arguments):
        return None
    if X.on_host:
        return Decision(HOST, "the model and X are both on the host")
    reason = _algorithms.why_host_is_faster(estimator)
    if reason and not (X.traced or X.wants_gradient):
        return Decision(HOST, reason)
    if why := why_no_room(bytes_for_method(facts)):
        return Decision(HOST, *why)
    return Decision(X.place, "the fitted model follows X", offer=offer)


def _find_fit(facts: Facts, method: str) -> Fit | str | None:
    X, place = facts.X, facts.device
    if facts.third_party or X is None or not X.is_matrix or X.traced:
        return None
    if is_lazy(place) or facts.method not in FITS:
        return None
    if spec_of(facts.estimator).needs_float64(str(X.dtype)) and not has_float64(place):
        return _LACKS_FLOAT64
    return find_fit(facts.estimator, method, X.shape, facts.arguments)


def _by_our_fit(facts: Facts) -> Decision | None:
    """Fit with our array code, if that covers the call."""
    estimator, method, place = facts.estimator, facts.method, facts.device
    reason = "the device works on X, and the host solves the rest"
    if spec_of(estimator).needs_all_rows:
        reason = "its rows are kept and searched there"
    if isinstance(_find_fit(facts, method), Fit):
        if why := why_no_room(bytes_for_fit(facts)):
            own = _by_sklearn(facts)
            return own if own.place is place else fallback(*why)
        # The arrays go where scikit-learn's own code for devices would leave them.
        leaves_arrays = facts.fitted_device is place or (
            facts.fitted_device is None
            and tags_of(estimator).requires_fit
            and _sklearn_would_fit_there(facts)
        )
        offer = MethodOffer(facts, Code.OUR_FIT, leaves_arrays)
        return Decision(place, reason, offer=offer)
    shape = facts.X.shape if facts.X else None
    is_fit_and_use = method == "fit_predict" or (
        method == "fit_transform"
        and (
            facts.owner.__name__ in MIXIN_PARTS
            or _algorithms.transform_equals_fit_transform(unfitted(estimator), shape)
        )
    )
    if is_fit_and_use and (
        isinstance(_find_fit(facts, "fit"), Fit) or _only_transform_works(facts)
    ):
        return Decision(place, reason, route=Route.PARTS)
    return None


def _only_transform_works(facts: Facts) -> bool:
    """Tell a model whose fit keeps X on the host, and whose transform we cover."""
    estimator = facts.estimator
    is_covered = _algorithms.supports(unfitted(estimator), "transform")
    return is_covered and spec_of(estimator).only_keeps_X and not facts.third_party


def _sklearn_would_fit_there(facts: Facts) -> bool:
    """Tell whether its own code for devices would fit, in floats as wide as X's."""
    own = _by_sklearn(facts)
    is_narrow = facts.X is not None and holds("float32", str(facts.X.dtype))
    if own is NO_FLOAT64:
        return is_narrow and not calls_kernel(facts.estimator)
    return own.place is facts.device


def _explained(facts: Facts, decision: Decision) -> Decision:
    """Say what our own code lacks for a call that scikit-learn's cannot make either."""
    decision, reason = with_other_library(facts, decision), decision.reason
    if isinstance(uncovered := _find_fit(facts, "fit"), str):
        reason = uncovered
    elif reason is NO_SUPPORT and facts.method not in FITS:
        reason = why_always_on_host(facts) or reason
    remedy = decision.remedy
    if reason is _LACKS_FLOAT64 and not spec_of(facts.estimator).needs_float64(
        "float32"
    ):
        remedy = "Cast X to float32, or use a device that has float64."
    return decision._replace(reason=reason, remedy=remedy)


def _completed(facts: Facts, decision: Decision) -> Decision:
    """Add the dtypes, the batches and the memory to a decision for a device."""
    offer, X = _offer_in(facts, decision), facts.X
    if offer.code is Code.OUR_METHOD and X and (X.dtype or "float64") in DTYPES:
        dtypes = _algorithms.dtypes_for_method(
            facts.estimator, facts.method, X.dtype or "float64", decision.place
        )
        decision = decision._replace(dtypes=dtypes)
    else:
        decision = completed(facts, decision)
    if decision.route is Route.PARTS:
        return decision
    batching, peak = plan_batches(facts, decision, offer.code)
    decision = decision._replace(peak_memory=peak)
    return _in_batches(offer, decision, batching) if batching.batch_size else decision


def _offer_in(facts: Facts, decision: Decision) -> MethodOffer:
    """Return a decision's offer, or else one to run scikit-learn's own method."""
    offer = decision.offer
    return (
        offer if isinstance(offer, MethodOffer) else MethodOffer(facts, Code.SKLEARNS)
    )


def _in_batches(offer: MethodOffer, decision: Decision, batching: Batching) -> Decision:
    return decision._replace(
        route=Route.METHOD, offer=replace(offer, batching=batching)
    )


def offer_transform(facts: Facts, fit: Decision) -> Decision:
    """Return the decision of a fit or of its transform, whichever needs more memory."""
    offer = MethodOffer(_staged(facts, None), Code.OUR_METHOD)
    use = Decision(fit.place, fit.reason)
    batching, peak = plan_batches(offer.facts, use, offer.code)
    sizes = filter(None, (batching_of(fit).batch_size, batching.batch_size))
    decision = max(
        fit, use._replace(peak_memory=peak), key=lambda d: d.peak_memory or 0
    )
    return _in_batches(offer, decision, Batching(min(sizes, default=None)))


def offer_retry(
    facts: Facts, call: Call | None, failed: Decision, error: Exception
) -> Decision | None:
    """Decide on smaller batches, or on scikit-learn's own fit, if either may work."""
    offer = _offer_in(facts, failed)
    if is_out_of_memory(error):
        if failed.route is Route.DIRECT and (fresh := decide(facts, call)).offer:
            return fresh  # the first was cached, when there was more memory
        batching = halved(offer.facts, failed, offer.code)
        return batching and _in_batches(offer, failed, batching)
    # Its fit sends the host no summary for `forbid_transfers` to stop.
    may_work = is_violation(error) or isinstance(error, PrecisionError)
    if (
        offer.code is not Code.OUR_FIT
        or not may_work
        or type(error) in (HostRoundingError, HostIsFasterError)
    ):
        return None
    own = _by_sklearn(offer.facts)
    return None if own.place is HOST else _completed(offer.facts, own)


def offer_function(call: Call, X: Data) -> Decision | None:
    """Decide a call of a function, if we have a version or it is to be offloaded."""
    name, arguments = call.method.name, call.values
    if X.place is HOST:
        if name not in OFFLOADED_FUNCTIONS:
            return None
        if not is_offloaded(X := as_offloaded(X, call)):
            return Decision(HOST, why_never_sent(X) or ON_HOST.reason)
    offloaded = is_offloaded(X)
    if is_lost_in_fork(X.place):
        return FORKED._replace(fallback=False) if offloaded else None
    if X.is_complex or X.sparse or X.traced or is_lazy(X.place):
        function = None
    else:
        function = find_function(name, arguments, not has_float64(X.place), offloaded)
    if function is None:
        return (
            Decision(HOST, f"{NO_SUPPORT} for these arguments") if offloaded else None
        )
    if offloaded:
        work = function_work(name, arguments, X.shape, X.dtype)
        if reason := why_not_sent(X, [work]):
            return Decision(HOST, reason)
        if why := why_no_room(bytes_for_function(X, arguments)):
            return Decision(HOST, *why)
    offer = FunctionOffer(function, X)
    return Decision(X.place, "our array code computes it there", offer=offer)
