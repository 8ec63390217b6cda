"""Making plans and searchers for any rows and any work. A dataset decides when, and keeps them."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.table import Array
from .._kernel import kernel
from .._util.threads import parallel_for
from .planner import Planner
from .removal import present_ids

TYPICAL_K = 10
MANY_QUERIES, MANY_QUERIES_PER_ROW = 4096, 4  # a final plan is for the larger of these
SWITCH_MARGIN = 1.15  # a search starts again only for a plan that is so many times as fast
MASKED_ROW_COST = 10  # of a masked row that passes the filter, in rough nanoseconds


class Workload(NamedTuple):
    """The searching that is about to be done."""

    n_queries: float
    k: int = TYPICAL_K
    queries: kernel.Matrix | None = None  # if None, the rows stand in for them
    workers: int | None = None


def many_queries(n_rows: int) -> int:
    """So many queries that the cost of a build no longer matters."""
    return max(MANY_QUERIES_PER_ROW * n_rows, MANY_QUERIES)


class PlanMaker:
    """Runs the planner for one metric and the methods that may serve it. It keeps no plan."""

    def __init__(
        self, metric: kernel.Metric, methods: list[kernel.Method], is_compiled: bool
    ) -> None:
        self.metric, self.methods, self.is_compiled = metric, methods, is_compiled

    def problem(self, data: kernel.Matrix, row_ids: Array, load: Workload) -> kernel.Problem:
        threads = partial(parallel_for, workers=load.workers)
        return kernel.Problem(self.metric, data, row_ids, load.n_queries, load.k, threads)

    def best_searcher(
        self,
        data: kernel.Matrix,
        row_ids: Array,
        load: Workload,
        built: Iterable[kernel.Searcher] = (),
    ) -> kernel.Searcher:
        planner = Planner(self.problem(data, row_ids, load), load.queries, built)
        return planner.best_searcher(self.methods)

    def replan(self, plan: kernel.Plan, load: Workload) -> kernel.Plan:
        """The best plan for the same rows, which may keep the searcher that is built."""
        if not len(row_ids := present_ids(plan.data)):
            return plan
        built = plan.searchers if len(plan.searchers) == 1 else ()
        searcher = self.best_searcher(plan.data, row_ids, load, built)
        return kernel.Plan(self.metric, plan.data, [searcher])

    def covering(self, data: kernel.Matrix, parts: list[Array]) -> list[kernel.Searcher]:
        """A searcher for many queries of those rows that are not removed, if there are any."""
        row_ids = present_ids(data, parts)
        load = Workload(many_queries(len(row_ids)))
        return [self.best_searcher(data, row_ids, load)] if len(row_ids) else []

    def serves_some(self, plan: kernel.Plan, load: Workload, n_kept: int) -> bool:
        """Whether skipping the other rows costs less than a build on those that are kept."""
        if not self.is_compiled:
            return False  # a callable must never be shown a masked row
        n_rows = sum(each.n_rows for each in plan.searchers)
        # Among fewer rows the neighbours lie further out, so more masked rows pass the filter.
        n_passing = min(load.k * (n_rows / n_kept - 1), n_rows)
        skipping = load.n_queries * (plan.query_cost + MASKED_ROW_COST * n_passing)
        problem = self.problem(plan.data, plan.searchers[0].rows, load)
        costs = [each.estimate(problem, n_kept, min(load.k, n_kept)) for each in self.methods]
        return skipping <= min(cost.total(load.n_queries) for cost in costs)

    def better_plan(
        self,
        failing: kernel.Plan,
        load: Workload,
        mask: Array | None,
        costs_under: Callable[[float], bool],
        built: Iterable[kernel.Searcher],
    ) -> kernel.Plan | None:
        """A plan for the same rows that would save time on these queries, if there is one.

        `costs_under` tells whether the failing plan would answer them all for less than some cost.
        `built` are searchers that already hold those rows.
        """
        methods, tried = list(self.methods), failing.searchers[0]
        row_ids = present_ids(failing.data) if mask is None else np.flatnonzero(mask)
        if sum(each.n_rows for each in failing.searchers) == len(row_ids):
            if tried.method is methods[0]:
                return None  # It has no filter that could have failed.
            methods.remove(tried.method)
        problem = self.problem(failing.data, row_ids.astype(np.int32), load)
        planner = Planner(problem, load.queries, [each for each in built if each.method in methods])
        if costs_under(SWITCH_MARGIN * planner.least_estimate(methods)):
            return None
        method, cost = planner.choose(methods)
        if costs_under(SWITCH_MARGIN * cost.total(load.n_queries)):
            return None
        return kernel.Plan(self.metric, failing.data, [planner.build(method, cost)])
