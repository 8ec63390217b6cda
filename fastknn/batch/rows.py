"""Random access to an input's rows, from any process that shares the storage.

A plain .npy file is mapped in place. Any other input is checked and converted once, into
pieces in the workspace: Arrow files named after their first row, the last of them empty.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fastknn._util.atomic import atomic_write
from fastknn.batch import compute as pc

from .columns import Selection
from .tables import NpyTable, cells
from .tables.base import Batch

_VALUES = "values"
_BATCH_OVERHEAD = 1 << 9  # what a converted batch counts for, beside its values


@dataclass(frozen=True)
class Rows(ABC):
    path: Path  # of the input, as the user gave it
    count: int
    width: int  # for strings, their mean length
    dtype: np.dtype
    column_names: list[str] | None
    tag_types: dict[str, pa.DataType]
    tag_size: int  # mean bytes of a row's id and label

    @abstractmethod
    def values(self, rows: range) -> np.ndarray:
        """Return the features of consecutive rows, as the engine takes them."""

    def tags(self, tag: str, rows: np.ndarray) -> pa.Array:
        """Return the "id" or "label" of any rows. A file without ids has row numbers."""
        return pa.array(rows)

    @property
    def id_type(self) -> pa.DataType:
        return self.tag_types.get("id", pa.int64())

    def label_codes(self, rows: np.ndarray) -> np.ndarray:
        """Number the labels of some rows from 0, in a way that holds for this call only."""
        return np.asarray(self.tags("label", rows).dictionary_encode().indices.to_numpy())


@dataclass(frozen=True)
class _Mapped(Rows):
    table: NpyTable

    def values(self, rows: range) -> np.ndarray:
        return self.table.rows(rows.start, rows.stop)


@dataclass(frozen=True)
class _Staged(Rows):
    prefix: Path
    starts: np.ndarray  # of each piece, the empty one included

    def values(self, rows: range) -> np.ndarray:
        strings = self.dtype == object
        values = np.empty(len(rows) if strings else (len(rows), self.width), self.dtype)
        first = np.searchsorted(self.starts, rows.start, "right") - 1
        for start in self.starts[first : np.searchsorted(self.starts, rows.stop)].tolist():
            low = max(start, rows.start)
            column = _piece(self.prefix, start)[_VALUES][low - start : rows.stop - start]
            flat = (column if strings else column.flatten()).to_numpy(zero_copy_only=False)
            values[low - rows.start :][: len(column)] = flat.reshape(-1, *values.shape[1:])
        return values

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


def load_rows(
    selection: Selection, prefix: Path, piece_size: int, advance: Callable[[int], object]
) -> Rows:
    """Make an input's rows available, continuing from the pieces that exist already."""
    table, width = selection.table, selection.width
    whole = not selection.tags and selection.features == list(range(len(table.names)))
    if isinstance(table, NpyTable) and whole and not selection.strings and table.dtype.kind != "U":
        return _Mapped(table.path, table.n_rows, width, table.dtype, None, {}, 0, table)

    tag_types = {tag: table.tag_type(column) for tag, column in selection.tags.items()}
    table.scratch = prefix.parent
    starts, dtype, tag_size = [0], np.dtype(object if selection.strings else np.uint8), 0
    unwritten = None
    while True:
        if unwritten is None and not _piece_path(prefix, starts[-1]).exists():
            unwritten = _pieces(selection, tag_types, starts[-1], piece_size)
        if unwritten is not None:
            _write_piece(_piece_path(prefix, starts[-1]), next(unwritten))
        if not len(piece := _piece(prefix, starts[-1])):
            break
        starts.append(starts[-1] + len(piece))
        tag_size = max(tag_size, sum(piece[tag].nbytes for tag in tag_types) // len(piece))
        if selection.strings:
            width = max(width, piece[_VALUES].nbytes // len(piece))
        else:
            dtype = np.promote_types(dtype, piece[_VALUES].values.to_numpy().dtype)
        advance(len(piece))
    pa.default_memory_pool().release_unused()  # the search allocates through NumPy
    names = selection.feature_names
    return _Staged(
        table.path, starts[-1], width, dtype, names, tag_types, tag_size, prefix, np.array(starts)
    )


def _pieces(
    selection: Selection, tag_types: dict[str, pa.DataType], start: int, size: int
) -> Iterator[pa.Table]:
    """Yield the converted input from row `start` on, and then an empty table."""
    table = selection.table
    columns = [*selection.features, *selection.tags.values()]
    held: list[pa.Table] = []
    held_size = 0
    for first, batch in table.batches(columns, start, size):
        if first < start:
            continue
        try:
            held.append(_convert(selection, tag_types, batch))
        except cells.BadCell as bad:
            name = table.names[columns[bad.column]]
            place = table.place(first + bad.row)
            raise ValueError(f"{place}, column {name!r}: {bad.problem}") from None
        held_size += held[-1].nbytes + _BATCH_OVERHEAD
        if 2 * held_size >= size:
            yield pa.concat_tables(held, promote_options="permissive")
            held, held_size = [], 0
    if held:
        yield pa.concat_tables(held, promote_options="permissive")
    yield pa.table({})


def _convert(selection: Selection, tag_types: dict[str, pa.DataType], batch: Batch) -> pa.Table:
    table, n_features = selection.table, len(selection.features)
    if selection.strings:
        if not cells.is_text(batch[0].type):
            raise cells.BadCell(0, 0, f"the metric compares strings, not {batch[0].type} values")
        values = table.strings(batch[0]).cast(pa.large_string())
        cells.refuse_gaps(values)
    else:
        matrix = table.numbers(batch[:n_features], selection.features)
        values = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
    converted = {_VALUES: values}
    for position, (tag, kind) in enumerate(tag_types.items(), n_features):
        column = batch[position]
        if pa.types.is_floating(column.type):
            column = _floats_as_text(column)
        try:
            converted[tag] = table.strings(column).cast(kind)
        except pa.ArrowException:
            raise cells.BadCell(0, position, f"{column.type} values cannot be {tag}s") from None
        if tag == "id" or selection.needs_labels:
            cells.refuse_gaps(converted[tag], position)
    return pa.table(converted)


def _floats_as_text(floats: pa.Array) -> pa.Array:
    """Write whole numbers in full, not as 1.2345678901e+10. NaN is a gap."""
    values = floats.cast(pa.float64()).to_numpy(zero_copy_only=False)
    whole = (values == np.trunc(values)) & (np.abs(values) < 2.0**63)
    integers = pa.array(np.where(whole, values, 0).astype(np.int64))
    text = pc.if_else(whole, integers.cast(pa.string()), floats.cast(pa.string()))
    return pc.if_else(np.isnan(values), None, text)


def _piece_path(prefix: Path, start: int) -> Path:
    return prefix.with_name(f"{prefix.name}-{start}.arrow")


def _write_piece(path: Path, piece: pa.Table) -> None:
    with atomic_write(path) as file, pa.ipc.new_file(file, piece.schema) as writer:
        writer.write_table(piece.combine_chunks())


def _piece(prefix: Path, start: int) -> pa.RecordBatch:
    with pa.memory_map(str(_piece_path(prefix, start))) as mapped:
        reader = pa.ipc.open_file(mapped)
        return reader.get_batch(0) if reader.num_record_batches else pa.record_batch({})
