"""Fit beside X: summarise it on its device, and solve what remains on the host.

Each family of models has a file, which registers a function for each class.
"""

from . import (  # noqa: F401 - importing a family registers it
    _class_statistics,
    _covariance,
    _decomposition,
    _discriminant,
    _feature_maps,
    _glm,
    _kmeans,
    _linear,
    _linear_cv,
    _neighbors,
    _preprocessing,
    _selection,
)
from ._register import Fit, find_fit

__all__ = ["Fit", "find_fit"]
