"""Make scikit-learn's own code follow X to its device. These names are public."""

from ._accounting import forbid_transfers, profile, record_transfers
from ._composition._report import Report
from ._estimators._explain import explain
from ._estimators._export import move_estimator_to, to_sklearn
from ._estimators._followed import _followed
from ._estimators._move_step import MoveTo
from ._estimators._pickling import _load
from ._estimators._validation import (
    decode_labels,
    default_score,
    validate_fit,
    validate_predict,
)
from ._estimators._wrapper import FollowXTransformer
from ._policy._kinds import register_estimator
from ._settings import config_context, get_config, set_config

__all__ = [
    "FollowXTransformer",
    "MoveTo",
    "Report",
    "_followed",
    "_load",
    "config_context",
    "decode_labels",
    "default_score",
    "explain",
    "forbid_transfers",
    "get_config",
    "move_estimator_to",
    "profile",
    "record_transfers",
    "register_estimator",
    "set_config",
    "to_sklearn",
    "validate_fit",
    "validate_predict",
]

# Pickles name these by their module. The public one survives any change of layout.
for _thing in FollowXTransformer, MoveTo, Report, _followed, _load:
    _thing.__module__ = __name__.partition(".")[0]
