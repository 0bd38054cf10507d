"""Move arrays to where another one is."""

from contextlib import suppress
from typing import Any

import numpy as np

from ..exceptions import (
    DeviceTransferError,
    PrecisionLossWarning,
)
from . import _cudf
from ._backends import BY_TYPE, HAS_PLAIN_DEVICE, Array, backend_of
from ._backends._watching import describe
from ._casting import cast, check_integers
from ._config import OVERRIDES, PROCESS
from ._containers import read_container, stack
from ._dtypes import DTYPES, NUMPY, dtype_name, in_numpy
from ._errors import Refusal, is_final, needs_copy, note_device_loss, summary
from ._operations import is_device_frame, is_sparse
from ._placement import (
    HOST,
    Placement,
    dtypes_at,
    locate,
    nearest_dtype,
    place,
    placement_of,
)
from ._routes import Crossing, dtype_in_transit, routes_between
from ._sparse import move_as_dense, move_sparse
from ._transfers._arguments import argument_name
from ._transfers._callers import warn_user
from ._transfers._observers import OBSERVERS, Transfer, announced
from ._transfers._warnings import warn_of_move
from ._utils._reversible import assigned

# An argument's name, or its position in the user's call. Finding the name there is
# slow, so it waits until a message needs it.
Name = str | int

_NUMPY = HOST._backend


def move_to(
    X_ref: Any,
    *arrays: Any,
    dtype: Any = None,
    copy: bool | None = None,
    warn: bool | None = None,
    **targets: Any,
) -> Any:
    """Move arrays to the library and device of a reference.

    Parameters
    ----------
    X_ref : array-like or Placement
        The reference. A data frame, a sparse matrix or a list means NumPy on the host.
    *arrays : array-like or None
        What to move: arrays of any library, lists, scalars, buffers, or pandas, polars
        and Arrow objects. Missing values become NaN.
    dtype : str or dtype, default=None
        The dtype of the results. By default each keeps its own. Either way, a dtype
        that the device lacks gives way to the device's widest of that kind.
    copy : bool, default=None
        ``True`` always copies, ``False`` raises rather than copy, and ``None`` shares
        memory where that is safe.
    warn : bool, default=None
        Whether each move gives a :class:`DeviceTransferWarning`. By default, the
        ``warn_on_move`` setting.
    **targets : array-like or None
        ``y`` and ``sample_weight`` may be given by name. Their results come last, in
        the order of the call.

    Returns
    -------
    moved : array or tuple of arrays
        One array for one, and a tuple for several. ``None`` stays ``None``, and an
        array that is already in place is returned itself.

    Raises
    ------
    DeviceTransferError
        If an integer would change, a float would overflow, the values are not numbers,
        or no route leads to the device.

    Warns
    -----
    PrecisionLossWarning
        If a narrower float rounds values by over 0.01% of their spread.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn_device_follow import move_to
    >>> X = xp.ones((2, 3), device=xp.Device("device1"))
    >>> y, sample_weight = move_to(X, [0.5, 1.5], None)
    >>> y.device, y.dtype, sample_weight
    (array_api_strict.Device('device1'), array_api_strict.float64, None)
    """
    if dtype is copy is warn is None and len(arrays) == 1 and not targets:
        (array,) = arrays
        cls = type(array)
        if cls is type(X_ref) and cls in HAS_PLAIN_DEVICE:  # noqa: SIM102
            if array.device == X_ref.device:
                return array
        return move(array, placement_of(X_ref), 0)

    target = placement_of(X_ref)
    for keyword in targets.keys() - {"y", "sample_weight"}:
        raise TypeError(
            f"move_to got the unexpected keyword {keyword!r}. It takes y, "
            "sample_weight, dtype, copy and warn. Give any other array by position."
        )
    if not (arrays or targets):
        raise TypeError(
            "move_to was given a reference and nothing to move. Call it as "
            "move_to(X, y) or move_to(X, y, sample_weight)."
        )
    for keyword, flag in ("copy", copy), ("warn", warn):
        if not isinstance(flag, bool | np.bool | None):
            raise TypeError(f"{keyword} must be True, False or None, not {flag!r}.")
    copy = None if copy is None else bool(copy)
    requested = requested_dtype(dtype, target)
    named: list[tuple[Name, Any]] = [*enumerate(arrays), *targets.items()]
    moved = tuple(
        move(array, target, name, requested, copy, warn) for name, array in named
    )
    return moved[0] if len(moved) == 1 else moved


