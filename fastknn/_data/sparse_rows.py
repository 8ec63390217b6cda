"""Sparse rows as the kernel reads them."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

CELL = np.dtype([("column", np.int32), ("value", np.float64)])  # the kernel's SparseCell
END_COLUMN = 2**31 - 1
ROW_OF_ZEROS = np.array((END_COLUMN, 0), CELL).tobytes()


class SparseRows(np.ndarray[Any, np.dtype[np.object_]]):
    """A 1-D array with a bytes object for each row, so it is sliced, grown and hashed like any.

    A row holds a CELL for each value that is not zero, by rising column, and one in END_COLUMN.
    """

    n_columns: int

    def __array_finalize__(self, source: object) -> None:
        self.n_columns = getattr(source, "n_columns", 0)

    def cells(self) -> NDArray[np.void]:
        """Those of every row, end to end."""
        return np.frombuffer(b"".join(self), CELL)

    def cell(self, row: int, column: int) -> float:
        cells = np.frombuffer(self[row], CELL)
        return float(cells["value"][cells["column"] == column].sum())

    def to_csr(self, dtype: DTypeLike) -> Any:
        """A new SciPy `csr_array`."""
        cells = self.cells()
        is_end = cells["column"] == END_COLUMN
        offsets = np.append(0, np.flatnonzero(is_end) - np.arange(len(self)))
        offsets = offsets.astype(np.int32 if len(cells) <= END_COLUMN else np.int64)
        arrays = cells["value"][~is_end].astype(dtype), cells["column"][~is_end], offsets
        return import_module("scipy.sparse").csr_array(arrays, (len(self), self.n_columns))
