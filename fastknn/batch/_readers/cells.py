"""Arrow cells to float matrices, refusing any cell that is not exactly a finite number."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ..._data.table import KERNEL_DTYPES
from . import compute as pc
from .spelling import EXACT_INTEGERS

Batch = list[pa.Array]  # some rows, as one array for each column
Convert = Callable[[pa.Array], np.ndarray]

_KERNEL_TYPES = tuple(map(pa.from_numpy_dtype, KERNEL_DTYPES))  # kept as they are, as in an Index
_REMEDY = "store it as numbers, or leave it out of --columns"


class BadCell(Exception):
    """A fault in a batch. Whoever read the batch knows its place in the file."""

    def __init__(self, row: int, column: int, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def first_true(flags: pa.Array) -> int:
    return int(pc.indices_nonzero(flags)[0].as_py())


def first_failure(array: pa.Array, convert: Callable[[pa.Array], object | None]) -> int:
    """Find the cell for which `convert` gives None. Arrow's casts do not say, so bisect."""
    good, bad = 0, len(array)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if convert(array[good:middle]) is None else (middle, bad)
    return good


def refuse_gaps(array: pa.Array, column: int = 0) -> None:
    if array.null_count:
        raise BadCell(first_true(array.is_null()), column, "the value is missing")


def _at_once(batch: Batch, convert: Convert) -> np.ndarray:
    """Convert columns of one type in one call, since a wide table's batches have few rows."""
    try:
        values = convert(pa.concat_arrays(batch))
    except BadCell as bad:
        column, row = divmod(bad.row, len(batch[0]))
        raise BadCell(row, column, bad.problem) from None
    return np.ascontiguousarray(values.reshape(len(batch), -1).T)


def from_columns(columns: Batch, convert: Convert) -> np.ndarray:
    if all(column.type == columns[0].type for column in columns):
        return _at_once(columns, convert)
    values = []
    for position, column in enumerate(columns):
        try:
            values.append(convert(column))
        except BadCell as bad:
            raise BadCell(bad.row, position, bad.problem) from None
    return np.ascontiguousarray(np.stack(values).T)


def from_vectors(vectors: pa.Array, width: int, convert: Convert) -> np.ndarray:
    """Convert a list column."""
    refuse_gaps(vectors)
    if not pa.types.is_nested(vectors.type):
        raise BadCell(0, 0, "the column holds vectors in some rows, and other values in others")
    if not width:
        raise BadCell(0, 0, "the vector is empty")
    lengths = pc.list_value_length(vectors).to_numpy()
    if (lengths != width).any():
        row = int(np.argmax(lengths != width))
        raise BadCell(row, 0, f"the vector has {lengths[row]} values, but the first has {width}")
    try:
        return convert(vectors.flatten()).reshape(len(vectors), width)
    except BadCell as bad:
        row, element = divmod(bad.row, width)
        raise BadCell(row, 0, f"at element {element}, {bad.problem}") from None


def typed_values(array: pa.Array, gaps: bool = False) -> np.ndarray:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if gaps and (is_gap := array.is_null(nan_is_null=True)).true_count:
        return around_gaps(array, is_gap, typed_values)
    refuse_gaps(array)
    kind = array.type
    if kind in _KERNEL_TYPES:
        values = array.to_numpy()
    elif pa.types.is_boolean(kind):
        values = array.cast(pa.uint8()).to_numpy()
    elif pa.types.is_integer(kind):
        values = array.to_numpy().astype(np.float64)
    elif pa.types.is_decimal(kind):
        values = array.cast(pa.string()).cast(pa.float64()).to_numpy()  # rounds correctly
    elif is_text(kind):
        raise BadCell(0, 0, f"{array[0].as_py()!r:.60} is text; {_REMEDY}")
    else:
        raise BadCell(0, 0, f"a {kind} is not a number; {_REMEDY}")
    refuse_inexact(values, array)
    return np.asarray(values)


def around_gaps(array: pa.Array, is_gap: pa.Array, convert: Convert) -> np.ndarray:
    """Convert the cells that are no gaps, and put NaN for those that are."""
    values = np.full(len(array), np.nan)
    if len(present := np.flatnonzero(~is_gap.to_numpy(zero_copy_only=False))):
        try:
            values[present] = convert(array.take(present))
        except BadCell as bad:
            raise BadCell(int(present[bad.row]), 0, bad.problem) from None
    return values


def refuse_inexact(values: np.ndarray, source: pa.Array) -> None:
    """Refuse NaN, infinity, and integers that were rounded on their way from `source`."""
    is_half = values.dtype == np.float16  # which cannot hold the limit, and is slow to compare
    if not is_half and values.min() > -EXACT_INTEGERS and values.max() < EXACT_INTEGERS:
        return
    if not (finite := np.isfinite(values)).all():
        row = int(np.argmin(finite))
        raise BadCell(row, 0, f"{source[row].as_py()} is not a finite number")
    if pa.types.is_floating(source.type):
        return
    large = np.flatnonzero(np.abs(values) >= EXACT_INTEGERS)
    numerals = pc.utf8_trim_whitespace(source.take(large).cast(pa.string()))
    integers = pc.match_substring_regex(numerals, r"^[+-]?\d+$").to_numpy(zero_copy_only=False)
    exact = np.frompyfunc(int, 1, 1)(numerals.to_numpy(zero_copy_only=False)[integers])
    if (rounded := exact != values[large[integers]].astype(object)).any():
        first = int(np.argmax(rounded))
        problem = f"float64 cannot hold {exact[first]} exactly; subtract an offset from the column"
        raise BadCell(int(large[integers][first]), 0, problem)
