"""Decide which columns of the two inputs are features, ids and labels."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from .tables import Reading, Table, open_table
from .tables.base import canonical, is_row_name

_NAMES_SHOWN = 8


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


def select(paths: list[Path], reading: Reading) -> list[Selection]:
    """Open the reference and, if there is a second path, the queries."""
    reference = replace(_select(open_table(paths[0], reading), reading), needs_labels=True)
    if reading.label is not None and "label" not in reference.tags:
        raise _no_such_column(reference.table, reading.label)
    selections = [reference]
    for path in paths[1:]:
        table = open_table(path, reading, reference.width)
        selections.append(_select_queries(table, reading, reference))
    # One of the files may lack the ids, and then has row numbers.
    if reading.id is not None and not any("id" in selection.tags for selection in selections):
        raise _no_such_column(reference.table, reading.id)
    return selections


def _select_queries(table: Table, reading: Reading, reference: Selection) -> Selection:
    """Select the reference's features, in its order: by name if both files have names."""
    if table.named:
        selection = _select(table, reading)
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


def _select(table: Table, reading: Reading) -> Selection:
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
        features = [
            column
            for column, name in enumerate(table.names)
            if not (
                column in tags.values() or is_row_name(name, column) or name in table.index_names
            )
        ]
        _check_names(table, features)

    if not features:
        raise ValueError(f"{table.path} has no feature columns; name them with --columns")
    if len(features) > 1 and (
        reading.strings or any(table.vector_width(column) is not None for column in features)
    ):
        raise ValueError(
            f"{table.path} has the columns {_listing(table)}, but a column of strings or vectors "
            "must be the only feature; name it with --columns"
        )
    return Selection(table, features, tags, reading.strings)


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
        return ValueError(f"{table.path} has no column {name!r}, only {_listing(table)}")
    return ValueError(
        f"{table.path} has no column {name!r}: without a header, "
        f"its columns are called 0 to {len(table.names) - 1}"
    )


def _listing(table: Table) -> str:
    more = ", ..." if len(table.names) > _NAMES_SHOWN else ""
    return ", ".join(f"{name!r:.40}" for name in table.names[:_NAMES_SHOWN]) + more
