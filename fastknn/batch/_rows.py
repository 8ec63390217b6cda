"""Random access to an input's rows, from any process that shares the storage.

A plain .npy file is mapped in place. Any other input is read from its *pieces* in the checkpoint:
Arrow files named after their first row, the last of them empty.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from .._data.table import RowError
from ._readers.base import KEPT
from ._readers.npy import NpyReader
from ._readers.npz import to_csr
from ._readers.spelling import plain

TagTypes = dict[str, pa.DataType]

VALUES = "values"  # A piece has this column of features, and a column for each tag.


@dataclass(frozen=True)
class Rows(ABC):
    """An input's features, and its *tags*: the columns of `Reading.tags` that it has.

    It holds no rows itself, so it pickles small, and any thread or process may read from it.
    """

    path: Path  # of the input, as the user gave it
    count: int
    width: int  # for strings, their mean length; for sparse rows, their mean number of cells
    dtype: np.dtype
    column_names: list[str] | None
    tag_types: TagTypes
    tag_size: int  # mean bytes of a row's tags

    is_sparse: ClassVar[bool] = False

    @abstractmethod
    def values(self, rows: range) -> Any:
        """Return the features of consecutive rows, as a `Dataset` takes them."""

    def tags(self, tag: str, rows: np.ndarray) -> pa.Array:
        """Return a tag of any rows. A file without ids has row numbers."""
        return pa.array(rows)

    def repeated_tags(self, tag: str, rows: np.ndarray) -> pa.Array:
        """Like `tags`, but as a dictionary if rows repeat, so that each is formatted once."""
        if len(rows) and len(span := range(rows.min(), rows.max() + 1)) < len(rows):
            return pa.DictionaryArray.from_arrays(rows - span.start, self.tags(tag, row_ids(span)))
        return self.tags(tag, rows)

    @property
    def id_type(self) -> pa.DataType:
        return self.tag_types.get("id", pa.int64())

    def kept_types(self, role: str) -> TagTypes:
        """Return the kept columns by their names in the output, such as `query_name`."""
        return {f"{role}_{tag.removeprefix(KEPT)}": self.tag_types[tag] for tag in self._kept}

    def kept(self, rows: np.ndarray) -> list[pa.Array]:
        return [self.repeated_tags(tag, rows) for tag in self._kept]

    @property
    def _kept(self) -> list[str]:
        return [tag for tag in self.tag_types if tag.startswith(KEPT)]

    def label_codes(self, rows: np.ndarray) -> np.ndarray:
        """Factorize the labels of some rows by class. The codes agree only within one call."""
        labels = self.tags("label", rows).dictionary_encode()
        return np.asarray(plain(labels.dictionary).dictionary_encode().indices.take(labels.indices))

    def blocks(self, size: int, row_size: int, overlap: int = 0) -> Iterator[range]:
        """Cut the rows into blocks of about `size` bytes."""
        rows, step = range(self.count), 1 + size // row_size
        return (rows[start : start + step + overlap] for start in rows[::step])

    @contextmanager
    def locating_errors(self, block: range) -> Iterator[None]:
        """Restate the library's errors, which count rows within a block, as places in the file."""
        try:
            yield
        except RowError as error:
            column = self.column_names[error.column] if self.column_names else error.column
            place = f"{self.path}, row {block[error.row]}, column {column!r}"
            raise ValueError(f"{place} has {error.problem}") from None


def row_ids(rows: range) -> np.ndarray:
    return np.arange(rows.start, rows.stop, dtype=np.int64)


@dataclass(frozen=True)
class MappedRows(Rows):
    reader: NpyReader

    def values(self, rows: range) -> np.ndarray:
        return self.reader.rows(rows.start, rows.stop)


@dataclass(frozen=True)
class StagedRows(Rows):
    prefix: Path
    starts: np.ndarray  # of each piece, the empty one included

    def values(self, rows: range) -> Any:
        strings, start = self.dtype == object, 0
        values = np.empty(len(rows) if strings else (len(rows), self.width), self.dtype)
        for column in self._stretches(rows):
            flat = (column if strings else column.flatten()).to_numpy(zero_copy_only=False)
            values[start : start + len(column)] = flat.reshape(-1, *values.shape[1:])
            start += len(column)
        return values

    def _stretches(self, rows: range) -> Iterator[pa.Array]:
        """Yield the features of consecutive rows, from one piece at a time."""
        first = np.searchsorted(self.starts, rows.start, "right") - 1
        for start in self.starts[first : np.searchsorted(self.starts, rows.stop)].tolist():
            values = read_piece(self.prefix, start)[VALUES]
            yield values[max(0, rows.start - start) : rows.stop - start]

    def tags(self, tag: str, rows: np.ndarray) -> pa.Array:
        if tag not in self.tag_types:
            return super().tags(tag, rows)
        # One piece is mapped at a time, since mapped pages count as memory.
        pieces = np.searchsorted(self.starts, rows, "right") - 1
        order = np.argsort(pieces.astype(np.min_scalar_type(len(self.starts))), kind="stable")
        groups = np.split(rows[order], np.cumsum(np.bincount(pieces))[:-1])
        found = [
            read_piece(self.prefix, start)[tag].take(group - start)
            for start, group in zip(self.starts.tolist(), groups, strict=False)
            if len(group)
        ]
        inverse = np.empty_like(order)
        inverse[order] = np.arange(len(order))
        return pa.concat_arrays([pa.nulls(0, self.tag_types[tag]), *found]).take(inverse)


@dataclass(frozen=True)
class StagedSparseRows(StagedRows):
    n_columns: int
    is_sparse = True

    def values(self, rows: range) -> Any:
        return to_csr(pa.concat_arrays(list(self._stretches(rows))), self.n_columns)


def piece_path(prefix: Path, start: int) -> Path:
    return prefix.with_name(f"{prefix.name}-{start}.arrow")


def read_piece(prefix: Path, start: int) -> pa.RecordBatch:
    with pa.memory_map(str(piece_path(prefix, start))) as mapped:
        reader = pa.ipc.open_file(mapped)
        return reader.get_batch(0) if reader.num_record_batches else pa.record_batch({})
