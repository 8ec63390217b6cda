"""CSV and TSV, plain or gzipped. Arrow splits the rows; every cell arrives as text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastknn.batch import compute as pc

from . import cells
from .base import Batch, Reading, Table
from .layout import Record, find_decimal, find_layout, records

_SAMPLE_LINES, _SAMPLE_LETTERS = 30, 1 << 16  # the layout is judged on at least this much
_TOTALS = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


class DelimitedTable(Table):
    """A text file. `known` has the reference's column names, which its header may repeat.

    `skipped_lines` has the numbers, from 1, of the first few blank lines between rows: those that
    shift the row numbers below them. `batches` fills it, so look at it after `load_rows`. It stays
    empty in a run that finds the file converted already.
    """

    def __init__(self, path: Path, reading: Reading, known: Sequence[str] = ()) -> None:
        self.path = path
        self.skipped_lines: list[int] = []
        self._reading = reading
        self._decimal = reading.decimal
        sample: list[str] = []
        letters = 0
        with self._lines() as lines:
            for line in lines:
                sample.append(line)
                letters += len(line)
                if len(sample) >= _SAMPLE_LINES and letters >= _SAMPLE_LETTERS:
                    break
        self._layout = find_layout(path, sample, reading, known)
        self._longest_line = max(map(len, sample))
        self.names, self.named = self._layout.names, self._layout.named

    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        row, last, parsed = 0, None, 0
        for batch in self._parsed(size):
            parsed += len(batch)
            if len(batch := _without_blank_rows(batch)):
                for spare in batch.columns[len(self.names) :]:
                    if pc.any(filled := pc.invert(_is_blank(spare))).as_py():
                        place = self.place(row + cells.first_true(filled))
                        raise ValueError(f"{place} has a value after its last column")
                yield row, batch.select(columns).columns
                row, last = row + len(batch), batch
        if parsed > row:
            with self._records() as rows:
                gaps = (range(a.last_line + 1, b.first_line) for a, b in pairwise(rows))
                self.skipped_lines = list(islice(chain.from_iterable(gaps), 5))
        if last is not None:
            self._check_last_row(row - 1, last[0][-1].as_py(), last.columns[-1][-1].as_py())

    def numbers(self, batch: Batch, columns: list[int]) -> np.ndarray:
        self._decimal = self._decimal or find_decimal(self.path, self._layout, columns)
        return cells.from_text(batch, self._decimal)

    def strings(self, array: pa.Array) -> pa.Array:
        if pc.any(pc.starts_with(array, ' "')).as_py():  # Arrow sees no quote after a space
            array = pc.replace_substring_regex(array, r'^ "([^"]*)"\s*$', r"\1")
        array = pc.utf8_trim_whitespace(array)
        return pc.if_else(_is_blank(array), pa.nulls(len(array), array.type), array)

    def place(self, row: int) -> str:
        with self._records() as rows:
            record = next(islice(rows, row, None), None)
        return super().place(row) + (f" (line {record.first_line})" if record else "")

    def _parsed(self, size: int) -> Iterator[pa.RecordBatch]:
        layout = self._layout
        if not layout.sample:  # Arrow refuses a file that ends with its header
            self._refuse_ragged_rows()
            with self._records() as rows:
                if next(rows, None) is None:
                    return
        names = list(map(str, range(layout.width)))

        def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
            return "error" if row.text.replace(layout.delimiter, "").strip() else "skip"

        try:
            with self._bytes() as stream:
                yield from pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,
                        # Arrow reads up to 32 blocks ahead, and a block must hold a row.
                        block_size=max(size // 8, 16 * self._longest_line, 1 << 14),
                        skip_rows=layout.skipped_lines,
                        column_names=names,
                        encoding=self._reading.encoding,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=layout.delimiter,
                        newlines_in_values=True,
                        invalid_row_handler=skip_if_blank,
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                )
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            self._refuse_ragged_rows()  # Arrow does not know the line
            raise ValueError(f"{self.path} cannot be read: {error}") from None

    def _refuse_ragged_rows(self) -> None:
        width = self._layout.width
        with self._records() as rows:
            for row, record in enumerate(rows):
                if (found := len(record.cells)) != width:
                    column = repr(self.names[min(found, len(self.names) - 1)])
                    fault = (
                        f"ends before column {column}"
                        if found < width
                        else f"runs past column {column}"
                    )
                    raise ValueError(
                        f"{super().place(row)} (line {record.first_line}) {fault}: "
                        f"it has {found} cells, not {width}"
                    )

    def _check_last_row(self, row: int, first_cell: str, last_cell: str) -> None:
        if _TOTALS.fullmatch(first_cell.strip()) and not self._reading.strings:
            raise ValueError(
                f"{self.place(row)} looks like totals; remove it, or move it up if it is data"
            )
        if "\n" in last_cell or "\r" in last_cell:  # Arrow lets an open quote swallow the rest
            try:
                with self._records(strict=True) as rows:
                    max(rows)
            except csv.Error:
                raise ValueError(f"{self.place(row)} opens a quote that never closes") from None

    def _bytes(self) -> pa.NativeFile:
        gzipped = self.path.suffix.lower() == ".gz"
        return pa.input_stream(self.path, compression="gzip" if gzipped else None)

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        encoding = self._reading.encoding
        try:
            with io.TextIOWrapper(self._bytes(), encoding, newline="") as text:
                yield chain([text.readline().removeprefix("\ufeff")], text)
        except UnicodeError:
            raise ValueError(
                f"{self.path} is not {encoding} text; name its encoding with --encoding"
            ) from None
        except OSError as error:
            raise ValueError(f"{self.path} cannot be read: {error}") from None

    @contextmanager
    def _records(self, strict: bool = False) -> Iterator[Iterator[Record]]:
        """Read the data rows slowly, with their line numbers, to locate a fault."""
        layout = self._layout
        with self._lines() as lines:
            rows = records(lines, layout.delimiter, strict)
            yield (row for row in rows if row.first_line > layout.skipped_lines)


def _is_blank(array: pa.Array) -> pa.Array:
    return pc.invert(pc.binary_length(pc.utf8_ltrim_whitespace(array)).cast(pa.bool_()))


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Drop the rows of bare delimiters that spreadsheets write for blank lines."""
    if not pc.any(_is_blank(batch[0])).as_py():
        return batch
    return batch.filter(pc.invert(reduce(pc.and_, map(_is_blank, batch.columns))))
