"""Gower's distance: the ranges of the columns, and the metric that they define."""

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from .._data.cells import NOTHING, NUMBERS
from .._data.table import Array, Column, Floats, Table
from .._kernel import kernel
from .definition import Params

_ROWS_AT_ONCE = 64


def measure_ranges(data: Table) -> Params:
    """Each column's range. A range of 0 makes the metric compare a column as a category."""
    if not len(data.array):
        return {}
    # A cell that makes a range infinite is outside the domain, and is refused later by name.
    with np.errstate(over="ignore", invalid="ignore"):
        ranges = _reduce(np.fmax, data.array) - _reduce(np.fmin, data.array)
    is_measured = np.isfinite(ranges) & ~_each(data, _is_unordered)
    return {"ranges": np.where(is_measured, ranges / _each(data, _range_unit), 0)}


def build_gower(
    data: Table, ranges: Floats | None = None, w: Floats | None = None
) -> kernel.Metric:
    if ranges is None:
        raise ValueError("with no rows to measure, metric 'gower' needs ranges")
    for j, column in enumerate(data.schema or ()):
        if column.kind == NOTHING and ranges[j]:  # Added rows could make it a column of text.
            raise ValueError(f"column {j} has no value that shows its kind, so its range must be 0")
    if w is not None and not w.any():
        raise ValueError("w must be positive for some column")
    weights = np.ones(data.n_columns) if w is None else w
    ranges = np.where(_each(data, _is_unordered), 0, ranges * _each(data, _range_unit))
    return kernel.Gower(data.n_columns, weights, ranges, _each(data, attrgetter("is_ordered")))


def _reduce(function: np.ufunc, array: Array) -> Floats:
    """Reduce each column. NumPy is slow on short rows, so many are first laid end to end."""
    n_columns, whole = array.shape[1], len(array) // _ROWS_AT_ONCE * _ROWS_AT_ONCE
    if whole:
        folded = function.reduce(array[:whole].reshape(-1, _ROWS_AT_ONCE * n_columns))
        array = np.vstack([folded.reshape(-1, n_columns), array[whole:]])
    return np.asarray(function.reduce(array), np.float64)


def _each(data: Table, describe: Callable[[Column], object]) -> Array:
    """Something about each column."""
    if data.schema is None:
        return np.full(data.n_columns, describe(Column(NUMBERS)))
    return np.array(list(map(describe, data.schema)))


def _is_unordered(column: Column) -> bool:
    return column.codes is not None and not column.is_ordered


def _range_unit(column: Column) -> int:
    """A range of time is in microseconds, whatever its cells count."""
    return column.ticks if column.codes is None else 1
