"""Row numbers that the user gives, as checked row ids."""

from collections.abc import Iterable, Set
from itertools import compress
from typing import Any

import numpy as np

from .table import Array, Ints, refuse_masked
from .tensors import from_tensor


def read_row_ids(values: Any, name: str, n_rows: int) -> Ints:
    """One row number or a flat collection of them, in a new array."""
    return _checked(values, name, n_rows).astype(np.int64)


def _checked(values: Any, name: str, n_rows: int) -> Array:
    refuse_masked(values, name)
    array = np.atleast_1d(list(values) if isinstance(values, Set) else from_tensor(values))
    if array.size and array.dtype.kind not in "iu":
        hint = "; numpy.flatnonzero gives them for a mask" if array.dtype == bool else ""
        raise TypeError(f"{name} must hold row numbers, not {array.dtype}{hint}")
    if array.ndim > 1:
        raise ValueError(f"{name} must hold flat lists of row numbers, not shape {array.shape}")
    for number in (array.min(), array.max()) if array.size else ():
        if not 0 <= number < n_rows:
            raise ValueError(f"{name} has row number {number}, but the data has {n_rows:,} rows")
    return array


def read_row_id_lists(values: Any, name: str, n_queries: int, n_rows: int) -> tuple[Ints, Array]:
    """Some row numbers for each query: where each query's start, and then all of them as int32."""
    refuse_masked(values := from_tensor(values), name)
    if hasattr(values, "tocsr"):
        matrix = values.tocsr(copy=True)
        matrix.check_format()
        matrix.eliminate_zeros()
        lengths, flat = np.diff(matrix.indptr), matrix.indices
    elif hasattr(values, "columns") or getattr(values, "ndim", 1) == 2:
        table = np.asarray(values)
        lengths, flat = np.full(len(table), table.shape[1]), table.ravel()
    else:
        lists = _collections(values, name, n_queries)
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        flat = np.concatenate(list(compress(lists, lengths.tolist())) or [[]])
    if len(lengths) != n_queries:
        raise ValueError(
            f"{name} must have one list for each query, {n_queries} in all, not {len(lengths)}"
        )
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    return offsets, _checked(flat, name, n_rows).astype(np.int32)


def _collections(values: Any, name: str, n_queries: int) -> list[Any]:
    """Each query's row numbers, in a form that NumPy can join. A lone query's may come bare."""
    wanted = f"{name} must be a list of row numbers for each query, or a sparse matrix"
    if isinstance(values, dict | str) or not isinstance(values, Iterable):
        raise TypeError(f"{wanted}, not {type(values).__name__}")
    lists = list(values)
    if set(map(type, lists)) == {np.ndarray}:
        return lists
    if n_queries == 1 and not (lists and isinstance(lists[0], Iterable)):
        return [lists]
    for query, each in enumerate(lists):
        if not isinstance(each, Iterable):
            raise TypeError(f"{wanted}, but has {each!r:.40} for query {query}")
        refuse_masked(each, name)
        lists[query] = list(each) if isinstance(each, Set) else from_tensor(each)
    return lists
