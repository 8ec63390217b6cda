"""NumPy's .npy files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from .base import Batch, Table


def _map_rows(path: Path) -> np.ndarray:
    """Map the file's array. Its pages count as our memory only until the map is dropped."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers or text: {error}") from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufU":
        raise ValueError(
            f"{path} holds a {array.ndim}-D array of {array.dtype}, not rows of numbers or text"
        )
    return array[:, np.newaxis] if array.ndim == 1 else array


class NpyTable(Table):
    named = False

    def __init__(self, path: Path, width: int | None = None) -> None:
        """A 1-D array is one column, unless it is one row of the expected `width`."""
        self.path = path
        self._absolute = path.resolve()  # workers have working folders of their own
        rows = _map_rows(path)
        self.dtype = rows.dtype
        self.is_one_row = rows.shape == (width, 1) and np.load(path, mmap_mode="r").ndim == 1
        self.n_rows, n_columns = rows.T.shape if self.is_one_row else rows.shape
        self.names = list(map(str, range(n_columns)))

    def rows(self, start: int, stop: int) -> np.ndarray:
        rows = _map_rows(self._absolute)
        return (rows.T if self.is_one_row else rows)[start:stop]

    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        step = max(1, size // (8 * len(self.names)))
        for first in range(start, self.n_rows, step):
            rows = self.rows(first, first + step).astype(self.dtype.newbyteorder("="), copy=False)
            yield first, [pa.array(rows[:, column]) for column in columns]

    def tag_type(self, column: int) -> pa.DataType:
        return pa.int64() if self.dtype.kind == "i" else pa.large_string()
