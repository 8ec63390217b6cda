"""A pass of the queries over the reference, tile by tile, saving after each tile."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from .._data.table import Column, Table
from .._metrics.registry import METRICS
from .._search.dataset import Dataset, Settings
from .._search.plan_maker import Workload
from .._search.query_batch import Options, QueryBatch
from ._checkpoint import Arrays, Checkpoint
from ._grid import Grid, plan_grid
from ._mixed import CATEGORY
from ._readers import compute as pc
from ._rows import Rows, row_ids


class Job(NamedTuple):
    """All that a worker must know of a job. It pickles small, since the rows stay in files."""

    checkpoint: Checkpoint
    reference: Rows
    queries: Rows
    skips_own_row: bool  # The queries are the reference's own rows.
    settings: Settings
    memory: int
    workers: int | None
    device: str | None  # It is kept out of `settings`, as only the workers need have it.
    schema: list[Column] | None = None  # of the staged features

    @property
    def n_eligible(self) -> int:
        return self.reference.count - self.skips_own_row

    @property
    def has_groups(self) -> bool:
        """Whether each query gets only the rows of its own group, which may be few or none."""
        return "by" in self.reference.tag_types

    def grid(self, capacity: int | None) -> Grid:
        metric = str(self.settings.metric)
        return plan_grid(self.reference, self.queries, metric, capacity, self.memory)


class ReferenceBlock:
    """A block of the reference in memory, planned for `n_queries` searches of k neighbours."""

    def __init__(self, job: Job, rows: range, k: int, n_queries: int) -> None:
        self.rows, self._job = rows, job
        self._distinct: dict[str, pa.Array] = {}  # The block's values of some tags.
        with job.reference.locating_errors(rows):
            values = self._values(job.reference, rows)
            described = Table(values, schema=job.schema) if job.schema else None
            self._dataset = Dataset(values, job.settings, workers=job.workers, saved_as=described)
        self._dataset.use_device(job.device)
        # One tile might not repay sending the rows to a card, so all of them are weighed together.
        self._dataset.plan_for(self._dataset.plan, Workload(n_queries, k, None, job.workers), None)

    def can_drop_own_rows(self, query_rows: range) -> bool:
        """Whether some queries' own rows are here, and may be found first and dropped afterwards.

        That is up to 1.5 times as fast as skipping them. But SciPy's metrics may give NaN for a row
        and itself, so they must skip.
        """
        return self._holds_own_rows(query_rows) and self._job.settings.metric in METRICS

    def query_batch(self, query_rows: range, skip_own_rows: bool = True) -> QueryBatch:
        job = self._job
        options = self._options(query_rows, skip_own_rows and self._holds_own_rows(query_rows))
        with job.queries.locating_errors(query_rows):
            values = self._values(job.queries, query_rows)
            return QueryBatch(self._dataset, Table(values) if job.schema else values, options)

    def _holds_own_rows(self, query_rows: range) -> bool:
        overlap = query_rows.start < self.rows.stop and self.rows.start < query_rows.stop
        return self._job.skips_own_row and overlap

    def _options(self, query_rows: range, skips_own_rows: bool) -> Options:
        """Say which of this block's rows each query may be given.

        A query skips its own row as a group of one, since equal queries can then share a count of
        their ties. If the job has groups of its own, that takes `exclude` instead.
        """
        job = self._job
        own = row_ids(query_rows) - self.rows.start
        is_here = (own >= 0) & (own < len(self.rows))
        if job.has_groups:
            return Options(
                groups=self._groups,
                query_groups=self._codes("by", job.queries, query_rows),
                same_group=True,
                exclude=np.split(own[is_here], is_here.cumsum()[:-1]) if skips_own_rows else None,
                workers=job.workers,
            )
        if skips_own_rows:
            own[~is_here] = len(self.rows)  # a group that has no row
            return Options(groups=np.arange(len(self.rows)), query_groups=own, workers=job.workers)
        return Options(workers=job.workers)

    @cached_property
    def _groups(self) -> np.ndarray:
        return self._codes("by", self._job.reference, self.rows)

    def _values(self, source: Rows, rows: range) -> Any:
        """Return some features, with this block's codes for any categories among them."""
        values = source.values(rows)
        for tag in source.tag_types:
            if tag.startswith(CATEGORY):
                values[:, int(tag.removeprefix(CATEGORY))] = self._codes(tag, source, rows)
        return values

    def _codes(self, tag: str, source: Rows, rows: range) -> np.ndarray:
        """Factorize a tag. All values that this block lacks share one code, and a gap is NaN."""
        if tag not in self._distinct:
            self._distinct[tag] = self._job.reference.tags(tag, row_ids(self.rows)).unique()
        values, distinct = source.tags(tag, row_ids(rows)), self._distinct[tag]
        codes = pc.if_else(
            values.is_null(), None, pc.index_in(values, distinct).fill_null(len(distinct))
        )
        return np.asarray(codes.to_numpy(zero_copy_only=False))

    @contextmanager
    def locating_pairs(self, query_rows: range) -> Iterator[None]:
        """Say where a tile starts, in an error that counts a query and a row within it."""
        try:
            yield
        except ValueError as error:
            origin = f"query {query_rows.start} and row {self.rows.start}"
            raise ValueError(f"{error} (counting from {origin})") from None

    @cached_property
    def label_codes(self) -> np.ndarray:
        return self._job.reference.label_codes(row_ids(self.rows))


