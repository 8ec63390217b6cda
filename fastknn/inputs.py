"""The one check of what users pass, and its conversion to what the kernel reads."""

import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Names = list[Hashable] | None
Positions = Callable[[Sequence[Hashable]], Sequence[int] | None]

MOST_ROWS = 2**31 - 1
MOST_COLUMNS = 2**24
KERNEL_DTYPES = frozenset(map(np.dtype, (np.float64, np.float32, np.uint8)))


class Table(NamedTuple):
    """Rows as the kernel reads them: 2-D float64, float32 or uint8, or 1-D objects."""

    array: Array
    columns: Names = None
    single: bool = False  # given as one bare row
    dtype: np.dtype[Any] | None = None  # of numbers as they were given


class RowError(ValueError):
    """A bad cell, in parts, so that a caller who passed one block of a file can say where."""

    def __init__(self, name: str, row: int, column: int, problem: str, column_label: str) -> None:
        super().__init__(name, row, column, problem, column_label)
        self.row, self.column, self.problem = row, column, problem

    def __str__(self) -> str:
        name, row, _, problem, column_label = self.args
        return f"{name} at row {row}, column {column_label} has {problem}"


def check_integer(value: Any, name: str, minimum: int = 1) -> int:
    if type(value) is int and value >= minimum:
        return value
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    return number


def check_workers(workers: Any) -> int | None:
    """A number of threads, or None for all, which may also be asked for as -1."""
    if workers is None or (count := check_integer(workers, "workers", minimum=-1)) == -1:
        return None
    if not count:
        raise ValueError("workers must be at least 1, or -1 for every CPU, not 0")
    return count


def number_rows(
    values: Any, name: str, like: Table | None = None, positions: Positions | None = None
) -> Table:
    """A table of numbers, not copied if it is fit to use. `like` is the data it must match.

    `positions` may put the columns in order by their own names, whatever the data calls them.
    """
    columns = column_names(values)
    array = _to_array(values, name, columns)
    n_columns = like.array.shape[1] if like else 1
    single = like is not None and array.ndim == (0 if n_columns == 1 else 1) and array.size > 0
    if array.ndim == 0 and (not single or (array.dtype == object and isinstance(values, Iterable))):
        raise TypeError(f"{name} must be a list, array or data frame, not {type(values).__name__}")
    if array.ndim > 2:
        raise ValueError(f"{name} must be a table of rows and columns, not of shape {array.shape}")
    if array.ndim < 2:
        array = array.reshape((1, -1) if single else (-1, n_columns))
    if single and hasattr(values, "iloc"):
        columns = row_labels(values)
    order = positions(columns) if positions and columns else None
    if columns and order and len(order) == array.shape[1]:
        array, columns = array.take(order, axis=1), [columns[at] for at in order]
    elif like and columns:
        array, columns = align_columns(array, columns, like.columns, name)
    if like and array.shape[1] != n_columns:
        raise ValueError(f"{name} has {array.shape[1]} columns, but the data has {n_columns}")
    if not 0 < array.shape[1] <= MOST_COLUMNS:
        raise ValueError(f"{name} must have 1 to {MOST_COLUMNS:,} columns, not {array.shape[1]:,}")
    check_row_count(len(array), name)
    dtype = array.dtype
    if not (dtype in KERNEL_DTYPES and array.flags.c_contiguous and array.flags.aligned):
        array = _storable(Table(array, columns), name)
        if dtype.kind not in "biuf" or dtype.itemsize > 8:  # objects and long doubles are rounded
            dtype = array.dtype
    return Table(array, columns, single, dtype)


def check_row_count(count: int, name: str) -> None:
    if count > MOST_ROWS:
        raise ValueError(f"{name} has {count:,} rows; the limit is {MOST_ROWS:,}")


def refuse_cell(
    table: Table, bad: Array, name: str, reason: str, error: type[Exception] | None = None
) -> NoReturn:
    """Raise an error about the first cell that `bad` marks."""
    row, column = map(int, np.unravel_index(np.argmax(bad), bad.shape))
    value = table.array[row, column]
    value = value.item() if isinstance(value, np.generic) else value
    label = repr(table.columns[column]) if table.columns else str(column)
    refusal = RowError(name, row, column, f"{value!r:.60}: {reason}", label)
    raise error(str(refusal)) if error else refusal


def is_masked_array(values: Any) -> bool:
    return isinstance(values, np.ndarray) and hasattr(values, "mask")  # numpy.ma is slow to import


def refuse_masked(values: Any, name: str) -> None:
    """NumPy's conversions drop a mask, and so bring back the values that it hid."""
    if is_masked_array(values) and np.ma.is_masked(values):
        row = np.argwhere(np.atleast_1d(np.ma.getmaskarray(values)))[0, 0]
        raise ValueError(f"{name} is masked at row {row}; fill or drop its masked entries")


def _holds_masked_array(rows: Sequence[Any]) -> bool:
    return "numpy.ma" in sys.modules and any(
        issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, rows))
    )


def column_names(values: Any) -> Names:
    return (
        list(getattr(values, "column_names", values.columns))
        if hasattr(values, "columns")
        else None
    )


def row_labels(series: Any) -> Names:
    """The names of the columns, from a pandas series that stands for one row."""
    labels = list(series.index)
    is_named = any(isinstance(label, str) for label in labels)
    return labels if is_named or set(labels) == set(range(len(labels))) else None


def align_columns(array: Array, given: Names, wanted: Names, name: str) -> tuple[Array, Names]:
    """Put the columns in the data's order, if both sides have names."""
    if not (given and wanted) or given == wanted:
        return array, given
    unnamed = list(range(len(given)))  # as pandas numbers them
    if unnamed in (given, wanted) and set(given) != set(wanted):
        return array, given
    return array[:, _column_order(given, wanted, name)], wanted


