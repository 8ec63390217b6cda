"""Decide which columns of the two inputs are features, ids and labels."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from fastknn._metrics.registry import coordinate_positions

from .row_names import find_row_names
from .tables import NpyTable, Reading, Table, open_table
from .tables.base import canonical

NAMES_SHOWN = 8


@dataclass(frozen=True)
class Selection:
    """The columns of a table that a job reads."""

    table: Table
    features: list[int]
    tags: dict[str, int]  # the "id" and "label" columns, where there are any
    strings: bool  # the one feature is a string
    needs_labels: bool = False  # a training row must have one; a test row need not

    @property
    def vector_width(self) -> int | None:
        return self.table.vector_width(self.features[0])

    @property
    def width(self) -> int:
        return len(self.features) if self.vector_width is None else self.vector_width

    @property
    def feature_names(self) -> list[str] | None:
        if not self.table.named or self.vector_width is not None:
            return None
        return [self.table.names[column] for column in self.features]

    @property
    def left_out(self) -> list[str]:
        used = {*self.features, *self.tags.values()}
        return [name for column, name in enumerate(self.table.names) if column not in used]


def select(paths: list[Path], reading: Reading, coordinates: bool = False) -> list[Selection]:
    """Open the reference and, if there is a second path, the queries.

    With `coordinates`, the features are a latitude and a longitude.
    """
    table = open_table(paths[0], reading)
    by_name = _select_coordinates(table, reading) if coordinates else None
    reference = replace(by_name or _select(table, reading), needs_labels=True)
    if reading.label is not None and "label" not in reference.tags:
        raise _no_such_column(reference.table, reading.label)
    selections = [reference]
    for path in paths[1:]:
        table = open_table(path, reading, reference.width, like=reference.table)
        by_name = _select_coordinates(table, reading, reference) if coordinates else None
        selections.append(by_name or _select_queries(table, reading, reference))
    # One of the files may lack the ids, and then has row numbers.
    if reading.id is not None and not any("id" in selection.tags for selection in selections):
        raise _no_such_column(reference.table, reading.id)
    return selections


def _select_coordinates(
    table: Table, reading: Reading, reference: Selection | None = None
) -> Selection | None:
    """Select the latitude and then the longitude, if the file tells which they are."""
    names = reading.columns or table.names
    if reading.columns and len(names) != 2:
        return None
    if table.named and (positions := coordinate_positions(names)):
        return _select(table, replace(reading, columns=[names[at] for at in positions]))
    if (
        reference
        and reference.features == [1, 0]
        and table.names == ["0", "1"]
        and not reading.columns
    ):
        if isinstance(table, NpyTable):  # an array has the latitude first, as in the library
            return Selection(table, [0, 1], {}, reading.strings)
        raise ValueError(
            f"{reference.table.path} has the longitude first, and {table.path} does not say "
            "which comes first; give it a header with lat and lon"
        )
    return None


def _select_queries(table: Table, reading: Reading, reference: Selection) -> Selection:
    """Select the reference's features, in its order: by name if both files have names."""
    if table.named:
        selection = _select(table, reading, reference)
    elif len(table.names) == len(reference.table.names) and reference.vector_width is None:
        selection = replace(reference, table=table, needs_labels=False)
    else:
        selection = Selection(table, list(range(len(table.names))), {}, reading.strings)

    names, wanted = selection.feature_names, reference.feature_names
    if names is not None and wanted is not None:
        selection = replace(selection, features=_find_all(table, wanted))
        if extra := set(map(canonical, names)) - set(map(canonical, wanted)):
            raise ValueError(
                f"{table.path} has a column {min(extra)!r} that is no feature of "
                f"{reference.table.path}; choose the features with --columns"
            )
    if selection.width and reference.width and selection.width != reference.width:
        raise ValueError(
            f"{table.path} has {selection.width} features, "
            f"but {reference.table.path} has {reference.width}"
        )
    return selection


def _select(table: Table, reading: Reading, reference: Selection | None = None) -> Selection:
    asked = {"id": reading.id, "label": reading.label}
    present = set(map(canonical, table.names))
    tags = {
        tag: _find_all(table, [name])[0]
        for tag, name in asked.items()
        if name is not None and canonical(name) in present
    }
    if reading.columns is not None:
        features = _find_all(table, list(reading.columns))
        if len(set(features)) < len(features):
            raise ValueError(f"--columns names a column twice: {','.join(reading.columns)}")
        if tags.get("label") in features:
            raise ValueError(f"the label column {reading.label!r} cannot be a feature too")
    else:
        untagged = [column for column in range(len(table.names)) if column not in tags.values()]
        features = _without_row_names(table, untagged, reading, reference)
        _check_names(table, features)

    if not features:
        remedy = (
            "; if any is a feature, name it with --columns" if len(tags) < len(table.names) else ""
        )
        raise ValueError(f"{table.path} has no features, only {listing(table.names)}{remedy}")
    if len(features) > 1 and (
        reading.strings or any(table.vector_width(column) is not None for column in features)
    ):
        names = listing([table.names[column] for column in features])
        raise ValueError(
            f"{table.path} has the features {names}, but a column of strings or vectors must be "
            f"the only feature{'' if reading.columns else '; name it with --columns'}"
        )
    return Selection(table, features, tags, reading.strings)


def _without_row_names(
    table: Table, columns: list[int], reading: Reading, reference: Selection | None
) -> list[int]:
    """Leave out the row names. A column that the reference has too is judged there, once."""
    is_feature: dict[str, bool] = {}
    if reference and reference.feature_names:
        is_feature |= dict.fromkeys(map(canonical, reference.left_out), False)
        is_feature |= dict.fromkeys(map(canonical, reference.feature_names), True)
    names = list(map(canonical, table.names))
    unjudged = [column for column in columns if names[column] not in is_feature]
    row_names = find_row_names(table, unjudged, reading.strings)
    return [column for column in columns if is_feature.get(names[column], column not in row_names)]


def _check_names(table: Table, features: list[int]) -> None:
    for column in features:
        if not canonical(table.names[column]):
            raise ValueError(
                f"{table.path} has no name for column {column} (counted from 0); "
                "choose the features with --columns"
            )
    _find_all(table, [table.names[column] for column in features])


def _find_all(table: Table, names: list[str]) -> list[int]:
    positions = defaultdict(list)
    for column, name in enumerate(table.names):
        positions[canonical(name)].append(column)
    for name in names:
        if canonical(name) not in positions:
            raise _no_such_column(table, name)
        if len(positions[canonical(name)]) > 1:
            raise ValueError(f"{table.path} has more than one column called {name!r}")
    return [positions[canonical(name)][0] for name in names]


def _no_such_column(table: Table, name: str) -> ValueError:
    if table.named:
        return ValueError(f"{table.path} has no column {name!r}, only {listing(table.names)}")
    return ValueError(
        f"{table.path} has no column {name!r}: without a header, "
        f"its columns are called 0 to {len(table.names) - 1}"
    )


def listing(names: list[str]) -> str:
    """Quote the first few names, for a message."""
    more = ", ..." if len(names) > NAMES_SHOWN else ""
    short = (name if len(name) <= 40 else f"{name[:37]}..." for name in names[:NAMES_SHOWN])
    return ", ".join(repr(name) if name else "(unnamed)" for name in short) + more
