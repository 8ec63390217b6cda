"""The features under `gower`, which may be numbers, times and categories.

The whole reference decides what each column is. Times and ranks are staged as numbers. Other
categories are staged as tags, with 0 in their place, and each block of the reference numbers those
that it has. No list of all the categories is needed, as only their equality counts.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._data.cells import NUMBERS
from .._data.mixed import UNRANKED
from .._data.table import Column
from ._readers import cells, numerals
from ._readers import compute as pc
from ._readers.base import Reader
from ._readers.cells import BadCell, Batch
from ._readers.spelling import NUMBER, TEXT, as_text, matches

CATEGORY = "category "  # The tag of a column of categories is this, and its place in the features.

_NUMBERS, _DURATIONS = pa.float64(), pa.duration("us")
_DATES, _ZONED_DATES = pa.timestamp("us"), pa.timestamp("us", "UTC")
_DAY, _TIME = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_GROUPED = r"[-+]?\d{1,3}([.,'\p{Zs}]\d{3})+([.,]\d+)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_OTHER_DAY = (
    rf"\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d{{4}}[/.]\d\d?[/.]\d\d?"
    rf"|(\d\d?\.?[- ]{_MONTH}|{_MONTH} \d\d?),?[- ]\d\d(\d\d)?"
)
# These take in forms that cannot be read, such as $5 and 01/02/2024, so that they stop the job
# and do not pass for categories.
_SPELLINGS = {
    _NUMBERS: rf"[-\x{{2212}}]?\p{{Sc}}?({NUMBER}|{_GROUPED}|inf)\p{{Zs}}?[%\p{{Sc}}]?|true|false",
    _DATES: rf"{_DAY}({_TIME})?|({_OTHER_DAY})(,? \d\d?:.*)?",
    _ZONED_DATES: rf"{_DAY}{_TIME}(Z|[-+]\d\d(:?\d\d)?)",
}
_CODE = r"0\d+"  # such as a postcode
_CELLS_JUDGED = 1000
# A column has the kind that over this share of its cells spell. So a few typing errors stop the
# job, and do not turn a column of numbers into categories.
_USUAL_SHARE = 0.9
_BATCH_SIZE = 1 << 18


class Scale(NamedTuple):
    """How a column is compared."""

    kind: pa.DataType  # numbers, one of the kinds of time, or TEXT for categories
    ranked: pa.Array | None = None  # the categories in order, if they have one
    allows_unranked: bool = False  # as a query may have a category that the reference lacks

    @property
    def is_unordered(self) -> bool:
        return self.kind == TEXT and self.ranked is None


def find_scales(reader: Reader, features: list[int]) -> list[Scale] | None:
    """Return the scale of each of the reference's features, or None if all are numbers."""
    if reader.vector_width(features[0]) is not None:
        return None
    scales = {column: _typed_scale(reader, column) for column in features}
    if not reader.has_types:
        scales |= _spelled_scales(reader, [c for c in features if scales[c].is_unordered])
    return None if all(each.kind == _NUMBERS for each in scales.values()) else list(scales.values())


def ranks_schema(scales: list[Scale] | None) -> list[Column] | None:
    """Return a schema that tells the metric which staged numbers are ranks, if any are."""
    schema = [Column(NUMBERS, is_ordered=each.ranked is not None) for each in scales or ()]
    return schema if any(each.is_ordered for each in schema) else None


def mixed_values(
    reader: Reader, batch: Batch, features: list[int], scales: list[Scale]
) -> np.ndarray:
    """Convert a batch of features, with NaN for gaps, or raise `BadCell`."""
    values = np.zeros((len(batch[0]), len(features)))
    if numeric := [at for at, scale in enumerate(scales) if scale.kind == _NUMBERS]:
        arrays, columns = [batch[at] for at in numeric], [features[at] for at in numeric]
        try:
            values[:, numeric] = reader.numbers(arrays, columns, gaps=True)
        except BadCell as bad:
            raise BadCell(bad.row, numeric[bad.column], bad.problem) from None
    for at, scale in enumerate(scales):
        if scale.kind != _NUMBERS and not scale.is_unordered:
            array = with_nulls(reader, batch[at])
            numbers = _ranks(array, scale, at) if scale.kind == TEXT else _times(array, scale, at)
            values[:, at] = numbers.to_numpy(zero_copy_only=False)
    return values


