"""Converting SciPy's sparse matrices, and dense rows that are to be compared with them."""

from typing import Any

import numpy as np

from .._kernel import kernel
from .compressed import Compressed, add_repeats, compress, from_cells
from .numbers import MOST_COLUMNS, number_rows
from .objects import read_numbers
from .sparse_rows import SparseRows
from .table import RowError, Table, is_sparse


def read_sparse(values: Any, name: str, like: Table | None) -> Table:
    """A table of sparse rows, from a sparse or a dense one. `like` is the data it must match."""
    if is_sparse(values):
        matrix, is_bare_row = compress(values, name, like)
        dtype = values.dtype
    else:
        dense = read_numbers(values, name, like)
        is_bare_row, dtype = dense.is_bare_row, dense.dtype
        row_ids, columns = np.nonzero(dense.array)
        matrix = from_cells(row_ids, columns, dense.array[row_ids, columns], dense.array.shape)
    if like and matrix.n_columns != like.n_columns:
        raise ValueError(
            f"{name} has {matrix.n_columns} columns, but the data has {like.n_columns}"
        )
    rows = np.empty(len(matrix.offsets) - 1, object).view(SparseRows)
    rows.n_columns = matrix.n_columns
    if not _pack(matrix, rows, name):
        _pack(add_repeats(matrix), rows, name)
    return Table(rows, None, is_bare_row, dtype if dtype.itemsize <= 8 else np.dtype(np.float64))


def _pack(matrix: Compressed, rows: SparseRows, name: str) -> bool:
    """Fill `rows`, unless some row repeats a column."""
    if (longest := np.diff(matrix.offsets).max(initial=0)) > MOST_COLUMNS:
        raise ValueError(f"{name} has a row of {longest:,} cells; the limit is {MOST_COLUMNS:,}")
    try:
        values = number_rows(np.asarray(matrix.values)[:, None], name).array
    except RowError as error:
        row, column = int(matrix.row_ids()[error.row]), int(matrix.columns[error.row])
        raise RowError(name, row, column, error.problem, str(column)) from None
    return kernel.pack_compressed(
        np.ascontiguousarray(matrix.offsets, np.int64),
        np.ascontiguousarray(matrix.columns, np.int32),
        np.ascontiguousarray(values, np.float64),
        rows,
    )
