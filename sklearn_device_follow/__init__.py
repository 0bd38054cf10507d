"""Run scikit-learn on any array API device, with the answer that NumPy gives."""

from ._accelerate._ipython import (
    load_ipython_extension,  # noqa: F401
    unload_ipython_extension,  # noqa: F401
)
from ._arrays._labels import move_labels_to
from ._arrays._move import move_to
from ._arrays._placement import Backend, Placement, placement_of
from ._arrays._transfers._log import TransferLog
from ._arrays._transfers._observers import Transfer
from ._follow._accounting import forbid_transfers, profile, record_transfers
from ._follow._composition._report import Report
from ._follow._estimators._explain import explain
from ._follow._estimators._export import move_estimator_to, to_sklearn
from ._follow._estimators._followed import _followed
from ._follow._estimators._move_step import MoveTo
from ._follow._estimators._pickling import _load
from ._follow._estimators._validation import (
    decode_labels,
    default_score,
    validate_fit,
    validate_predict,
)
from ._follow._estimators._wrapper import FollowXTransformer
from ._follow._policy._kinds import register_estimator
from ._follow._settings import config_context, get_config, set_config
from .exceptions import (
    DeviceTransferError,
    DeviceTransferWarning,
    HostFallbackWarning,
    PrecisionLossWarning,
)

__version__ = "0.4.0"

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
for _class in (
    Backend,
    FollowXTransformer,
    MoveTo,
    Placement,
    Report,
    Transfer,
    TransferLog,
):
    _class.__module__ = __name__
del _class
_load.__module__ = _followed.__module__ = __name__
