"""A batch of queries against a dataset, and the forms in which its neighbours can be had."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._data.arguments import check_radius, check_workers
from .._data.results import RadiusNeighbors
from .._data.table import Array, Floats, Ints
from .._util.memory import PAIR_BYTES, check_result_size, total_memory
from .._util.threads import parallel_for, run_blocks, threads_for
from .dataset import Dataset
from .runner import SearchRunner
from .selector import RowSelector

SIZE_SAMPLE = 16  # queries that show whether a search by radius would fit in memory
FEWEST_TO_SAMPLE = 1024  # queries; with fewer, the search itself finds out soon enough
MOVE_COST = 2  # of copying one neighbour into the result, in rough nanoseconds


class Options(NamedTuple):
    """The keywords that every search takes, as the user gave them."""

    mask: Any = None
    groups: Any = None
    query_groups: Any = None
    workers: int | None = None
    progress: bool = False
    same_group: bool = False
    exclude: Any = None


class QueryBatch:
    """Checked queries and their row selector, for a front end to search as often as it needs.

    It sees the dataset's rows as they were when it was made. It works in keys, for which smaller is
    always nearer, so a similarity is negated. With `queries` None, the rows are the queries, and
    each skips itself. A result covers every query, or just those in `query_ids`.
    """

    def __init__(self, dataset: Dataset, queries: Any, options: Options) -> None:
        mask, groups, query_groups, workers, progress, same_group, exclude = options
        self.dataset, seen, workers = dataset, dataset.plan, check_workers(workers)
        self.workers = 1 if dataset.definition.holds_gil else workers
        matrix, self.is_bare_row = seen.data, False
        if queries is not None:
            table, matrix = dataset.read_queries(queries, workers)
            self.is_bare_row = table.is_bare_row
        self.queries: Array = matrix.array
        self.n_rows, self.n_queries = len(seen.data.array), len(self.queries)
        self.selector = selector = RowSelector(
            seen.data,
            self.n_queries,
            queries is None,
            mask,
            groups,
            query_groups,
            same_group,
            exclude,
        )
        is_partial = selector.mask is not None or selector.same_group
        if is_partial or not (self.n_queries and selector.has_eligible(1)):
            # No searcher will read every row, so none would finish a deferred check.
            dataset.metric.check_all(seen.data, partial(parallel_for, workers=workers))
        self._runner = SearchRunner(dataset, seen, matrix, selector, self.workers, progress)

    @property
    def n_eligible(self) -> int:
        return self.selector.n_eligible

    def nearest(
        self,
        k: int,
        capacity: int | None = None,
        tolerance: float = 0,
        query_ids: Ints | None = None,
    ) -> tuple[Floats, Ints]:
        """Keys and row ids: the first `capacity` whose key is within `tolerance` of the k-th.

        Unused slots hold infinity and -1.
        """
        shape = self._count(query_ids), capacity or k
        check_result_size(shape[0] * shape[1])
        keys, row_ids = np.empty(shape), np.empty(shape, np.int64)
        prepared = self._runner.prepare(k, query_ids, capacity=shape[1], tolerance=tolerance)
        self._runner.run(prepared, partial(prepared.search.fill, keys, row_ids))
        return keys, row_ids

    def stream(
        self,
        k: int,
        capacity: int,
        tolerance: float,
        step: int,
        consume: Callable[[Ints, Floats, Ints], None],
    ) -> None:
        """Like `nearest`, but in little memory.

        `consume` gets the query ids, keys and row ids of about `step` queries at a time, and may be
        called from any thread.
        """
        prepared = self._runner.prepare(k, None, capacity=capacity, tolerance=tolerance)
        search, first_plan = prepared.search, self._runner.plan
        is_done = np.zeros(self.n_queries, bool)

        def answer(start: int, stop: int) -> None:
            size = max(step, search.batch)
            for first in range(start, stop, size):
                ids, keys, row_ids = search.take(first, min(first + size, stop))
                if self._runner.plan is not first_plan:  # The search has started again.
                    is_new = ~is_done[ids]
                    ids, keys, row_ids = ids[is_new], keys[is_new], row_ids[is_new]
                if len(ids):
                    is_done[ids] = True
                    consume(ids, keys, row_ids)

        self._runner.run(prepared, answer)

    def within(
        self,
        radius: ArrayLike,
        *,
        k: int | None = None,
        query_ids: Ints | None = None,
        max_total: int | None = None,
        ordered: bool = True,
    ) -> RadiusNeighbors:
        """Rows with a key up to `radius`; MemoryError if there are over `max_total` in all."""
        count = self._count(query_ids)
        radii = check_radius(radius, count)
        k = None if k is None or k >= self.selector.n_kept else k
        if max_total is None:
            max_total = total_memory() // (4 * PAIR_BYTES)  # blocks grow, and are then copied
            if count * (k or self.selector.n_kept) > max_total and count > FEWEST_TO_SAMPLE:
                self._check_size_by_sample(radii, k, query_ids, max_total)
        prepared = self._runner.prepare(
            k, query_ids, radii=radii, most_found=max_total, ordered=ordered
        )
        blocks = self._runner.run(prepared, prepared.search.gather)
        offsets = np.zeros(count + 1, np.int64)
        for block in blocks:
            offsets[1:][block.positions] = block.counts
        total = int(np.cumsum(offsets, out=offsets)[-1])
        if total > max_total:
            raise MemoryError(f"{total:,} neighbours are within this radius: too many to hold")
        keys, row_ids = np.empty(total), np.empty(total, np.int64)
        n_threads = threads_for(MOVE_COST * total, self.workers)
        run_blocks(lambda block: block.move_to(offsets, keys, row_ids), blocks, n_threads)
        return RadiusNeighbors(keys, row_ids, offsets)

    def count_within(self, radii: Floats) -> Ints:
        """How many rows have a key up to each query's radius."""
        counts = np.empty(self.n_queries, np.int64)
        prepared = self._runner.prepare(
            None, None, on_cpu=True, radii=radii, ordered=False, is_counting=True
        )
        self._runner.run(prepared, partial(prepared.search.count, counts))
        return counts

    def _check_size_by_sample(
        self, radii: Floats, k: int | None, query_ids: Ints | None, max_total: int
    ) -> None:
        """Fail at once if a sample shows that half the queries alone would fill the memory."""
        positions = np.linspace(0, len(radii) - 1, SIZE_SAMPLE).astype(np.int64)
        sample = positions if query_ids is None else query_ids[positions]
        prepared = self._runner.prepare(
            k, sample, radii=radii[positions], most_found=max_total, ordered=False
        )
        counts = np.sort(prepared.search.gather(0, SIZE_SAMPLE).counts)
        check_result_size(int(counts[SIZE_SAMPLE // 4]) * len(radii) / 2)

    def _count(self, query_ids: Ints | None) -> int:
        return self.n_queries if query_ids is None else len(query_ids)
