"""Read some columns of a Parquet file in batches of rows, in bounded memory at any width.

Arrow keeps a page or two of every column that it is reading, whatever the size of a batch. So
many columns are read a band at a time into a temporary file, and put side by side from there.
"""

import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

READ_BUFFER = 1 << 16  # without one, Arrow reads a whole row group's column at once
_PAGE = 1 << 20  # what writers aim at; the footer does not give the pages' sizes
_PAGES_HELD = 4  # a column's dictionary and its current page, each as stored and as decoded
_BAND_PER_BATCH, _SMALLEST_BAND = 24, 1 << 23  # the bytes that a band's pages may take
_LENGTH = struct.Struct("<Q")


def read_columns(
    file: pq.ParquetFile, names: list[str], skip: int, size: int, scratch: Path | None
) -> Iterator[tuple[range, dict[str, pa.Array]]]:
    """Yield row numbers and columns, about `size` bytes at a time.

    Row groups that end before row `skip` are left out. Temporary files go in `scratch`.
    """
    position = {name: column for column, name in enumerate(names)}
    leaves = [
        (leaf, position[path[0]])
        for leaf, path in enumerate(file.reader.column_paths)
        if path[0] in position
    ]
    stop = 0
    for group in range(file.num_row_groups):
        metadata = file.metadata.row_group(group)
        start, stop = stop, stop + metadata.num_rows
        if stop <= max(start, skip):
            continue
        decoded, held = 8 * metadata.num_rows, [READ_BUFFER] * len(names)
        for leaf, column in leaves:
            chunk = metadata.column(leaf)
            decoded += max(8 * chunk.num_values, chunk.total_uncompressed_size)
            held[column] += _PAGES_HELD * min(chunk.total_uncompressed_size, _PAGE)
        step = max(1, size * metadata.num_rows // decoded)
        bands = _bands(names, held, max(_BAND_PER_BATCH * size, _SMALLEST_BAND))
        readers = [file.iter_batches(step, [group], band, use_threads=False) for band in bands]
        for parts in zip(readers[0]) if len(bands) == 1 else _side_by_side(readers, scratch):
            rows = range(start, start + len(parts[0]))
            yield rows, {name: part[name] for part in parts for name in part.schema.names}
            start = rows.stop


def _bands(names: list[str], sizes: list[int], limit: int) -> list[list[str]]:
    """Split columns into runs whose sizes add up to at most `limit`, or of one column."""
    bands: list[list[str]] = [[]]
    total = 0
    for name, size in zip(names, sizes, strict=True):
        if total and total + size > limit:
            bands.append([])
            total = 0
        bands[-1].append(name)
        total += size
    return bands


def _side_by_side(
    readers: list[Iterator[pa.RecordBatch]], scratch: Path | None
) -> Iterator[tuple[pa.RecordBatch, ...]]:
    """Like `zip`, but run each reader to its end before the next one starts."""
    with tempfile.TemporaryFile(dir=scratch) as spill:

        def store(batches: Iterator[pa.RecordBatch]) -> tuple[int, int]:
            start = spill.tell()
            for batch in batches:
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
                    writer.write_batch(batch)
                spill.writelines([_LENGTH.pack(sink.tell()), sink.getvalue()])
            return start, spill.tell()

        def fetch(position: int, stop: int) -> Iterator[pa.RecordBatch]:
            while position < stop:
                spill.seek(position)
                content = spill.read(*_LENGTH.unpack(spill.read(_LENGTH.size)))
                position = spill.tell()
                yield pa.ipc.open_stream(content).read_next_batch()

        yield from zip(*[fetch(*store(reader)) for reader in readers], strict=True)
