"""Numbers written as text: what counts as one, its decimal mark, and its value."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from . import compute as pc
from .cells import BadCell, around_gaps, first_failure, first_true, refuse_gaps, refuse_inexact
from .spelling import NUMBER, matches

BOOLEANS = ("false", "true")
_GAP = re.compile(r"\?|nan?|#?n/a|null|#.*[!?]", re.IGNORECASE)
# Anything meant as a number, well formed or not: a bad one must be refused, not taken for a name.
_NUMBER = re.compile(r"[-+\u2212]?([.,]?\d[\d.,\s]*(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)
_VECTOR = re.compile(rf"\[\s*{NUMBER}([,\s][^\[\]]*)?\]")
# These two are for Arrow. The first captures the last mark in a number.
_MARKED = r"^\s*[-+−]?[\d.,]*(?P<mark>[.,])\d*(?:[eE][-+]?\d+)?\s*$"  # noqa: RUF001
_MAYBE_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2}[%s]\d{3}\s*$"  # noqa: RUF001


def is_value(cell: str) -> bool:
    """Tell whether a cell is a number, a vector, a boolean or the mark of a gap, and no name."""
    is_number = _NUMBER.fullmatch(cell) or cell.lower() in BOOLEANS
    return bool(is_number or _GAP.fullmatch(cell) or is_vector(cell))


def is_vector(cell: str) -> bool:
    return bool(_VECTOR.fullmatch(cell))


def are_gaps(text: pa.Array) -> pa.Array:
    return pc.or_(text.is_null(), matches(text, rf"\s*({_GAP.pattern})?\s*"))


def split_vectors(text: pa.Array) -> pa.Array:
    """Return lists of numerals, from cells such as `[1, 2]` or, as NumPy prints them, `[1 2]`."""
    refuse_gaps(text)
    text = pc.ascii_trim_whitespace(text)
    if (bare := pc.invert(pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]")))).true_count:
        cell = text[row := first_true(bare)].as_py()
        raise BadCell(row, 0, f"{cell!r:.60} is not a vector in [ and ]")
    inner = pc.ascii_trim(text, "[] \r\n")
    if "..." in (first := inner[0].as_py()):
        raise BadCell(0, 0, "the vector was shortened with '...' when it was saved; save it again")
    return pc.split_pattern(inner, ",") if "," in first else pc.ascii_split_whitespace(inner)


def has_marks(text: pa.Array) -> bool:
    """Tell whether any cell of a freshly made array has a point or a comma."""
    letters = text.buffers()[2].to_pybytes()
    return b"." in letters or b"," in letters


def find_decimal(texts: Iterable[pa.Array], grouping: str) -> str | None:
    """Return the decimal mark that the first numbers to prove one have, or None if in doubt.

    A number such as 1,234 proves nothing, if its mark is among those in `grouping`.
    """
    doubt = False
    for text in texts:
        for start in range(0, len(text), 1 << 12):  # the first few cells usually decide it
            some = text.slice(start, 1 << 12)
            doubtful = pc.match_substring_regex(some, _MAYBE_THOUSANDS % grouping)
            marks = pc.extract_regex(some.filter(pc.invert(doubtful)), _MARKED).drop_null()
            if len(marks):
                return max(".,", key=marks.field("mark").to_pylist().count)
            doubt = doubt or doubtful.true_count > 0
    return None if doubt else "."


def refuse_doubtful(text: pa.Array, grouping: str) -> None:
    doubtful = pc.match_substring_regex(text, _MAYBE_THOUSANDS % grouping)
    if doubtful.true_count:
        cell = first_true(doubtful)
        raise BadCell(
            cell,
            0,
            f"the mark in {text[cell].as_py().strip()!r} may separate decimals or thousands; "
            "name the decimal mark with --decimal, and remove any thousands separators",
        )


def parse(text: pa.Array, decimal: str, advice: str, gaps: bool = False) -> np.ndarray:
    """Convert numerals whose decimal mark is `decimal`. True and false are 1 and 0.

    `advice` ends the message about a cell that is nothing like a number. With `gaps`, a gap
    is NaN.
    """
    if gaps:
        return around_gaps(text, are_gaps(text), lambda filled: parse(filled, decimal, advice))
    refuse_gaps(text)
    numerals = text
    if decimal == ",":  # a point must then fail: it may be a thousands separator
        numerals = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    if (values := _floats(numerals)) is None:
        numerals = pc.replace_substring(pc.utf8_trim_whitespace(numerals), "\u2212", "-")
        bits = pc.index_in(pc.ascii_lower(numerals), pa.array(BOOLEANS))
        numerals = pc.coalesce(bits.cast(pa.string()), numerals)
        values = _floats(numerals)
    if values is None:
        row = first_failure(numerals, _floats)
        raise BadCell(row, 0, _problem(text[row].as_py().strip(), decimal, advice))
    refuse_inexact(values, text)
    return values


def _floats(numerals: pa.Array) -> np.ndarray | None:
    try:
        return np.asarray(numerals.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        return None


def _problem(cell: str, decimal: str, advice: str) -> str:
    if not cell:
        return "the value is missing"
    if _GAP.fullmatch(cell):
        return f"the value is missing ({cell!r:.60})"
    if _NUMBER.fullmatch(cell):
        advice = f" with the decimal mark {decimal!r} (see --decimal) and no thousands separators"
    return f"{cell!r:.60} is not a number{advice}"
