"""NumPy's .npy files."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from .base import Reader, Reading
from .cells import Batch


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return an array's shape, whether it is stored by column, and its dtype."""
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


class NpyReader(Reader):
    suffixes = (".npy",)
    named = False

    def __init__(self, path: Path, reading: Reading) -> None:
        """A 1-D array is one column, unless it is one row of the reference's width."""
        super().__init__(path, reading)
        self._absolute = path.resolve()  # workers have working folders of their own
        damaged = f"{path} is not a whole .npy file of numbers or text"
        with path.open("rb") as file:
            try:
                shape, self._by_column, self.dtype = read_header(file)
            except ValueError as error:
                raise ValueError(f"{damaged}: {error}") from None
            self._offset = file.tell()
        if len(shape) not in (1, 2) or self.dtype.kind not in "biufU":
            raise ValueError(
                f"{path} holds a {len(shape)}-D array of {self.dtype}, not rows of numbers or text"
            )
        if path.stat().st_size < self._offset + math.prod(shape) * self.dtype.itemsize:
            raise ValueError(f"{damaged}: it is cut short")
        if len(shape) == 1:
            shape = (1, shape[0]) if shape[0] == reading.known_width else (shape[0], 1)
        self.n_rows = shape[0]
        self.names = list(map(str, range(shape[1])))

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Return consecutive rows. A map of the whole file might not fit under `ulimit -v`."""
        shape = min(stop, self.n_rows) - start, len(self.names)
        if not self._by_column:
            offset = self._offset + start * shape[1] * self.dtype.itemsize
            return np.memmap(self._absolute, self.dtype, "r", offset, shape)
        rows = np.empty(shape, self.dtype, order="F")
        with self._absolute.open("rb") as file:
            for column, values in enumerate(rows.T):
                file.seek(self._offset + (column * self.n_rows + start) * self.dtype.itemsize)
                file.readinto(values.view(np.uint8).data)
        return rows

    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        step = max(1, size // (max(8, self.dtype.itemsize) * len(self.names)))
        for first in range(start, self.n_rows, step):
            rows = self.rows(first, first + step).astype(self.dtype.newbyteorder("="), copy=False)
            yield first, [pa.array(rows[:, column]) for column in columns]

    def types(self, column: int) -> set[pa.DataType]:
        return {pa.from_numpy_dtype(self.dtype)}

    def tag_type(self, column: int) -> pa.DataType:
        return {"i": pa.int64(), "u": pa.uint64()}.get(self.dtype.kind, pa.large_string())
