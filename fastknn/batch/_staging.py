"""Random access to an input's rows, from any process that shares the storage.

A plain .npy file is mapped in place. Any other input is checked and converted once, into
pieces in the checkpoint: Arrow files named after their first row, the last of them empty.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from .._data.table import RowError, kernel_dtype
from .._util.atomic import write_once
from ._columns import Selection
from ._mixed import CATEGORY, mixed_values, with_nulls
from ._readers import cells
from ._readers.base import KEPT
from ._readers.npy import NpyReader
from ._readers.npz import to_csr
from ._readers.spelling import TEXT, floats_as_text, plain, plain_repeats

TagTypes = dict[str, pa.DataType]

_VALUES = "values"
_BATCH_OVERHEAD = 1 << 9  # what a converted batch counts for, beside its values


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
class _Mapped(Rows):
    reader: NpyReader

    def values(self, rows: range) -> np.ndarray:
        return self.reader.rows(rows.start, rows.stop)


@dataclass(frozen=True)
class _Staged(Rows):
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
            yield _piece(self.prefix, start)[_VALUES][
                max(0, rows.start - start) : rows.stop - start
            ]

    def tags(self, tag: str, rows: np.ndarray) -> pa.Array:
        if tag not in self.tag_types:
            return super().tags(tag, rows)
        # One piece is mapped at a time, since mapped pages count as memory.
        pieces = np.searchsorted(self.starts, rows, "right") - 1
        order = np.argsort(pieces.astype(np.min_scalar_type(len(self.starts))), kind="stable")
        groups = np.split(rows[order], np.cumsum(np.bincount(pieces))[:-1])
        found = [
            _piece(self.prefix, start)[tag].take(group - start)
            for start, group in zip(self.starts.tolist(), groups, strict=False)
            if len(group)
        ]
        inverse = np.empty_like(order)
        inverse[order] = np.arange(len(order))
        return pa.concat_arrays([pa.nulls(0, self.tag_types[tag]), *found]).take(inverse)


@dataclass(frozen=True)
class _StagedSparse(_Staged):
    n_columns: int
    is_sparse = True

    def values(self, rows: range) -> Any:
        return to_csr(pa.concat_arrays(list(self._stretches(rows))), self.n_columns)


def stage(
    selection: Selection, prefix: Path, piece_size: int, advance: Callable[[int], object]
) -> Rows:
    """Make an input's rows available, continuing from the pieces that exist already."""
    reader = selection.reader
    width = 1 if reader.is_sparse else selection.width
    is_whole = selection.features == list(range(len(reader.names)))
    is_plain = is_whole and not (selection.tags or selection.strings or selection.scales)
    if is_plain and isinstance(reader, NpyReader) and reader.dtype.kind != "U":
        return _Mapped(reader.path, reader.n_rows, width, reader.dtype, None, {}, 0, reader)

    tag_types = {tag: _tag_type(selection, tag) for tag in selection.tags}
    reader.scratch = prefix.parent
    starts, tag_size = [0], 0
    dtypes: set[np.dtype] = set()
    unwritten = None
    while True:
        path = _piece_path(prefix, starts[-1])
        if unwritten is None and not path.exists():
            unwritten = _pieces(selection, tag_types, starts[-1], piece_size)
        if unwritten is not None:
            table = next(unwritten).combine_chunks()
            with write_once(path) as file, pa.ipc.new_file(file, table.schema) as writer:
                writer.write_table(table)
        if not len(piece := _piece(prefix, starts[-1])):
            break
        starts.append(starts[-1] + len(piece))
        tag_size = max(tag_size, sum(piece[tag].nbytes for tag in tag_types) // len(piece))
        if selection.strings:
            width = max(width, piece[_VALUES].nbytes // len(piece))
        elif reader.is_sparse:
            width = max(width, 1 + len(piece[_VALUES].values) // len(piece))
        else:
            dtypes.add(piece[_VALUES].values.to_numpy().dtype)
        advance(len(piece))
    pa.default_memory_pool().release_unused()  # the search allocates through NumPy
    names = selection.feature_names
    dtype = np.dtype(object) if selection.strings else kernel_dtype(*dtypes)
    shared = reader.path, starts[-1], width, dtype, names, tag_types, tag_size, prefix
    if reader.is_sparse:
        return _StagedSparse(*shared, np.array(starts), selection.width)
    return _Staged(*shared, np.array(starts))


def _tag_type(selection: Selection, tag: str) -> pa.DataType:
    reader, column = selection.reader, selection.tags[tag]
    if tag == "target":
        return pa.float64()
    if tag == "by" or tag.startswith(CATEGORY):
        return TEXT
    return reader.kept_type(column) if tag.startswith(KEPT) else reader.tag_type(column)


def _pieces(selection: Selection, tag_types: TagTypes, start: int, size: int) -> Iterator[pa.Table]:
    """Yield the converted input from row `start` on, and then an empty table."""
    reader = selection.reader
    columns = [*selection.features, *selection.tags.values()]
    held: list[pa.Table] = []
    held_size = 0
    for first, batch in reader.batches(columns, start, size):
        if first < start:
            continue
        try:
            held.append(_convert(selection, tag_types, batch))
        except cells.BadCell as bad:
            place = reader.place(first + bad.row, columns[bad.column])
            raise ValueError(f"{place}: {bad.problem}") from None
        held_size += held[-1].nbytes + _BATCH_OVERHEAD
        if 2 * held_size >= size:
            yield pa.concat_tables(held, promote_options="permissive")
            held, held_size = [], 0
    if held:
        yield pa.concat_tables(held, promote_options="permissive")
    yield pa.table({})


def _convert(selection: Selection, tag_types: TagTypes, batch: cells.Batch) -> pa.Table:
    reader, n_features = selection.reader, len(selection.features)
    if selection.strings:
        if not cells.is_text(batch[0].type):
            raise cells.BadCell(0, 0, f"the metric compares strings, not {batch[0].type} values")
        values = reader.strings(batch[0]).cast(pa.large_string())
        cells.refuse_gaps(values)
    elif reader.is_sparse:
        values = batch[0]
    else:
        features = batch[:n_features], selection.features
        if selection.scales:
            matrix = mixed_values(reader, *features, selection.scales)
        else:
            matrix = reader.numbers(*features, reader.reading.gaps)
        values = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
    converted = {_VALUES: values}
    for position, (tag, kind) in enumerate(tag_types.items(), n_features):
        try:
            converted[tag] = _convert_tag(selection, tag, kind, batch[position])
        except cells.BadCell as bad:
            raise cells.BadCell(bad.row, position, bad.problem) from None
    return pa.table(converted)


def _convert_tag(selection: Selection, tag: str, kind: pa.DataType, column: pa.Array) -> pa.Array:
    reader, may_lack = selection.reader, tag in ("label", "target") and not selection.needs_truth
    if tag == "target":
        values = reader.numbers([column], [selection.tags[tag]], gaps=may_lack)
        return pa.array(values.ravel().astype(np.float64))
    if tag.startswith(CATEGORY):
        column = with_nulls(reader, column)
    if pa.types.is_floating(column.type) and kind == TEXT:
        column = floats_as_text(column)
    try:
        column = reader.strings(column).cast(kind)
    except pa.ArrowException:
        use = {"id": "ids", "label": "labels", "by": "groups"}.get(tag, "used as text")
        raise cells.BadCell(0, 0, f"{column.type} values cannot be {use}") from None
    if not (may_lack or tag.startswith((KEPT, CATEGORY))):
        cells.refuse_gaps(column)
    return plain_repeats(column) if tag == "by" else column


def _piece_path(prefix: Path, start: int) -> Path:
    return prefix.with_name(f"{prefix.name}-{start}.arrow")


def _piece(prefix: Path, start: int) -> pa.RecordBatch:
    with pa.memory_map(str(_piece_path(prefix, start))) as mapped:
        reader = pa.ipc.open_file(mapped)
        return reader.get_batch(0) if reader.num_record_batches else pa.record_batch({})
