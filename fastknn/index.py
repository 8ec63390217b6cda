"""The index, and the searches that need none."""

import os
from typing import Any, Self

import numpy as np

from ._data.arguments import check_integer, check_radius
from ._data.mixed import decode, schema_from_json, schema_to_json
from ._data.results import Neighbors, RadiusNeighbors, negate
from ._data.sparse_rows import SparseRows
from ._data.table import Array, Floats, Ints, Table
from ._metrics.definition import MetricLike
from ._search.dataset import Dataset, Settings
from ._search.gate import nearest
from ._search.query_batch import Options, QueryBatch
from ._search.removal import blanked, removed_ids

_PICKLE_FORMAT = 2


class Index:
    """Rows, prepared for exact nearest-neighbour search.

    Args:
        data: Dense or sparse numbers, a sequence of strings, or any objects for a callable metric.
        metric: A name or a callable `f(a, b)`. None is Euclidean, or Levenshtein for strings.
        algorithm: "auto", "brute", "kd_tree" or "ball_tree". It changes only the time.
        copy: False uses a suitable array or memory map in place; it must then not change.
        similarity: True if a callable gives larger values for nearer rows.
        device: "cuda", or one such as "cuda:1", filters on a GPU. It changes only the time.
        **metric_params: `p` and `w`, `V`, `VI` or `ranges`; or keywords for the callable.
    """

    __module__ = "fastknn"  # the name that pickles hold

    _converted: tuple[object, Array] | None = None  # a matrix, and its rows as `data` gives them

    def __init__(
        self,
        data: Any,
        metric: MetricLike = None,
        *,
        algorithm: str = "auto",
        copy: bool = True,
        similarity: bool = False,
        device: str | None = None,
        **metric_params: Any,
    ) -> None:
        settings = Settings(metric, metric_params, algorithm, similarity, device)
        self._dataset = Dataset(data, settings, copy=copy, may_be_empty=True)
        self._dataset.build()

    @classmethod
    def _holding(cls, dataset: Dataset) -> Self:
        """An index over a dataset as it is, which may have nothing built yet."""
        index = cls.__new__(cls)
        index._dataset = dataset
        return index

    def __len__(self) -> int:
        return len(self._dataset)

    def __repr__(self) -> str:
        table, settings = self._dataset.table, self._dataset.settings
        metric = getattr(settings.metric, "__name__", settings.metric)
        columns = f" x {table.n_columns:,} {table.dtype}" if table.is_numeric else " rows"
        method = f", method={self.method!r}" if self._dataset.plan.searchers else ""
        return (
            f"<fastknn.Index of {len(self):,}{columns}, "
            f"metric={metric!r}, algorithm={settings.algorithm!r}{method}>"
        )

    @property
    def data(self) -> Any:
        """The rows, read-only, in the dtype that they came in or that added rows have needed.

        Removed rows are blank. If there are any, or the rows are stored in another dtype, the first
        use makes a copy, which is kept. Sparse rows come as a new `csr_array` each time.
        """
        matrix, converted = self._dataset.plan.data, self._converted
        if converted is None or converted[0] is not matrix:
            table = blanked(self._dataset.table, matrix)
            if isinstance(table.array, SparseRows):
                return table.array.to_csr(table.dtype)
            self._converted = converted = matrix, decode(table)
        view = converted[1].view()
        view.flags.writeable = False
        return view

    @property
    def method(self) -> str:
        """The method that searches most of the rows."""
        name, offload = self._dataset.method.name, self._dataset.offload
        return f"{offload.method.name}+{name}" if offload and offload.method else name

    @property
    def settings(self) -> dict[str, Any]:
        """With `data`, all that it takes to build this index again."""
        settings, columns = self._dataset.settings, self._dataset.table.columns
        return {
            "metric": settings.metric,
            "algorithm": settings.algorithm,
            "similarity": settings.similarity,
            "params": dict(settings.params),
            "columns": columns and columns[:],
        }

    def query(
        self,
        queries: Any = None,
        k: int = 1,
        *,
        mask: Any = None,
        groups: Any = None,
        query_groups: Any = None,
        same_group: bool = False,
        exclude: Any = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> Neighbors:
        """The k rows that are smallest by (distance, row number), for each query.

        Args:
            queries: Rows like the data's, or one bare row. None searches the data against
                itself, leaving out each row by its number.
            k: How many neighbours; at most the number of eligible rows.
            mask: One bool for each row; only rows marked True are eligible.
            groups: One value for each row; a query skips the rows of its own group.
            query_groups: Each query's group; in a self-search, `groups` by default.
            same_group: True gives a query only the rows of its own group instead.
            exclude: The row numbers to skip for each query: a list of arrays, or a sparse matrix.
            workers: The most threads to use. None or -1 is every CPU that the process may use.
            progress: Show a progress bar on a terminal.

        Returns:
            `distances` and `indices`, each of shape (queries, k), or (k,) for one bare row.
        """
        # Calling the class would add a tenth to the time of one query on a small index.
        options = tuple.__new__(
            Options, (mask, groups, query_groups, workers, progress, same_group, exclude)
        )
        return nearest(self._dataset, queries, k, options)

    def query_radius(
        self,
        queries: Any,
        radius: Any,
        *,
        k: int | None = None,
        mask: Any = None,
        groups: Any = None,
        query_groups: Any = None,
        same_group: bool = False,
        exclude: Any = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> RadiusNeighbors:
        """Every row within `radius` of each query, inclusive, or at most the nearest k of them.

        `radius` is one number, or one for each query. For a similarity it is the least value.
        The other arguments are those of `query`.
        """
        k = None if k is None else check_integer(k, "k")
        options = Options(mask, groups, query_groups, workers, progress, same_group, exclude)
        batch = QueryBatch(self._dataset, queries, options)
        found = batch.within(self._largest_keys(radius, batch.n_queries), k=k)
        if self._dataset.definition.is_similarity:
            negate(found.distances)
        return found

    def count_radius(
        self,
        queries: Any,
        radius: Any,
        *,
        mask: Any = None,
        groups: Any = None,
        query_groups: Any = None,
        same_group: bool = False,
        exclude: Any = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> Ints:
        """How many rows `query_radius` would find for each query. None of them is stored."""
        options = Options(mask, groups, query_groups, workers, progress, same_group, exclude)
        batch = QueryBatch(self._dataset, queries, options)
        return batch.count_within(self._largest_keys(radius, batch.n_queries))

    def _largest_keys(self, radius: Any, n_queries: int) -> Floats:
        radii, definition = check_radius(radius, n_queries), self._dataset.definition
        if definition.is_similarity:
            return -radii
        if definition.is_compiled and (radii < 0).any():
            raise ValueError(f"radius must not be negative, but is {radii.min()}")
        return radii

    def add(self, rows: Any) -> None:
        """Append rows, which take the next row numbers. If it fails, nothing changes."""
        self._dataset.add(rows)
        self._converted = None

    def remove(self, rows: Any) -> None:
        """Remove rows by their numbers, for good. If it fails, nothing changes.

        No row number changes or is used again, so `len` stays as it is.
        """
        self._dataset.remove(rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows and settings to one file, which `fastknn.load` opens on any machine."""
        from ._data import index_file  # on first use, as it would double the time of our import

        index_file.write(path, *self._contents())

    def __getstate__(self) -> dict[str, Any]:
        rows, settings = self._contents()
        return {"format": _PICKLE_FORMAT, "data": rows, **settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError("this Index was pickled by a newer fastknn; upgrade to open it")
        self._dataset = _restore(state["data"], state)

    def _contents(self) -> tuple[Array, dict[str, Any]]:
        matrix = self._dataset.plan.data
        table = blanked(self._dataset.table, matrix)
        dtype = table.dtype.name if table.is_numeric else None
        rows = table.array
        if isinstance(rows, SparseRows):
            rows = rows.to_csr(table.dtype)
        removed = {"removed": removed_ids(matrix)} if matrix.n_removed else {}
        return rows, self.settings | {"dtype": dtype} | schema_to_json(table) | removed


def load(path: str | os.PathLike[str], *, mmap: bool = False, device: str | None = None) -> Index:
    """Open a file written by `Index.save`.

    `mmap=True` maps the rows in place of reading them, so that processes share one copy. The file
    must then not be written over, except by `save`.
    """
    from ._data import index_file

    return Index._holding(_restore(*index_file.read(path, mmap), device))


def _restore(rows: Array, saved: dict[str, Any], device: str | None = None) -> Dataset:
    settings = Settings(
        saved["metric"], saved["params"], saved["algorithm"], saved["similarity"], device
    )
    dtype = np.dtype(saved.get("dtype") or rows.dtype)
    table = Table(rows, saved["columns"], dtype=dtype, schema=schema_from_json(saved))
    dataset = Dataset(rows, settings, saved_as=table, may_be_empty=True)
    dataset.remove(saved.get("removed", ()))
    dataset.build()
    return dataset


def search(
    data: Any,
    queries: Any = None,
    k: int = 1,
    metric: MetricLike = None,
    *,
    algorithm: str = "auto",
    similarity: bool = False,
    mask: Any = None,
    groups: Any = None,
    query_groups: Any = None,
    same_group: bool = False,
    exclude: Any = None,
    workers: int | None = None,
    progress: bool = False,
    device: str | None = None,
    **metric_params: Any,
) -> Neighbors:
    """`Index(data, metric).query(queries, k)`, planned for the least time in all."""
    settings = Settings(metric, metric_params, algorithm, similarity, device)
    dataset = Dataset(data, settings, workers=workers, defers_check=True)
    options = Options(mask, groups, query_groups, workers, progress, same_group, exclude)
    return nearest(dataset, queries, k, options)


def knearest(
    vec: Any,
    data: Any,
    k: int,
    metric: MetricLike = None,
    *,
    algorithm: str = "auto",
    similarity: bool = False,
    mask: Any = None,
    exclude: Any = None,
    workers: int | None = None,
    **metric_params: Any,
) -> list[int]:
    """The numbers of the k rows of `data` nearest to `vec`, or of all rows if there are fewer."""
    k, settings = check_integer(k, "k"), Settings(metric, metric_params, algorithm, similarity)
    dataset = Dataset(data, settings, ("data", "vec"), workers, defers_check=True)
    is_numbers = dataset.table.is_numeric and vec is not None
    options = Options(mask, workers=workers, exclude=exclude)
    batch = QueryBatch(dataset, vec if is_numbers else [vec], options)
    if batch.n_queries != 1:
        raise ValueError(f"vec must be one row, not {batch.n_queries}; `search` takes many")
    k = min(k, batch.n_eligible)
    return batch.nearest(k)[1].ravel().tolist() if k else []
