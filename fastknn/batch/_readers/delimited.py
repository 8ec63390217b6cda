"""Delimited text, plain or gzipped, read a block of lines at a time. Every cell arrives as text.

`records` defines how lines are split. Arrow is several times faster, so it takes the blocks on
which the two agree: those in which every line is one full row.
"""

import io
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from . import compute as pc
from . import numerals
from .base import Reader, Reading
from .cells import Batch, first_true
from .layout import find_layout
from .records import LINES, SPACES, Record, fitted, has_stray_quote, records
from .text import open_text

_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".psv", ".dat", ".data", ".train", ".test")
_SAMPLE_LINES, _SAMPLE_LETTERS = 30, 1 << 16  # the layout is judged on about this much
_BLOCK_LETTERS, _BLOCK_LINES = 1 << 21, 2048  # either repays Arrow's cost for each column
_MOST_ARROW_COLUMNS = 4096  # its parser was measured to hold 10 kB for each
_SKIPPED_LINES_KEPT = 5
_CHOOSE_COLUMNS = "; if the column is no feature, choose the features with --columns"
_TOTALS = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


class DelimitedReader(Reader):
    """A text file. Its layout is judged on its first lines, and every later row must fit it."""

    suffixes = (*_SUFFIXES, *(f"{suffix}.gz" for suffix in _SUFFIXES))
    has_types = False

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        self._decimal, self.skipped_lines = reading.decimal, []
        with open_text(path, reading.encoding) as file:
            sample = _sample(file)
        self._layout = layout = find_layout(path, sample, reading)
        self._line_length = sum(map(len, sample)) // len(sample)
        self.named = layout.names is not None
        self.names = layout.names or list(map(str, range(len(layout.columns))))

    def batches(self, columns: list[int], start: int, size: int) -> Iterator[tuple[int, Batch]]:
        layout, row, first_cell = self._layout, 0, ""
        spare = sorted(set(range(layout.width)) - set(layout.columns))
        for block in _one_ahead(self._blocks(size // 2 + 1)):
            for column in spare:
                if (filled := pc.invert(_is_blank(block[column]))).true_count:
                    where = "after its last" if column > layout.columns[-1] else "in an unnamed"
                    place = self.place(row + first_true(filled))
                    raise ValueError(f"{place} has a value {where} column")
            yield row, [block[layout.columns[column]] for column in columns]
            row, first_cell = row + len(block[0]), block[0][-1].as_py()
        if _TOTALS.fullmatch(first_cell.strip()) and not self.reading.strings:
            raise ValueError(
                f"{self.place(row - 1)} looks like totals; remove it, or move it up if it is data"
            )

    def types(self, column: int) -> set[pa.DataType]:
        return {pa.string()}

    def vector_width(self, column: int) -> int | None:
        first_row = self._layout.first_row
        if self.reading.strings or not (first_row and numerals.is_vector(first_row[column])):
            return None
        return len(re.split(r"\s*,\s*|\s+", first_row[column].strip("[] \r\n")))

    def _values(self, array: pa.Array, columns: list[int], gaps: bool) -> np.ndarray:
        if self.vector_width(columns[0]):
            return numerals.parse(pc.ascii_trim_whitespace(array), ".", "", gaps)
        decimal = self._decimal or self._find_decimal(array, columns)
        return numerals.parse(array, decimal, "" if self.reading.columns else _CHOOSE_COLUMNS, gaps)

    def _vectors(self, array: pa.Array) -> pa.Array:
        return numerals.split_vectors(array)

    def strings(self, array: pa.Array) -> pa.Array:
        array = pc.utf8_trim_whitespace(array)
        return pc.if_else(_is_blank(array), pa.nulls(len(array), array.type), array)

    def line_of(self, row: int) -> int | None:
        layout = self._layout
        with open_text(self.path, self.reading.encoding, layout.top_lines) as file:
            found = records(file, layout.delimiter, layout.top_lines + 1)
            return next(islice((r.first_line for r in found if not r.is_blank), row, None), None)

    def _find_decimal(self, text: pa.Array, columns: list[int]) -> str:
        """Return the decimal mark for `text`, searching the whole file for proof if need be."""
        if not numerals.has_marks(text):
            return "."
        # Where a thousand is 1.000, cells are not separated by commas or spaces.
        grouping = "," if self._layout.delimiter in (",", SPACES) else ",."
        positions = [self._layout.columns[column] for column in columns]
        blocks = self._blocks(min(text.nbytes, _BLOCK_LETTERS // 4))
        texts = (pa.concat_arrays([block[i] for i in positions]) for block in blocks)
        self._decimal = numerals.find_decimal(texts, grouping)
        if self._decimal is None:
            numerals.refuse_doubtful(text, grouping)
        return self._decimal or "."

    def _blocks(self, size: int) -> Iterator[Batch]:
        """Yield every cell of the rows, from at most about `size` letters at a time."""
        layout = self._layout
        letters = min(size, max(_BLOCK_LETTERS, _BLOCK_LINES * self._line_length))
        row, line = 0, layout.top_lines + 1
        # Only the first `shifting` of these blank lines have a row below them, whose number shifts.
        blanks: list[int] = []
        with open_text(self.path, self.reading.encoding, layout.top_lines) as file:
            while text := file.read(letters) + file.readline():
                data = (text if text.endswith(("\n", "\r")) else text + "\n").encode()
                end, shifting = line + _count_lines(data), len(blanks)
                if block := self._split_by_arrow(data, end - line):
                    line = end
                else:
                    rows: list[list[str]] = []
                    shifting = 0
                    # A quoted cell may run on past the end of the block.
                    lines = chain(io.StringIO(text, newline=""), file)
                    for record in records(lines, layout.delimiter, line):
                        if not record.is_blank:
                            rows.append(self._cells(record, row + len(rows)))
                            shifting = len(blanks)
                        elif len(blanks) < _SKIPPED_LINES_KEPT:
                            blanks.append(record.first_line)
                        if (line := record.last_line + 1) >= end:
                            break
                    block = _columns(rows) if rows else None
                self.skipped_lines = max(self.skipped_lines, blanks[:shifting], key=len)
                if block:
                    yield block
                    row += len(block[0])

    def _split_by_arrow(self, data: bytes, lines: int) -> Batch | None:
        """Return the columns of `data`, or None unless each of its lines is one full row."""
        delimiter = self._layout.delimiter
        if self._layout.width > _MOST_ARROW_COLUMNS or _needs_records(data, delimiter):
            return None
        names = list(map(str, range(self._layout.width)))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter="\t" if delimiter == LINES else delimiter, newlines_in_values=True
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != lines:
            return None
        block: Batch = table.combine_chunks().to_batches()[0].columns
        in_quotes = block[-1][-1].as_py().endswith(("\n", "\r"))
        return None if in_quotes or _has_blank_row(block) else block

    def _cells(self, record: Record, row: int) -> list[str]:
        """Return the cells of a row, as many as the layout has, or refuse the row."""
        layout = self._layout
        cells = fitted(record.cells, layout.width, layout.delimiter)
        if has_stray_quote(record, layout.delimiter):
            fault = "opens a quote that does not close at the end of a cell"
        elif layout.width == 1 and record.last_line > record.first_line and not record.has_values:
            fault = (
                f"has a quote that runs on to line {record.last_line}; name the file .txt if each "
                "line is a string, or else give it a column of ids"
            )
        elif layout.columns[-1] < len(cells) <= layout.width:
            return cells + [""] * (layout.width - len(cells))
        else:
            column = min(sum(i < len(cells) for i in layout.columns), len(self.names) - 1)
            fault = (
                f"{'ends before' if len(cells) < layout.width else 'runs past'} column "
                f"{self.names[column]!r}: it has {len(cells)} cells, not {layout.width}"
            )
        raise ValueError(f"{self.path}, row {row} (line {record.first_line}) {fault}")


def _sample(lines: Iterable[str]) -> list[str]:
    """Return the first lines. Of very long ones three must do, since their cells fill memory."""
    sample, letters, longest = [], 0, 0
    for line in lines:
        sample.append(line)
        letters, longest = letters + len(line), max(longest, len(line))
        enough_lines = len(sample) >= _SAMPLE_LINES or letters - 2 * longest > 4 * _SAMPLE_LETTERS
        if enough_lines and letters >= _SAMPLE_LETTERS:
            break
    return sample


def _one_ahead(blocks: Iterator[Batch]) -> Iterator[Batch]:
    """Read and split the next block in a thread, while the caller converts this one."""
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next, blocks, None)
        while block := ahead.result():
            ahead = pool.submit(next, blocks, None)
            yield block


def _columns(rows: list[list[str]]) -> Batch:
    cells = pa.array(list(chain.from_iterable(zip(*rows, strict=True))), pa.string())
    return [cells.slice(start, len(rows)) for start in range(0, len(cells), len(rows))]


def _count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)  # NumPy counts several times faster than `bytes` does
    ends = codes == ord("\n")
    if b"\r" in data:  # which ends a line too, unless a line feed follows
        ends |= (codes == ord("\r")) & ~np.append(ends[1:], False)
    return int(np.count_nonzero(ends))


def _needs_records(data: bytes, delimiter: str) -> bool:
    """Tell whether Arrow might find other cells than `records` does in lines of the right width."""
    if delimiter == SPACES:  # Arrow takes each space for a delimiter, and no tab
        padding = (b"  ", b"\t", b" \n", b" \r", b"\n ", b"\r ")
        return data.startswith(b" ") or any(mark in data for mark in padding)
    if delimiter == LINES:
        return b'"' in data
    return b'"' in data and b' "' in data  # Arrow sees no quote after a space


def _is_blank(array: pa.Array) -> pa.Array:
    return pc.invert(pc.binary_length(pc.utf8_ltrim_whitespace(array)).cast(pa.bool_()))


def _has_blank_row(block: Batch) -> bool:
    if not _is_blank(block[0]).true_count:
        return False
    return bool(reduce(pc.and_, map(_is_blank, block)).true_count)
