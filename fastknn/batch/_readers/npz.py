"""SciPy's sparse matrices, as `save_npz` writes them. Each row is a list of its stored cells."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ..._data.compressed import compress
from .base import Reader, Reading
from .cells import Batch
from .npy import read_header

_MEMBERS = ("indptr.npy", "indices.npy", "data.npy")
_BYTES_PER_CELL = 32  # while a batch is converted
_COPIES_TO_CONVERT = 5  # of a matrix in another format than CSR


class NpzReader(Reader):
    """The format CSR streams. Any other must fit the memory, since its cells are not in rows."""

    suffixes = (".npz",)
    named, is_sparse = False, True

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        with self._blaming_file(), zipfile.ZipFile(path) as archive:
            if not {"format.npy", "shape.npy"} <= set(archive.namelist()):
                raise ValueError("it has other arrays; save a dense one with numpy.save")
            self._format = np.load(archive.open("format.npy")).astype(str).item()
            self._n_rows, self._n_columns = np.load(archive.open("shape.npy")).tolist()
            size = sum(member.file_size for member in archive.infolist())
        if self._format != "csr" and _COPIES_TO_CONVERT * size > reading.memory:
            raise ValueError(
                f"{path} is in the format {self._format}, which is read whole and does not fit "
                "--memory; save it after tocsr()"
            )
        self.names = ["0"]

    def types(self, column: int) -> set[pa.DataType]:
        return set()  # It has no column that could be a tag.

    def vector_width(self, column: int) -> int:
        return int(self._n_columns)

    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        most = 1 + size // _BYTES_PER_CELL  # rows, and cells, at a time
        with self._blaming_file(), self._opened() as archive:
            pointers, indices, data = (_Vector(archive.open(name)) for name in _MEMBERS)
            row, offsets = 0, pointers.read(1)
            if offsets[0]:
                raise ValueError("its first row does not start at 0")
            while row < self._n_rows:
                more = pointers.read(min(most, self._n_rows - row) + 1 - len(offsets))
                offsets = np.append(offsets, more).astype(np.int64)
                count = max(1, int(offsets.searchsorted(offsets[0] + most, "right")) - 1)
                ends, offsets = offsets[: count + 1] - offsets[0], offsets[count:]
                if (np.diff(ends) < 0).any():
                    raise ValueError("its rows are out of order")
                yield row, [self._lists(ends, indices.read(ends[-1]), data.read(ends[-1]))]
                row += count

    def _lists(self, ends: np.ndarray, indices: np.ndarray, values: np.ndarray) -> pa.Array:
        if ((indices < 0) | (indices >= self._n_columns)).any():
            raise ValueError(f"it has a cell outside its {self._n_columns} columns")
        cells = pa.StructArray.from_arrays([indices, values], ["column", "value"])
        return pa.LargeListArray.from_arrays(ends, cells)

    def _opened(self) -> zipfile.ZipFile:
        if self._format == "csr":
            return zipfile.ZipFile(self.path)
        matrix = import_module("scipy.sparse").load_npz(self.path)
        offsets, indices, values, _ = compress(matrix, "the matrix", None)[0]
        np.savez(converted := io.BytesIO(), indptr=offsets, indices=indices, data=values)
        return zipfile.ZipFile(converted)

    @contextmanager
    def _blaming_file(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            raise ValueError(f"{self.path} cannot be read as a sparse matrix: {error}") from None


class _Vector:
    """A 1-D .npy file of numbers, read from its start to its end."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._dtype = file, read_header(file)[2]
        if self._dtype.kind not in "biuf" or self._dtype.itemsize > 8:
            raise ValueError(f"it holds {self._dtype}, which float64 cannot")

    def read(self, count: int) -> np.ndarray:
        values = np.frombuffer(self._file.read(count * self._dtype.itemsize), self._dtype)
        if len(values) < count:
            raise ValueError("it is cut short")
        return values.astype(self._dtype.newbyteorder("="), copy=False)


def to_csr(rows: pa.Array, n_columns: int) -> Any:
    """Return a SciPy array from lists of cells that have not been sliced."""
    indices, values = (each.to_numpy(zero_copy_only=False) for each in rows.values.flatten())
    arrays = values, indices, rows.offsets.to_numpy()
    return import_module("scipy.sparse").csr_array(arrays, (len(rows), n_columns))
