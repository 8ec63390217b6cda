"""What every input format offers: named columns, read in batches of Arrow arrays."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

from . import cells
from .cells import Batch

# The last two are what pandas and readr call an unnamed first column.
_ROW_NAME = re.compile(r"id|index|unnamed: 0(\.\d+)*|\.\.\.1")


@dataclass(frozen=True)
class Reading:
    """The user's choices about how to read a file, and what is known of it beforehand."""

    id: str | None = None
    label: str | None = None
    columns: Sequence[str] | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    strings: bool = False  # the one feature is a string
    known_names: Sequence[str] = ()  # for the queries, the reference's column names
    known_width: int | None = None  # for the queries, the number of the reference's features


def canonical(name: str) -> str:
    """Return the form in which column names are compared."""
    return name.strip().casefold()


def is_row_name(name: str, position: int) -> bool:
    """Tell whether a column's name marks it as naming the rows rather than describing them."""
    name = canonical(name)
    return bool(_ROW_NAME.fullmatch(name)) if name else position == 0


class Reader(ABC):
    """An input file, read from top to bottom in bounded memory.

    A subclass finds `names` when it is made, and gives `batches`. The other methods suit any
    format whose cells have types. Columns are referred to by their position in `names`.
    """

    suffixes: ClassVar[tuple[str, ...]]
    names: list[str]  # "0", "1", ... unless `named`
    named = True
    skipped_lines: Sequence[int] = ()  # the first blank lines that `batches` has found above rows
    index_names: Sequence[str] = ()  # columns that the file itself declares to be row names
    scratch: Path | None = None  # the folder for temporary files, if not the system's

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading = path, reading

    @abstractmethod
    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        """Yield the columns, about `size` bytes at a time, each batch with its first row's number.

        Batches are always cut at the same rows. Those before row `start` may be left out.
        """

    def vector_width(self, column: int) -> int | None:
        """Return the length of the vectors in a list column, and None for any other column."""
        return None

    def tag_type(self, column: int) -> pa.DataType:
        """Return the type in which a column is kept as ids or labels."""
        return pa.large_string()

    def numbers(self, batch: Batch, columns: list[int]) -> np.ndarray:
        """Convert feature columns to a matrix, or raise `cells.BadCell`."""
        width = self.vector_width(columns[0])
        return cells.from_columns(batch) if width is None else cells.from_vectors(batch[0], width)

    def strings(self, array: pa.Array) -> pa.Array:
        """Return a column of ids, labels or strings with nulls for its gaps."""
        return array

    def line_of(self, row: int) -> int | None:
        return None

    def place(self, row: int, column: int | None = None) -> str:
        """Say where a row or a cell is, for an error message."""
        place = f"{self.path}, row {row}" + (f" (line {n})" if (n := self.line_of(row)) else "")
        return place if column is None else f"{place}, column {self.names[column]!r}"
