"""A batch of queries against a dataset, and the gate between the direct and the threaded route."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._data.arguments import check_integer, check_radius, check_workers
from .._data.results import Neighbors, RadiusNeighbors, negate
from .._data.table import Array, Floats, Ints
from .._kernel import kernel
from .._util.memory import PAIR_BYTES, check_result_size, total_memory
from .._util.progress import progress_bar
from .._util.threads import parallel_for, run_blocks, threads_for
from .dataset import TYPICAL_K, Dataset, Workload
from .grouped import grouped_plan
from .review import PlanReview, Replanned
from .selector import RowSelector
from .self_search import paired_plan
from .threaded import Result, run_search

FEWEST_TO_SORT = 1024  # queries, for the order in which they are searched to matter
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


def nearest(dataset: Dataset, queries: Any, k: Any, options: Options) -> Neighbors:
    """Each query's k nearest rows.

    This is the gate. A small search with no options takes the direct route, unless a new plan is
    due. If the kernel declines it, the arguments are checked and it takes the threaded route.
    """
    mask, groups, query_groups, workers, progress, same_group, exclude = options
    if workers is not None:
        check_workers(workers)
    found = None
    is_plain = mask is groups is query_groups is exclude is None and same_group is progress is False
    if is_plain and dataset.allows_direct and dataset.n_queries < dataset.most_queries:
        found = dataset.plan.search_directly(queries, k)
    if found:
        dataset.n_queries += found[1].size // k
    else:
        k, batch = check_integer(k, "k"), QueryBatch(dataset, queries, options)
        if not batch.selector.has_eligible(k):
            raise ValueError(
                f"k is {k}, but a query has only {batch.n_eligible} eligible rows; "
                "Index.query_radius(queries, inf, k=k) returns as many as there are"
            )
        keys, row_ids = batch.nearest(k)
        found = (keys[0], row_ids[0]) if batch.is_bare_row else (keys, row_ids)
    if dataset.definition.is_similarity:
        negate(found[0])
    return tuple.__new__(Neighbors, found)  # a third of the cost of calling the class


class QueryBatch:
    """Checked queries and their row selector, for a front end to search as often as it needs.

    It sees the dataset's rows as they were when it was made. It works in keys, for which smaller is
    always nearer, so a similarity is negated. With `queries` None, the rows are the queries, and
    each skips itself. A result covers every query, or just those in `query_ids`.
    """

    def __init__(self, dataset: Dataset, queries: Any, options: Options) -> None:
        self.dataset, self._plan, self._is_planned = dataset, dataset.plan, False
        self._shows_progress, workers = options.progress, check_workers(options.workers)
        self.workers = 1 if dataset.definition.holds_gil else workers
        self._queries, self.is_bare_row = self._plan.data, False
        if queries is not None:
            table, self._queries = dataset.read_queries(queries, workers)
            self.is_bare_row = table.is_bare_row
        self.queries: Array = self._queries.array
        self.n_rows, self.n_queries = len(self._plan.data.array), len(self.queries)
        self.selector = selector = RowSelector(
            self._plan.data, self.n_queries, queries is None, *options[:3], *options[5:]
        )
        is_partial = selector.mask is not None or selector.same_group
        if is_partial or not (self.n_queries and selector.has_eligible(1)):
            # No searcher will read every row, so none would finish a deferred check.
            dataset.metric.check_all(self._plan.data, partial(parallel_for, workers=workers))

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
        search = self._search(k, query_ids)(capacity=shape[1], tolerance=tolerance)
        self._run(search, partial(search.fill, keys, row_ids), k, query_ids)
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
        search = self._search(k, None)(capacity=capacity, tolerance=tolerance)
        first_plan, is_done = self._plan, np.zeros(self.n_queries, bool)

        def answer(start: int, stop: int) -> None:
            size = max(step, search.batch)
            for first in range(start, stop, size):
                ids, keys, row_ids = search.take(first, min(first + size, stop))
                if self._plan is not first_plan:  # The search has started again.
                    is_new = ~is_done[ids]
                    ids, keys, row_ids = ids[is_new], keys[is_new], row_ids[is_new]
                if len(ids):
                    is_done[ids] = True
                    consume(ids, keys, row_ids)

        self._run(search, answer, k, None)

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
        search = self._search(k, query_ids)(radii=radii, most_found=max_total, ordered=ordered)
        blocks = self._run(search, search.gather, k, query_ids)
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
        search = self._search(None, None, on_cpu=True)(radii=radii, ordered=False, is_counting=True)
        self._run(search, partial(search.count, counts), None, None)
        return counts

    def _check_size_by_sample(
        self, radii: Floats, k: int | None, query_ids: Ints | None, max_total: int
    ) -> None:
        """Fail at once if a sample shows that half the queries alone would fill the memory."""
        positions = np.linspace(0, len(radii) - 1, SIZE_SAMPLE).astype(np.int64)
        sample = positions if query_ids is None else query_ids[positions]
        search = self._search(k, sample)(
            radii=radii[positions], most_found=max_total, ordered=False
        )
        counts = np.sort(search.gather(0, SIZE_SAMPLE).counts)
        check_result_size(int(counts[SIZE_SAMPLE // 4]) * len(radii) / 2)

    def _count(self, query_ids: Ints | None) -> int:
        return self.n_queries if query_ids is None else len(query_ids)

    def _search(
        self, k: int | None, query_ids: Ints | None, on_cpu: bool = False
    ) -> partial[kernel.Search]:
        """The kernel's Search, lacking only what it is to collect. The first call plans."""
        selector = self.selector
        if not (self.n_queries and selector.n_kept):
            self._plan = kernel.Plan(self._plan.metric, self._plan.data, ())
        elif not self._is_planned:
            queries = None if selector.skips_own_row else self._queries
            load = Workload(self.n_queries, k or TYPICAL_K, queries, self.workers)
            self._plan, self._is_planned = self._plan_for(load, on_cpu), True
        return partial(
            kernel.Search,
            self._plan,
            self._queries,
            k,
            query_ids=None if query_ids is None else np.ascontiguousarray(query_ids, np.int64),
            skips_own_row=selector.skips_own_row,
            mask=selector.mask,
            groups=selector.groups,
            query_groups=selector.query_groups,
            same_group=selector.same_group,
            exclusions=selector.exclusions,
        )

    def _plan_for(self, load: Workload, on_cpu: bool) -> kernel.Plan:
        dataset, selector = self.dataset, self.selector
        if selector.same_group:
            return grouped_plan(dataset, self._plan, load, selector)
        if on_cpu or not (dataset.offload and selector.is_plain):
            return dataset.plan_on_cpu(self._plan, load, selector.mask)
        selector.mask = selector.kept  # The card takes removed rows for masked ones.
        return dataset.plan_for(self._plan, load, selector.mask)

    def _run(
        self,
        search: kernel.Search,
        answer: Callable[[int, int], Result],
        k: int | None,
        query_ids: Ints | None,
    ) -> list[Result]:
        """Run a search, and start it again under a better plan if its own turns out to fail."""
        count = self._count(query_ids)
        has_choice = self.dataset.has_choice and not self.selector.same_group
        if k and count > 1 and self._plan.searchers and has_choice:
            queries = None if self.selector.skips_own_row else self._queries
            load = Workload(count, k, queries, self.workers)
            PlanReview(self.dataset, self._plan, load, self.selector.mask).watch(search)
        try:
            return self._run_plan(search, answer, k, query_ids)
        except Replanned as replanned:
            self._plan = replanned.plan
        finally:
            search.watch(math.inf, None)  # The review refers to the search.
        search.restart(self._plan)
        return self._run_plan(search, answer, k, query_ids)

    def _run_plan(
        self,
        search: kernel.Search,
        answer: Callable[[int, int], Result],
        k: int | None,
        query_ids: Ints | None,
    ) -> list[Result]:
        plan, count = self._plan, self._count(query_ids)
        if plan.searchers and count == self.n_rows:
            plan = paired_plan(plan, search, self.workers, self._shows_progress)
            if plan is not self._plan:
                search.restart(plan)
        if plan.searchers and count >= FEWEST_TO_SORT and not search.scatters_queries:
            threads = partial(parallel_for, workers=self.workers)
            order = plan.searchers[0].query_order(plan.metric, self._queries, query_ids, threads)
            if order is not None:
                search.visit_in(order)
        shape = count, min(k or TYPICAL_K, self.selector.n_kept)
        with progress_bar(count, self._shows_progress and query_ids is None) as report:
            return run_search(plan, search, answer, shape, self.workers, report)
