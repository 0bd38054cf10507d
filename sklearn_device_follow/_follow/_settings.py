"""The public settings, which also pass scikit-learn's own through."""

import difflib
import enum
import functools
import numbers
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
import sklearn

from .._arrays._config import (
    CHOICES,
    DEFAULTS,
    OVERRIDES,
    PROCESS,
    check_flag,
    settings,
    switches_on,
)
from .._arrays._names import ACCELERATORS, device_named, survey
from .._arrays._placement import HOST, Placement
from .._arrays._transfers._callers import warn_user
from .._arrays._utils._reversible import assigned, undone_by
from ._execution._context import CONTEXT, DISPATCH_ALLOWED
from ._hooks import TESTED_RELEASES
from ._patching._joblib import JOBLIB
from ._patching._table import SKLEARN
from ._sklearn_compat.runtime import RELEASE

HostFallback = Literal["warn", "allow", "raise"]
FittedAttributes = Literal["device", "host"]


class _Unchanged(enum.Enum):
    """The default of a setting for which None is a value."""

    UNCHANGED = "unchanged"

    def __repr__(self) -> str:
        return "<unchanged>"


_UNCHANGED = _Unchanged.UNCHANGED
_LOCK = threading.Lock()
_HOLDER = "set_config"
# What PROCESS is made of: set_config's settings, and then each block's for all threads.
_LAYERS: dict[object, dict[str, Any]] = {_HOLDER: dict(DEFAULTS)}


def _renew_lock() -> None:
    global _LOCK
    _LOCK = threading.Lock()


if hasattr(os, "register_at_fork"):  # the thread that holds it is not in the child
    os.register_at_fork(after_in_child=_renew_lock)


def get_config() -> dict[str, Any]:
    """Return the settings that hold in this thread or task.

    Returns
    -------
    config : dict
        Our settings together with scikit-learn's.

    Examples
    --------
    >>> from sklearn_device_follow import get_config
    >>> get_config()["y_follows_X"], get_config()["assume_finite"]
    (False, False)
    """
    ours = settings()
    ours["offload_to"] = ours.pop("offload_as_given")
    return {**sklearn.get_config(), **ours}


def set_config(
    y_follows_X: bool | None = None,
    warn_on_move: bool | None = None,
    host_fallback: HostFallback | None = None,
    *,
    fitted_attributes: FittedAttributes | None = None,
    accelerate: bool | None = None,
    offload_to: str | Placement | _Unchanged | None = _UNCHANGED,
    offload_min_bytes: float | _Unchanged | None = _UNCHANGED,
    **sklearn_config: Any,
) -> None:
    """Change settings for the whole process and its joblib workers.

    A setting that is left out stays as it is. So does one of the first five that is
    ``None``.

    Parameters
    ----------
    y_follows_X : bool, default=None
        Whether every estimator follows X to its device. It starts as ``False``.
    warn_on_move : bool, default=None
        Whether each move gives a :class:`DeviceTransferWarning`. It starts as
        ``False``.
    host_fallback : {"warn", "allow", "raise"}, default=None
        What to do when an estimator cannot run on X's device: run it on the host with
        one warning for each class and reason, run it there silently, or raise
        :class:`DeviceTransferError`. It starts as ``"warn"``.
    fitted_attributes : {"device", "host"}, default=None
        Where a fit on a device leaves ``coef_`` and the like. With ``"host"`` they are
        NumPy arrays, and a copy follows X when the model is used. It starts as
        ``"device"``.
    accelerate : bool, default=None
        Whether our own fits and predictions may run in place of scikit-learn's. With
        ``False``, only scikit-learn's code computes, nothing is offloaded, and a step
        that it cannot run on the device falls back. It starts as ``True``.
    offload_to : str, Placement or None, default=<unchanged>
        The device to which calls on host data are sent, where that pays. Results are
        what scikit-learn would return. ``"auto"`` is the best accelerator present,
        or else ``"cpu"``, which needs only NumPy.
        Other names are those of :func:`~sklearn_device_follow.testing.get_device`, or
        like ``"torch/cuda:1"``. It starts as ``None``, which sends nothing.
    offload_min_bytes : int or None, default=<unchanged>
        A smaller X stays on the host, and 0 sends all that can go. It starts as
        ``None``, which sends the calls that are expected to gain.
    **sklearn_config
        Passed to :func:`sklearn.set_config`, which holds for this thread only.
        ``array_api_dispatch=True`` needs no environment variable here.

    Examples
    --------
    >>> from sklearn_device_follow import get_config, set_config
    >>> set_config(y_follows_X=True)
    >>> get_config()["y_follows_X"]
    True
    >>> set_config(y_follows_X=False)
    """
    given = y_follows_X, warn_on_move, host_fallback, fitted_attributes, accelerate
    ours = _checked(given, sklearn_config) | _offloading(offload_to, offload_min_bytes)
    with _LOCK:
        if sklearn_config.get("array_api_dispatch"):
            # Never released: dispatch is per thread, and any thread may still have it
            # on.
            DISPATCH_ALLOWED.hold(_HOLDER)
            JOBLIB.hold("dispatch")
        sklearn.set_config(**sklearn_config)
        _publish({**_LAYERS, _HOLDER: {**_LAYERS[_HOLDER], **ours}})


