"""Arrow's IPC formats: the file, which is Feather version 2, and the stream."""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from .base import Reader, Reading
from .cells import Batch

_FILE_MAGIC = b"ARROW1"


class ArrowReader(Reader):
    """It maps the file, since a record batch may be larger than the memory."""

    suffixes = (".arrow", ".arrows", ".feather", ".ipc")

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        with self._opened([]) as (schema, _, _):
            self.names, self._types = schema.names, schema.types
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        self.index_names = [index for index in indexes if isinstance(index, str)]

    def types(self, column: int) -> set[pa.DataType]:
        return {self._types[column]}

    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        wanted, row = sorted(set(columns)), 0
        position = {column: at for at, column in enumerate(wanted)}
        with self._opened(wanted) as (_, stored, mapped):
            for whole in filter(len, stored):
                # Narrow cells and bools widen to float64.
                step = max(
                    1, size * len(whole) // (2 * whole.nbytes + 8 * len(whole) * len(columns))
                )
                for first in range(0, len(whole), step):
                    if row + first >= start:
                        part = whole.slice(first, step)
                        part.validate(full=True)  # Arrow trusts a file's offsets.
                        yield row + first, [part.column(position[column]) for column in columns]
                    if sys.platform != "win32":  # Mapped pages count as memory.
                        mapped.madvise(mmap.MADV_DONTNEED)
                row += len(whole)

    @contextmanager
    def _opened(
        self, columns: list[int]
    ) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch], mmap.mmap]]:
        """Yield these columns, or with none all. The map lasts as long as any array uses it."""
        if not self.path.stat().st_size:
            raise ValueError(f"{self.path} is empty")
        with self.path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=columns)
        try:
            if mapped[: len(_FILE_MAGIC)] == _FILE_MAGIC:
                reader = pa.ipc.open_file(pa.py_buffer(mapped), options=options)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches)), mapped
            else:
                reader = pa.ipc.open_stream(pa.py_buffer(mapped), options=options)
                yield reader.schema, iter(reader), mapped
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"{self.path} cannot be read as Arrow or as Feather version 2: {error}"
            ) from None
