"""A pass of the queries over the reference, tile by tile, saving after each tile."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from fastknn._metrics.registry import METRICS

from .work import ReferenceBlock, Work, numbers
from .workspace import Arrays


@dataclass(frozen=True)
class Sweep(ABC):
    """Subclasses say what to find in a tile and how two findings merge."""

    title: ClassVar[str]
    work: Work
    k: int

    @abstractmethod
    def search(self, block: ReferenceBlock, query_block: int) -> Arrays: ...

    @abstractmethod
    def merge(self, earlier: Arrays, later: Arrays) -> Arrays:
        """Merge the findings for the same queries in earlier and in later reference rows."""

    def tiles_done(self, query_block: int, span: int) -> int:
        workspace, name = self.work.workspace, self._name(query_block, span)
        return int(workspace.load(name, "tiles")["tiles"]) if workspace.has(name) else 0

    def advance(self, span: int, step: int, query_blocks: list[int]) -> Iterator[int]:
        """Take chains through the span's block number `step`, yielding 1 after each.

        It is safe to run twice, as a cluster does when it has lost touch with a worker.
        """
        work = self.work
        rows = work.grid.reference[work.grid.spans[span][step]]
        n_queries = sum(len(work.grid.queries[query_block]) for query_block in query_blocks)
        block = ReferenceBlock(work, rows, self.k, n_queries)
        for query_block in query_blocks:
            name = self._name(query_block, span)
            saved = work.workspace.load(name) if work.workspace.has(name) else {}
            if saved.get("tiles", 0) == step:
                found = self.search(block, query_block)
                merged = self.merge(saved, found) if step else found
                work.workspace.save(name, {**merged, "tiles": np.array(step + 1)})
            yield 1

    def result(self, query_block: int) -> Arrays:
        """Merge a block of queries' finished chains."""
        return reduce(self.merge, self._finished_chains(query_block))

    def _finished_chains(self, query_block: int) -> Iterator[Arrays]:
        spans = self.work.grid.spans
        for span in range(spans.parts):
            saved = self.work.workspace.load(self._name(query_block, span))
            if saved["tiles"] != len(spans[span]):
                raise RuntimeError("another run is working on the same blocks; run the job again")
            yield saved

    def _name(self, query_block: int, span: int) -> str:
        return f"{self.title}-{query_block}-{span}"


@dataclass(frozen=True)
class NearestSweep(Sweep):
    """Finds each query's nearest `keys` and `rows`, as `QueryBatch.nearest` would in one block."""

    title = "nearest"
    capacity: int
    tolerance: float

    def search(self, block: ReferenceBlock, query_block: int) -> Arrays:
        queries = self.work.grid.queries[query_block]
        # Finding one more neighbour and dropping the row itself is up to 1.5 times as fast as
        # skipping it. Only our own metrics allow that: SciPy may give NaN for a row and itself.
        spare = int(block.holds_own_rows(queries) and self.work.metric in METRICS)
        job = block.job(queries, skip_own_rows=not spare)
        try:
            keys, rows = job.nearest(
                self.k + spare, capacity=self.capacity + spare, tolerance=self.tolerance
            )
        except ValueError as error:
            origin = f"query {queries.start} and row {block.rows.start}"
            raise ValueError(f"{error} (counting from {origin})") from None
        if block.rows.start:
            np.add(rows, block.rows.start, out=rows, where=rows >= 0)
        if spare:
            kept = rows != numbers(queries)[:, np.newaxis]
            kept[kept.all(axis=1), -1] = False
            keys, rows = (table[kept].reshape(-1, self.capacity) for table in (keys, rows))
        return {"keys": keys, "rows": rows}

    def merge(self, earlier: Arrays, later: Arrays) -> Arrays:
        keys, rows = (np.hstack((earlier[name], later[name])) for name in ("keys", "rows"))
        # Ties go to the earlier row. Unused slots sort last, as NaN, behind real rows at infinity.
        order = np.argsort(np.where(rows < 0, np.nan, keys), kind="stable")[:, : self.capacity]
        order += np.arange(0, keys.size, keys.shape[1])[:, np.newaxis]
        return {"keys": keys.take(order), "rows": rows.take(order)}
