"""A file for each family of models, which declares their records."""

from . import (  # noqa: F401
    _centroid,
    _covariance,
    _dbscan,
    _decomposition,
    _discriminant,
    _glm,
    _impute,
    _kernel_approximation,
    _kmeans,
    _linear,
    _linear_cv,
    _mixture,
    _naive_bayes,
    _neighbors,
    _preprocessing,
    _selection,
    _svm,
)
