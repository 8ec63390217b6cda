"""JSON Lines: an object on each line, whose keys are the columns.

Python parses it, since Arrow rounds large ids and takes text such as 2024-01-31 for a time.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from . import cells, numerals
from .base import Reader, Reading
from .cells import Batch
from .text import open_text

_BLOCK_LETTERS = 1 << 18  # Python's objects take up to twenty times as much

Row = dict[str, Any]


class JsonLinesReader(Reader):
    """It reads the file twice, as any line may bring a new key or type. A missing key is a gap."""

    suffixes = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
    has_types = False

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        types = defaultdict(set)
        for rows in self._blocks():
            for name in dict.fromkeys(chain.from_iterable(rows)):
                types[name].add(_column(rows, name).type)
        if not types:
            raise ValueError(f"{path} is empty")
        self.names, self._types = list(types), list(types.values())

    def types(self, column: int) -> set[pa.DataType]:
        return self._types[column]

    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        row = 0
        for rows in self._blocks():
            if row >= start:
                yield row, [_column(rows, self.names[column]) for column in columns]
            row += len(rows)

    def _values(self, array: pa.Array, columns: list[int], gaps: bool) -> np.ndarray:
        if cells.is_text(array.type):  # Many services put their numbers in quotes.
            return numerals.parse(array, ".", "; choose the features with --columns", gaps)
        return super()._values(array, columns, gaps)

    def _vectors(self, array: pa.Array) -> pa.Array:
        return numerals.split_vectors(array) if cells.is_text(array.type) else array

    def line_of(self, row: int) -> int | None:
        with open_text(self.path, self.reading.encoding) as file:
            filled = (number for number, line in enumerate(file, 1) if not line.isspace())
            return next(islice(filled, row, None), None)

    def _blocks(self) -> Iterator[list[Row]]:
        first_line = 1
        with open_text(self.path, self.reading.encoding) as file:
            while lines := file.readlines(_BLOCK_LETTERS):
                numbered = enumerate(lines, first_line)
                if rows := [self._parse(line, n) for n, line in numbered if not line.isspace()]:
                    yield rows
                first_line += len(lines)

    def _parse(self, line: str, number: int) -> Row:
        try:
            if isinstance(row := json.loads(line), dict):
                return row
            fault = f"it is {line.strip()!r:.60}"
        except json.JSONDecodeError as error:
            fault = f"{error.msg.lower().removesuffix(' at')} at letter {error.pos + 1}"
        raise ValueError(f"{self.path}, line {number} is not one JSON object: {fault}")


def _column(rows: list[Row], name: str) -> pa.Array:
    """Return the values of a key, as text if no one type holds them all exactly."""
    values = [row.get(name) for row in rows]
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values])
