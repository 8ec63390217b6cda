"""Readers of the input formats, behind one interface: `Table`."""

import re
from pathlib import Path

from .base import Reading, Table
from .delimited import DelimitedTable
from .layout import Known
from .npy import NpyTable
from .parquet import ParquetTable, files_of

__all__ = ["DelimitedTable", "NpyTable", "Reading", "Table", "files_of", "open_table"]

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".psv", ".dat", ".data", ".train", ".test")
_URL = re.compile(r"[a-z][a-z0-9+]+:/", re.IGNORECASE)  # a Path keeps one slash of the two


def open_table(
    path: Path, reading: Reading, width: int | None = None, *, like: Table | None = None
) -> Table:
    """Open a file by its suffix.

    For the queries, `like` is the reference, and `width` is the number of its features.
    """
    name = path.name.lower()
    if not path.exists() and _URL.match(path.as_posix()):
        raise ValueError(f"{path.name} is given as a URL; download it, and name the local file")
    path.stat()  # a missing file is reported as missing, whatever its name
    if path.is_dir():
        return ParquetTable(path)
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device; a job reads its inputs more than once")
    if name.endswith((".parquet", ".pq")):
        return ParquetTable(path)
    if name.endswith(".npy"):
        return NpyTable(path, width)
    if name.removesuffix(".gz").endswith(_TEXT_SUFFIXES):
        return DelimitedTable(
            path, reading, Known(like.names if like and like.named else (), width)
        )
    raise ValueError(
        f"{path} is not named .npy or .parquet, nor as text is: {', '.join(_TEXT_SUFFIXES)}, "
        "each also with .gz"
    )
