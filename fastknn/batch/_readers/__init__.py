"""The input formats. A new one is a file with a `Reader`, and an entry in `READERS`."""

import re
from pathlib import Path

from .arrow import ArrowReader
from .base import Reader, Reading
from .delimited import DelimitedReader
from .json_lines import JsonLinesReader
from .npy import NpyReader
from .npz import NpzReader
from .parquet import ParquetReader

READERS: tuple[type[Reader], ...] = (
    NpyReader,
    NpzReader,
    ParquetReader,
    ArrowReader,
    JsonLinesReader,
    DelimitedReader,
)
_URL = re.compile(r"[a-z][a-z0-9+]+:/", re.IGNORECASE)  # A Path keeps one slash of the two.


def open_reader(path: Path, reading: Reading) -> Reader:
    """Open a file by its suffix."""
    if not path.exists() and _URL.match(path.as_posix()):
        raise ValueError(f"{path.name} is given as a URL; download it, and name the local file")
    path.stat()  # A missing file is reported as missing, whatever its name.
    if path.is_dir():
        return ParquetReader(path, reading)
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device; a job reads its inputs more than once")
    for reader in READERS:
        if path.name.lower().endswith(reader.suffixes):
            return reader(path, reading)
    known = ", ".join(end for reader in READERS for end in reader.suffixes if ".gz" not in end)
    raise ValueError(f"{path} is not named as a known format is: {known}, or text with .gz")
