"""One column of a pandas, polars or Arrow frame, or of an array, with its gaps taken out."""

import datetime
import sys
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .factorize import example_rows, factorize
from .table import Array
from .tensors import with_native_floats

# The kinds of values, as errors name them. Bools are numbers, and any other object is text.
NUMBERS, TEXT, DURATIONS = "numbers", "text", "durations"
DATES, ZONED_DATES, NOTHING = "dates", "dates with a time zone", "only gaps"

_GAP_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
_ROWS_TO_INSPECT = 99  # to tell whether a column of objects is text


class Cells(NamedTuple):
    kind: str
    values: Array  # dates are datetime64 in UTC, and durations timedelta64
    positions: Array  # in `values`, for each row; -1 for a gap
    are_categories: bool = False  # if so, each value appears once
    is_ordered: bool = False


def frame_columns(frame: Any) -> list[Any]:
    if hasattr(frame, "iloc"):
        return [column for _, column in frame.items()]
    return list(frame.get_columns() if hasattr(frame, "get_columns") else frame.columns)


def plain_floats(column: Any) -> Array | None:
    """A column of NumPy's floats, with some value, whose gaps can stay where they are."""
    if not (isinstance(dtype := getattr(column, "dtype", None), np.dtype) and dtype.char in "efd"):
        return None
    floats = np.asarray(column)
    return None if np.isnan(floats).all() else floats


def read_cells(column: Any, name: str) -> Cells:
    """Text is factorized by its own library, which need not make a Python string for each row."""
    if hasattr(column, "iloc"):
        return _from_pandas(column, name)
    if hasattr(column, "to_physical"):
        return _from_polars(column, name)
    if hasattr(column, "dictionary_encode"):
        return _from_arrow(column, name)
    return _from_array(np.asarray(column), name)


def _from_pandas(column: Any, name: str) -> Cells:
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return _from_array(column.to_numpy(), name)
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(sys.modules["pyarrow"].array(column), name)
    if hasattr(dtype, "categories"):
        return _categories(dtype.categories, column.array.codes, dtype.ordered, name)
    if dtype.type is str:
        codes, distinct = column.array.factorize()
        return Cells(TEXT if len(distinct) else NOTHING, np.asarray(distinct), codes, True)
    present, zone = column.dropna(), getattr(dtype, "tz", None)
    return _with_gaps(present.dt.tz_convert(None) if zone else present, column.isna(), zone, name)


def _from_polars(column: Any, name: str) -> Cells:
    polars, dtype = sys.modules["polars"], column.dtype
    is_ordered = dtype == polars.Enum
    if dtype in (polars.String, polars.Categorical):
        column = column.cast(polars.String)
        column = column.cast(polars.Enum(column.drop_nulls().unique(maintain_order=True)))
    if column.dtype == polars.Enum:
        codes = column.to_physical().cast(polars.Int64).fill_null(-1)
        return _categories(column.dtype.categories, codes, is_ordered, name)
    zone = getattr(dtype, "time_zone", None)
    return _with_gaps(column.drop_nulls(), column.is_null(), zone, name)


def _from_arrow(column: Any, name: str) -> Cells:
    column = column.combine_chunks() if hasattr(column, "chunks") else column
    if str(column.type) in ("string", "large_string"):
        column = column.dictionary_encode()
    if hasattr(column, "dictionary"):
        codes = column.indices.cast("int64").fill_null(-1)
        return _categories(column.dictionary, codes, column.type.ordered, name)
    if str(column.type) == "string_view":  # Arrow cannot filter these.
        return _from_arrow(column.cast("large_string"), name)
    return _with_gaps(column.drop_null(), column.is_null(), getattr(column.type, "tz", None), name)


