"""Tell the columns that name or count the rows from those that measure them.

Such a column would swamp the real features, or leak the labels of a file that is sorted by them.
One that is surely no measurement is left out, and one that may be either stops the job.
"""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ._readers import cells
from ._readers import compute as pc
from ._readers.base import Reader, canonical, is_row_name
from ._readers.spelling import NO_TEXT, NUMBER, as_text, matches, plain

# These match a name's words, in lower case with single spaces between them.
_ID = re.compile(
    r"(.* )?id|id .*|index|idx|level 0|row ?(names?|num(ber)?|no)|(serial|s|sl|sr) ?(no|number)"
    r"|(row|record|object|user|customer|patient|passenger|product|item|order)id"
)
_PERHAPS_ID = re.compile(r"(.* )?(no|nr|num|number|key|code|index)|row|case|obs|record|serial|#")

_ROWS_JUDGED = 1000
_FEWEST_ROWS = 20  # in fewer, a measurement is often distinct, or counts up, by chance
_DISTINCT_SHARE = 0.9  # real ids have some repeats
_COUNTING_SHARE = 0.75  # of the steps are 1; the others pass over deleted rows
_BATCH_SIZE = 1 << 20


def find_row_names(reader: Reader, columns: list[int], strings: bool) -> set[int]:
    """Return those of the columns that name the rows, going by their names and first cells."""
    found = {column for column in columns if _is_declared(reader, column, strings)}
    suspects = [column for column in columns if column not in found and _is_suspect(reader, column)]
    if strings or not suspects:
        return found
    is_alone = len(columns) - len(found) == 1
    for column, values in zip(suspects, _first_cells(reader, suspects), strict=True):
        if _has_fractions(values):
            continue
        name, numbers = reader.names[column], matches(values, NUMBER).true_count
        distinct = len(values.unique()) >= _DISTINCT_SHARE * len(values)
        if _ID.fullmatch(_words(name)) and (distinct or not numbers):
            found.add(column)
        elif canonical(name) == "index":
            raise _doubt(reader, column, "is named like row numbers, but has repeats")
        elif distinct and numbers and not is_alone and _is_no_accident(values):
            raise _doubt(reader, column, "holds distinct whole numbers, as ids do")
    return found


def refuse_counters(
    reader: Reader, features: list[int], n_rows: int, blocks: Iterable[np.ndarray]
) -> None:
    """Stop at a feature that counts up through the file. Blocks must overlap by one row."""
    if len(features) == 1 or n_rows < _FEWEST_ROWS:
        return
    rising, ones = np.arange(len(features)), np.zeros(len(features), np.int64)
    for block in blocks:
        values = block[:, rising].astype(np.float64)
        with np.errstate(all="ignore"):  # the search reports any infinity in a .npy file
            steps = np.diff(values, axis=0)
        ones[rising] += (steps == 1).sum(axis=0)
        rising = rising[(steps > 0).all(axis=0) & (values == np.floor(values)).all(axis=0)]
        if not len(rising):
            return
    for feature in rising[ones[rising] >= _COUNTING_SHARE * (n_rows - 1)]:
        raise _doubt(reader, features[feature], "counts up, as row numbers do")


def _is_declared(reader: Reader, column: int, strings: bool) -> bool:
    """Tell whether a column's name decides it. An `index` may be pandas', or a refractive index."""
    name = reader.names[column]
    may_measure = canonical(name) == "index" and not strings
    return name in reader.index_names or (is_row_name(name, column) and not may_measure)


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _is_suspect(reader: Reader, column: int) -> bool:
    words = _words(name := reader.names[column])
    # R's read.csv calls an unnamed first column X. Beside a Y, that is a coordinate.
    from_r = column == 0 and name in ("X", "X.1") and "y" not in map(canonical, reader.names)
    named_so = from_r or _ID.fullmatch(words) or _PERHAPS_ID.fullmatch(words)
    return bool(named_so) and reader.vector_width(column) is None


def _first_cells(reader: Reader, columns: list[int]) -> list[pa.Array]:
    """Return the filled cells of the columns' first rows, with whole numbers written plainly."""
    parts = [[NO_TEXT] for _ in columns]
    for first, batch in reader.batches(columns, 0, _BATCH_SIZE):
        for held, array in zip(parts, batch, strict=True):
            kind = array.type
            if cells.is_text(kind) or pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
                held.append(as_text(reader.strings(array[: _ROWS_JUDGED - first])))
        if first + len(batch[0]) >= _ROWS_JUDGED:
            break
    return [plain(pa.concat_arrays(held).drop_null()) for held in parts]


def _has_fractions(values: pa.Array) -> bool:
    return bool(pc.and_not(matches(values, NUMBER), matches(values, r"[-+]?\d+")).true_count)


def _is_no_accident(distinct: pa.Array) -> bool:
    """Tell whether there are many of these whole numbers, or they count from 0 or 1."""
    counts = ([str(first + row) for row in range(len(distinct))] for first in (0, 1))
    return len(distinct) >= _FEWEST_ROWS or (len(distinct) > 2 and distinct.to_pylist() in counts)


def _doubt(reader: Reader, column: int, sign: str) -> ValueError:
    name = reader.names[column]
    return ValueError(
        f"{reader.path}, column {name!r:.40} {sign}; make it the id with --id {name!r:.40}, "
        "or name the features with --columns"
    )
