"""Split lines of text into rows of cells. This is the rule for all delimited text."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .numerals import is_value

SPACES = " "  # as a delimiter: any run of spaces and tabs
LINES = "\n"  # as a delimiter: a list, in which each line is one string

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_LONGEST_CELL = 2**31 - 1


class Record(NamedTuple):
    first_line: int  # counted from 1
    last_line: int
    text: str
    cells: list[str]  # without their quotes and surrounding spaces

    @property
    def filled(self) -> set[int]:
        return {column for column, cell in enumerate(self.cells) if cell}

    @property
    def has_values(self) -> bool:
        return any(map(is_value, self.cells))

    @property
    def is_blank(self) -> bool:
        """Spreadsheets write a blank line as bare delimiters. A quoted empty cell is a gap."""
        return not any(self.cells) and '"' not in self.text


def records(lines: Iterable[str], delimiter: str, first_line: int = 1) -> Iterator[Record]:
    """Yield every row, taking no line from `lines` before it is needed."""
    if delimiter == LINES:
        for number, line in enumerate(lines, first_line):
            quoted = _QUOTED.fullmatch(line.strip())
            cell = quoted[1].replace('""', '"') if quoted else line
            yield Record(number, number, line, [cell.strip()])
        return
    taken: list[str] = []

    def take(line: str) -> str:
        taken.append(line)
        return line.replace("\t", " ").strip() + "\n" if delimiter == SPACES else line

    csv.field_size_limit(_LONGEST_CELL)  # under the wrong delimiter a whole row is one cell
    for row in csv.reader(map(take, lines), delimiter=delimiter, skipinitialspace=True):
        next_line = first_line + len(taken)
        yield Record(first_line, next_line - 1, "".join(taken), list(map(str.strip, row)))
        first_line = next_line
        taken.clear()


def has_stray_quote(record: Record, delimiter: str) -> bool:
    """Tell whether a quote that opens a cell is never closed, or is closed inside another cell."""
    if '"' not in record.text or delimiter == LINES:
        return False
    text = re.sub(r'"[ \t]+(?=[,;|\r\n])', '"', record.text)  # `strict` allows no space there
    try:
        next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        return record.last_line > record.first_line or "end of data" in str(error)
    return False


def without_padding(cells: list[str]) -> list[str]:
    """Drop the empty cells that tabs make when they are doubled to line columns up."""
    return cells[:1] + [cell for cell in cells[1:] if cell]


def fitted(cells: list[str], width: int, delimiter: str) -> list[str]:
    """Drop the excess cells of a row, if they come from doubled tabs or trailing delimiters."""
    if len(cells) <= width:
        return cells
    if delimiter == "\t" and len(unpadded := without_padding(cells)) == width:
        return unpadded
    return cells if any(cells[width:]) else cells[:width]
