"""Tables with gaps and mixed columns, as the numbers that the kernel reads and back again.

A gap becomes NaN, a category its code, and a date the time since the column's origin. The table's
*schema* records how, so that queries and new rows get the same numbers for the same values.
"""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np

from .cells import (
    DATES,
    DURATIONS,
    NOTHING,
    NUMBERS,
    TEXT,
    ZONED_DATES,
    Cells,
    frame_columns,
    plain_floats,
    read_cells,
)
from .factorize import example_rows, factorize
from .numbers import number_rows, shaped_rows, storable_rows
from .objects import sole_column
from .table import (
    Array,
    Column,
    Floats,
    RowError,
    Table,
    align_columns,
    column_names,
    is_masked_array,
)

UNRANKED = -(2.0**31)  # stands for a level that an ordered column lacks; far from every rank

_Encoded = tuple[Array, Array | None]  # a column's numbers, and which each row has unless in order

_ROWS_AT_ONCE = 4096
_NUMBERS, _NOTHING = Column(NUMBERS), Column(NOTHING)
_MICROSECOND = np.timedelta64(1, "us")
_ORIGIN_STEP = 2**42  # microseconds, or 51 days: float64 counts twice as long in nanoseconds


def read_incomplete(values: Any, name: str, like: Table | None) -> Table:
    """Rows of numbers, with gaps."""
    cells = sole_column(values)
    has_vectors = cells is not values and len(cells) and np.ndim(cells[0])
    return _read(cells if has_vectors else values, name, like, _require_numbers)


def read_mixed(values: Any, name: str, like: Table | None) -> Table:
    """Rows of any kinds of columns, with gaps. The schema gains the categories that it lacked."""
    return _read(values, name, like, _describe)


def refuse_unranked(table: Table, name: str) -> None:
    """Only a query may have a level with no rank, since ranks are fixed when the data is read."""
    for j, column in enumerate(table.schema or ()):
        if column.is_ordered and (is_unranked := table.array[:, j] == UNRANKED).any():
            problem = "a level to which the data's ordered categories give no rank"
            raise RowError(name, int(np.argmax(is_unranked)), j, problem, table.label(j))


def decode(table: Table) -> Array:
    """The table's values: if it has a schema, as objects, with None for a gap."""
    if table.schema is None:
        return table.array.astype(table.dtype, copy=False)
    decoded = np.full(table.array.shape, None)
    for j, column in enumerate(table.schema):
        is_present = ~np.isnan(table.array[:, j])
        values: Any = table.array[is_present, j].astype(np.float64)
        if column.codes is not None:
            values = np.array(list(column.codes), object)[values.astype(np.int64)]
        if column.kind in (DATES, ZONED_DATES, DURATIONS):
            values = _times(np.nan_to_num(values.astype(np.float64)), column)
        decoded[is_present, j] = values
    return decoded


def schema_to_json(table: Table) -> dict[str, Any]:
    """What a saved index must hold for the table's schema, if it has one.

    An unordered category that no row has is written as null.
    """
    if table.schema is None:
        return {}
    columns = []
    for cells, column in zip(table.array.T, table.schema, strict=True):
        kind, codes, is_ordered, origin, ticks = column
        categories: list[Any] | None = None if codes is None else list(codes)
        if codes and not is_ordered:
            used = set(cells.tolist())
            categories = [key if code in used else None for key, code in codes.items()]
        entry = {"kind": kind, "categories": categories, "ordered": is_ordered}
        columns.append(entry | {"origin": origin, "ticks": ticks})
    return {"schema": columns}


def schema_from_json(saved: dict[str, Any]) -> list[Column] | None:
    def column(kind: str, categories: list[Any] | None, ordered: bool, **time: int) -> Column:
        # Each null gets a NaN of its own, which holds its code and equals no other key.
        keys = [float("nan") if key is None else key for key in categories or ()]
        codes = None if categories is None else {key: code for code, key in enumerate(keys)}
        return Column(kind, codes, ordered, **time)

    return [column(**each) for each in saved.get("schema") or ()] or None


def _read(
    values: Any, name: str, like: Table | None, describe: Callable[[Cells, Column, str], Column]
) -> Table:
    table, columns = _split(values, name, like)
    if columns is None:
        return table
    schema = list(like.schema or [_NUMBERS] * len(columns) if like else [_NOTHING] * len(columns))
    encoded: list[_Encoded] = []
    for j, column in enumerate(columns):
        if (floats := plain_floats(column)) is not None and schema[j] in (_NUMBERS, _NOTHING):
            schema[j] = _NUMBERS
            encoded.append((floats, None))
            continue
        cells = read_cells(column, place := f"column {table.label(j)} of {name}")
        schema[j] = describe(cells, schema[j], place)
        try:
            numbers, schema[j] = _encode(cells, schema[j])
        except RowError as error:
            row = int(np.argmax(cells.positions == error.row))
            raise RowError(name, row, j, error.problem, table.label(j)) from None
        encoded.append((np.append(numbers, np.nan), cells.positions))
    table = number_rows(_as_rows(encoded, len(columns[0])), name)._replace(
        columns=table.columns, is_bare_row=table.is_bare_row
    )
    return table if all(column == _NUMBERS for column in schema) else table._replace(schema=schema)