def requested_dtype(dtype: Any, target: Placement) -> str | None:
    """Return the name of a dtype that the user asked for."""
    if dtype is None:
        return None
    name = dtype_name(dtype)
    if name not in DTYPES:
        name = target._backend._dtype_name(dtype)
    if name not in DTYPES:
        known = ", ".join(sorted(target._backend.dtypes(target.device)))
        raise ValueError(f"dtype={dtype!r} is no numeric dtype. Use one of: {known}.")
    return name


def move(
    value: Any,
    target: Placement,
    name: Name,
    dtype: str | None = None,
    copy: bool | None = None,
    warn: bool | None = None,
    densify: bool = False,
    layout: Any = None,
) -> Any:
    """Move one value. This is the body of ``move_to``, with its arguments checked.

    With ``densify``, a sparse matrix arrives as a dense array. ``layout`` comes from
    ``layout_of``, and is given to a result that has as many rows.
    """
    if value is None:
        return None
    array, private, source = value, False, HOST
    try:
        cls = type(value)
        backend = BY_TYPE[cls] if cls in BY_TYPE else backend_of(value)
        if backend is None:
            array = _gather(value, target, name, dtype, copy, warn)
            backend, private = backend_of(array), array is not value
        if backend is not None and backend is not _NUMPY:
            source = place(backend, backend.device_of(array))
            if target._backend is not backend and backend._is_traced(array):
                raise Refusal(
                    f"{backend.name} is tracing it, so it has no values yet. Move it "
                    "outside the jit, vmap, export or trace."
                )
            # Within its own library, a sparse tensor moves like any other.
            leaves = densify or target._backend is not backend
            if leaves and backend._is_sparse(array):
                return _move_sparse(
                    array, target, name, dtype, copy, warn, densify, layout
                )
        elif backend is None or array.dtype.kind not in "biufc":
            if is_sparse(value):
                return _move_sparse(
                    value, target, name, dtype, copy, warn, densify, layout
                )
            backend = _NUMPY
            array, private = _read(array, target, dtype, copy)
        device = target.device
        if layout is not None:
            device = target._backend._laid_out(device, layout, array.shape)
        if source is target and dtype is None and device is target.device:
            return backend.copy(array) if copy and not private else array

        losses: list[str] = []
        crossing = Crossing(array, source, target, device, copy, private, losses)
        result = _cast_and_cross(crossing, dtype, value, name, warn)
    except Refusal as refusal:
        raise refused(refusal, value, target, name) from refusal.__cause__
    except Exception as error:
        note_device_loss(error)
        raise
    if losses:
        warn_user(
            f"Moving {_spell(name)} from {source} to {target}: {losses[0]}",
            PrecisionLossWarning,
        )
    return result


def bring(array: Array, place: Placement, name: str, layout: Any = None) -> Array:
    """Move an array for code that was written for NumPy, and so may write to it."""
    if place is HOST and is_device_frame(array):
        return _cudf.to_pandas(array, name, None)
    moved = move(array, place, name, layout=layout)
    is_view = isinstance(moved, np.ndarray) and not moved.flags.writeable
    return moved.copy() if is_view and moved is not array else moved


def refused(
    refusal: Refusal, value: Any, target: Placement, name: Name
) -> DeviceTransferError:
    """Return the error that users see for a refusal."""
    return DeviceTransferError(
        f"Cannot move {_spell(name)} from {locate(value)} to {target}: {refusal}"
    )


def _spell(name: Name) -> str:
    if isinstance(name, str):
        return name
    return argument_name(name + 1, default=f"arrays[{name}]")


def _gather(
    value: Any,
    target: Placement,
    name: Name,
    dtype: str | None,
    copy: bool | None,
    warn: bool | None,
) -> Any:
    """Make one array of a container of device data. Return any other as it is."""
    if not is_device_frame(value):
        result = stack(value)
        if copy is False and result is not value:
            raise needs_copy("its arrays must be stacked")
        return result
    if copy is False:
        raise needs_copy("its columns must be converted")
    if target is HOST:
        return _cudf.to_arrow(value, _spell(name), warn)
    return _cudf.to_array(value, target, dtype)


def _read(
    value: Any, target: Placement, dtype: str | None, copy: bool | None
) -> tuple[Array, bool]:
    numeric = target is not HOST or dtype is not None
    if not numeric and type(value) is np.ndarray:
        return value, False
    array, private, integers = read_container(value, numeric=numeric)
    if not numeric and array.dtype.kind == "O":
        # None among numbers becomes NaN, as it would on a device. Text is left as it
        # is.
        with suppress(Refusal):
            array, private, integers = read_container(array, numeric=True)
    if private and copy is False:
        raise needs_copy(f"a {type(value).__name__} like this must be converted")
    if integers:
        final = nearest_dtype(target, dtype or dtype_name(array.dtype))
        for column in integers if DTYPES[final].kind in "fc" else ():
            check_integers(column, final)
    return array, private


