"""Work out what separates a file's cells, from its first lines."""

import re
from collections import Counter
from pathlib import Path

from .base import Reading
from .records import LINES, SPACES, Record, records, without_padding

_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # the rarer inside cells, the earlier
_LAST_ROWS = 5  # are data, whatever stands above them
# Lines that may each be a single number, with a decimal comma or with spaces between thousands.
_ONE_NUMBER = {
    ",": re.compile(r"[-+]?\d+(,\d+)?(e[-+]?\d+)?", re.IGNORECASE),
    SPACES: re.compile(r"[-+]?\d{1,3}( \d{3})*([.,]\d+)?"),
}
_QUOTED_CELLS = re.compile(r'"[^"]*" ["\d]')  # as R writes them between spaces


def find_delimiter(path: Path, lines: list[str], reading: Reading) -> str:
    suffixes = path.name.lower().split(".")[1:]

    def merit(delimiter: str) -> tuple[bool, ...]:
        """Whether it makes columns, finds numbers, fits the header, and is no decimal mark."""
        rows = filled_rows(lines, delimiter)
        width = usual_width(rows, delimiter) if rows else 0
        last = [row for row in rows[-_LAST_ROWS:] if len(row.cells) > 1]
        numeric = any(row.has_values for row in last)
        # Names and notes have spaces too, so spaces must part numbers or quoted cells.
        plausible = delimiter != SPACES or (
            all(_QUOTED_CELLS.match(row.text) for row in last) if reading.strings else numeric
        )
        if width < 2 or not plausible:
            return (False, delimiter == ",")
        top = next((i for i, row in enumerate(rows) if row.has_values), 1)
        names = len(rows[top - 1].cells) if top and reading.header is not False else 0
        return True, numeric, max(2, width - 1) <= names <= width, delimiter != reading.decimal

    # In a table of strings, the other marks may be part of the strings.
    delimiter = "\t" if reading.strings and "tsv" in suffixes else max(_DELIMITERS, key=merit)
    if reading.strings:
        is_list = "csv" not in suffixes and not merit(delimiter)[0]
        return LINES if is_list else delimiter
    if delimiter == "\t" and not _is_even(lines, "\t") and _is_even(lines, SPACES):
        delimiter = SPACES  # typed with tabs here and spaces there
    if delimiter in _ONE_NUMBER and _is_one_column(path, lines, delimiter, reading):
        return ";"  # which is in none of the lines
    return delimiter


def filled_rows(lines: list[str], delimiter: str, first_line: int = 1) -> list[Record]:
    return [row for row in records(lines, delimiter, first_line) if any(row.cells)]


def usual_width(rows: list[Record], delimiter: str) -> int:
    """Return the commonest number of cells in a row."""

    def commonest(widths: list[int]) -> tuple[int, int]:
        return max((count, width) for width, count in Counter(widths).items())

    best = commonest([len(row.cells) for row in rows])
    if delimiter == "\t":
        best = max(best, commonest([len(without_padding(row.cells)) for row in rows]))
    return best[1]


def _is_even(lines: list[str], delimiter: str) -> bool:
    """Tell whether all rows with numbers have the same number of cells."""
    rows = (row for row in records(lines, delimiter) if row.has_values)
    return len({len(row.cells) for row in rows}) == 1


def _is_one_column(path: Path, lines: list[str], mark: str, reading: Reading) -> bool:
    """Tell whether the commas or spaces are inside numbers, as in `1,5` or `1 500`."""
    rows = filled_rows(lines, mark)
    top = next((i for i, row in enumerate(rows) if row.has_values), len(rows))
    example = next((row.text.strip() for row in rows[top:] if len(row.cells) > 1), None)
    if example is None or not all(_ONE_NUMBER[mark].fullmatch(r.text.strip()) for r in rows[top:]):
        return False
    features, has_tags = reading.known_width, bool(reading.tags)
    if features > 1 if features else has_tags or len(reading.columns or ()) > 1:
        return False
    if mark == SPACES:
        if reading.decimal:
            return False
        raise ValueError(
            f"{path}: {example!r:.60} may be one number or several; remove the spaces if they "
            "separate thousands, or else pass --decimal . to confirm that they separate cells"
        )
    if top and len(rows[top - 1].cells) > 1:  # the header has a comma too
        return False
    if reading.decimal:
        return reading.decimal == ","
    if (top and reading.header) or (features and not has_tags):
        return True
    raise ValueError(
        f"{path}: {example!r:.60} may be one number or two; "
        "pass --decimal , for one column, or --decimal . for two"
    )
