"""Exact k-nearest-neighbour search and classification."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._config import __version__, show_config
from ._data.results import Neighbors, RadiusNeighbors
from .index import Index, knearest, load, search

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

if TYPE_CHECKING:
    from .classify import knn, knn1, knn_cv
    from .plot import plot_k_scores, plot_neighbors
else:

    def __getattr__(name: str) -> object:
        """Import the vote and the pictures on first use, as a search needs neither."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(".plot" if name.startswith("plot_") else ".classify", __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
