"""Converting a user's numbers to an array that the kernel reads, with no value changed."""

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from .compressed import check_structure
from .table import (
    GAP_HINT,
    KERNEL_DTYPES,
    Array,
    Names,
    Table,
    align_columns,
    check_row_count,
    column_names,
    is_masked_array,
    is_sparse,
    kernel_dtype,
    refuse_cell,
    row_labels,
)
from .tensors import from_tensor, with_native_floats

Positions = Callable[[Sequence[Hashable]], Sequence[int] | None]

MOST_COLUMNS = 2**24
EXACT_INTEGERS = 2**53  # float64 holds every integer up to this


def number_rows(
    values: Any, name: str, like: Table | None = None, positions: Positions | None = None
) -> Table:
    """A table of numbers, not copied if it is fit to use. `like` is the data it must match.

    `positions` finds the columns that a metric knows by name, however each side spells them.
    """
    return storable_rows(shaped_rows(values, name, like, positions), name)


def shaped_rows(
    values: Any, name: str, like: Table | None, positions: Positions | None = None
) -> Table:
    """A table with the data's columns in the data's order, and its cells as they were given."""
    columns = column_names(values)
    array = _to_array(values, name, columns)
    n_columns = like.n_columns if like else 1
    is_bare_row = like is not None and array.ndim == (0 if n_columns == 1 else 1) and array.size > 0
    if array.ndim == 0 and (
        not is_bare_row or (array.dtype == object and isinstance(values, Iterable))
    ):
        raise TypeError(f"{name} must be a list, array or data frame, not {type(values).__name__}")
    if array.ndim > 2:
        raise ValueError(f"{name} must be a table of rows and columns, not of shape {array.shape}")
    if array.ndim < 2:
        array = array.reshape((1, -1) if is_bare_row else (-1, n_columns))
    if is_bare_row and hasattr(values, "iloc"):
        columns = row_labels(values)
    order = positions(columns) if positions and columns else None
    if like and positions and order and len(order) == array.shape[1] == n_columns:
        wanted = positions(like.columns or ()) or range(n_columns)
        array, columns = array.take(np.take(order, np.argsort(wanted)), axis=1), like.columns
    elif like and columns:
        array, columns = align_columns(array, columns, like.columns, name)
    if like and array.shape[1] != n_columns:
        raise ValueError(f"{name} has {array.shape[1]} columns, but the data has {n_columns}")
    if not 0 < array.shape[1] <= MOST_COLUMNS:
        raise ValueError(f"{name} must have 1 to {MOST_COLUMNS:,} columns, not {array.shape[1]:,}")
    check_row_count(len(array), name)
    return Table(array, columns, is_bare_row)


def storable_rows(table: Table, name: str) -> Table:
    """A table from `shaped_rows`, with its cells as the kernel reads them."""
    array, columns, is_bare_row = table[:3]
    dtype = array.dtype
    if not (dtype in KERNEL_DTYPES and array.flags.c_contiguous and array.flags.aligned):
        array = _storable(Table(array, columns), name)
        if dtype.kind not in "biuf" or dtype.itemsize > 8:  # objects and long doubles are rounded
            dtype = array.dtype
    return Table(array, columns, is_bare_row, dtype)


def _to_array(values: Any, name: str, columns: Names) -> Array:
    """An array that still holds every value as it was given."""
    if type(values) is np.ndarray and values.dtype != object:
        return with_native_floats(values)
    values = from_tensor(values)
    if hasattr(values, "iter_rows") and any(dtype.is_temporal() for dtype in values.dtypes):
        raise TypeError(f"{name} must hold real numbers or bools, not dates or times")  # polars
    if is_sparse(values):
        check_structure(values, name)
        return np.asarray(values.toarray())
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
        array.dtype.kind in "US" or (array.dtype == np.float64 and _may_round(array))
    ):
        if hasattr(values, "iloc"):
            return np.asarray(values.astype(object))
        if columns:
            return np.column_stack([np.asarray(values[key]).astype(object) for key in columns])
        return np.array(values, object)
    return with_native_floats(array)


def _holds_masked_array(rows: Sequence[object]) -> bool:
    return "numpy.ma" in sys.modules and any(
        issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, rows))
    )


def _may_round(array: Array) -> bool:
    """Whether some value is too large for float64 to hold every integer near it."""
    return array.size > 0 and max(float(array.max()), -float(array.min())) >= EXACT_INTEGERS


def _storable(table: Table, name: str) -> Array:
    """The narrowest of the kernel's dtypes that holds every value, C-contiguous."""
    array = table.array
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind in "OUST" and array.size:
        array = _from_objects(Table(array.astype(object), table.columns), name)
    elif kind not in "biufOUST":
        raise TypeError(f"{name} must hold real numbers or bools, not {array.dtype}")
    elif kind in "iu" and size == 8 and _may_round(array):
        with np.errstate(invalid="ignore"):
            rounded = array.astype(np.float64)
            ceiling = float(np.iinfo(array.dtype).max)
            _check_exact(table, (rounded >= ceiling) | (rounded.astype(array.dtype) != array), name)
    elif kind == "f" and size > 8:
        with np.errstate(over="ignore"):
            _check_exact(
                table, (np.abs(array) >= EXACT_INTEGERS) & (array.astype(float) != array), name
            )
    return np.array(array, kernel_dtype(array.dtype), order="C")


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
        reason = "every cell must be a real number" + (f"; {GAP_HINT}" if is_gap else "")
        refuse_cell(table, np.argmax(bad), name, reason, error)
    try:
        floats = array.astype(np.float64)
    except OverflowError:
        _check_exact(table, np.abs(array) > 2**1023, name)
    inexact = np.abs(floats) >= EXACT_INTEGERS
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
            np.argmax(inexact),
            name,
            "float64 cannot hold this number exactly; subtract an offset from the column first",
        )
