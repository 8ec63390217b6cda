"""Exact k-nearest-neighbour search and classification."""

from .classify import knn, knn1, knn_cv
from .config import __version__, show_config
from .index import Index, load
from .one_call import knearest, search
from .plot import plot_k_scores, plot_neighbors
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
    "plot_k_scores",
    "plot_neighbors",
    "search",
    "show_config",
]
