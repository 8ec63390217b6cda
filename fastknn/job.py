"""One batch of checked queries against an index, cut into blocks for the threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from . import inputs, plan
from .extras import require
from .filters import Filters
from .inputs import Array
from .memory import PAIR_BYTES, check_result_size, total_memory
from .methods import Site
from .results import RadiusNeighbors
from .threads import cut, default_workers, run_blocks, spread, threads_for

if TYPE_CHECKING:
    from .index import Index

Report = Callable[[int], None] | None  # told how many more queries are done
Consume = Callable[[Array, Array, Array], None]

COST_PER_NEIGHBOR = 15
FEWEST_TO_SORT = 1024  # queries, for which the order of visiting a tree matters


class Job:
    """Works in keys, for which smaller is always nearer: a similarity is negated.

    A result has a line for each query, or for each query number in `subset`.
    """

    def __init__(
        self,
        index: "Index",
        queries: Any,
        filters: tuple[Any, Any, Any],
        workers: int | None,
        progress: bool,
    ) -> None:
        space, engine = index._space, index._engine
        self.index, self._kernel, self._engine = index, space.kernel, engine
        self.sign, self.tie_power = space.sign, space.tie_power
        workers = inputs.check_workers(workers)
        self._workers, self._progress = workers, progress
        if space.pairwise and space.pairwise.holds_gil:
            self._workers = 1
        self._queries, self.single = engine.data, False
        if queries is not None:
            self._queries, table = space.rows(queries, workers)
            self.single = table.single
        self.queries: Array = self._queries.array
        self.n_queries = len(self.queries)
        self.filters = Filters(len(engine.data.array), self.n_queries, queries is None, *filters)
        self.n_eligible = self.filters.n_eligible
        self._is_planned = False
        if self.filters.mask is not None or not (self.n_queries and self.n_eligible):
            space.check(workers)  # as no finder will read every row

    @property
    def workers(self) -> int:
        return self._workers or default_workers()

    def nearest(
        self,
        k: int,
        *,
        capacity: int | None = None,
        tolerance: float = 0.0,
        subset: Array | None = None,
    ) -> tuple[Array, Array]:
        """Keys and rows: the first `capacity` whose key is within `tolerance` of the k-th.

        Unused slots hold infinity and -1.
        """
        shape = self._count(subset), capacity or k
        check_result_size(shape[0] * shape[1])
        keys, rows = np.empty(shape), np.empty(shape, np.int64)
        search = self._search(k, subset, capacity=shape[1], tolerance=tolerance)
        with self._progress_bar() if self._progress and subset is None else nullcontext() as report:
            self._run(search, lambda *block: search.fill(keys, rows, *block), k, subset, report)
        return keys, rows

    def stream(
        self, k: int, capacity: int, tolerance: float, most_lines: int, consume: Consume
    ) -> None:
        """Like `nearest`, but pass runs of query numbers, keys and rows on, from any thread."""
        search = self._search(k, None, capacity=capacity, tolerance=tolerance)
        step = max(most_lines, search.batch)

        def answer(start: int, stop: int) -> None:
            for first in range(start, stop, step):
                consume(*search.take(first, min(first + step, stop)))

        with self._progress_bar() if self._progress else nullcontext() as report:
            self._run(search, answer, k, None, report)

    def within(
        self,
        radius: Any,
        *,
        k: int | None = None,
        subset: Array | None = None,
        max_total: int | None = None,
        ordered: bool = True,
    ) -> RadiusNeighbors:
        """Rows with a key up to `radius`; MemoryError if there are over `max_total` in all."""
        n_lines = self._count(subset)
        radii = inputs.check_radius(radius, n_lines)
        k = None if k is None or k >= self.filters.n_kept else k
        if max_total is None:
            max_total = total_memory() // (4 * PAIR_BYTES)  # blocks grow, and are then copied
            if n_lines * (k or self.filters.n_kept) > max_total and n_lines > 1024:
                self._refuse_hopeless(radii, k, subset, max_total)
        search = self._search(k, subset, radii=radii, most_found=max_total, ordered=ordered)
        with self._progress_bar() if self._progress and subset is None else nullcontext() as report:
            blocks = self._run(search, search.gather, k, subset, report)
        offsets = np.zeros(n_lines + 1, np.int64)
        for block in blocks:
            offsets[1:][block.lines] = block.counts
        total = int(np.cumsum(offsets, out=offsets)[-1])
        if total > max_total:
            raise MemoryError(f"{total:,} neighbours are within this radius: too many to hold")
        keys, rows = np.empty(total), np.empty(total, np.int64)
        n_threads = threads_for(2 * total, self._workers)
        run_blocks(lambda block: block.move_to(offsets, keys, rows), blocks, n_threads)
        return RadiusNeighbors(keys, rows, offsets)

    def _refuse_hopeless(
        self, radii: Array, k: int | None, subset: Array | None, max_total: int
    ) -> None:
        """Fail at once if a sample shows that half the queries alone would fill the memory."""
        lines = np.linspace(0, len(radii) - 1, 16).astype(np.int64)
        sample = lines if subset is None else subset[lines]
        search = self._search(k, sample, radii=radii[lines], most_found=max_total, ordered=False)
        counts = np.sort(search.gather(0, len(lines)).counts)
        check_result_size(int(counts[len(lines) // 4]) * len(radii) / 2)

    def _count(self, subset: Array | None) -> int:
        return self.n_queries if subset is None else len(subset)

    def _search(self, k: int | None, subset: Array | None, **options: Any) -> Any:
        if not self._is_planned:
            queries = None if self.filters.skips_own_row else self._queries
            load = plan.Load(self.n_queries, k or plan.TYPICAL_K, queries)
            self._engine = self._planned_engine(load)
            self._is_planned = True
        if subset is not None:
            subset = np.ascontiguousarray(subset, np.int64)
        filters = self.filters
        return self._kernel.Search(
            self._engine,
            self._queries,
            k,
            subset=subset,
            skips_own_row=filters.skips_own_row,
            mask=filters.mask,
            groups=filters.groups,
            query_groups=filters.query_groups,
            **options,
        )

    def _planned_engine(self, load: plan.Load) -> Any:
        """The index's own engine, or one for just the rows that the mask keeps if that pays."""
        index, engine, mask = self.index, self._engine, self.filters.mask
        metric = index._space.metric
        if not (load.n_queries and self.filters.n_kept):
            return self._kernel.Engine(metric, engine.data, ())
        if mask is None or (engine.finders and not self._mask_repays(load)):
            latest = index.expect(load.n_queries, load.k, self._workers, load.queries)
            if latest.data is engine.data:
                return latest
            if engine.finders:  # rows have been added meanwhile, which this job must not see
                return engine
        rows = np.arange(self.filters.n_kept) if mask is None else np.flatnonzero(mask)
        site = Site(index._space, engine.data, rows.astype(np.int32), self._workers)
        return self._kernel.Engine(metric, engine.data, [plan.build(site, index._algorithm, load)])

    def _mask_repays(self, load: plan.Load) -> bool:
        engine, n_kept = self._engine, self.filters.n_kept
        if self.index._space.pairwise:
            return True  # and a callable is never shown a masked row
        n_rows = len(engine.data.array)
        # Among fewer rows the neighbours lie further out, and more masked rows pass the filter.
        as_it_is = engine.query_cost + 10 * min(load.k * (n_rows / n_kept - 1), n_rows)
        site = Site(self.index._space, engine.data, engine.finders[0].rows, self._workers)
        afresh = plan.least_cost(site, n_kept, self.index._algorithm, load)
        return bool(afresh < load.n_queries * as_it_is)

    def _run(
        self,
        search: Any,
        answer: Callable[[int, int], Any],
        k: int | None,
        subset: Array | None,
        report: Report,
    ) -> list[Any]:
        """Call `answer(start, stop)` on blocks that cover the lines."""
        n_lines, n_neighbors = self._count(subset), min(k or plan.TYPICAL_K, self.filters.n_kept)
        cost = n_lines * (self._engine.query_cost + COST_PER_NEIGHBOR * n_neighbors)
        cost += self._engine.batch_cost
        n_threads = threads_for(cost, self._workers)
        if n_threads > 1 and self._should_split_rows(n_lines, n_threads, n_neighbors):
            parts = run_blocks(
                lambda part: search.gather(0, n_lines, part, n_threads),
                range(n_threads),
                n_threads,
                search.cancel,
            )
            search.merge_from(parts)
            n_threads, cost = 1, 0
        elif n_lines >= FEWEST_TO_SORT:
            search.visit_in(self._tree_order(subset))

        def answer_block(block: tuple[int, int]) -> Any:
            result = answer(*block)
            if report:
                report(block[1] - block[0])
            return result

        blocks = cut(n_lines, cost, n_threads, search.batch)
        return run_blocks(answer_block, blocks, n_threads, search.cancel)

    def _should_split_rows(self, n_lines: int, n_threads: int, n_neighbors: int) -> bool:
        """Threads with few queries each would all read every row, and wait on memory."""
        engine = self._engine
        if not (engine.finders and engine.finders[0].divisible):
            return False
        # Every thread then has every query's fixed costs, but only its share of a batch's.
        repeated = n_threads * n_lines * (400 + 120 * n_neighbors)
        if n_lines <= engine.batch and repeated < engine.batch_cost:
            return True
        is_cheap_to_merge = engine.query_cost > n_threads * (10_000 + 500 * n_neighbors)
        return bool(n_lines < n_threads * (engine.batch // 4 if is_cheap_to_merge else 1))

    def _tree_order(self, subset: Array | None) -> Array | None:
        """In a tree, neighbouring queries in turn find their nodes and rows still in the cache."""
        tree = next(iter(self._engine.finders), None)
        if not isinstance(tree, self._kernel.Tree) or self.n_queries >= 2**31:
            return None
        if self.filters.skips_own_row and subset is None and tree.n_rows == self.n_queries:
            return np.asarray(tree.rows, np.int64)
        numbers = np.arange(self.n_queries, dtype=np.int32) if subset is None else subset
        order = tree.order_of(
            self._engine.metric,
            self._queries,
            np.ascontiguousarray(numbers, np.int32),
            partial(spread, workers=self._workers),
        )
        return np.asarray(order, np.int64)

    @contextmanager
    def _progress_bar(self) -> Iterator[Report]:
        tqdm = require("tqdm", "batch").tqdm
        with tqdm(total=self.n_queries, unit=" queries", disable=None) as bar:

            def report(count: int) -> None:
                with bar.get_lock():
                    bar.update(count)

            yield report
