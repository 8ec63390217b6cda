"""A self-search that sweeps each pair of rows once, where that is faster.

The kernel's `methods/quantized/pairs.pxi` explains how.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from .._kernel import kernel
from .._util.memory import total_memory
from .._util.progress import Report, progress_bar
from .._util.threads import cut, parallel_for, run_blocks, threads_for

ROUNDS = (0, 1, 4, 16)  # Stages begin and end at these. The last is the kernel's N_SEGMENTS.
ROWS_PER_SAMPLE_ROW = 64
FEWEST_ROWS = 4096
TRIAL_QUERIES = 48
ROOM_FACTOR, SPARE_ROOM = 1.4, 4  # A row's list holds so many for each that a trial query refines,
MOST_ROOM_FACTOR, MOST_SPARE_ROOM = 8, 128  # and may hold so many for each that it finds.
CANDIDATE_BYTES = 8
MEMORY_SHARE = 1 / 8  # the most for all the lists
COMPARED_ROWS = 1024  # at a time

# Costs are in the kernel's rough nanoseconds.
REFINE_COST = 50  # of a candidate
SPECULATION_COST = 300  # of a row
# What a row costs beyond a plain search, besides the half of its sweep that it saves.
ROW_COST = 1000
ENCODINGS = 7  # once for the sample, and in each stage as a row and as a query
EDGE_COST = 8  # for each row that a plain search would refine


def paired_plan(
    plan: kernel.Plan, search: kernel.Search, workers: int | None, shows_progress: bool
) -> kernel.Plan:
    """If the queries are the rows and it pays, sweep the pairs and return a plan that only refines.

    Otherwise return `plan`. The search must be for as many queries as there are rows.
    """
    n_rows = len(plan.data.array)
    if n_rows < FEWEST_ROWS:
        return plan
    threads, row_ids = partial(parallel_for, workers=workers), np.arange(n_rows, dtype=np.int32)
    problem = kernel.Problem(
        plan.metric, plan.data, row_ids, n_rows, min(search.k, n_rows), threads
    )
    if not (_pays(plan, problem, 0) and _is_plain_self_search(plan, search)):
        return plan
    n_refined, n_found = _trial(plan, search)
    room = int(ROOM_FACTOR * n_refined) + SPARE_ROOM
    room_in_memory = MEMORY_SHARE * total_memory() / (n_rows * CANDIDATE_BYTES)
    most_room = min(MOST_ROOM_FACTOR * n_found + MOST_SPARE_ROOM, room_in_memory)
    if room > most_room or not _pays(plan, problem, n_refined):
        return plan
    with progress_bar(n_rows * ROUNDS[-1], shows_progress, "steps", "Comparing rows") as report:
        graph = _sweep_pairs(plan, search, problem, room, workers, report)
    graph.query_cost = REFINE_COST * n_refined
    return kernel.Plan(plan.metric, plan.data, [graph])


def _pays(plan: kernel.Plan, problem: kernel.Problem, n_refined: float) -> bool:
    if not (costs := kernel.pairing_costs(plan.searchers[0], problem)):
        return False
    sweeping, encoding = costs
    return sweeping / 2 > ROW_COST + ENCODINGS * encoding + EDGE_COST * n_refined


def _is_plain_self_search(plan: kernel.Plan, search: kernel.Search) -> bool:
    """Whether all rows are searched for among all rows. A copy of them will do as the queries."""
    rows, queries = plan.data.array, search.queries.array
    _, query_ids, *_ = search.arrays
    has_options = search.is_restricted or search.is_counting or query_ids is not None
    if has_options or sum(each.n_rows for each in plan.searchers) != len(rows):
        return False
    blocks = (slice(start, start + COMPARED_ROWS) for start in range(0, len(rows), COMPARED_ROWS))
    return rows is queries or all(np.array_equal(rows[each], queries[each]) for each in blocks)


def _trial(plan: kernel.Plan, search: kernel.Search) -> tuple[float, float]:
    """How many rows a query of the plain search refines and finds, on average."""
    query_ids = np.linspace(0, len(plan.data.array) - 1, TRIAL_QUERIES).astype(np.int64)
    radii, *_ = search.arrays
    trial = kernel.Search(
        plan,
        plan.data,
        search.k,
        capacity=search.capacity,
        tolerance=search.widening - 1,
        radii=None if radii is None else radii[query_ids],
        query_ids=query_ids,
        skips_own_row=search.skips_own_row,
        is_trial=True,
    )
    counts = trial.gather(0, TRIAL_QUERIES).counts
    return trial.n_measured / TRIAL_QUERIES, float(counts.mean())


def _sweep_pairs(
    plan: kernel.Plan,
    search: kernel.Search,
    problem: kernel.Problem,
    room: int,
    workers: int | None,
    report: Report,
) -> kernel.CandidateGraph:
    n_rows = len(problem.row_ids)

    def for_all_rows(function: Callable[[int, int], None], row_cost: float, steps: int = 0) -> None:
        def run(block: tuple[int, int]) -> None:
            function(*block)
            report(steps * (block[1] - block[0]))

        n_threads = threads_for(n_rows * row_cost, workers)
        blocks = cut(n_rows, n_rows * row_cost, n_threads, plan.batch)
        run_blocks(run, blocks, n_threads, search.cancel)

    shuffled = np.random.default_rng(0).permutation(problem.row_ids)
    sample = np.sort(shuffled[::ROWS_PER_SAMPLE_ROW])
    sampler = plan.searchers[0].method.build(problem, sample)
    graph = kernel.CandidateGraph(sampler, plan.searchers, n_rows, room)
    for_all_rows(
        partial(graph.speculate_from_sample, search), plan.query_cost / ROWS_PER_SAMPLE_ROW
    )
    for first, stop in pairwise(ROUNDS):
        if first:
            for_all_rows(partial(graph.speculate, search, first / ROUNDS[-1]), SPECULATION_COST)
        stage = kernel.PairStage(graph, problem, shuffled, first, stop)
        for_all_rows(partial(stage.sweep, search), stage.row_cost, stop - first)
        del stage  # before the next one packs the rows again
    return graph
