"""Decide which columns of the two inputs are features, ids, labels and other tags."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from .._metrics.registry import coordinate_positions
from ._mixed import CATEGORY, Scale, find_scales
from ._readers import open_reader
from ._readers.base import Reader, Reading, canonical
from ._readers.delimited import DelimitedReader
from ._readers.npy import NpyReader
from ._row_names import find_row_names

log = logging.getLogger(__package__)

NAMES_SHOWN = 8


@dataclass(frozen=True)
class Selection:
    """The columns of an input that a job reads, as positions in `reader.names`."""

    reader: Reader
    features: list[int]
    tags: dict[str, int]  # those of `Reading.tags` that the file has
    strings: bool  # the one feature is a string
    needs_truth: bool = False  # a training row must have its label or target; a test row need not
    scales: list[Scale] | None = None  # of the features, unless they are all numbers

    @property
    def vector_width(self) -> int | None:
        return self.reader.vector_width(self.features[0])

    @property
    def width(self) -> int:
        return len(self.features) if self.vector_width is None else self.vector_width

    @property
    def feature_names(self) -> list[str] | None:
        if not self.reader.named or self.vector_width is not None:
            return None
        return [self.reader.names[column] for column in self.features]

    @property
    def left_out(self) -> list[str]:
        used = {*self.features, *self.tags.values()}
        return [name for column, name in enumerate(self.reader.names) if column not in used]

    def report(self, n_rows: int) -> None:
        """Tell the user what was read, so that a misreading does not pass unseen."""
        path, names, lines = self.reader.path, self.reader.names, self.reader.skipped_lines
        features = listing([names[column] for column in self.features])
        if self.vector_width is not None:
            features = "sparse" if self.reader.is_sparse else f"the vectors in {features}"
        parts = [_counted(n_rows, "row"), f"{_counted(self.width, 'feature')}: {features}"]
        uses = defaultdict(list)
        for tag, column in self.tags.items():
            uses[tag.partition(" ")[0]].append(names[column])
        parts += [f"{use}: {listing(columns)}" for use, columns in uses.items()]
        if left_out := self.left_out:
            parts.append(f"{_counted(len(left_out), 'column')} left out: {listing(left_out)}")
        note = "" if self.reader.named else " (no names)"
        log.info("read %s%s: %s", path, note, "; ".join(parts))
        if lines and "id" not in self.tags:
            first = ", ".join(f"line {line}" for line in lines)
            log.warning("warning: %s has empty lines that get no row number, first %s", path, first)


def select(paths: list[Path], reading: Reading, coordinates: bool = False) -> list[Selection]:
    """Open the reference and, if there is a second path, the queries.

    With `coordinates`, the features are a latitude and a longitude.
    """
    reader = open_reader(paths[0], reading)
    by_name = _select_coordinates(reader, reading) if coordinates else None
    reference = replace(by_name or _select(reader, reading), needs_truth=True)
    has_two_ids = reading.other_id is not None
    in_both_files = ("by", "id") if has_two_ids else ("by",)
    _require(reference, reading, "label", "target", *in_both_files)
    selections = [reference]
    for path in paths[1:]:
        names = reference.reader.names if reference.reader.named else ()
        own = replace(reading, known_names=names, known_width=reference.width)
        if has_two_ids:
            own = replace(own, id=reading.other_id, other_id=reading.id)
        reader = open_reader(path, own)
        by_name = _select_coordinates(reader, own, reference) if coordinates else None
        selections.append(by_name or _select_queries(reader, own, reference, has_two_ids))
        _require(selections[1], own, *in_both_files)
    # One of the files may lack a kept column, or the ids: it then has row numbers.
    for tag, name in reading.tags.items():
        if not any(tag in selection.tags for selection in selections):
            raise _no_such_column(reference.reader, name)
    if reading.mixed and (scales := find_scales(reference.reader, reference.features)):
        lenient = [scale._replace(allows_unranked=True) for scale in scales]
        return list(map(_with_scales, selections, (scales, lenient)))
    return selections


def _with_scales(selection: Selection, scales: list[Scale]) -> Selection:
    if selection.vector_width is not None:
        raise ValueError(f"{selection.reader.path} has vectors, but not all features are numbers")
    unordered = (at for at, scale in enumerate(scales) if scale.is_unordered)
    categories = {f"{CATEGORY}{at}": selection.features[at] for at in unordered}
    return replace(selection, tags=selection.tags | categories, scales=scales)


def _require(selection: Selection, reading: Reading, *tags: str) -> None:
    """Refuse a file that lacks the column of one of these tags, if it is asked for."""
    for tag in tags:
        if tag in reading.tags and tag not in selection.tags:
            raise _no_such_column(selection.reader, reading.tags[tag])


def _select_coordinates(
    reader: Reader, reading: Reading, reference: Selection | None = None
) -> Selection | None:
    """Select the latitude and then the longitude, if the file tells which they are."""
    names = reading.columns or reader.names
    if reading.columns and len(names) != 2:
        return None
    if reader.named and (positions := coordinate_positions(names)):
        return _select(reader, replace(reading, columns=[names[at] for at in positions]))
    is_bare_pair = reader.names == ["0", "1"] and not reading.columns
    if is_bare_pair and reference and reference.features == [1, 0]:
        if isinstance(reader, NpyReader):  # an array has the latitude first, as in the library
            return Selection(reader, [0, 1], {}, reading.strings)
        raise ValueError(
            f"{reference.reader.path} has the longitude first, and {reader.path} does not say "
            "which comes first; give it a header with lat and lon"
        )
    return None


def _select_queries(
    reader: Reader, reading: Reading, reference: Selection, has_own_id: bool
) -> Selection:
    """Select the reference's features, in its order: by name if both files have names."""
    if reader.named or has_own_id:
        selection = _select(reader, reading, reference)
    elif len(reader.names) == len(reference.reader.names) and reference.vector_width is None:
        selection = replace(reference, reader=reader, needs_truth=False)
    else:
        selection = Selection(reader, list(range(len(reader.names))), {}, reading.strings)

    names, wanted = selection.feature_names, reference.feature_names
    if names is not None and wanted is not None:
        selection = replace(selection, features=_find_all(reader, wanted))
        if extra := set(map(canonical, names)) - set(map(canonical, wanted)):
            raise ValueError(
                f"{reader.path} has a column {min(extra)!r} that is no feature of "
                f"{reference.reader.path}; choose the features with --columns"
            )
    if selection.width and reference.width and selection.width != reference.width:
        raise ValueError(
            f"{reader.path} has {selection.width} features, "
            f"but {reference.reader.path} has {reference.width}"
        )
    return selection