@dataclass(frozen=True)
class Pass(ABC):
    """One reading of the whole reference for every query.

    A subclass says what to find in a tile, and how two findings merge. All progress is in the
    checkpoint, so any process may take the next step of any chain of the grid. A step may also
    run twice, as it does when a cluster has lost touch with a worker.
    """

    title: ClassVar[str]
    job: Job
    grid: Grid
    k: int

    @abstractmethod
    def search(self, block: ReferenceBlock, query_block: int) -> Arrays: ...

    @abstractmethod
    def merge(self, earlier: Arrays, later: Arrays) -> Arrays:
        """Merge the findings for the same queries in earlier and in later reference rows."""

    def tiles_done(self, query_block: int, span: int) -> int:
        checkpoint, name = self.job.checkpoint, self._name(query_block, span)
        return int(checkpoint.load(name, "tiles")["tiles"]) if checkpoint.has(name) else 0

    def advance(self, span: int, step: int, query_blocks: list[int]) -> Iterator[int]:
        """Take chains through the span's block number `step`, yielding 1 after each."""
        grid, checkpoint = self.grid, self.job.checkpoint
        n_queries = sum(len(grid.queries[query_block]) for query_block in query_blocks)
        block = ReferenceBlock(self.job, grid.reference[grid.spans[span][step]], self.k, n_queries)
        for query_block in query_blocks:
            name = self._name(query_block, span)
            saved = checkpoint.load(name) if checkpoint.has(name) else {}
            if saved.get("tiles", 0) == step:
                found = self.search(block, query_block)
                merged = self.merge(saved, found) if step else found
                checkpoint.save(name, {**merged, "tiles": np.array(step + 1)})
            yield 1

    def result(self, query_block: int) -> Arrays:
        """Merge the finished chains of a block of queries."""

        def finished(span: int) -> Arrays:
            saved = self.job.checkpoint.load(self._name(query_block, span))
            if saved["tiles"] != len(self.grid.spans[span]):
                raise RuntimeError("another run is working on the same blocks; run the job again")
            return saved

        return reduce(self.merge, map(finished, range(self.grid.spans.parts)))

    def _name(self, query_block: int, span: int) -> str:
        return f"{self.title}-{query_block}-{span}"


@dataclass(frozen=True)
class NearestPass(Pass):
    """Finds each query's `keys` and `row_ids`, as `QueryBatch.nearest` would in one block."""

    title = "nearest"
    capacity: int
    tolerance: float

    def search(self, block: ReferenceBlock, query_block: int) -> Arrays:
        queries = self.grid.queries[query_block]
        spare = int(block.can_drop_own_rows(queries))  # a slot for the query's own row
        batch = block.query_batch(queries, skip_own_rows=not spare)
        with block.locating_pairs(queries):
            keys, ids = batch.nearest(self.k + spare, self.capacity + spare, self.tolerance)
        if block.rows.start:
            np.add(ids, block.rows.start, out=ids, where=ids >= 0)
        if spare:
            kept = ids != row_ids(queries)[:, np.newaxis]
            kept[kept.all(axis=1), -1] = False  # A query that missed itself gives up its last.
            keys, ids = (found[kept].reshape(-1, self.capacity) for found in (keys, ids))
        return {"keys": keys, "row_ids": ids}

    def merge(self, earlier: Arrays, later: Arrays) -> Arrays:
        keys, ids = (np.hstack((earlier[name], later[name])) for name in ("keys", "row_ids"))
        # Ties go to the earlier row. Unused slots sort last, as NaN, behind real rows at infinity.
        order = np.argsort(np.where(ids < 0, np.nan, keys), kind="stable")[:, : self.capacity]
        order += np.arange(0, keys.size, keys.shape[1])[:, np.newaxis]
        return {"keys": keys.take(order), "row_ids": ids.take(order)}
