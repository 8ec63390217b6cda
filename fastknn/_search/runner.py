"""Planning and running the searches of one batch of queries."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._data.table import Ints
from .._kernel import kernel
from .._util.progress import progress_bar
from .._util.threads import parallel_for
from .dataset import Dataset
from .grouped import grouped_plan
from .plan_maker import TYPICAL_K, Workload
from .review import PlanReview, Replanned
from .selector import RowSelector
from .self_search import paired_plan
from .threaded import Result, run_search

FEWEST_TO_SORT = 1024  # queries, for the order in which they are searched to matter


class PreparedSearch(NamedTuple):
    search: kernel.Search
    k: int | None
    query_ids: Ints | None  # None for every query
    n_queries: int


class SearchRunner:
    """Holds the plan for a batch of queries, which is made for the first search that needs it.

    Until then `plan` is the dataset's as the batch saw it. Any later one is for the same rows.
    """

    def __init__(
        self,
        dataset: Dataset,
        seen: kernel.Plan,
        queries: kernel.Matrix,
        selector: RowSelector,
        workers: int | None,
        shows_progress: bool,
    ) -> None:
        self._dataset, self.plan, self._is_planned = dataset, seen, False
        self._queries, self._n_queries, self._selector = queries, len(queries.array), selector
        self._workers, self._shows_progress = workers, shows_progress

    def prepare(
        self, k: int | None, query_ids: Ints | None, on_cpu: bool = False, **wanted: Any
    ) -> PreparedSearch:
        """`wanted` are the keywords of the kernel's Search that say what it is to collect."""
        selector = self._selector
        if not (self._n_queries and selector.n_kept):
            self.plan = kernel.Plan(self.plan.metric, self.plan.data, ())
        elif not self._is_planned:
            load = self._workload(self._n_queries, k or TYPICAL_K)
            self.plan, self._is_planned = self._plan_for(load, on_cpu), True
        search = kernel.Search(
            self.plan,
            self._queries,
            k,
            query_ids=None if query_ids is None else np.ascontiguousarray(query_ids, np.int64),
            skips_own_row=selector.skips_own_row,
            mask=selector.mask,
            groups=selector.groups,
            query_groups=selector.query_groups,
            same_group=selector.same_group,
            exclusions=selector.exclusions,
            **wanted,
        )
        count = self._n_queries if query_ids is None else len(query_ids)
        return PreparedSearch(search, k, query_ids, count)

    def run(self, prepared: PreparedSearch, answer: Callable[[int, int], Result]) -> list[Result]:
        """Run a search, and start it again under a better plan if its own turns out to fail."""
        search, k, _, count = prepared
        has_choice = self._dataset.has_choice and not self._selector.same_group
        if k and count > 1 and self.plan.searchers and has_choice:
            load = self._workload(count, k)
            PlanReview(self._dataset, self.plan, load, self._selector.mask).watch(search)
        try:
            return self._run_once(prepared, answer)
        except Replanned as replanned:
            self.plan = replanned.plan
        finally:
            search.watch(math.inf, None)  # The review refers to the search.
        search.restart(self.plan)
        return self._run_once(prepared, answer)

    def _workload(self, n_queries: int, k: int) -> Workload:
        queries = None if self._selector.skips_own_row else self._queries
        return Workload(n_queries, k, queries, self._workers)

    def _plan_for(self, load: Workload, on_cpu: bool) -> kernel.Plan:
        dataset, selector = self._dataset, self._selector
        if selector.same_group:
            return grouped_plan(dataset.maker, self.plan, load, selector)
        if on_cpu or not (dataset.offload and selector.is_plain):
            return dataset.plan_on_cpu(self.plan, load, selector.mask)
        selector.mask = selector.kept  # The card takes removed rows for masked ones.
        return dataset.plan_for(self.plan, load, selector.mask)

    def _run_once(
        self, prepared: PreparedSearch, answer: Callable[[int, int], Result]
    ) -> list[Result]:
        plan, (search, k, query_ids, count) = self.plan, prepared
        if plan.searchers and count == len(plan.data.array):
            plan = paired_plan(plan, search, self._workers, self._shows_progress)
            if plan is not self.plan:
                search.restart(plan)
        if plan.searchers and count >= FEWEST_TO_SORT and not search.scatters_queries:
            threads = partial(parallel_for, workers=self._workers)
            order = plan.searchers[0].query_order(plan.metric, self._queries, query_ids, threads)
            if order is not None:
                search.visit_in(order)
        shape = count, min(k or TYPICAL_K, self._selector.n_kept)
        with progress_bar(count, self._shows_progress and query_ids is None) as report:
            return run_search(plan, search, answer, shape, self._workers, report)
