"""Removed rows. They keep their ids and their place in the matrix, which marks them.

The matrices of one dataset share one array of marks. A removal writes a higher number than all
before it, and a matrix ignores numbers beyond its own. So a removal costs nothing for the rows that
stay, and a search that has begun does not see it.
"""

from collections.abc import Iterable

import numpy as np

from .._data.sparse_rows import ROW_OF_ZEROS, SparseRows
from .._data.storage import with_room
from .._data.table import Array, Ints, Table
from .._kernel import kernel


def is_present(data: kernel.Matrix, row_ids: Array | None = None) -> Array:
    """For each of these rows, or for every row, whether it is not removed."""
    if data.removed_at is None:
        return np.ones(len(data.array if row_ids is None else row_ids), bool)
    marks = data.removed_at[: len(data.array)] if row_ids is None else data.removed_at[row_ids]
    is_kept: Array = marks - np.uint32(1) >= data.n_removed  # No mark, 0, wraps to the highest.
    return is_kept


def present_ids(data: kernel.Matrix, parts: Iterable[Array] | None = None) -> Array:
    """The rising ids of the rows that are not removed, among these or among all."""
    if parts is None:
        row_ids = np.arange(len(data.array), dtype=np.int32)
    else:
        row_ids = np.sort(np.concatenate(list(parts), dtype=np.int32))
    return row_ids[is_present(data, row_ids)] if data.n_removed else row_ids


def without(data: kernel.Matrix, row_ids: Ints) -> kernel.Matrix:
    """The matrix with these rows removed too. They must be distinct and present.

    If the result is not used, `unmark` must follow.
    """
    matrix = kernel.Matrix(data.array)
    marks = np.zeros(len(data.array), np.uint32) if data.removed_at is None else data.removed_at
    marks[row_ids] = n_removed = data.n_removed + len(row_ids)
    matrix.mark_removed(marks, n_removed)
    return matrix


def unmark(data: kernel.Matrix, row_ids: Ints) -> None:
    if data.removed_at is not None:
        data.removed_at[row_ids] = 0


def extended(data: kernel.Matrix, array: Array) -> kernel.Matrix:
    """A matrix of `array`, which has more rows than `data`, with the same rows removed."""
    matrix, marks = kernel.Matrix(array), data.removed_at
    if marks is not None and len(marks) < len(array):
        marks = np.append(marks, np.zeros(len(array) + len(array) // 2 - len(marks), np.uint32))
    matrix.mark_removed(marks, data.n_removed)
    return matrix


def removed_ids(data: kernel.Matrix) -> Ints:
    return np.flatnonzero(~is_present(data) if data.n_removed else [])


def blanked(table: Table, data: kernel.Matrix) -> Table:
    """The table with the rows of `data`, and none of the values of those that are removed."""
    rows = data.array
    if data.n_removed:
        rows = with_room(rows, len(rows), np.dtype(np.float64) if table.schema else rows.dtype)
        rows[removed_ids(data)] = _blank(table)
    return table._replace(array=rows)


def _blank(table: Table) -> bytes | float | str:
    if isinstance(table.array, SparseRows):
        return ROW_OF_ZEROS
    return np.nan if table.schema else 0 if table.is_numeric else ""
