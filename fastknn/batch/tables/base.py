"""What every input format offers: named columns, read in batches of Arrow arrays."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from . import cells

Batch = list[pa.Array]

# With what pandas and readr call an unnamed first column, which moves right at every save.
_ROW_NAME = re.compile(r"id|index|unnamed: 0(\.\d+)*|\.\.\.1")


@dataclass(frozen=True)
class Reading:
    """The user's choices about how to read the input files."""

    id: str | None = None
    label: str | None = None
    columns: Sequence[str] | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    strings: bool = False  # the one feature is a string


def canonical(name: str) -> str:
    """Return the form in which column names are compared."""
    return name.strip().casefold()


def is_row_name(name: str, position: int) -> bool:
    """Tell whether a column's name marks it as naming the rows rather than describing them."""
    name = canonical(name)
    return bool(_ROW_NAME.fullmatch(name)) if name else position == 0


class Table(ABC):
    """An input file. Columns are referred to by their position in `names`."""

    path: Path
    names: list[str]  # "0", "1", ... unless `named`
    named: bool
    index_names: Sequence[str] = ()  # columns that the file itself declares to be row names
    scratch: Path | None = None  # the folder for temporary files, if not the system's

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

    def place(self, row: int) -> str:
        """Say where a row is, for an error message."""
        return f"{self.path}, row {row}"
