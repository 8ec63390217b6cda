"""All that a worker must know of a job, and the one place where blocks meet the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastknn._data.table import RowError
from fastknn._search.dataset import Dataset, Settings, Workload
from fastknn._search.query_batch import Options, QueryBatch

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
    """A block of the reference, indexed for `n_queries` searches of k neighbours."""

    def __init__(self, work: Work, rows: range, k: int, n_queries: int) -> None:
        self.rows, self._work = rows, work
        data = work.reference.values(rows)
        with file_places(work.reference, rows):
            self._dataset = Dataset(
                data, Settings(work.metric, work.metric_params), workers=work.workers
            )
        self._dataset.expect(Workload(n_queries, k, None, work.workers))

    def holds_own_rows(self, query_rows: range) -> bool:
        """Tell whether some of these queries must skip their own row here."""
        overlap = query_rows.start < self.rows.stop and self.rows.start < query_rows.stop
        return self._work.leave_self_out and overlap

    def job(self, query_rows: range, skip_own_rows: bool = False) -> QueryBatch:
        """Prepare a search for consecutive queries. Skipping costs a pass over the block."""
        work, rows = self._work, self.rows
        groups = own = None
        if skip_own_rows and self.holds_own_rows(query_rows):
            # Each row is a group. Queries from other blocks get groups that have no row.
            groups, own = np.arange(len(rows)), numbers(query_rows) - rows.start
            own[own < 0] = len(rows)
        with file_places(work.queries, query_rows):
            queries = work.queries.values(query_rows)
            return QueryBatch(self._dataset, queries, Options(None, groups, own, work.workers))

    @cached_property
    def label_codes(self) -> np.ndarray:
        return self._work.reference.label_codes(numbers(self.rows))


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
