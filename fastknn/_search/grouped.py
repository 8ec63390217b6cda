"""Planning a search in which each query is given only the rows of its own group."""

import numpy as np

from .._kernel import kernel
from .plan_maker import PlanMaker, Workload
from .selector import RowSelector

LEAST_COST_TO_PLAN = 3e5  # of measuring all of a group's pairs, in rough nanoseconds


def grouped_plan(
    maker: PlanMaker, seen: kernel.Plan, load: Workload, selector: RowSelector
) -> kernel.Plan:
    """A plan for the rows of `seen`, which searches each group in the cheapest of three ways.

    A small group has all its rows measured. A large one gets a searcher of its own, unless its
    queries are too few to repay that: they then use the searchers of `seen`, and skip the rest.
    """
    groups, query_groups, metric = selector.groups, selector.query_groups, seen.metric
    assert groups is not None and query_groups is not None
    n_groups = int(max(groups.max(), query_groups.max())) + 1
    rows, starts = kernel.sort_by_group(groups, selector.kept, n_groups)
    sizes, n_queries = np.diff(starts), np.bincount(query_groups, minlength=n_groups)
    costs = metric.cost * sizes * n_queries
    is_compiled = maker.is_compiled  # The kernel cannot measure for other metrics.
    searchers: list[tuple[kernel.Searcher, ...] | None] = [None] * n_groups
    for group in np.flatnonzero(costs > (LEAST_COST_TO_PLAN if is_compiled else 0)).tolist():
        row_ids, count = rows[starts[group] : starts[group + 1]], int(n_queries[group])
        own_load = Workload(count, load.k, None, load.workers)
        if seen.searchers and maker.serves_some(seen, own_load, len(row_ids)):
            searchers[group] = seen.searchers
            costs[group] = count * seen.query_cost
        else:
            searcher = maker.best_searcher(seen.data, row_ids, own_load)
            searchers[group], costs[group] = (searcher,), count * searcher.query_cost
    grouped = kernel.GroupedSearcher(rows, starts, searchers, query_groups)
    grouped.query_cost = costs.sum() / len(query_groups)
    return kernel.Plan(metric, seen.data, [grouped])
