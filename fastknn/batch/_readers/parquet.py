"""Parquet: one file, or a folder of files read as one table."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .base import LIST_TYPES, Reader, Reading, canonical
from .cells import Batch
from .folders import files_of, partitions_of, refuse_logged_tables
from .row_groups import READ_BUFFER, read_columns

Key = tuple[str, int]  # a column's canonical name, and how many earlier columns have it too
Partitions = dict[str, str | None]

_UNNAMED_INDEX = "__index_level_0__"


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            path, buffer_size=READ_BUFFER, pre_buffer=False, page_checksum_verification=True
        ) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # such as a full disk, not the file's fault
            raise
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


class _Columns:
    """One file's columns: those that it stores, its partitions, and pandas' range of row names."""

    def __init__(self, file: pq.ParquetFile, partitions: Partitions) -> None:
        schema, self.n_rows = file.schema_arrow, file.metadata.num_rows
        stored = set(map(canonical, schema.names))
        self.partitions = {
            n: value for n, value in partitions.items() if canonical(n) not in stored
        }
        self.index_names: list[str] = []
        self.ranges: dict[str, range] = {}
        for index in (schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, str):
                self.index_names.append(index)
                continue
            name = _UNNAMED_INDEX if index["name"] is None else str(index["name"])
            values = range(index["start"], index["stop"], index["step"])
            # A part of a table carries the range of the whole, which says nothing of its rows.
            if len(values) == self.n_rows and canonical(name) not in stored:
                self.index_names.append(name)
                self.ranges[name] = values
        fields = [
            *zip(schema.names, schema.types, strict=True),
            *((name, pa.int64()) for name in self.ranges),
            *((name, pa.string()) for name in self.partitions),
        ]
        seen: Counter[str] = Counter()
        self.fields: dict[Key, tuple[str, pa.DataType]] = {}
        for name, kind in fields:
            common = canonical(name)
            self.fields[common, seen[common]] = name, kind
            seen[common] += 1

    def implied(self, name: str, rows: range) -> pa.Array:
        """Return some rows of a column that is not stored."""
        if name in self.partitions:
            return pa.repeat(pa.scalar(self.partitions[name], pa.string()), len(rows))
        values = self.ranges[name][rows.start : rows.stop]
        return pa.array(np.arange(values.start, values.stop, values.step, dtype=np.int64))


class ParquetReader(Reader):
    """It has every column of any of its files. Those that a job reads must be in all."""

    suffixes = (".parquet", ".pq")

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        files = files_of(path)
        if not files:
            raise ValueError(f"{path} holds no Parquet files")
        if path.is_dir():
            refuse_logged_tables(path, files)
        self._files = dict(zip(files, partitions_of(path, files), strict=True))
        names: dict[Key, str] = {}
        index_names = [_UNNAMED_INDEX, "__null_dask_index__"]
        # The first file that has each set of columns and types. A file without rows has no say.
        self._examples: dict[Path, _Columns] = {}
        seen = set()
        for file, partitions in self._files.items():
            with _opened(file) as opened:
                own = _Columns(opened, partitions)
            layout = (*own.fields.values(), *own.ranges, *own.index_names)
            if own.n_rows and layout not in seen:
                seen.add(layout)
                self._examples[file] = own
        self._examples = self._examples or {file: own}
        for own in self._examples.values():
            index_names += own.index_names
            for key, (name, _) in own.fields.items():
                if name != _UNNAMED_INDEX or name not in own.ranges:  # nearly every frame has one
                    names.setdefault(key, name)
        self._keys, self.names, self.index_names = list(names), list(names.values()), index_names

    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        for column in columns:
            self._check_agreement(column)
        row = 0
        for path, partitions in self._files.items():
            with _opened(path) as file:
                own = _Columns(file, partitions)
                if own.n_rows:
                    names = [own.fields[self._keys[column]][0] for column in columns]
                    implied = {*names} & {*own.partitions, *own.ranges}
                    stored = [name for name in dict.fromkeys(names) if name not in implied]
                    for rows, read in read_columns(file, stored, start - row, size, self.scratch):
                        read |= {name: own.implied(name, rows) for name in implied}
                        yield row + rows.start, [read[name] for name in names]
                row += own.n_rows

    def types(self, column: int) -> set[pa.DataType]:
        return set(self._types(column).values())

    def _types(self, column: int) -> dict[Path, pa.DataType]:
        """Return a column's type in each of the examples that has it."""
        key = self._keys[column]
        return {
            file: own.fields[key][1] for file, own in self._examples.items() if key in own.fields
        }

    def _check_agreement(self, column: int) -> None:
        name, types = self.names[column], self._types(column)
        first, kind = next(iter(types.items()))
        for file in self._examples:
            if file not in types:
                raise ValueError(f"{first} has a column {name!r} that {file} lacks")
            if isinstance(types[file], LIST_TYPES) != isinstance(kind, LIST_TYPES):
                other = f"{types[file]} in {file}"
                raise ValueError(f"column {name!r} is {kind} in {first}, but {other}")
