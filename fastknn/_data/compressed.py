"""SciPy's sparse matrices, checked and brought to compressed sparse row format."""

from typing import Any, NamedTuple

import numpy as np

from .sparse_rows import END_COLUMN
from .table import Array, Table, check_row_count


class Compressed(NamedTuple):
    """A valid matrix in CSR format. A row's columns may come in any order, and may repeat."""

    offsets: Array
    columns: Array
    values: Array
    n_columns: int

    def row_ids(self) -> Array:
        """The row of each cell."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


def compress(matrix: Any, name: str, like: Table | None) -> tuple[Compressed, bool]:
    """The matrix, checked, and whether it is one bare row."""
    if matrix.ndim > 2:
        raise ValueError(f"{name} must be a table of rows and columns, not of shape {matrix.shape}")
    check_structure(matrix, name)
    is_bare_row = matrix.ndim == 1 and like is not None and like.n_columns > 1
    if matrix.ndim == 1:
        matrix = matrix.tocoo().reshape((1, -1) if is_bare_row else (-1, 1))
    n_rows, n_columns = matrix.shape
    check_row_count(n_rows, name)
    if not 0 < n_columns <= END_COLUMN:
        raise ValueError(f"{name} must have 1 to {END_COLUMN:,} columns, not {n_columns:,}")
    if matrix.format == "coo":  # SciPy's conversion would add repeats in an order of its own.
        return from_cells(matrix.row, matrix.col, matrix.data, matrix.shape), is_bare_row
    if matrix.format != "csr":
        check_structure(matrix := matrix.tocsr(), name)
    stored = slice(matrix.indptr[-1])
    return Compressed(matrix.indptr, matrix.indices[stored], matrix.data[stored], n_columns), False


def check_structure(matrix: Any, name: str) -> None:
    """SciPy's own conversions trust the indices, and crash on bad ones."""
    corrupt = f"{name} is a corrupt {matrix.format} matrix"
    if matrix.format == "coo":
        indices = (matrix.row, matrix.col)[-matrix.ndim :]
        axes = list(zip(indices, matrix.shape, strict=True))
    elif matrix.format in ("csr", "csc", "bsr"):
        shape = np.floor_divide((1, *matrix.shape)[-2:], getattr(matrix, "blocksize", 1))
        n_lines, length = shape[::-1] if matrix.format == "csc" else shape
        offsets, axes = matrix.indptr, [(matrix.indices, length)]
        if not (
            offsets.shape == (n_lines + 1,)
            and offsets[0] == 0
            and (offsets[:-1] <= offsets[1:]).all()
            and offsets[-1] <= len(matrix.indices)
        ):
            raise ValueError(
                f"{corrupt}: indptr must have {n_lines + 1} values "
                f"that rise from 0 to at most {len(matrix.indices)}"
            )
    else:
        return
    for indices, length in axes:
        if len(indices) != len(matrix.data):
            raise ValueError(f"{corrupt}: {len(indices)} indices for {len(matrix.data)} values")
        stored = indices[: matrix.indptr[-1]] if matrix.format != "coo" else indices
        for index in (stored.min(), stored.max()) if len(stored) else ():
            if not 0 <= index < length:
                raise ValueError(f"{corrupt}: index {index} is out of range, 0 to {length - 1}")


def from_cells(rows: Array, columns: Array, values: Array, shape: tuple[int, ...]) -> Compressed:
    order = np.argsort(rows, kind="stable")
    offsets = np.append(0, np.cumsum(np.bincount(rows, minlength=shape[0])))
    return Compressed(offsets, columns[order], values[order], shape[1])


def add_repeats(matrix: Compressed) -> Compressed:
    """Add them as `toarray` does: in their own dtype, in the order in which they are stored."""
    flat = matrix.row_ids() * matrix.n_columns + matrix.columns
    distinct, positions = np.unique(flat, return_inverse=True)
    sums = np.zeros(len(distinct), matrix.values.dtype)
    with np.errstate(over="ignore", invalid="ignore"):  # The validator names such a cell.
        np.add.at(sums, positions, matrix.values)
    rows, columns = np.divmod(distinct, matrix.n_columns)
    return from_cells(rows, columns, sums, (len(matrix.offsets) - 1, matrix.n_columns))
