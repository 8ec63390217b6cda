"""Choosing a method. The choice changes the time of a search, and never its answer.

Each method estimates its own cost on typical data, which settles a short job. A longer job repays
*trials*: the likeliest methods are built on samples of the rows, and a few queries count the work
that this data really causes. No clock is read, so the same data always gets the same plan.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from .._data.table import Array
from .._kernel import kernel

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")

# Costs are in the kernel's rough nanoseconds.
LEAST_COST_FOR_TRIALS = 1.5e6
TRIAL_OVERHEAD = 2e4  # beyond building and searching
TRIAL_SHARE = 1 / 20  # of a job's cost, that one method's trials may take
FEWEST_TRIAL_QUERIES, MOST_TRIAL_QUERIES = 4, 24
QUERIES_PER_TRIAL_QUERY = 32
FEW_QUERIES = 64  # with fewer, a trial on all the rows would be much of the job
FIRST_SAMPLE, SMALLEST_SAMPLE = 1024, 256  # rows
SAMPLE_GROWTH, LEAST_SAMPLE_GROWTH = 4, 1.5
LARGEST_SAMPLE_SHARE = 1 / 6
SAMPLE_ROWS_PER_NEIGHBOR = 32
GOOD_ENOUGH = 0.2  # the share of a query's cost that an extrapolation may leave in doubt
TREE_GROWTH_WITH_K = 0.4  # a power
TREE_BENEFIT_OF_DOUBT = 3  # a factor on its extrapolated cost, if it is cheap to build whole
CHEAP_TREE_AXES = 32


def allowed_methods(
    algorithm: str | kernel.Method, metric: kernel.Metric, metric_name: object
) -> list[kernel.Method]:
    """Those that may serve the metric. Tests and benchmarks force one by passing it."""
    if isinstance(algorithm, kernel.Method):
        methods = [algorithm]
    elif isinstance(algorithm, str) and algorithm in ALGORITHMS:
        methods = [method for method in kernel.METHODS if algorithm in method.algorithms]
    else:
        raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}")
    if methods := [method for method in methods if method.supports(metric)]:
        return methods
    raise ValueError(
        f"algorithm {algorithm!r} cannot serve metric {metric_name!r}; use 'auto' or 'brute'"
    )


def cheapest(costs: dict[kernel.Method, kernel.Cost], n_queries: float) -> kernel.Method:
    return min(costs, key=lambda method: costs[method].total(n_queries))


class Planner:
    """Finds the searcher with the least cost for its build and the problem's queries.

    `queries` are used in trials; if they are None, the rows stand in for them. `built` are
    searchers that already hold the problem's rows, and so cost nothing to build.
    """

    def __init__(
        self,
        problem: kernel.Problem,
        queries: kernel.Matrix | None,
        built: Iterable[kernel.Searcher],
    ) -> None:
        self._problem, self._queries = problem, queries
        self._built = {searcher.method: searcher for searcher in built}
        self._n_rows, self._n_queries = len(problem.row_ids), problem.n_queries
        self._k = min(problem.k, self._n_rows)

    def best_searcher(self, methods: Sequence[kernel.Method]) -> kernel.Searcher:
        """If there are several methods, the first has no filter, and its estimate is certain."""
        costs = {method: self._estimate(method) for method in methods}
        method = cheapest(costs, self._n_queries)
        if len(methods) > 1 and not self._trusts_estimate(method, costs[method], costs[methods[0]]):
            costs = self._run_trials(methods)
            method = cheapest(costs, self._n_queries)
        searcher = self._searcher(method)
        searcher.query_cost = costs[method].fixed + costs[method].variable
        return searcher

    def _estimate(self, method: kernel.Method) -> kernel.Cost:
        cost = method.estimate(self._problem, self._n_rows, self._k)
        return kernel.Cost(0, cost.fixed, cost.variable) if method in self._built else cost

    def _searcher(self, method: kernel.Method) -> kernel.Searcher:
        if method not in self._built:
            self._built[method] = method.build(self._problem, self._problem.row_ids)
            self._built[method].method = method
        return self._built[method]

    def _trusts_estimate(self, method: kernel.Method, cost: kernel.Cost, scan: kernel.Cost) -> bool:
        """Whether the job is short, and stays short on this data.

        A filter that cannot tell the rows apart, as in tight clusters, is no faster than the scan.
        """
        total = cost.total(self._n_queries)
        if total > LEAST_COST_FOR_TRIALS:
            return False
        if (
            not method.may_be_blind
            or scan.total(self._n_queries) <= LEAST_COST_FOR_TRIALS
            or self._n_queries < FEW_QUERIES
        ):
            return True
        excess = self._trial(method, self._n_rows, self._k) - cost.variable
        return self._n_queries * excess < total / 2 + 10 * TRIAL_OVERHEAD

    def _run_trials(self, methods: Sequence[kernel.Method]) -> dict[kernel.Method, kernel.Cost]:
        """The costs on this data, of the first method and of those that might beat it."""
        typical = {method: self._estimate(method) for method in methods}
        costs = {methods[0]: typical.pop(methods[0])}
        # A tree comes last, since its trial is dear and a low cost to beat often spares it.
        for method, cost in sorted(
            typical.items(), key=lambda item: (item[0].is_sublinear, item[1].total(self._n_queries))
        ):
            best = min(each.total(self._n_queries) for each in costs.values())
            if method.deserves_trial(self._problem, cost, best):
                variable = self._variable_cost(method, cost, best)
                costs[method] = kernel.Cost(cost.build, cost.fixed, variable)
        return costs

    def _variable_cost(self, method: kernel.Method, typical: kernel.Cost, best: float) -> float:
        """What this data makes a query cost, as closely as it takes to tell if it beats `best`."""
        n_rows, k = self._n_rows, self._k
        # The trials' budget is counted in builds on all the rows.
        n_builds = TRIAL_SHARE * min(best, 2 * typical.total(self._n_queries))
        n_builds /= typical.build + TRIAL_OVERHEAD
        few_rows = (2 * (n_builds >= 1) if method.is_sublinear else 4) * FIRST_SAMPLE
        if method in self._built or (n_rows <= few_rows and self._n_queries >= FEW_QUERIES):
            return self._trial(method, n_rows, k)

        to_beat = (best - typical.build) / self._n_queries - typical.fixed
        largest = n_rows * min(max(LARGEST_SAMPLE_SHARE, FIRST_SAMPLE / n_rows), n_builds, 1)
        first = min(FIRST_SAMPLE, largest / SAMPLE_GROWTH)
        sample_k = max(1, min(k, int(first) // SAMPLE_ROWS_PER_NEIGHBOR))
        first = max(first, min(n_rows, SMALLEST_SAMPLE))
        cost = self._extrapolate(method, int(first), largest, sample_k, to_beat, typical.fixed)

        # Only the usual work grows with k. Rows that a filter cannot tell apart cost the same.
        usual = method.estimate(self._problem, n_rows, sample_k).variable
        growth = (
            (k / sample_k) ** TREE_GROWTH_WITH_K
            if method.is_sublinear
            else typical.variable / usual
        )
        cost += (growth - 1) * min(cost, 2 * usual)

        # Samples predict a tree poorly, so one that has a chance is built and tried whole.
        if n_builds >= 1 and self._problem.metric.n_axes <= CHEAP_TREE_AXES:
            to_beat *= TREE_BENEFIT_OF_DOUBT
        return self._trial(method, n_rows, k) if method.is_sublinear and cost < to_beat else cost

    def _extrapolate(
        self, method: kernel.Method, size: int, largest: float, k: int, to_beat: float, fixed: float
    ) -> float:
        """Follow the variable cost through growing samples, until more would hardly matter."""
        cost = self._trial(method, size, k)
        expected = cost * self._n_rows / size
        while cost < to_beat:
            enough_to_lose = LEAST_SAMPLE_GROWTH * size * to_beat / max(cost, 1)
            larger = int(min(SAMPLE_GROWTH * size, largest, enough_to_lose))
            if larger < LEAST_SAMPLE_GROWTH * size:
                break
            larger_cost = max(cost, self._trial(method, larger, k))
            # Cost grows like a power of the size. That power is at most 1, and falls with the size.
            power = min(1, math.log((larger_cost + 1) / (cost + 1)) / math.log(larger / size))
            at_most = larger_cost + (larger_cost - cost) / (larger - size) * (self._n_rows - larger)
            size, cost = larger, larger_cost
            expected = cost * (self._n_rows / size) ** (power * (0.8 + 0.2 * power))
            will_be_tried_whole = method.is_sublinear and expected < to_beat / 4
            if will_be_tried_whole or at_most - expected < GOOD_ENOUGH * (fixed + expected):
                break
        return expected

    def _trial(self, method: kernel.Method, size: int, k: int) -> float:
        """The variable cost of a query against a sample of `size` rows."""
        problem, queries = self._problem, self._queries
        sample = problem.row_ids[_scattered(self._n_rows, size)]
        searcher = self._searcher(method) if size == self._n_rows else method.build(problem, sample)
        pool: Array = sample if queries is None else np.arange(len(queries.array))
        wanted = max(self._n_queries / QUERIES_PER_TRIAL_QUERY, FEWEST_TRIAL_QUERIES)
        query_ids = pool[_scattered(len(pool), int(min(wanted, MOST_TRIAL_QUERIES)))]
        search = kernel.Search(
            kernel.Plan(problem.metric, problem.data, [searcher]),
            queries or problem.data,
            k,
            query_ids=query_ids.astype(np.int64),
            skips_own_row=queries is None,
            is_trial=True,
        )
        search.gather(0, count := len(query_ids))
        return method.observed_cost(
            problem, size, k, search.n_measured / count, search.filter_cost / count
        )


def _scattered(count: int, size: int) -> Array | slice:
    """One position from each of `size` equal ranges, with no period that the data could match."""
    if size >= count:
        return slice(None)
    steps = np.arange(size)
    jitter = (steps * steps * 40503 & 65535) * (count - size) >> 16
    return (steps * count + jitter) // size
