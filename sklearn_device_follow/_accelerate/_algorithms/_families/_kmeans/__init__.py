"""k-means beside X."""

from . import _predict  # noqa: F401
from ._fit import fit_kmeans

__all__ = ["fit_kmeans"]
