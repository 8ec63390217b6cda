"""Find a delimited file's header and columns in its first lines. Doubt is an error, not a guess."""

import re
from collections import Counter
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from .base import Reading, canonical, is_row_name
from .delimiter import filled_rows, find_delimiter, usual_width
from .numerals import BOOLEANS, is_value
from .records import Record, fitted

_COMMENT = re.compile(r"#+\s|\s*$")  # or a blank line among comments
_YEAR = re.compile(r"(19|20)\d\d")


class Layout(NamedTuple):
    delimiter: str
    width: int  # cells in a row
    columns: list[int]  # the cells that are columns; the others have no name and no values
    names: list[str] | None  # of the columns
    top_lines: int  # of titles, comments and the header
    first_row: list[str]  # a cell for each column, if there is a row


def find_layout(path: Path, lines: list[str], reading: Reading) -> Layout:
    comments = [] if reading.strings else list(takewhile(_COMMENT.match, lines))
    if len(comments) == len(lines):
        comments = []
    body = lines[len(comments) :]
    if not any(line.strip(',;|"\t\r\n ') for line in body):
        raise ValueError(f"{path} is empty")
    commented = _commented_header(comments, reading)
    headed = body if commented is None else [commented[1], *body]
    delimiter = find_delimiter(path, headed, reading)
    rows = filled_rows(body, delimiter, len(comments) + 1)
    width = usual_width(rows, delimiter)
    rows = [row._replace(cells=fitted(row.cells, width, delimiter)) for row in rows]

    top = _first_full_row(rows, width, reading)
    above, table = rows[:top], [rows[top], *(r for r in rows[top + 1 :] if len(r.cells) == width)]
    header = _find_header(path, above, table, width, reading)
    if header is table[0]:
        table = table[1:]
    elif header is None and commented and not above and reading.header is not False:
        named = filled_rows([commented[1]], delimiter, commented[0])
        header = next((row for row in named if len(row.filled) == len(table[0].filled)), None)
    if header is None and reading.header:
        header, table = table[0], table[1:]

    if header:
        top_lines = header.last_line
    else:
        top_lines = above[-1].last_line if above else commented[0] if commented else 0
    used = set().union(*(row.filled for row in table), header.filled if header else ())
    # Only a header or doubled tabs show that an empty column between others is mere spacing.
    spaced = header is not None or delimiter == "\t"
    columns = [i for i in range(min(width, max(used) + 1)) if i in used or not (spaced and i)]
    if width == 1 and table and not (reading.strings or any(row.has_values for row in table)):
        raise ValueError(
            f"{path}, line {table[-1].first_line}: {table[-1].cells[0]!r:.60} is not a number, nor "
            "numbers separated by commas, semicolons, tabs, spaces or |"
        )
    names = [(header.cells + [""] * width)[i] for i in columns] if header else None
    first_row = [(table[0].cells + [""] * width)[i] for i in columns] if table else []
    return Layout(delimiter, width, columns, names, top_lines, first_row)


def _commented_header(comments: list[str], reading: Reading) -> tuple[int, str] | None:
    """Return the number and text of the last comment, where numpy.savetxt puts the names."""
    for number, line in reversed(list(enumerate(comments, 1))):
        if line.strip():
            wanted = _asked(reading) | set(map(canonical, reading.known_names))
            in_name = any(name[:2] == "# " and canonical(line).startswith(name) for name in wanted)
            return number, line if in_name else line.lstrip("#").lstrip()
    return None


def _first_full_row(rows: list[Record], width: int, reading: Reading) -> int:
    """Find the top of the table: titles and notes leave gaps in the columns that it fills."""
    regular = [row for row in rows if len(row.cells) == width]
    counts = Counter(column for row in regular for column in row.filled)
    needed = {column for column in counts if column and 2 * counts[column] > len(regular)}
    full = [i for i, row in enumerate(rows) if len(row.cells) <= width and needed <= row.filled]
    if not reading.strings:  # notes as wide as a narrow table end at a blank line
        for i, row in enumerate(rows):
            if row.has_values:
                break
            if i in full[1:] and row.first_line > rows[i - 1].last_line + 1:
                return i
    return full[0] if full else rows.index(regular[0])