def _move_sparse(
    matrix: Any,
    target: Placement,
    name: Name,
    dtype: str | None,
    copy: bool | None,
    warn: bool | None,
    densify: bool,
    layout: Any,
) -> Any:
    def move_part(array: Array, place: Placement, dtype: str | None) -> Array:
        return move(array, place, _spell(name), dtype, None, warn)

    if densify:
        if copy is False:
            raise needs_copy("it must be made dense")
        return move_as_dense(matrix, target, dtype, layout, move_part)
    if locate(matrix) is target is not HOST and dtype in (None, matrix.dtype.name):
        return target._backend.copy(matrix) if copy else matrix
    return move_sparse(matrix, target, dtype, copy, move_part)


def _cast_and_cross(
    crossing: Crossing, dtype: str | None, value: Any, name: Name, warn: bool | None
) -> Array:
    """Return an array in its target's dtype and place. The rest is for messages."""
    source, target, copy = crossing.source, crossing.target, crossing.copy
    have = want = source._backend._dtype_name(crossing.array.dtype)
    if dtype is not None or have not in dtypes_at(target):
        if have not in DTYPES:
            raise Refusal(f"its dtype {have} has no equal elsewhere. Cast it first.")
        want = nearest_dtype(target, dtype or have)
    if copy is False:
        _check_sharing(source, target, have, want)
    if want != have and (early := dtype_in_transit(source, target, have, want)) != have:
        crossing.array = _cast(source, crossing.array, early, crossing.losses)
        have, crossing.private = early, True
    if source is target:
        return _laid_out(crossing)

    routes = routes_between(source, target)
    is_lacking = want != have and have not in dtypes_at(target)
    if is_lacking or have not in NUMPY:  # bfloat16 passes the host as float32
        crossing.cast_on_host = in_numpy(want)
    if warn is None:
        warn = OVERRIDES.get().get("warn_on_move", PROCESS["warn_on_move"])
    failures: list[tuple[str, Exception]] = []
    for label, route in routes[-1:] if is_lacking else routes:
        try:
            if warn or OBSERVERS.get():
                transfer = _transfer(crossing, have, label, value, name)
                with announced(transfer):
                    result = route(crossing)
                if warn:
                    warn_of_move(transfer)
            else:
                result = route(crossing)
        except Exception as error:
            if isinstance(error, Refusal) or is_final(error):
                raise
            failures.append((label, error))
            continue
        if target._backend._dtype_name(result.dtype) == want:
            return result
        return _cast(target, result, want, crossing.losses)
    said = "; ".join(f"{label} said {summary(error)}" for label, error in failures)
    remedy = "Pass copy=None" if copy is False else "Convert it to a NumPy array first"
    raise Refusal(f"every route failed ({said}). {remedy}.") from failures[-1][1]


def _check_sharing(source: Placement, target: Placement, have: str, want: str) -> None:
    memories = {source._memory, target._memory}
    if want != have:
        raise needs_copy(f"the values must be cast to {want}")
    if len(memories) == 2 and None not in memories:
        raise needs_copy("the two devices share no memory")


def _cast(place: Placement, array: Array, dtype: str, losses: list[str]) -> Array:
    """Cast an array. The few numbers that its checks read are no transfers."""
    if not OBSERVERS.get():
        return cast(place._backend, array, dtype, losses)
    with assigned(OBSERVERS, ()):
        return cast(place._backend, array, dtype, losses)


def _laid_out(crossing: Crossing) -> Array:
    """Finish a move within one place, whose devices may have to divide the rows."""
    array, backend = crossing.array, crossing.source._backend
    if crossing.device is not crossing.target.device and crossing.copy is not False:
        with assigned(OBSERVERS, ()):  # each device already has the rows it keeps
            array = backend.to_device(array, crossing.device, None)
    return backend.copy(array) if crossing.copy and not crossing.private else array


def _transfer(
    crossing: Crossing, dtype: str, route: str, value: Any, name: Name
) -> Transfer:
    source, target = crossing.source, crossing.target
    return describe(
        value,
        (source.namespace, source._device_name),
        (target.namespace, target._device_name),
        source._backend._shape(crossing.array),
        dtype,
        route,
        _spell(name),
    )
