"""Tell the user what a job has read, so that a misreading does not pass unseen."""

import logging

import pyarrow as pa

from .columns import NAMES_SHOWN, Selection, listing
from .labels import Classes, distinct_labels
from .rows import Rows
from .tables import DelimitedTable

log = logging.getLogger(__package__)


def report_reading(selection: Selection, rows: Rows) -> None:
    table = selection.table
    features = listing([table.names[column] for column in selection.features])
    if selection.vector_width is not None:
        features = f"the vectors in {features}"
    parts = [_counted(rows.count, "row"), f"{_counted(selection.width, 'feature')}: {features}"]
    parts += [f"{tag}: {listing([table.names[column]])}" for tag, column in selection.tags.items()]
    if left_out := selection.left_out:
        parts.append(f"{_counted(len(left_out), 'column')} left out: {listing(left_out)}")
    log.info("read %s%s: %s", table.path, "" if table.named else " (no names)", "; ".join(parts))

    if isinstance(table, DelimitedTable) and table.skipped_lines and "id" not in selection.tags:
        lines = ", ".join(f"line {line}" for line in table.skipped_lines)
        log.warning(
            "warning: %s has empty lines that get no row number, first %s", table.path, lines
        )


def report_unknown_labels(classes: Classes, training: Rows, test: Rows, piece_size: int) -> None:
    unknown = pa.nulls(0, pa.large_string())
    for labels in distinct_labels(test, piece_size):
        labels = classes.without_gaps(labels).drop_null()
        lacking = labels.filter(classes.meant_by(labels).is_null())
        if len(unknown := pa.concat_arrays([unknown, lacking]).unique()) > NAMES_SHOWN:
            break
    if len(unknown):
        log.warning(
            "warning: %s has true labels that %s lacks, which count as errors: %s",
            test.path,
            training.path,
            listing(unknown[: NAMES_SHOWN + 1].to_pylist()),
        )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
