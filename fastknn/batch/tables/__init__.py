"""Readers of the input formats, behind one interface: `Table`."""

from pathlib import Path

from .base import Reading, Table
from .delimited import DelimitedTable
from .npy import NpyTable
from .parquet import ParquetTable, files_of

__all__ = ["DelimitedTable", "NpyTable", "Reading", "Table", "files_of", "open_table"]


def open_table(
    path: Path, reading: Reading, width: int | None = None, *, like: Table | None = None
) -> Table:
    """Open a file by its suffix.

    For the queries, `like` is the reference, and `width` is the number of its features.
    """
    name = path.name.lower()
    path.stat()  # a missing file is reported as missing, whatever its name
    if path.is_dir():
        return ParquetTable(path)
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device; a job reads its inputs more than once")
    if name.endswith((".parquet", ".pq")):
        return ParquetTable(path)
    if name.endswith(".npy"):
        return NpyTable(path, width)
    if name.removesuffix(".gz").endswith((".csv", ".tsv", ".txt")):
        return DelimitedTable(path, reading, like.names if like and like.named else ())
    raise ValueError(f"{path} is not named .npy, .parquet, .csv, .tsv, .txt or .csv.gz, .tsv.gz")
