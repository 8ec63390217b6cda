"""What the text of a cell stands for. Each function takes a whole Arrow column."""

import numpy as np
import pyarrow as pa

from . import compute as pc

EXACT_INTEGERS = 2.0**53
TEXT = pa.large_string()
NO_TEXT = pa.nulls(0, TEXT)
NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"

# A leading zero marks a code, such as 007. Three zeros after a comma may be a thousand.
_WHOLE = r"^\+?(-?(?:0|[1-9]\d*))(?:\.0*|,00?|,0000+)?$"
_SCIENTIFIC = r"^[-+]?(0|[1-9]\d*)(\.\d*)?[eE][-+]?\d\d?$"


def as_text(cells: pa.Array) -> pa.Array:
    return cells.cast(TEXT)


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    """Tell which cells are wholly the pattern, in any letter case. A gap is not."""
    found = pc.match_substring_regex(as_text(cells), f"^(?:{pattern})$", ignore_case=True)
    return found.fill_null(False)


def plain(cells: pa.Array) -> pa.Array:
    """Write each whole number and bool in one way, as in `-12` and `true`, and leave the rest."""
    text = as_text(cells)
    if pa.types.is_integer(cells.type):
        return text
    text = pc.replace_substring_regex(_without_exponents(text), _WHOLE, r"\1")
    text = pc.if_else(pc.equal(text, "-0"), "0", text)
    return pc.if_else(matches(text, "true|false"), pc.ascii_lower(text), text)


def plain_repeats(cells: pa.Array) -> pa.Array:
    """Like `plain`, but each distinct value is parsed once."""
    encoded = cells.dictionary_encode()
    return plain(encoded.dictionary).take(encoded.indices)


def _without_exponents(text: pa.Array) -> pa.Array:
    """Write out the whole numbers that have an exponent, as far as float64 tells them apart."""
    scientific = pc.match_substring_regex(text, _SCIENTIFIC).fill_null(False)
    if not scientific.true_count:
        return text
    numerals = text.filter(scientific)
    values = pc.ascii_ltrim(numerals, "+").cast(pa.float64()).to_numpy()
    return pc.replace_with_mask(text, scientific, _in_full(values, EXACT_INTEGERS, numerals))


def floats_as_text(floats: pa.Array) -> pa.Array:
    """Write whole numbers in full, not as 1.2345678901e+10. NaN is a gap."""
    values = floats.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return pc.if_else(np.isnan(values), None, _in_full(values, 2.0**63, as_text(floats)))


def _in_full(values: np.ndarray, bound: float, text: pa.Array) -> pa.Array:
    """Return the digits of the whole values below `bound`, and the `text` of the others."""
    whole = (values == np.floor(values)) & (np.abs(values) < bound)
    return pc.if_else(whole, as_text(pa.array(np.where(whole, values, 0).astype(np.int64))), text)
