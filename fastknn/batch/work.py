"""All that a worker must know of a job, and the one place where blocks meet the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastknn.index import Index, index_for
from fastknn.inputs import RowError
from fastknn.job import Job

from .grid import Grid
from .rows import Rows
from .workspace import Workspace


@dataclass(frozen=True)
class Work:
    """Small and picklable: the rows themselves stay in files."""

    workspace: Workspace
    reference: Rows
    queries: Rows
    leave_self_out: bool
    grid: Grid
    metric: str
    metric_params: dict[str, Any]
    workers: int | None


class ReferenceBlock:
    """A block of the reference, indexed for `n_queries` when it is first searched."""

    def __init__(self, work: Work, rows: range, k: int, n_queries: int) -> None:
        self.rows = rows
        self._work, self._k, self._n_queries = work, k, n_queries

    def job(self, query_rows: range) -> Job:
        """Prepare a search for consecutive queries."""
        work, size, index = self._work, len(self.rows), self._index
        groups = own_rows = None
        if work.leave_self_out:  # each row is a group, and `size` is the group of no row
            own_rows = numbers(query_rows) - self.rows.start
            own_rows[(own_rows < 0) | (own_rows > size)] = size
            groups, own_rows = (
                (np.arange(size), own_rows) if own_rows.min() < size else (None, None)
            )
        with file_places(work.queries, query_rows):
            queries = work.queries.values(query_rows)
            return index.job(queries, groups=groups, query_groups=own_rows, workers=work.workers)

    @cached_property
    def label_codes(self) -> np.ndarray:
        return self._work.reference.label_codes(numbers(self.rows))

    @cached_property
    def _index(self) -> Index:
        work = self._work
        data = work.reference.values(self.rows)
        queries = np.broadcast_to(data[0:1], (self._n_queries, *data.shape[1:]))  # only counted
        with file_places(work.reference, self.rows):
            return index_for(
                data, queries, self._k, work.metric, workers=work.workers, **work.metric_params
            )


def numbers(rows: range) -> np.ndarray:
    return np.arange(rows.start, rows.stop, dtype=np.int64)


@contextmanager
def file_places(rows: Rows, block: range) -> Iterator[None]:
    """Restate the engine's errors, which count rows within a block, as places in the file."""
    try:
        yield
    except RowError as error:
        column = rows.column_names[error.column] if rows.column_names else error.column
        place = f"{rows.path}, row {block[error.row]}, column {column!r}"
        raise ValueError(f"{place} has {error.problem}") from None