def _publish(layers: dict[object, dict[str, Any]]) -> None:
    """Put settings in force for the process, with the patches that they need."""
    global _LAYERS
    new = {key: value for layer in layers.values() for key, value in layer.items()}
    needs = (SKLEARN, switches_on(new)), (JOBLIB, new != DEFAULTS)
    for patch, needed in needs:
        if needed:
            patch.hold(_HOLDER)
    _LAYERS = layers
    PROCESS.update(new)
    for patch, needed in needs:
        if not needed:
            patch.release(_HOLDER)


@contextmanager
def _in_all_threads(ours: dict[str, Any]) -> Iterator[None]:
    block = object()

    def undo() -> None:
        with _LOCK:
            _publish({key: layer for key, layer in _LAYERS.items() if key is not block})

    with undone_by(undo):
        with _LOCK:
            _publish({**_LAYERS, block: ours})
        yield


@contextmanager
def config_context(
    *,
    y_follows_X: bool | None = None,
    warn_on_move: bool | None = None,
    host_fallback: HostFallback | None = None,
    fitted_attributes: FittedAttributes | None = None,
    accelerate: bool | None = None,
    offload_to: str | Placement | _Unchanged | None = _UNCHANGED,
    offload_min_bytes: float | _Unchanged | None = _UNCHANGED,
    all_threads: bool = False,
    **sklearn_config: Any,
) -> Iterator[None]:
    """Change settings for a block, in this thread or task and its joblib workers.

    Inside the block these outrank :func:`set_config`.

    Parameters
    ----------
    y_follows_X : bool, default=None
        See :func:`set_config`.
    warn_on_move : bool, default=None
        See :func:`set_config`.
    host_fallback : {"warn", "allow", "raise"}, default=None
        See :func:`set_config`.
    fitted_attributes : {"device", "host"}, default=None
        See :func:`set_config`.
    accelerate : bool, default=None
        See :func:`set_config`.
    offload_to : str, Placement or None, default=<unchanged>
        See :func:`set_config`.
    offload_min_bytes : int or None, default=<unchanged>
        See :func:`set_config`.
    all_threads : bool, default=False
        Whether the block also covers every other thread of the process, such as those
        of Optuna's ``n_jobs``. A thread's own block still outranks it. See
        :ref:`threads`.
    **sklearn_config
        Passed to :func:`sklearn.config_context`.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_device_follow import config_context
    >>> X = xp.asarray([[0.0], [1.0], [2.0]], device=xp.Device("device1"))
    >>> with config_context(y_follows_X=True, host_fallback="raise"):
    ...     Ridge(solver="svd").fit(X, [0.0, 1.0, 2.0]).predict(X).device
    array_api_strict.Device('device1')
    """
    given = y_follows_X, warn_on_move, host_fallback, fitted_attributes, accelerate
    ours = _checked(given, sklearn_config) | _offloading(offload_to, offload_min_bytes)
    check_flag("all_threads", all_threads)
    if all_threads and sklearn_config:
        raise ValueError(
            f"all_threads=True cannot cover {', '.join(sklearn_config)}, since "
            "scikit-learn keeps its settings for each thread. Set them in a block of "
            "their own, inside the function that the threads run."
        )
    with ExitStack() as stack:
        if all_threads:
            stack.enter_context(_in_all_threads(ours))
        if sklearn_config.get("array_api_dispatch"):
            stack.enter_context(DISPATCH_ALLOWED.held())
        if sklearn_config:
            stack.enter_context(sklearn.config_context(**sklearn_config))
        stack.enter_context(JOBLIB.held())
        if switches_on(ours):
            stack.enter_context(SKLEARN.held())
        elif "y_follows_X" in ours:  # even inside a call that is being followed
            stack.enter_context(assigned(CONTEXT, None))
        stack.enter_context(assigned(OVERRIDES, {**OVERRIDES.get(), **ours}))
        yield


