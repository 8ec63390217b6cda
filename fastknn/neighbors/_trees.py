"""scikit-learn's `KDTree` and `BallTree`, searching with an `Index`."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import sklearn.neighbors
from sklearn.utils import check_array

from .._data.arguments import check_integer
from .._data.table import Array, column_names
from .._data.tensors import from_tensor
from .._metrics.registry import METRICS, PLACE_METRICS, coordinate_positions, full_name
from .._search.dataset import Dataset
from ..index import Index
from ._arguments import index_arguments
from ._validation import is_plain
from ._weights import ragged


def _from_their_tree(name: str) -> property:
    doc = getattr(sklearn.neighbors.BallTree, name).__doc__
    return property(lambda self: getattr(self._their_tree, name), doc=doc)


class _IndexedTree:
    """Goes before one of scikit-learn's trees, so that its estimators accept this in `fit`.

    The part of the object that is scikit-learn's stays empty. A real tree of theirs is built on
    first need: for the other methods, and for input that it takes and an index does not, such as a
    callable metric or a latitude beyond the pole.
    """

    _their_class: ClassVar[type]
    valid_metrics: ClassVar[list[str]]

    def __init__(
        self,
        data: Any,
        leaf_size: int = 40,
        metric: Any = "minkowski",
        sample_weight: Any = None,
        **kwargs: Any,
    ) -> None:
        if leaf_size < 1:
            raise ValueError("leaf_size must be greater than or equal to 1")
        self._metric = metric
        self._index: Index | None = None
        self._arguments = {"leaf_size": leaf_size, "sample_weight": sample_weight, **kwargs}
        algorithm = "kd_tree" if metric in PLACE_METRICS else "auto"  # It spares the trials.
        rows, settings = self._as_rows(data), index_arguments(metric, 2, kwargs, algorithm)
        # For a metric that is not compiled an index measures every pair, and their tree need not.
        is_ours = isinstance(metric, str) and (full_name(metric) in METRICS or not self._is_theirs)
        if settings is not None and is_ours:
            dataset = self._attempt(partial(Dataset, copy=True), rows, settings)
            self._index = None if dataset is None else Index._holding(dataset)
        if self._index is None:
            self._their_tree = self._their_class(rows, metric=metric, **self._arguments)

    @cached_property
    def _their_tree(self) -> Any:
        return self._their_class(np.array(self.data), metric=self._metric, **self._arguments)

    @property
    def _is_theirs(self) -> bool:
        """Whether their tree has the metric too."""
        return self._metric in self.valid_metrics

    @cached_property
    def data(self) -> Array:
        """The rows, read-only."""
        rows = np.asarray(self._their_tree.data if self._index is None else self._index.data)
        rows = rows.astype(np.float64, copy=False) if rows.dtype.kind in "biuf" else rows
        rows.flags.writeable = False
        return rows

    def query(
        self,
        X: Any,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Return the distances and row numbers of the k rows nearest to each row of X.

        They are always sorted, with equal distances in row order. The last three arguments change
        nothing.
        """
        rows, index, k = self._as_rows(X), self._index, check_integer(k, "k")
        if index is None or (found := self._attempt(index.query, rows, k)) is None:
            return self._their_tree.query(rows, k, return_distance)
        return tuple(found) if return_distance else found.indices

    def query_radius(
        self,
        X: Any,
        r: Any,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Return the row numbers within `r` of each row of X, and perhaps then their distances.

        `r` is inclusive, and is one number or one for each row. With `count_only`, return only how
        many there are.
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true")
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True")
        rows, radii = self._as_rows(X), np.squeeze(np.asarray(from_tensor(r), np.float64))
        found: Any = None
        if self._index is not None:
            search = self._index.count_radius if count_only else self._index.query_radius
            found = self._attempt(search, rows, radii)
        if found is None:
            options = return_distance, count_only, sort_results
            return self._their_tree.query_radius(rows, radii, *options)
        if count_only:
            return found
        indices = ragged(found.indices, found.offsets)
        return (indices, ragged(found.distances, found.offsets)) if return_distance else indices

    kernel_density = _from_their_tree("kernel_density")
    two_point_correlation = _from_their_tree("two_point_correlation")
    get_arrays = _from_their_tree("get_arrays")
    get_tree_stats = _from_their_tree("get_tree_stats")
    get_n_calls = _from_their_tree("get_n_calls")
    reset_n_calls = _from_their_tree("reset_n_calls")
    sample_weight = _from_their_tree("sample_weight")
    sum_weight = _from_their_tree("sum_weight")
    idx_array = _from_their_tree("idx_array")
    node_data = _from_their_tree("node_data")
    node_bounds = _from_their_tree("node_bounds")

    def _as_rows(self, X: Any) -> Any:
        """X as scikit-learn reads it, unless it lacks the metric or the names of columns matter."""
        if is_plain(X := from_tensor(X), 2, "f"):
            return X
        if self._metric in PLACE_METRICS and coordinate_positions(column_names(X) or ()):
            return X
        is_table = self._metric in sklearn.neighbors.BallTree.valid_metrics
        return check_array(X, dtype=np.float64) if is_table else X

    def _attempt(self, on_index: Callable[..., Any], rows: Any, *arguments: Any) -> Any:
        """None if the index refuses input that their tree should answer, or refuse in its words."""
        try:
            return on_index(rows, *arguments)
        except ValueError:
            is_by_name = column_names(rows) or (self._index and self._index.settings["columns"])
            if is_by_name or not self._is_theirs:
                raise
            return None

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = ("data",) if self._index is None else ("data", "_their_tree")
        return {name: value for name, value in vars(self).items() if name not in rebuilt}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class KDTree(_IndexedTree, sklearn.neighbors.KDTree):
    """scikit-learn's `KDTree`, with `query` and `query_radius` on fastknn's search.

    It also takes fastknn's other metrics. The search chooses its own method, so `leaf_size` matters
    only to the other methods, which are scikit-learn's.
    """

    _their_class = sklearn.neighbors.KDTree


class BallTree(_IndexedTree, sklearn.neighbors.BallTree):
    """scikit-learn's `BallTree`, on fastknn's search in the same way as `KDTree`."""

    _their_class = sklearn.neighbors.BallTree