def _as_rows(columns: list[_Encoded], n_rows: int) -> Floats:
    """Write a few rows at a time, so that they stay in the cache from one column to the next."""
    rows = np.empty((n_rows, len(columns)))
    for start in range(0, n_rows, _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        for j, (numbers, positions) in enumerate(columns):
            rows[some, j] = numbers[some] if positions is None else numbers.take(positions[some])
    return rows


def _split(values: Any, name: str, like: Table | None) -> tuple[Table, list[Any] | None]:
    """The table's names and its columns in the data's order, or a finished table of numbers."""
    if (names := column_names(values)) is not None:
        # A row of positions stands in for the frame, to be checked and put in order.
        order, names = align_columns(
            np.arange(len(names))[None], names, like and like.columns, name
        )
        columns = frame_columns(values)
        table = shaped_rows(order, name, like)._replace(columns=names)
        return table, [columns[j] for j in order[0]]
    is_series = hasattr(values, "to_frame") or hasattr(values, "dictionary_encode")
    if is_series and (like is None or like.n_columns == 1):
        return Table(np.empty((0, 1))), [values]
    if is_masked_array(values) and values.dtype.kind == "f":
        values = values.filled(np.nan)
    table = shaped_rows(values, name, like)
    if table.array.dtype.kind in "biuf" and not (like and like.schema):
        return storable_rows(table, name), None
    return table, list(table.array.T)


def _require_numbers(cells: Cells, column: Column, name: str) -> Column:
    if cells.kind not in (NUMBERS, NOTHING):
        raise TypeError(f"{name} holds {cells.kind}, not numbers; metric 'gower' compares those")
    return _NUMBERS


def _describe(cells: Cells, column: Column, name: str) -> Column:
    """How to encode these cells: as the data's column, unless that has had no value yet."""
    if cells.kind == NOTHING or column.kind == cells.kind:
        return column
    if column.kind != NOTHING:
        if (cells.positions < 0).all():
            return column
        raise TypeError(f"{name} holds {cells.kind}, but in the data it holds {column.kind}")
    column = Column(cells.kind, {} if cells.are_categories or cells.kind == TEXT else None)
    if cells.kind in (DATES, ZONED_DATES):
        whole = cells.values.astype("M8[us]")
        if (whole != cells.values).any():  # So far from 1970, float64 would lose nanoseconds.
            # The origin outlives the rows that are removed, so it must not be the date of one.
            steps = round(np.median(whole.astype(np.int64)) / _ORIGIN_STEP)
            column = column._replace(origin=steps * _ORIGIN_STEP, ticks=1000)
    if cells.is_ordered:
        return _encode(cells, column)[1]._replace(is_ordered=True)
    return column


def _encode(cells: Cells, column: Column) -> tuple[Floats, Column]:
    """A number for each of the values, and the column with any new categories."""
    values = cells.values
    if cells.kind != column.kind or not len(values):  # No row has a value.
        return np.full(len(values), np.nan), column
    if values.dtype.kind in "mM":
        values = _ticks(values, column)
    if column.codes is None:
        numbers = number_rows(values[:, None], "a column").array[:, 0]
        return numbers.astype(np.float64, copy=False), column
    positions = np.arange(len(values), dtype="i4") if cells.are_categories else factorize(values)
    keys = [_key(value, column.kind) for value in values[example_rows(positions)].tolist()]
    codes = column.codes
    if new := dict.fromkeys(key for key in keys if key not in codes):
        codes = codes | {key: code for code, key in enumerate(new, len(codes))}
    numbers = np.array([codes[key] for key in keys], np.float64)[positions]
    if not column.is_ordered:
        return numbers, column._replace(codes=codes)
    return np.where(numbers < len(column.codes), numbers, UNRANKED), column


def _key(value: Any, kind: str) -> str | float:
    """A category in a form that a saved index can hold. An interval, say, goes by its text."""
    if kind == TEXT:
        return str(value)
    return int(value) if isinstance(value, int | np.integer) else float(value)


def _ticks(times: Array, column: Column) -> Floats:
    """Whole microseconds are counted apart from the rest, so that no unit rounds differently."""
    whole = times.astype(f"{times.dtype.char}8[us]")
    rest = (times - whole) * column.ticks / _MICROSECOND
    return np.asarray((whole.astype(np.int64) - column.origin) * float(column.ticks) + rest)


def _times(ticks: Floats, column: Column) -> list[Any]:
    whole = (np.round(ticks / column.ticks).astype(np.int64) + column.origin) * _MICROSECOND
    if column.kind == DURATIONS:
        return list(whole.tolist())
    zone = datetime.UTC if column.kind == ZONED_DATES else None
    return [date.replace(tzinfo=zone) for date in whole.astype("M8[us]").tolist()]
