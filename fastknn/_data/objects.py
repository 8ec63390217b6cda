"""Rows that are not numbers: strings, or whatever a callable metric compares."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._kernel.tally import object_array
from .numbers import Positions, number_rows
from .table import Array, Table, align_columns, column_names, is_sparse, refuse_masked, row_labels
from .tensors import from_tensor, with_native_floats

_ROWS_TO_INSPECT = 99  # to tell what kind of rows these are
_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_CELL = rf"(?:np\.\w+\()?{_NUMBER}\)?"
_VECTOR = (
    rf"(?s)\s*(?:array\(|tensor\()?[\[({{]\s*{_CELL}[\s,;]+{_CELL}.*[\])}}]\s*"  # in brackets
    rf"|\s*(?=[-+]?\d*\.){_NUMBER}(?:[\s,;]+{_NUMBER})++\s*"  # or bare, but unlike a phone number
)


def read_numbers(
    values: Any, name: str, like: Table | None, positions: Positions | None = None
) -> Table:
    """Rows of numbers, which may also come as a frame's one column of vectors."""
    return number_rows(sole_column(values), name, like, positions)


def read_strings(values: Any, name: str, like: Table | None) -> Table:
    return object_rows(sole_column(values), name, like, strings=True)


def sole_column(values: Any) -> Any:
    """The cells of a frame's only column, if they are whole rows: vectors or strings."""
    names = column_names(values)
    if not names or len(names) > 1:
        return values
    cells = np.asarray(values[names[0]])
    return cells if not len(cells) or np.ndim(cells[0]) or holds_strings(cells) else values


def spells_vectors(strings: Array) -> bool:
    """Whether these begin like a column of vectors that was saved as text and read back."""
    return all(re.fullmatch(_VECTOR, text) for text in strings[:8])


def holds_strings(values: Any) -> bool:
    """Whether this is a flat collection whose first value, gaps aside, is a string."""
    if type(values) is np.ndarray and values.dtype.kind not in "OUT":
        return False
    if isinstance(values, str | bytes) or is_sparse(values):
        return False
    if isinstance(values, Sequence):
        present = (item for item in values if not isinstance(item, float | None))
        return isinstance(next(present, None), str)
    return bool(
        np.ndim(values) == 1
        and holds_strings(np.asarray(from_tensor(values[:_ROWS_TO_INSPECT])).tolist())
    )


def holds_numbers(values: Any) -> bool:
    """Whether rows meant for a callable form a numeric table, not a list of other objects."""
    if len(getattr(values, "shape", ())) > 2 or holds_strings(values):
        return False
    if (names := column_names(values)) is not None:
        return all(holds_numbers(np.asarray(values[name])) for name in names)
    try:
        array = with_native_floats(np.asarray(from_tensor(values)))
    except ValueError:  # ragged
        return False
    return array.dtype.kind in "biuf" and array.ndim <= 2


def object_rows(values: Any, name: str, like: Table | None, strings: bool) -> Table:
    """The rows in a fresh array of objects. `like` is the data that they must match."""
    if is_sparse(values):
        raise TypeError(f"{name} is a sparse matrix, but the data's rows are not numbers")
    columns = column_names(values)
    is_sequence = isinstance(values, Sequence) or (
        hasattr(values, "__array__") and np.ndim(values) > 0
    )
    is_bare_row = isinstance(values, str | bytes) or not is_sequence
    if isinstance(values, Iterator) or (is_bare_row and not like):
        raise TypeError(f"{name} must be a list or array of rows, not {type(values).__name__}")
    if like and not (is_bare_row or strings):
        # A collection of rows is nested deeper than a row.
        depths = {_depth(row) for row in like.array[:_ROWS_TO_INSPECT]}
        is_bare_row = len(values) > 0 and _depth(values) <= min(depths)
    if is_bare_row and like and like.columns and hasattr(values, "iloc"):  # one row of a frame
        values, columns = np.asarray(values)[None], row_labels(values)
    elif is_bare_row:
        values = [values]
    elif not isinstance(values, Sequence):
        refuse_masked(values, name)
        values = np.asarray(from_tensor(values))
        values = values.astype(object) if values.dtype.kind in "UT" else values
    if like and isinstance(values, np.ndarray) and values.ndim == 2:
        values, columns = align_columns(values, columns, like.columns, name)
    is_flat_array = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    items = values.tolist() if is_flat_array else values
    rows, kind = object_array(items if type(items) is list else list(items))
    if strings and kind is not str and not all(issubclass(t, str) for t in set(map(type, rows))):
        row = next(row for row, item in enumerate(values) if not isinstance(item, str))
        raise TypeError(f"{name} must hold strings, but row {row} is {values[row]!r:.60}")
    return Table(rows, columns, is_bare_row)


def _depth(value: Any) -> int:
    """How many levels of lists or arrays there are, going by the first item of each."""
    if isinstance(value, list | tuple):
        return 1 + (_depth(value[0]) if value else 0)
    if not hasattr(value, "__array__"):
        return 0
    array = np.asarray(from_tensor(value))
    return array.ndim + (_depth(array.flat[0]) if array.dtype == object and array.size else 0)
