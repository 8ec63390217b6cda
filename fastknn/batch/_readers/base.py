"""What every input format offers: named columns, read in batches of Arrow arrays."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

from . import cells
from .cells import Batch
from .spelling import TEXT

# The last two are what pandas and readr call an unnamed first column.
_ROW_NAME = re.compile(r"id|index|unnamed: 0(\.\d+)*|\.\.\.1")

KEPT = "keep "  # The tag of a kept column is this, and then its name.
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


@dataclass(frozen=True)
class Reading:
    """How to read one file, and what is known of it beforehand.

    `JobOptions.reading` makes the reference's from the user's options, with each in one form, so
    that reruns can be compared. `select` derives the queries' from that.
    """

    id: str | None
    other_id: str | None  # the other file's id column, if it has another name
    label: str | None
    target: str | None
    by: str | None
    keep: Sequence[str]
    columns: Sequence[str] | None
    header: bool | None
    encoding: str
    decimal: str | None
    strings: bool  # the one feature is a string
    gaps: bool  # a feature may have gaps
    mixed: bool  # a feature may hold times or categories
    memory: int  # in bytes, for a file that can only be read whole
    known_names: Sequence[str] = ()  # for the queries, the reference's column names
    known_width: int | None = None  # for the queries, the number of the reference's features

    @property
    def tags(self) -> dict[str, str]:
        """The name of the column that is asked for under each *tag*: a use other than measuring."""
        asked = {"id": self.id, "label": self.label, "target": self.target, "by": self.by}
        given = {tag: name for tag, name in asked.items() if name is not None}
        return given | {KEPT + name: name for name in self.keep}


def canonical(name: str) -> str:
    """Return the form in which column names are compared."""
    return name.strip().casefold()


def is_row_name(name: str, position: int) -> bool:
    """Tell whether a column's name marks it as naming the rows rather than describing them."""
    name = canonical(name)
    return bool(_ROW_NAME.fullmatch(name)) if name else position == 0


class Reader(ABC):
    """An input file, read from top to bottom in bounded memory.

    A subclass finds `names` when it is made, and gives `batches` and `types`. The other methods
    suit any format whose cells have types. Columns are referred to by their position in `names`.
    """

    suffixes: ClassVar[tuple[str, ...]]
    names: list[str]  # "0", "1", ... unless `named`
    named = True
    has_types = True  # or else text may spell a number, a date or a gap
    is_sparse = False  # Its one column then has each row's stored cells, which are not converted.
    skipped_lines: Sequence[int] = ()  # the first blank lines that `batches` has found above rows
    index_names: Sequence[str] = ()  # columns that the file itself declares to be row names
    scratch: Path | None = None  # the folder for temporary files, if not the system's

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading = path, reading
        self._vector_widths: dict[int, int] = {}

    @abstractmethod
    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        """Yield the columns, about `size` bytes at a time, each batch with its first row's number.

        Batches are always cut at the same rows. Those before row `start` may be left out.
        """

    @abstractmethod
    def types(self, column: int) -> set[pa.DataType]:
        """Return the types that a column has in any batches."""

    def vector_width(self, column: int) -> int | None:
        """Return the length of the vectors in a list column, and None for any other column."""
        if not any(isinstance(kind, LIST_TYPES) for kind in self.types(column)):
            return None
        if column not in self._vector_widths:
            first = next(self.batches([column], 0, size=1), None)
            vector = first[1][0][0].as_py() if first else None
            self._vector_widths[column] = len(vector) if isinstance(vector, list) else 0
        return self._vector_widths[column]

    def tag_type(self, column: int) -> pa.DataType:
        """Return the type in which a column is held as ids or labels."""
        kinds = self.types(column) - {pa.null()}
        fits = pa.uint64() not in kinds or all(map(pa.types.is_unsigned_integer, kinds))
        if not (kinds and fits and all(map(pa.types.is_integer, kinds))):
            return TEXT
        schemas = [pa.schema({"tag": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]

    def kept_type(self, column: int) -> pa.DataType:
        """Return the type in which a column goes to the output: its own, if it has a plain one."""
        kind, *others = self.types(column) - {pa.null()} or {TEXT}
        is_plain = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
        return kind if is_plain and not others else self.tag_type(column)

    def numbers(self, batch: Batch, columns: list[int], gaps: bool = False) -> np.ndarray:
        """Convert columns to a matrix, or raise `cells.BadCell`. With `gaps`, a gap becomes NaN."""
        convert = partial(self._values, columns=columns, gaps=gaps)
        if (width := self.vector_width(columns[0])) is None:
            return cells.from_columns(batch, convert)
        return cells.from_vectors(self._vectors(batch[0]), width, convert)

    def _values(self, array: pa.Array, columns: list[int], gaps: bool) -> np.ndarray:
        """Convert cells of these columns, or the elements of their vectors."""
        return cells.typed_values(array, gaps)

    def _vectors(self, array: pa.Array) -> pa.Array:
        """Return a column of vectors as lists."""
        return array

    def strings(self, array: pa.Array) -> pa.Array:
        """Return a column of ids, labels or strings with nulls for its gaps."""
        return array

    def line_of(self, row: int) -> int | None:
        return None

    def place(self, row: int, column: int | None = None) -> str:
        """Say where a row or a cell is, for an error message."""
        place = f"{self.path}, row {row}" + (f" (line {n})" if (n := self.line_of(row)) else "")
        return place if column is None else f"{place}, column {self.names[column]!r}"