def _categories(distinct: Any, codes: Any, is_ordered: bool, name: str) -> Cells:
    kind, values, positions, *_ = _from_array(np.asarray(distinct), name)
    codes = np.asarray(codes)
    codes = codes if len(values) == len(positions) else np.append(positions, -1)[codes]
    return Cells(kind, values, codes, True, bool(is_ordered))


def _with_gaps(present: Any, is_gap: Any, zone: object, name: str) -> Cells:
    """A column whose library has taken out its nulls, as beside them it would round integers."""
    kind, values, positions, *_ = _from_array(np.asarray(present), name)
    positions = np.append(positions, -1)[_positions(np.asarray(is_gap))]
    return Cells(ZONED_DATES if zone and kind == DATES else kind, values, positions)


def _positions(is_gap: Array) -> Array:
    if not is_gap.any():
        return np.arange(len(is_gap))
    return np.where(is_gap, -1, np.cumsum(~is_gap) - 1)


def _from_array(array: Array, name: str) -> Cells:
    array = with_native_floats(array)
    if array.ndim != 1:
        raise TypeError(f"{name} must hold one value in each cell")
    if array.dtype.kind in "OT":
        return _from_objects(array.astype(object, copy=False), name)
    if array.dtype.kind in "cV":
        raise TypeError(f"{name} holds {array.dtype}, which has no distance")
    is_gap = array != array
    kind = {"M": DATES, "m": DURATIONS, "U": TEXT, "S": TEXT}.get(array.dtype.kind, NUMBERS)
    return Cells(NOTHING if is_gap.all() else kind, array[~is_gap], _positions(is_gap))


def _from_objects(array: Array, name: str) -> Cells:
    """Text is factorized first, so that each value is inspected once and not in every row."""
    if str not in map(type, array[:_ROWS_TO_INSPECT]):
        return _inspect(array, name)
    try:
        codes = factorize(array)
    except TypeError:  # Some cell cannot be hashed: a masked one, or one that is refused by name.
        return _inspect(array, name)
    distinct = _inspect(array[example_rows(codes)], name)
    return distinct._replace(positions=distinct.positions[codes])


def _inspect(array: Array, name: str) -> Cells:
    types, is_gap = set(map(type, array)), np.zeros(len(array), bool)
    if gap_types := {each for each in types if each.__name__ in _GAP_TYPES}:
        is_gap = np.array([type(value) in gap_types for value in array])
    if nested := [each.__name__ for each in types - gap_types if each.__hash__ is None]:
        raise TypeError(f"{name} must hold one value in each cell, not one of type {nested[0]}")
    is_gap[~is_gap] = array[~is_gap] != array[~is_gap]
    values = array[~is_gap]
    examples = {(type(value), getattr(value, "tzinfo", None)): value for value in values}
    kinds = {_kind_of(value): value for value in examples.values()}
    if len(kinds) > 1:
        found = " and ".join(f"{kind} ({value!r:.40})" for kind, value in kinds.items())
        raise TypeError(f"{name} mixes {found}; convert it to one kind, with None for its gaps")
    kind = next(iter(kinds), NOTHING)
    if kind in (DATES, ZONED_DATES, DURATIONS):
        values = np.array([_numpy_time(value) for value in values])
    return Cells(kind, values, _positions(is_gap))


def _kind_of(value: object) -> str:
    if isinstance(value, datetime.date | np.datetime64):
        return ZONED_DATES if getattr(value, "tzinfo", None) else DATES
    if isinstance(value, datetime.timedelta | datetime.time | np.timedelta64):
        return DURATIONS
    if hasattr(value, "start_time"):  # one of pandas' periods
        return DATES
    return NUMBERS if isinstance(value, Number | np.bool_) else TEXT


def _numpy_time(value: Any) -> Any:
    value = getattr(value, "start_time", value)
    if hasattr(value, "to_numpy"):  # pandas' own types have nanoseconds.
        return value.to_numpy()
    if isinstance(value, datetime.time):  # It counts from midnight.
        value = datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return np.timedelta64(value)
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)
