"""Choosing a method. The choice changes the time of a search, and never its answer.

Each method estimates its own cost on typical data, which is enough for a short search. A longer
one repays *trials*: the likeliest methods are built on samples of the rows, and a few queries count
the work that this data really causes. No clock is read, so the same data always gets the same plan.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from .._data.table import Array, Ints
from .._kernel import kernel
from .copies import Copies, are_worth_finding, sample_size, split_off_copies

Costs = dict[kernel.Method, kernel.Cost]

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")

# When to run trials. Costs are in the kernel's rough nanoseconds.
LEAST_COST_FOR_TRIALS = 1.5e6
TRIAL_OVERHEAD = 2e4  # beyond building and searching
TRIAL_SHARE = 1 / 20  # of a search's cost, that one method's trials may take
HARMLESS_EXCESS = 10 * TRIAL_OVERHEAD  # over an estimate; trying other methods would cost more
FEW_QUERIES = 64  # with fewer, a trial on all the rows would be much of the search

# The size of a trial.
FEWEST_TRIAL_QUERIES, MOST_TRIAL_QUERIES = 4, 24
QUERIES_PER_TRIAL_QUERY = 32
FIRST_SAMPLE, SMALLEST_SAMPLE = 1024, 256  # rows
FEW_ROWS_FOR_SCAN, FEW_ROWS_FOR_TREE = 4096, 2048  # so few are tried whole, with no samples
SAMPLE_GROWTH, LEAST_SAMPLE_GROWTH = 4, 1.5
LARGEST_SAMPLE_SHARE = 1 / 6
SAMPLE_ROWS_PER_NEIGHBOR = 32
MOST_SAMPLE_CELLS, MOST_TRIAL_QUERY_CELLS = 2**24, 2**20  # so very wide rows get smaller trials
HOPELESS = 2  # a trial ends once its queries have cost so many times those of the best method

# From samples to all the rows.
GOOD_ENOUGH = 0.2  # the share of a query's cost that an extrapolation may leave uncertain
POWER_DECAY = 0.2  # the most that the power by which cost grows will fall, as a share of itself
TREE_GROWTH_WITH_K = 0.4  # a tree's cost grows as k to this power
TREE_MARGIN = 3  # a tree that is cheap to build is tried whole, unless it loses by this factor
CLEAR_WIN = 4  # a tree that wins by this factor is tried whole at once
CHEAP_TREE_AXES = 32


def allowed_methods(
    algorithm: str | kernel.Method, metric: kernel.Metric, metric_name: object
) -> list[kernel.Method]:
    """The methods that may serve the metric. Tests and benchmarks force one by passing it."""
    if isinstance(algorithm, kernel.Method):
        methods = [algorithm] if algorithm.supports(metric) else []
    elif isinstance(algorithm, str) and algorithm in ALGORITHMS:
        methods = [
            each
            for each in kernel.METHODS
            if algorithm in each.algorithms and each.supports(metric)
        ]
    else:
        raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}")
    if not methods:
        raise ValueError(
            f"algorithm {algorithm!r} cannot serve metric {metric_name!r}; use 'auto' or 'brute'"
        )
    return methods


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
        self._queries, self._n_queries = queries, problem.n_queries
        self._copies: Copies | None = None  # that are set aside, and so are not in the problem
        self._take(problem, built)

    def _take(self, problem: kernel.Problem, built: Iterable[kernel.Searcher]) -> None:
        self._problem, self._n_rows = problem, len(problem.row_ids)
        self._built = {searcher.method: searcher for searcher in built}
        self._k = min(problem.k, self._n_rows)

    def best_searcher(self, methods: Sequence[kernel.Method]) -> kernel.Searcher:
        return self.build(*self.choose(methods))

    def least_estimate(self, methods: Sequence[kernel.Method]) -> float:
        """The total cost of the cheapest method on typical data."""
        return min(cost.total(self._n_queries) for cost in self._estimates(methods).values())

    def choose(self, methods: Sequence[kernel.Method]) -> tuple[kernel.Method, kernel.Cost]:
        """If there are several methods, the first has no filter, and its estimate is certain."""
        costs = self._estimates(methods)
        method = self._cheapest(costs)
        if len(methods) > 1 and not self._trusts_estimate(method, costs[method], costs[methods[0]]):
            if not method.joins_copies:
                self._set_copies_aside()
            costs = self._run_trials(methods)
            method = self._cheapest(costs)
        return method, costs[method]

    def build(self, method: kernel.Method, cost: kernel.Cost) -> kernel.Searcher:
        """The searcher for what `choose` returned."""
        searcher = self._searcher(method)
        searcher.query_cost = cost.fixed + cost.variable
        return kernel.CopiesSearcher(searcher, *self._copies) if self._copies else searcher

    def _set_copies_aside(self) -> None:
        """A filter passes all the copies of a row or none, so plan for one of each."""
        problem, array = self._problem, self._problem.data.array
        if array.ndim != 2:
            return
        sample = problem.row_ids[scattered(self._n_rows, sample_size(self._n_rows))]
        if not are_worth_finding(array, sample, self._n_queries):
            return
        row_ids, self._copies = split_off_copies(array, problem.row_ids)
        if self._copies:
            metric, data, parallel_for = problem.metric, problem.data, problem.parallel_for
            metric.check_all(data, parallel_for)  # since no searcher will read every row
            built = [s.distinct for s in self._built.values() if type(s) is kernel.CopiesSearcher]
            rest = kernel.Problem(metric, data, row_ids, self._n_queries, problem.k, parallel_for)
            self._take(rest, built)

    @property
    def _most_sample_rows(self) -> int:
        return MOST_SAMPLE_CELLS // _width(self._problem.data)

    def _estimates(self, methods: Sequence[kernel.Method]) -> Costs:
        costs = {each: each.estimate(self._problem, self._n_rows, self._k) for each in methods}
        for method in self._built:
            costs[method] = kernel.Cost(0, costs[method].fixed, costs[method].variable)
        return costs

    def _cheapest(self, costs: Costs) -> kernel.Method:
        return min(costs, key=lambda method: costs[method].total(self._n_queries))

    def _searcher(self, method: kernel.Method) -> kernel.Searcher:
        if method not in self._built:
            self._built[method] = method.build(self._problem, self._problem.row_ids)
            self._built[method].method = method
        return self._built[method]

    def _trusts_estimate(self, method: kernel.Method, cost: kernel.Cost, scan: kernel.Cost) -> bool:
        """Whether the search is short, and stays short on this data.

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
        excess = self._trial(method, self._n_rows, self._k, math.inf) - cost.variable
        return self._n_queries * excess < total / 2 + HARMLESS_EXCESS

    def _run_trials(self, methods: Sequence[kernel.Method]) -> Costs:
        """The costs on this data, of the first method and of those that might beat it."""
        typical = self._estimates(methods)
        costs = {methods[0]: typical.pop(methods[0])}
        # A tree comes last, since its trial is costly, and is skipped if a scan is fast enough.
        for method, cost in sorted(
            typical.items(), key=lambda item: (item[0].is_sublinear, item[1].total(self._n_queries))
        ):
            best = min(each.total(self._n_queries) for each in costs.values())
            if method.deserves_trial(self._problem, cost, best):
                variable = self._variable_cost(method, cost, best)
                build = 0 if method in self._built else cost.build  # A trial may have paid for it.
                costs[method] = kernel.Cost(build, cost.fixed, variable)
        return costs

    def _variable_cost(self, method: kernel.Method, typical: kernel.Cost, best: float) -> float:
        """What this data makes a query cost, as closely as it takes to tell if it beats `best`."""
        n_rows, k = self._n_rows, self._k
        if self._most_sample_rows < SMALLEST_SAMPLE:
            return typical.variable  # A sample would tell too little, so a review must do.
        # The trials' budget is counted in builds on all the rows.
        n_builds = TRIAL_SHARE * min(best, 2 * typical.total(self._n_queries))
        n_builds /= typical.build + TRIAL_OVERHEAD
        if method.is_sublinear:
            is_small = n_rows <= FEW_ROWS_FOR_TREE and n_builds >= 1
        else:
            is_small = n_rows <= FEW_ROWS_FOR_SCAN
        is_small &= n_rows <= self._most_sample_rows
        if method in self._built or (is_small and self._n_queries >= FEW_QUERIES):
            return self._trial(method, n_rows, k, best / self._n_queries)

        # The variable cost at which this method would draw level with the best so far.
        to_beat = (best - typical.build) / self._n_queries - typical.fixed
        largest = n_rows * min(max(LARGEST_SAMPLE_SHARE, FIRST_SAMPLE / n_rows), n_builds, 1)
        largest = min(largest, self._most_sample_rows)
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
            to_beat *= TREE_MARGIN
        if method.is_sublinear and cost < to_beat:
            return self._trial(method, n_rows, k, best / self._n_queries)
        return cost

    def _extrapolate(
        self, method: kernel.Method, size: int, largest: float, k: int, to_beat: float, fixed: float
    ) -> float:
        """Follow the variable cost through growing samples, until more would hardly matter."""
        cost = self._trial(method, size, k, fixed + to_beat)
        expected = cost * self._n_rows / size
        while cost < to_beat:
            enough_to_lose = LEAST_SAMPLE_GROWTH * size * to_beat / max(cost, 1)
            larger = int(min(SAMPLE_GROWTH * size, largest, enough_to_lose))
            if larger < LEAST_SAMPLE_GROWTH * size:
                break
            larger_cost = max(cost, self._trial(method, larger, k, fixed + to_beat))
            # Cost grows like a power of the size. That power is at most 1, and falls with the size.
            power = min(1, math.log((larger_cost + 1) / (cost + 1)) / math.log(larger / size))
            at_most = larger_cost + (larger_cost - cost) / (larger - size) * (self._n_rows - larger)
            size, cost = larger, larger_cost
            expected = cost * (self._n_rows / size) ** (power * (1 - POWER_DECAY * (1 - power)))
            will_be_tried_whole = method.is_sublinear and expected < to_beat / CLEAR_WIN
            if will_be_tried_whole or at_most - expected < GOOD_ENOUGH * (fixed + expected):
                break
        return expected

    def _trial(self, method: kernel.Method, size: int, k: int, best: float) -> float:
        """The variable cost of a query against a sample of `size` rows.

        It is infinite if the whole cost of a query is far beyond `best`.
        """
        problem, queries = self._problem, self._queries
        sample = problem.row_ids[scattered(self._n_rows, size)]
        searcher = self._searcher(method) if size == self._n_rows else method.build(problem, sample)
        pool: Array = sample if queries is None else np.arange(len(queries.array))
        query_ids = pool[scattered(len(pool), n_trial_queries(self._n_queries, problem.data))]
        search = kernel.Search(
            kernel.Plan(problem.metric, problem.data, [searcher]),
            problem.data if queries is None else queries,
            k,
            query_ids=query_ids.astype(np.int64),
            skips_own_row=queries is None,
            is_trial=True,
        )
        count = len(query_ids)
        most = HOPELESS * (count * best + searcher.batch_cost)
        if search.cost_of(np.arange(count), most) == math.inf:
            return math.inf
        return method.observed_cost(
            problem, size, k, search.n_measured / count, search.filter_cost / count
        )


def _width(data: kernel.Matrix) -> int:
    """The cells of a row. A string or a sparse row is one."""
    return math.prod(data.array.shape[1:])


def n_trial_queries(n_queries: float, data: kernel.Matrix) -> int:
    wanted = min(n_queries / QUERIES_PER_TRIAL_QUERY, MOST_TRIAL_QUERY_CELLS / _width(data))
    return int(min(max(wanted, FEWEST_TRIAL_QUERIES), MOST_TRIAL_QUERIES))


def scattered(count: int, size: int) -> Ints | slice:
    """One position from each of `size` equal ranges, with no period that the data could match."""
    if size >= count:
        return slice(None)
    steps = np.arange(size)
    fractions = steps * steps * 40503 & 0xFFFF  # in 16 bits; the factor is 2**16 / the golden ratio
    jitter = fractions * (count - size) >> 16
    return (steps * count + jitter) // size