def _find_header(
    path: Path, above: list[Record], table: list[Record], width: int, reading: Reading
) -> Record | None:
    """Return the first row of `table` or the row above it, if either holds the column names."""
    first = table[0]
    verdict = _is_header(first, table[1:], reading)
    if reading.header is not False:
        if verdict:
            return first
        if above and _is_one_name_short(above[-1], table, width):
            return above[-1]._replace(cells=["", *above[-1].cells])
    for row in above if not verdict else ():
        if row.has_values or (len(row.filled) > 1 and reading.header is not False):
            raise ValueError(
                f"{path}, line {row.first_line} fills {len(row.filled)} cells, "
                f"but the rows below it have {width}"
            )
    if reading.header is None and (verdict is None or above):
        doubtful = first if verdict is None else above[0]
        raise ValueError(
            f"{path}: line {doubtful.first_line} may or may not hold the column names; "
            "pass --header or --no-header"
        )
    return None


def _is_header(first: Record, below: list[Record], reading: Reading) -> bool | None:
    """Tell whether a row holds column names. None means that it cannot be told."""
    asked = _asked(reading)
    for position, cell in enumerate(first.cells):
        special = canonical(cell) in asked or (len(first.cells) > 1 and is_row_name(cell, position))
        if special and cell and not is_value(cell):
            return True
    shared = set(map(canonical, first.cells)) & set(map(canonical, reading.known_names)) - {""}
    if reading.known_width and len(shared) >= reading.known_width:
        # Names that merely number the columns are likely values too.
        return None if shared <= set(map(str, range(len(reading.known_names) + 1))) else True

    def is_datum(column: int) -> bool:
        cell = first.cells[column]
        if cell.lower() in BOOLEANS and below:  # a column of numbers may be called "true"
            return below[0].cells[column].lower() in BOOLEANS
        return is_value(cell)

    filled = sorted(first.filled)
    numeric = [i for i in filled if 2 * sum(is_value(row.cells[i]) for row in below) >= len(below)]
    cells = [first.cells[column] for column in numeric]
    data = sum(map(is_datum, numeric))
    counts_up = cells == list(map(str, range(len(cells))))  # pandas' default names
    if not first.cells[0]:  # the corner above row names, or a gap
        return True if counts_up or not data else None
    if not data:
        unsure = any(map(is_datum, filled)) or (reading.strings and not (cells and below))
        return None if unsure else True
    if data < len(cells) or counts_up:
        return None
    return None if _is_scale(cells, [row.cells[i] for row in below[:3] for i in numeric]) else False


def _is_scale(cells: list[str], below: list[str]) -> bool:
    """Tell whether cells are rising years or wavelengths, unlike the cells below them."""
    if len(cells) < 2 or not all(map(str.isdecimal, cells)):
        return False
    if list(map(int, cells)) != sorted(set(map(int, cells))):
        return False
    if below and all(map(_YEAR.fullmatch, cells)) and not any(map(_YEAR.fullmatch, below)):
        return True
    return len(cells) > 2 and len(below) > 2 * len(cells) and not any(map(str.isdecimal, below))


def _is_one_name_short(header: Record, table: list[Record], width: int) -> bool:
    """Tell whether a row names all columns but the row names, as R's write.table does."""
    row_names = [row.cells[0] for row in table]
    quoted = table[0].text.startswith('"')
    counted = len(table) > 1 and any(
        row_names == [str(start + row) for row in range(len(table))] for start in (0, 1)
    )
    return (
        len(header.cells) == len(header.filled) == width - 1
        and header.last_line + 1 == table[0].first_line
        and (header.text.startswith('"') or not header.has_values)
        and len(set(row_names)) == len(row_names)
        and (quoted or counted or not is_value(row_names[0]))
    )


def _asked(reading: Reading) -> set[str]:
    names = (*reading.tags.values(), *(reading.columns or ()))
    return {canonical(name) for name in names if name}
