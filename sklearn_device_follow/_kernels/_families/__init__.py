"""The kernels: a file for each family of models, which registers them."""

from . import (  # noqa: F401
    _cluster,
    _covariance,
    _decomposition,
    _impute,
    _kernel_approximation,
    _linear,
    _mixture,
    _naive_bayes,
    _neighbors,
    _preprocessing,
    _selection,
    _svm,
)
