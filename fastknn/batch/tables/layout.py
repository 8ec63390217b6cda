"""Work out a delimited file's layout from its first lines. Doubt is an error, never a guess."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .base import Reading, canonical, is_row_name

_DELIMITERS = "\t;,"  # in order of preference: the rarer inside cells, the earlier
# Anything meant as a number, well formed or not: a bad one must be refused, not taken for a name.
_NUMBER = re.compile(
    r"[-+\u2212]?([.,]?\d[\d.,\s]*(e[-+]?\d+)?|inf(inity)?)|nan?|#?n/a|null|#.*[!?]", re.IGNORECASE
)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA_LINE = re.compile(r"\s*([-+]?\d+(,\d+)?(e[-+]?\d+)?\s*)?", re.IGNORECASE)
_LONGEST_CELL = 2**31 - 1


class Record(NamedTuple):
    first_line: int  # counted from 1
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> set[int]:
        return {column for column, cell in enumerate(self.cells) if cell}

    @property
    def has_numbers(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.cells))

    @property
    def is_title(self) -> bool:
        return len(self.filled) == 1 and not self.has_numbers


@dataclass(frozen=True)
class Layout:
    delimiter: str
    width: int  # cells in a row, with any empty ones that trailing delimiters make
    names: list[str]  # without those
    named: bool
    skipped_lines: int
    sample: list[list[str]]  # the first rows of data


def records(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[Record]:
    """Yield the rows that are not blank, with their cells stripped."""
    csv.field_size_limit(_LONGEST_CELL)  # under the wrong delimiter a whole row is one cell
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    previous = 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield Record(previous + 1, reader.line_num, cells)
        previous = reader.line_num


def find_layout(path: Path, lines: list[str], reading: Reading, known: Sequence[str]) -> Layout:
    if not all(next(records(lines, delimiter), None) for delimiter in _DELIMITERS):
        raise ValueError(f"{path} is empty")
    delimiter = _find_delimiter(path, lines, reading)
    rows = list(records(lines, delimiter))
    width = _usual_width(rows)
    top = _first_full_row(rows, width, reading)
    above, first, below = rows[:top], rows[top], rows[top + 1 :]
    is_header = _is_header(first, [row for row in below if len(row.cells) == width], reading)
    if known and set(map(canonical, first.cells)) <= set(map(canonical, known)):
        is_header = True

    if reading.header is not False and not is_header and _is_r_header(lines, rows, top, width):
        names, skipped, data = ["", *above[-1].cells], above[-1].last_line, rows[top:]
    elif above and not is_header and not all(row.is_title for row in above):
        odd = next(row for row in above if not row.is_title)
        raise ValueError(
            f"{path}, line {odd.first_line} fills {len(odd.filled)} cells, "
            f"but the rows below it have {width}"
        )
    elif reading.header is None and (is_header is None or (above and not is_header)):
        raise ValueError(
            f"{path}: line {rows[0 if is_header is False else top].first_line} may or may not "
            "hold the column names; pass --header or --no-header"
        )
    elif is_header if reading.header is None else reading.header:
        names, skipped, data = first.cells[:width], first.last_line, below
    else:
        names, skipped, data = None, first.first_line - 1, rows[top:]

    used = 1 + max(
        max(row.filled) for row in (first, *data) if row is first or len(row.cells) == width
    )
    sample = [row.cells for row in data if len(row.cells) == width]
    if names is None:
        return Layout(delimiter, width, list(map(str, range(used))), False, skipped, sample)
    return Layout(delimiter, width, (names + [""] * width)[:used], True, skipped, sample)


def find_decimal(path: Path, layout: Layout, columns: list[int]) -> str:
    """Return the decimal mark of the numbers in the feature columns."""
    cells = [row[column] for row in layout.sample for column in columns]
    marked = [cell for cell in cells if ("," in cell or "." in cell) and _NUMBER.fullmatch(cell)]
    if clear := [cell for cell in marked if not _MAYBE_THOUSANDS.fullmatch(cell)]:
        commas = sum(cell.rfind(",") > cell.rfind(".") for cell in clear)
        return "," if 2 * commas > len(clear) else "."
    # Where a thousand is 1.000, spreadsheets separate cells by semicolons or tabs. With tabs, a
    # table without whole numbers is more likely one printed to three decimals.
    has_whole = len(marked) < len(cells)
    points_too = layout.delimiter == ";" or (layout.delimiter == "\t" and has_whole)
    if doubtful := [cell for cell in marked if "," in cell or points_too]:
        raise ValueError(
            f"{path}: the mark in {doubtful[0]!r} may separate decimals or thousands; "
            "name the decimal mark with --decimal, and remove any thousands separators"
        )
    return "."


def _find_delimiter(path: Path, lines: list[str], reading: Reading) -> str:
    if reading.strings and ".tsv" in path.name.lower():
        return "\t"  # the other marks may be part of the strings
    if (
        reading.header
        and "," not in lines[0]
        and all(map(_DECIMAL_COMMA_LINE.fullmatch, lines[1:]))
    ):
        return ";"  # one name above one column, whose commas are therefore decimal

    def merit(delimiter: str) -> tuple[bool, bool, bool, bool]:
        rows = list(records(lines, delimiter))
        width = _usual_width(rows)
        numeric = any(row.has_numbers for row in rows[-5:])
        even = not numeric and len(rows[0].cells) == width
        return width > 1, numeric, even, width == 1 and delimiter == ","

    return max(_DELIMITERS, key=merit)


def _usual_width(rows: list[Record]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _first_full_row(rows: list[Record], width: int, reading: Reading) -> int:
    """Find the top of the table: titles and notes leave gaps in the columns that it fills."""
    regular = [row for row in rows if len(row.cells) == width]
    counts = Counter(column for row in regular for column in row.filled)
    needed = {column for column in counts if column and 2 * counts[column] > len(regular)}
    full = [i for i, row in enumerate(rows) if needed <= row.filled and max(row.filled) < width]
    top = full[0] if full else rows.index(regular[0])
    if not reading.strings:  # notes as wide as a narrow table end at a blank line
        for i, row in enumerate(rows):
            if row.has_numbers:
                break
            if i in full[1:] and row.first_line > rows[i - 1].last_line + 1:
                return i
    return top


def _is_header(first: Record, below: list[Record], reading: Reading) -> bool | None:
    """Tell whether a row holds column names. None means that it cannot be told."""
    asked = {
        canonical(name) for name in (reading.id, reading.label, *(reading.columns or ())) if name
    }
    for position, cell in enumerate(first.cells):
        known = canonical(cell) in asked or (len(first.cells) > 1 and is_row_name(cell, position))
        if known and cell and not _NUMBER.fullmatch(cell):
            return True
    numeric = [
        column
        for column in sorted(first.filled)
        if 2 * sum(bool(_NUMBER.fullmatch(row.cells[column])) for row in below) >= len(below)
    ]
    cells = [first.cells[column] for column in numeric]
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    counts_up = cells == list(map(str, range(len(cells))))  # pandas' default names
    if not first.cells[0]:  # the corner above row names, or a gap
        return True if counts_up or not numbers else None
    if not numbers:
        return None if first.has_numbers or (reading.strings and not (cells and below)) else True
    if numbers < len(cells) or counts_up:
        return None
    # Years or wavelengths: rising whole numbers above rows of fractions.
    if len(cells) > 2 and len(below) > 2 and all(map(str.isdecimal, cells)):
        rising = list(map(int, cells)) == sorted(set(map(int, cells)))
        if rising and not any(row.cells[i].isdecimal() for row in below[:3] for i in numeric):
            return None
    return False


def _is_r_header(lines: list[str], rows: list[Record], top: int, width: int) -> bool:
    """Tell whether the row above `top` names all columns but the row names, as write.table does."""
    if not top or rows[top - 1].has_numbers:
        return False
    header, first = rows[top - 1], rows[top]
    row_names = [row.cells[0] for row in rows[top:]]
    quoted = lines[first.first_line - 1].startswith('"')
    return (
        len(header.cells) == len(header.filled) == width - 1
        and header.last_line + 1 == first.first_line
        and len(set(row_names)) == len(row_names)
        and (quoted or not _NUMBER.fullmatch(row_names[0]))
    )
