"""Warnings and errors."""

__all__ = [
    "DeviceTransferError",
    "DeviceTransferWarning",
    "HostFallbackWarning",
    "PrecisionLossWarning",
]


class DeviceTransferError(ValueError):
    """A move is impossible, would change a value, or is forbidden.

    Examples
    --------
    >>> from sklearn_device_follow import DeviceTransferError, Placement, move_to
    >>> try:
    ...     move_to(Placement("array_api_strict", "no_x64"), [2**40])
    ... except DeviceTransferError as error:
    ...     print("does not fit" in str(error))
    True
    """


class DeviceTransferWarning(UserWarning):
    """An array moved under ``warn_on_move``, or a library cannot be watched.

    Examples
    --------
    >>> import warnings
    >>> from sklearn_device_follow import DeviceTransferWarning
    >>> warnings.simplefilter("error", DeviceTransferWarning)
    """


class PrecisionLossWarning(UserWarning):
    """A narrower float rounded values by over 0.01% of their spread.

    Examples
    --------
    >>> import warnings
    >>> from sklearn_device_follow import PrecisionLossWarning
    >>> warnings.simplefilter("error", PrecisionLossWarning)
    """


class HostFallbackWarning(UserWarning):
    """An estimator was given X on a device, and ran on the host.

    Examples
    --------
    >>> import warnings
    >>> from sklearn_device_follow import HostFallbackWarning
    >>> warnings.simplefilter("ignore", HostFallbackWarning)
    """


class ForbiddenTransferError(DeviceTransferError):
    """The user ruled this transfer out, so no other route or place is tried."""