def with_nulls(reader: Reader, array: pa.Array) -> pa.Array:
    """Return a column with nulls for its gaps, which a file without types may write as `NA`."""
    if reader.has_types or not cells.is_text(array.type):
        return array
    return pc.if_else(numerals.are_gaps(array), None, reader.strings(array))


def _typed_scale(reader: Reader, column: int) -> Scale:
    kinds = reader.types(column) - {pa.null()}
    if any(pa.types.is_dictionary(kind) and kind.ordered for kind in kinds):
        arrays = (batch[0] for _, batch in reader.batches([column], 0, _BATCH_SIZE))
        ranked = (each.dictionary for each in arrays if each.null_count < len(each))
        return Scale(TEXT, next(map(as_text, ranked), None))
    kind, *others = set(map(_kind_of, kinds)) or {TEXT}
    return Scale(TEXT if others else kind)


def _kind_of(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _ZONED_DATES if getattr(kind, "tz", None) else _DATES
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return _DURATIONS
    return _NUMBERS if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) else TEXT


def _spelled_scales(reader: Reader, columns: list[int]) -> dict[int, Scale]:
    """Judge columns of text by their first cells that are no gaps."""
    counts: dict[int, Counter[object]] = {column: Counter() for column in columns}
    for _, batch in reader.batches(columns, 0, _BATCH_SIZE) if columns else ():
        for seen, array in zip(counts.values(), batch, strict=True):
            if seen["filled"] < _CELLS_JUDGED and not pa.types.is_nested(array.type):
                filled = with_nulls(reader, array).drop_null()[: _CELLS_JUDGED - seen["filled"]]
                seen.update(filled=len(filled), codes=matches(filled, _CODE).true_count)
                seen.update({k: matches(filled, way).true_count for k, way in _SPELLINGS.items()})
        if all(seen["filled"] == _CELLS_JUDGED for seen in counts.values()):
            break
    return {
        column: Scale(kind)
        for column, seen in counts.items()
        for kind in _SPELLINGS
        if seen[kind] > _USUAL_SHARE * seen["filled"] and not seen["codes"]
    }


def _ranks(array: pa.Array, scale: Scale, position: int) -> pa.Array:
    ranks = pc.index_in(as_text(array), scale.ranked)
    if ranks.null_count > array.null_count:
        is_unranked = pc.and_(ranks.is_null(), array.is_valid())
        if scale.allows_unranked:
            return pc.if_else(is_unranked, UNRANKED, ranks.cast(_NUMBERS))
        row = cells.first_true(is_unranked)
        problem = f"the first file's ordered categories give {array[row].as_py()!r:.60} no rank"
        raise BadCell(row, position, problem)
    return ranks


def _times(array: pa.Array, scale: Scale, position: int) -> pa.Array:
    """Return whole microseconds."""

    def convert(times: pa.Array) -> pa.Array | None:
        if pa.types.is_time(times.type):  # It counts from midnight.
            times = times.cast(pa.time64("us"), safe=False).cast(pa.int64()).cast(_DURATIONS)
        if times.null_count == len(times):
            return pa.nulls(len(times), pa.int64())
        if not (cells.is_text(times.type) or _kind_of(times.type) == scale.kind):
            return None
        try:
            return times.cast(scale.kind, safe=False).cast(pa.int64())
        except pa.ArrowException:
            return None

    if (microseconds := convert(array)) is None:
        row = cells.first_failure(array, convert)
        wanted = {
            _DATES: "a date such as 2024-01-31 or 2024-01-31 13:45",
            _ZONED_DATES: "a time with a zone, such as 2024-01-31 13:45+01:00",
            _DURATIONS: "a duration",
        }
        problem = f"{str(array[row])!r:.60} is not {wanted[scale.kind]}"
        raise BadCell(row, position, problem)
    return microseconds
