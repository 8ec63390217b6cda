"""Parquet: one file, or a folder of files read as one table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from .base import Batch, Table, canonical

_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_READ_BUFFER = 1 << 16  # without one, Arrow reads a whole row group's column at once


def files_of(path: Path) -> list[Path]:
    """List a table's files in reading order, in which part-2 comes before part-10."""
    if not path.is_dir():
        return [path]
    files = []
    for entry in sorted(path.iterdir(), key=_natural_order):
        if not entry.name.startswith((".", "_")):  # checksums, _SUCCESS, _metadata
            files += files_of(entry)
    return files


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    runs = re.split(r"([0-9]+)", path.name)
    return [int(run) if position % 2 else run for position, run in enumerate(runs)], path.name


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            path, buffer_size=_READ_BUFFER, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


class ParquetTable(Table):
    named = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files = files_of(path)
        if not self._files:
            raise ValueError(f"{path} holds no Parquet files")
        with _opened(self._files[0]) as file:
            schema = file.schema_arrow
        partitions = self._partitions(self._files[0], schema.names)
        self.names = [*schema.names, *partitions]
        self._types = [*schema.types, *[pa.string()] * len(partitions)]
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.index_names = [name for name in index if isinstance(name, str)]
        self.index_names += ["__index_level_0__", "__null_dask_index__"]

    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        row = 0
        for path in self._files:
            with _opened(path) as file:
                partitions = self._partitions(path, file.schema_arrow.names)
                names = self._names_in(path, [*file.schema_arrow.names, *partitions], columns)
                for group in range(file.num_row_groups):
                    metadata = file.metadata.row_group(group)
                    if row + metadata.num_rows <= start or not metadata.num_rows:
                        row += metadata.num_rows
                        continue
                    for batch in file.iter_batches(
                        _rows_in(size, metadata),
                        row_groups=[group],
                        columns=[name for name in dict.fromkeys(names) if name not in partitions],
                        use_threads=False,
                    ):
                        yield row, [_column(batch, name, partitions) for name in names]
                        row += len(batch)

    def vector_width(self, column: int) -> int | None:
        return self._vector_widths.get(column)

    def tag_type(self, column: int) -> pa.DataType:
        kind = self._types[column]
        return kind if pa.types.is_integer(kind) else pa.large_string()

    @cached_property
    def _vector_widths(self) -> dict[int, int]:
        lists = [column for column, kind in enumerate(self._types) if isinstance(kind, _LIST_TYPES)]
        widths = dict.fromkeys(lists, 0)
        if lists and (first := next(self.batches(lists, 0, size=1), None)):
            for column, vectors in zip(lists, first[1], strict=True):
                widths[column] = len(vectors[0].as_py() or ())
        return widths

    def _partitions(self, file: Path, stored: list[str]) -> dict[str, str | None]:
        """Return the columns that a partitioned table keeps in folder names, as in `label=a/`."""
        pairs = (folder.partition("=") for folder in file.relative_to(self.path).parts[:-1])
        return {
            name: None if value == _HIVE_NULL else unquote(value)
            for name, equals, value in pairs
            if equals and name not in stored
        }

    def _names_in(self, file: Path, names: list[str], columns: list[int]) -> list[str]:
        """Return one file's own spelling of the columns."""
        spelling = {canonical(name): name for name in names}
        odd = spelling.keys() ^ set(map(canonical, self.names))
        if odd := odd - set(map(canonical, self.index_names)):
            raise ValueError(f"only one of {self._files[0]} and {file} has a column {min(odd)!r}")
        wanted = [canonical(self.names[column]) for column in columns]
        if missing := set(wanted) - spelling.keys():
            raise ValueError(f"{file} has no column {min(missing)!r}")
        return [spelling[name] for name in wanted]


def _rows_in(size: int, group: pq.RowGroupMetaData) -> int:
    """Return how many rows decode to about `size` bytes."""
    values = sum(group.column(column).num_values for column in range(group.num_columns))
    return max(1, int(size * group.num_rows // max(8 * values, group.total_byte_size)))


def _column(batch: pa.RecordBatch, name: str, partitions: dict[str, str | None]) -> pa.Array:
    if name in partitions:
        return pa.repeat(pa.scalar(partitions[name], pa.string()), len(batch))
    return batch.column(name)