def _checked(given: tuple[Any, ...], others: dict[str, Any]) -> dict[str, Any]:
    """Return our settings that were given, once every argument is known to be good."""
    known = list(get_config())
    for key in others.keys() - known:
        close = difflib.get_close_matches(key, known, n=1)
        remedy = f"Did you mean {close[0]!r}?" if close else f"Use one of {known}."
        raise TypeError(f"{key!r} is not a setting of ours or scikit-learn's. {remedy}")
    ours = {}
    for key, value in zip(CHOICES, given, strict=True):
        if value is None:
            continue
        if not isinstance(value, str | bool | np.bool) or value not in CHOICES[key]:
            raise ValueError(f"{key} must be one of {CHOICES[key]}, not {value!r}.")
        ours[key] = type(DEFAULTS[key])(value)
    return ours


def _offloading(device: Any, min_bytes: Any) -> dict[str, Any]:
    """Return the settings of offloading that were given, with the device found."""
    ours = {}
    if min_bytes is not _UNCHANGED:
        is_number = not isinstance(min_bytes, bool) and isinstance(
            min_bytes, numbers.Real
        )
        if min_bytes is not None and not (is_number and min_bytes >= 0):
            raise ValueError(
                "offload_min_bytes must be a number of bytes, 0 or more, or None for "
                f"the default, not {min_bytes!r}."
            )
        ours["offload_min_bytes"] = min_bytes
    if device is not _UNCHANGED:
        ours |= {"offload_to": _offload_place(device), "offload_as_given": device}
    return ours


def _offload_place(device: Any) -> Placement | None:
    if not isinstance(device, str | Placement | None):
        raise ValueError(
            "offload_to must be 'auto', a device's name such as 'cuda' or "
            f"'torch/cuda:1', a Placement or None, not {device!r:.60}."
        )
    if device == "auto":
        if RELEASE not in TESTED_RELEASES:  # nothing will go, so no library is started
            return device_named("cpu")
        return _best_device()
    try:
        place = device_named(device) if isinstance(device, str) else device
    except ValueError as error:
        raise ValueError(f"offload_to: {error}") from None
    if str(place) in ("torch/meta", "jax/traced"):
        raise ValueError(f"offload_to: {place} holds no values. Name a real device.")
    return None if place is HOST else place


@functools.cache  # so that it warns once
def _best_device() -> Placement:
    answers = []
    for library in ACCELERATORS:
        found = survey(library)
        if found.accelerator is not None:
            return found.accelerator
        answers.append(f"{library}: {found.text}")
    warn_user(
        f"offload_to='auto' found no accelerator ({'; '.join(answers)}), so only the "
        "calls that gain on the CPU are offloaded. `python -m sklearn_device_follow "
        "check` says more.",
        UserWarning,
    )
    return device_named("cpu")
