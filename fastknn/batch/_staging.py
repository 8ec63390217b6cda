"""Check an input and convert it, once, into the pieces from which its `Rows` are read."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from .._data.table import kernel_dtype
from .._util.atomic import write_once
from ._columns import Selection
from ._mixed import CATEGORY, mixed_values, with_nulls
from ._readers import cells
from ._readers.base import KEPT
from ._readers.npy import NpyReader
from ._readers.spelling import TEXT, floats_as_text, plain_repeats
from ._rows import (
    VALUES,
    MappedRows,
    Rows,
    StagedRows,
    StagedSparseRows,
    TagTypes,
    piece_path,
    read_piece,
)

_BATCH_OVERHEAD = 1 << 9  # what a converted batch counts for, beside its values


def stage(
    selection: Selection, prefix: Path, piece_size: int, advance: Callable[[int], object]
) -> Rows:
    """Make an input's rows available, continuing from the pieces that exist already."""
    reader = selection.reader
    width = 1 if reader.is_sparse else selection.width
    is_whole = selection.features == list(range(len(reader.names)))
    is_plain = is_whole and not (selection.tags or selection.strings or selection.scales)
    if is_plain and isinstance(reader, NpyReader) and reader.dtype.kind != "U":
        return MappedRows(reader.path, reader.n_rows, width, reader.dtype, None, {}, 0, reader)

    tag_types = {tag: _tag_type(selection, tag) for tag in selection.tags}
    reader.scratch = prefix.parent
    starts, tag_size = [0], 0
    dtypes: set[np.dtype] = set()
    unwritten = None  # The input is opened only at the first piece that no earlier run has left.
    while True:
        path = piece_path(prefix, starts[-1])
        if unwritten is None and not path.exists():
            unwritten = _pieces(selection, tag_types, starts[-1], piece_size)
        if unwritten is not None:
            table = next(unwritten).combine_chunks()
            with write_once(path) as file, pa.ipc.new_file(file, table.schema) as writer:
                writer.write_table(table)
        if not len(piece := read_piece(prefix, starts[-1])):
            break
        starts.append(starts[-1] + len(piece))
        tag_size = max(tag_size, sum(piece[tag].nbytes for tag in tag_types) // len(piece))
        if selection.strings:
            width = max(width, piece[VALUES].nbytes // len(piece))
        elif reader.is_sparse:
            width = max(width, 1 + len(piece[VALUES].values) // len(piece))
        else:
            dtypes.add(piece[VALUES].values.to_numpy().dtype)
        advance(len(piece))
    pa.default_memory_pool().release_unused()  # the search allocates through NumPy
    names = selection.feature_names
    dtype = np.dtype(object) if selection.strings else kernel_dtype(*dtypes)
    shared = reader.path, starts[-1], width, dtype, names, tag_types, tag_size, prefix
    if reader.is_sparse:
        return StagedSparseRows(*shared, np.array(starts), selection.width)
    return StagedRows(*shared, np.array(starts))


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
    converted = {VALUES: values}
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