def _select(reader: Reader, reading: Reading, reference: Selection | None = None) -> Selection:
    present = set(map(canonical, reader.names))
    tags = {
        tag: _find_all(reader, [name])[0]
        for tag, name in reading.tags.items()
        if canonical(name) in present
    }
    if reader.is_sparse and tags:
        raise ValueError(f"{reader.path} is a sparse matrix, all of whose columns are features")
    if "target" in tags and reader.vector_width(tags["target"]) is not None:
        raise ValueError(f"{reader.path}: the target {reading.target!r} holds vectors")
    if reading.columns is not None:
        features = _find_all(reader, list(reading.columns))
        if len(set(features)) < len(features):
            raise ValueError(f"--columns names a column twice: {','.join(reading.columns)}")
        if tags.get("label") in features:
            raise ValueError(f"the label column {reading.label!r} cannot be a feature too")
    else:
        taken = {
            canonical(name)
            for name in (*reading.tags.values(), reading.other_id)
            if name is not None
        }
        untagged = [at for at, name in enumerate(reader.names) if canonical(name) not in taken]
        features = _without_row_names(reader, untagged, reading, reference)
        _check_names(reader, features)

    if not features:
        has_others = len(set(tags.values())) < len(reader.names)
        remedy = "; if any is a feature, name it with --columns" if has_others else ""
        raise ValueError(f"{reader.path} has no features, only {listing(reader.names)}{remedy}")
    is_vector = (reader.vector_width(column) is not None for column in features)
    if len(features) > 1 and (reading.strings or any(is_vector)):
        names = listing([reader.names[column] for column in features])
        raise ValueError(
            f"{reader.path} has the features {names}, but a column of strings or vectors must be "
            f"the only feature{'' if reading.columns else '; name it with --columns'}"
        )
    return Selection(reader, features, tags, reading.strings)


def _without_row_names(
    reader: Reader, columns: list[int], reading: Reading, reference: Selection | None
) -> list[int]:
    """Leave out the row names. A column that the reference has too is judged there, once."""
    is_feature: dict[str, bool] = {}
    if reference and reference.feature_names:
        is_feature |= dict.fromkeys(map(canonical, reference.left_out), False)
        is_feature |= dict.fromkeys(map(canonical, reference.feature_names), True)
    names = list(map(canonical, reader.names))
    unjudged = [column for column in columns if names[column] not in is_feature]
    row_names = find_row_names(reader, unjudged, reading.strings)
    return [column for column in columns if is_feature.get(names[column], column not in row_names)]


def _check_names(reader: Reader, features: list[int]) -> None:
    """Refuse a feature that has no name, or shares it with another column."""
    for column in features:
        if not canonical(reader.names[column]):
            raise ValueError(
                f"{reader.path} has no name for column {column} (counted from 0); "
                "choose the features with --columns"
            )
    _find_all(reader, [reader.names[column] for column in features])


def _find_all(reader: Reader, names: list[str]) -> list[int]:
    """Return the position of each name, and refuse one that no column has, or several have."""
    positions = defaultdict(list)
    for column, name in enumerate(reader.names):
        positions[canonical(name)].append(column)
    for name in names:
        if canonical(name) not in positions:
            raise _no_such_column(reader, name)
        if len(positions[canonical(name)]) > 1:
            raise ValueError(f"{reader.path} has more than one column called {name!r}")
    return [positions[canonical(name)][0] for name in names]


def _no_such_column(reader: Reader, name: str) -> ValueError:
    unnamed = f": without a header, its columns are called 0 to {len(reader.names) - 1}"
    if isinstance(reader, DelimitedReader):
        unnamed += "; pass --header if its first row holds names"
    others = f", only {listing(reader.names)}" if reader.named else unnamed
    return ValueError(f"{reader.path} has no column {name!r}{others}")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: list[str]) -> str:
    """Quote the first few names, for a message."""
    more = ", ..." if len(names) > NAMES_SHOWN else ""
    short = (name if len(name) <= 40 else f"{name[:37]}..." for name in names[:NAMES_SHOWN])
    return ", ".join(repr(name) if name else "(unnamed)" for name in short) + more
