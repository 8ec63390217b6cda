"""The threaded route: a search cut into blocks of queries, or of rows, for several threads."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from .._kernel import kernel
from .._util.progress import Report
from .._util.threads import cut, run_blocks, threads_for

Result = TypeVar("Result")

# Costs are in the kernel's rough nanoseconds.
NEIGHBOR_COST = 15  # of sorting and writing one neighbour
# What each thread spends on starting a query, if the threads divide the rows between them.
START_COST, START_COST_PER_NEIGHBOR = 400, 120
# A thread's share of a query must cost this much, or merging the shares is too large a part.
LEAST_SHARE, LEAST_SHARE_PER_NEIGHBOR = 10_000, 500
SHORT_SEARCH = 2e6  # so that a wrong estimate would leave cores idle
QUERIES_PER_PROBE, MOST_PROBES = 32, 4


def run_search(
    plan: kernel.Plan,
    search: kernel.Search,
    answer: Callable[[int, int], Result],
    shape: tuple[int, int],
    workers: int | None,
    report: Report,
) -> list[Result]:
    """Call `answer(start, stop)` on ranges that cover the queries, and `report` their lengths.

    `shape` is the number of queries, and about how many neighbours each has.
    """
    n_queries, n_neighbors = shape
    cost = n_queries * (plan.query_cost + NEIGHBOR_COST * n_neighbors) + plan.batch_cost
    radii, *_ = search.arrays
    if radii is not None and plan.batch == 1 and cost < SHORT_SEARCH:
        cost = max(cost, _probed_cost(search, n_queries))
    n_threads = threads_for(cost, workers)
    may_split = n_threads > 1 and not search.is_counting  # Each part would keep its pairs.
    if may_split and _should_split_rows(plan, n_queries, n_neighbors, n_threads):
        search_part = partial(search.gather, 0, n_queries, n_parts=n_threads)
        search.merge_from(run_blocks(search_part, range(n_threads), n_threads, search.cancel))
        n_threads, cost = 1, 0

    def answer_block(block: tuple[int, int]) -> Result:
        result = answer(*block)
        report(block[1] - block[0])
        return result

    blocks = cut(n_queries, cost, n_threads, search.batch)
    return run_blocks(answer_block, blocks, n_threads, search.cancel)


def _probed_cost(search: kernel.Search, n_queries: int) -> float:
    """A radius can make a tree's walk cost a thousand times its plan, so a few queries try it."""
    if not (n_probes := min(n_queries // QUERIES_PER_PROBE, MOST_PROBES)):
        return 0
    spent = search.cost_of(np.arange(n_probes) * n_queries // n_probes, SHORT_SEARCH)
    return min(spent, SHORT_SEARCH) * n_queries / n_probes


def _should_split_rows(plan: kernel.Plan, n_queries: int, n_neighbors: int, n_threads: int) -> bool:
    """Threads with few queries each would all read every row, and wait on memory."""
    if not (plan.searchers and plan.searchers[0].is_divisible):
        return False
    # Every thread then starts every query, but reads only its part of the rows.
    starting = n_threads * n_queries * (START_COST + START_COST_PER_NEIGHBOR * n_neighbors)
    if n_queries <= plan.batch and starting < plan.batch_cost:
        return True
    if plan.query_cost > n_threads * (LEAST_SHARE + LEAST_SHARE_PER_NEIGHBOR * n_neighbors):
        return n_queries < n_threads * (plan.batch // 4)  # each would fill little of a batch
    return n_queries < n_threads
