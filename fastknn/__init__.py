"""Exact k-nearest-neighbour search and classification."""

from .classify import knn, knn1, knn_cv
from .config import __version__, show_config
from .index import Index, knearest, load, search
from .results import Neighbors, RadiusNeighbors

__all__ = [
    "Index",
    "Neighbors",
    "RadiusNeighbors",
    "__version__",
    "knearest",
    "knn",
    "knn1",
    "knn_cv",
    "load",
    "search",
    "show_config",
]