def _column_order(given: list[Hashable], wanted: list[Hashable], name: str) -> list[int]:
    places = {column: place for place, column in enumerate(given)}
    if len(places) < len(given) or len(set(wanted)) < len(wanted):
        raise ValueError(f"the columns of {name} cannot be matched by name, as some names repeat")
    if places.keys() != set(wanted):
        missing = [column for column in wanted if column not in places]
        extra = sorted(places.keys() - set(wanted), key=str)
        raise ValueError(
            f"the columns of {name} do not match the data's: missing {missing}, unexpected {extra}"
        )
    return [places[column] for column in wanted]


def _to_array(values: Any, name: str, columns: Names) -> Array:
    """An array that still holds every value as it was given."""
    if type(values) is np.ndarray and values.dtype != object:
        return values
    if hasattr(values, "iter_rows") and any(dtype.is_temporal() for dtype in values.dtypes):
        raise TypeError(f"{name} must hold real numbers or bools, not dates or times")  # polars
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if isinstance(values, list | tuple) and _holds_masked_array(values):
        values = [_to_array(row, name, None) if is_masked_array(row) else row for row in values]
    if is_masked_array(values):
        array: Array = np.asarray(values)
        hidden = np.ma.getmaskarray(values)
        gap = np.fromiter([np.ma.masked], object, 1).reshape(())
        return np.where(hidden, gap, array) if hidden.any() else array
    try:
        array = np.asarray(values)
    except ValueError:
        lengths = [np.size(row) for row in values]
        row = next((row for row, length in enumerate(lengths) if length != lengths[0]), None)
        if row is None:
            raise
        raise ValueError(
            f"{name} is ragged: row {row} has {lengths[row]} values, and row 0 has {lengths[0]}"
        ) from None
    if array.dtype == object and array.ndim == 1 and array.size and np.ndim(array[0]) == 1:
        return _to_array(array.tolist(), name, None)  # a column of vectors
    if array.dtype == object and isinstance(values, list | tuple):
        for row in values:  # beside numbers, an array of nanoseconds has become plain integers
            if isinstance(row, np.ndarray) and row.dtype.kind in "mM":
                raise TypeError(f"{name} must hold real numbers or bools, not {row.dtype}")
    # Beside floats, integers are rounded silently; beside text, numbers become text.
    if not isinstance(values, np.ndarray) and (
        array.dtype.kind in "US"
        or (array.dtype == np.float64 and array.size and max(array.max(), -array.min()) >= 2**53)
    ):
        if hasattr(values, "iloc"):
            return np.asarray(values.astype(object))
        if columns:
            return np.column_stack([np.asarray(values[key]).astype(object) for key in columns])
        return np.array(values, object)
    return array


def _storable(table: Table, name: str) -> Array:
    """The narrowest of the kernel's dtypes that holds every value, C-contiguous."""
    array = table.array
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind in "OUST" and array.size:
        array = _from_objects(Table(array.astype(object), table.columns), name)
    elif kind not in "biufOUST":
        raise TypeError(f"{name} must hold real numbers or bools, not {array.dtype}")
    elif (
        kind in "iu"
        and size == 8
        and array.size
        and (array.max() > 2**53 or array.min() < -(2**53))
    ):
        with np.errstate(invalid="ignore"):
            rounded = array.astype(np.float64)
            limit = float(np.iinfo(array.dtype).max)
            _check_exact(table, (rounded >= limit) | (rounded.astype(array.dtype) != array), name)
    elif kind == "f" and size > 8:
        with np.errstate(over="ignore"):
            _check_exact(table, (np.abs(array) >= 2**53) & (array.astype(float) != array), name)
    if kind in "bu" and size == 1:
        dtype: type = np.uint8
    else:
        dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    return np.array(array, dtype, order="C")


def _from_objects(table: Table, name: str) -> Array:
    from decimal import Decimal

    array = table.array
    kinds = set(map(type, array.flat))
    strange = {kind for kind in kinds if not issubclass(kind, Real | Decimal | np.bool_)}
    strange |= kinds & {np.timedelta64}  # which NumPy counts as an integer, whatever its unit
    if strange:
        bad = np.frompyfunc(lambda value: type(value) in strange, 1, 1)(array).astype(bool)
        first = array.flat[np.argmax(bad)]
        is_gap = type(first).__name__ in ("NoneType", "NAType", "MaskedConstant")
        error = None if is_gap else TypeError
        refuse_cell(table, bad, name, "every cell must be a real number", error)
    try:
        floats = array.astype(np.float64)
    except OverflowError:
        _check_exact(table, np.abs(array) > 2**1023, name)
    inexact = np.abs(floats) >= 2**53
    inexact[inexact] = [
        (int(value) if isinstance(value, np.integer) else value) != float(value)
        for value in array[inexact]
    ]
    _check_exact(table, inexact, name)
    return floats


def _check_exact(table: Table, inexact: Array, name: str) -> None:
    if inexact.any():
        refuse_cell(
            table,
            inexact,
            name,
            "float64 cannot hold this number exactly; subtract an offset from the column first",
        )


def check_radius(radius: Any, n_queries: int) -> Array:
    refuse_masked(radius, "radius")
    array = np.asarray(radius)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"radius must be a number, or one for each query, not {radius!r:.60}")
    if array.ndim:
        check_length(array, n_queries, "radius", "query")
    if np.isnan(array).any():
        raise ValueError("radius is NaN")
    return np.full(n_queries, array, np.float64)


def check_length(array: Array, count: int, name: str, each: str) -> None:
    if array.shape != (count,):
        raise ValueError(
            f"{name} must have one value for each {each}, {count} in all, not shape {array.shape}"
        )
