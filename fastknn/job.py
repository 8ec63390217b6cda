"""One batch of checked queries against an index, cut into blocks for the threads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import inputs, plan
from .extras import require
from .inputs import Array
from .memory import PAIR_BYTES, check_result_size, total_memory
from .results import RadiusNeighbors
from .space import Space
from .threads import cut, default_workers, run_blocks, spread, threads_for

COST_PER_NEIGHBOR = 30
FEWEST_TO_SORT = 2048  # queries, for which the order of visiting a tree matters


class Job:
    """Works in keys, for which smaller is always nearer: a similarity is negated."""

    def __init__(
        self, index: Any, space: Space, engine: Any, algorithm: str, queries: Any, name: str, *,
        mask: Any, groups: Any, query_groups: Any, workers: int | None, progress: bool,
    ) -> None:  # fmt: skip
        self.index = index
        self._space, self._engine, self._algorithm = space, engine, algorithm
        self._workers, self._progress = inputs.check_workers(workers), progress
        self.leaves_self_out = queries is None
        self.sign, self.tie_power = space.sign, space.tie_power
        if queries is None:
            self._queries, self.single = engine.data, False
        else:
            table = space.rows(queries, name, workers)
            self._queries, self.single = space.kernel.Rows(table.array), table.single
        self.queries: Array = self._queries.array
        self.n_queries = len(self.queries)
        if space.pairwise and space.pairwise.holds_gil:
            self._workers = 1
        self._set_filters(mask, groups, query_groups)

    @property
    def workers(self) -> int:
        return self._workers or default_workers()

    def _set_filters(self, mask: Any, groups: Any, query_groups: Any) -> None:
        n_rows = len(self._engine.data.array)
        self.mask = mask = None if mask is None else inputs.check_mask(mask, n_rows)
        self._n_kept = n_rows if mask is None else int(np.count_nonzero(mask))
        self._filters: dict[str, Any] = {"skips_own_row": self.leaves_self_out, "mask": mask}
        self.groups: Array | None = None
        self.query_groups: Array | None = None
        if groups is None:
            if query_groups is not None:
                raise ValueError("query_groups needs groups, one for each row of the data")
            self.n_eligible = max(0, self._n_kept - self.leaves_self_out)
            return
        if query_groups is None and not self.leaves_self_out:
            raise ValueError("groups needs query_groups, one for each query")
        of_rows, of_queries = inputs.group_codes(
            groups, groups if query_groups is None else query_groups, n_rows, self.n_queries
        )
        self.groups, self.query_groups = of_rows, of_queries
        self._filters.update(groups=of_rows, query_groups=of_queries)
        kept = of_rows if mask is None else of_rows[mask]
        skipped = np.bincount(kept, minlength=of_queries.max(initial=0) + 1)[of_queries]
        if self.leaves_self_out:
            skipped += (of_rows != of_queries) & (True if mask is None else mask)
        self.n_eligible = self._n_kept - int(skipped.max(initial=0))

    def nearest(
        self, k: int, *, capacity: int | None = None, tolerance: float = 0.0,
        subset: Array | None = None,
    ) -> tuple[Array, Array]:  # fmt: skip
        """Keys and rows: the first `capacity` whose key is within `tolerance` of the k-th.

        There is a line for each query, or each in `subset`. Unused slots hold infinity and -1.
        """
        n_lines, width = self._count(subset), capacity or k
        check_result_size(n_lines * width)
        keys, rows = np.empty((n_lines, width)), np.empty((n_lines, width), np.int64)
        self._run(
            lambda search, start, stop: search.fill(keys, rows, start, stop),
            k, subset, capacity=width, tolerance=tolerance,
        )  # fmt: skip
        return keys, rows

    def within(
        self, radius: Any, *, k: int | None = None, subset: Array | None = None,
        max_total: int | None = None,
    ) -> RadiusNeighbors:  # fmt: skip
        """Rows with a key up to `radius`; MemoryError if there are over `max_total` in all."""
        n_lines = self._count(subset)
        radii = inputs.check_radius(radius, n_lines)
        k = None if k is None or k >= self._n_kept else k
        if max_total is None:
            max_total = total_memory() // (4 * PAIR_BYTES)  # blocks grow, and are then copied
            if n_lines * (k or self._n_kept) > max_total and n_lines > 1024:
                self._refuse_hopeless(radii, k, subset)
        blocks = self._run(
            lambda search, start, stop: search.gather(start, stop),
            k, subset, radii=radii, most_found=max_total,
        )  # fmt: skip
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

    def _refuse_hopeless(self, radii: Array, k: int | None, subset: Array | None) -> None:
        """Fail at once if a sample shows that half the queries alone would fill the memory."""
        lines = np.linspace(0, len(radii) - 1, 16).astype(np.int64)
        search = self._space.kernel.Search(
            self._engine, self._queries, k, radii=radii[lines], trial=True,
            subset=lines if subset is None else subset[lines], **self._filters,
        )  # fmt: skip
        counts = np.sort([search.gather(line, line + 1).counts[0] for line in range(len(lines))])
        check_result_size(int(counts[len(lines) // 4]) * len(radii) / 2)

    def _count(self, subset: Array | None) -> int:
        return self.n_queries if subset is None else len(subset)

    def _run(
        self, answer: Callable[[Any, int, int], Any], k: int | None, subset: Array | None,
        **options: Any,
    ) -> list[Any]:  # fmt: skip
        """Call `answer(search, start, stop)` on blocks that cover the lines."""
        n_lines = self._count(subset)
        if subset is not None:
            subset = np.ascontiguousarray(subset, np.int64)
        engine = self._engine_for(plan.Load(n_lines, k or 10))
        search = self._space.kernel.Search(
            engine, self._queries, k, subset=subset, **options, **self._filters
        )
        cost = n_lines * (engine.query_cost + COST_PER_NEIGHBOR * min(k or 10, self._n_kept))
        n_threads = threads_for(cost, self._workers)
        largest = engine.finders[0] if engine.finders else None
        if n_threads > 1 and self._should_split_rows(engine, n_lines, n_threads, k):
            parts = run_blocks(
                lambda part: search.gather(0, n_lines, part, n_threads),
                range(n_threads), n_threads, search.cancel,
            )  # fmt: skip
            search.merge_from(parts)
            n_threads = 1
        elif n_lines >= FEWEST_TO_SORT and isinstance(largest, self._space.kernel.Tree):
            search.visit_in(self._tree_order(largest, search, subset))
        blocks = cut(n_lines, cost, n_threads, search.batch)
        if not self._progress:
            return run_blocks(
                lambda block: answer(search, *block), blocks, n_threads, search.cancel
            )
        with require("tqdm", "batch").tqdm(total=n_lines, unit=" queries", disable=None) as bar:

            def answer_and_report(block: tuple[int, int]) -> Any:
                result = answer(search, *block)
                with bar.get_lock():
                    bar.update(block[1] - block[0])
                return result

            return run_blocks(answer_and_report, blocks, n_threads, search.cancel)

    def _should_split_rows(self, engine: Any, n_lines: int, n_threads: int, k: int | None) -> bool:
        """Threads with few queries each would all read every row, and wait on memory."""
        if not (engine.finders and engine.finders[0].divisible):
            return False
        merging = 4000 + 200 * (k or 10)
        return bool(
            n_lines < n_threads
            or (n_lines < n_threads * engine.batch // 4 and engine.query_cost > n_threads * merging)
        )

    def _tree_order(self, tree: Any, search: Any, subset: Array | None) -> Array:
        """Neighbouring queries in turn find their nodes and rows still in the cache."""
        if self.leaves_self_out and subset is None and tree.n_rows == self.n_queries:
            return np.asarray(tree.rows, np.int64)
        places = spread(
            lambda *block: tree.neighbourhoods(search, *block),
            self._count(subset),
            40,
            self._workers,
        )
        return np.argsort(np.concatenate(places), kind="stable")

    def _engine_for(self, load: plan.Load) -> Any:
        """The index's own engine, or one for just the rows that the mask keeps if that pays."""
        engine, space = self._engine, self._space
        if self.mask is None:
            return engine
        if not self._n_kept:
            return space.kernel.Engine(space.metric, engine.data, [])
        site = plan.Site(space, engine.data, self._workers)
        n_rows = len(self.mask)
        # Among fewer rows the neighbours lie further out, and more masked rows pass the filter.
        as_it_is = engine.query_cost + 10 * min(load.k * (n_rows / self._n_kept - 1), n_rows)
        afresh = plan.least_cost(site, self._n_kept, self._algorithm, load)
        if afresh >= load.n_queries * as_it_is and not space.pairwise:
            return engine
        kept = np.flatnonzero(self.mask).astype(np.int32)
        finder = plan.build(site, kept, self._algorithm, load)
        return space.kernel.Engine(space.metric, engine.data, [finder])
