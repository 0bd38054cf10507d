"""Run scikit-learn on any array API device, with the answer that NumPy gives.

Moving arrays needs only NumPy. The other names import scikit-learn at their first use.
"""

import typing

from ._arrays._labels import move_labels_to
from ._arrays._move import move_to
from ._arrays._placement import Backend, Placement, placement_of
from ._arrays._transfers._log import TransferLog
from ._arrays._transfers._observers import Transfer
from ._arrays._utils import _imports
from .exceptions import (
    DeviceTransferError,
    DeviceTransferWarning,
    HostFallbackWarning,
    PrecisionLossWarning,
)

if typing.TYPE_CHECKING:
    from ._follow import (
        FollowXTransformer,
        MoveTo,
        Report,
        config_context,
        decode_labels,
        default_score,
        explain,
        forbid_transfers,
        get_config,
        move_estimator_to,
        profile,
        record_transfers,
        register_estimator,
        set_config,
        to_sklearn,
        validate_fit,
        validate_predict,
    )

__version__ = "0.5.0"

__all__ = [
    "Backend",
    "DeviceTransferError",
    "DeviceTransferWarning",
    "FollowXTransformer",
    "HostFallbackWarning",
    "MoveTo",
    "Placement",
    "PrecisionLossWarning",
    "Report",
    "Transfer",
    "TransferLog",
    "config_context",
    "decode_labels",
    "default_score",
    "explain",
    "forbid_transfers",
    "get_config",
    "move_estimator_to",
    "move_labels_to",
    "move_to",
    "placement_of",
    "profile",
    "record_transfers",
    "register_estimator",
    "set_config",
    "to_sklearn",
    "validate_fit",
    "validate_predict",
]

# Pickles name a class by its module. The public one survives any change of layout.
for _class in Backend, Placement, Transfer, TransferLog:
    _class.__module__ = __name__

# The module of each name that is imported at its first use. Pickles call the private
# ones, and IPython calls the last two.
_LAZY = {
    **dict.fromkeys({*__all__, "_followed", "_load"} - globals().keys(), "._follow"),
    "load_ipython_extension": "._accelerate._ipython",
    "unload_ipython_extension": "._accelerate._ipython",
}

if not typing.TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(_imports.imported(__name__ + _LAZY[name]), name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
