"""Choosing how to search, by work counted on a sample. The choice never changes an answer.

Costs are the kernel's rough nanoseconds: counts of nodes, tiles and exact distances, each at a
fixed price. No clock is read, so the same data always gets the same plan.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .inputs import Array
from .space import Space
from .threads import spread

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")

N_PROBES = 16
SCREEN_SAMPLE = 2048
FIRST_TREE_SAMPLE = 512
SETUP_COST = 4e4  # of building anything
TRIAL_WORTHY = 2e6  # a cheaper job goes by what is typical for its shape


class Site(NamedTuple):
    """What a finder is built on."""

    space: Space
    data: Any  # the kernel's Rows
    workers: int | None

    @property
    def spread(self) -> Callable[..., Any]:
        return partial(spread, workers=self.workers)


class Load(NamedTuple):
    """The searching that a finder is expected to do."""

    n_queries: float
    k: int


class Estimate(NamedTuple):
    build: float
    query: float

    def total(self, load: Load) -> float:
        return self.build + load.n_queries * self.query


def _scan(site: Site, rows: Array) -> Any:
    space = site.space
    if space.pairwise:
        return space.kernel.Blocks(
            space.keys, rows, space.pairwise.pair_cost, *space.pairwise.block
        )
    return (space.kernel.TextScan if space.strings else space.kernel.Scan)(space.metric, rows)


def _screen(code_class: Callable[[Any, Any], Any], *arguments: Any) -> Callable[[Site, Array], Any]:
    def build(site: Site, rows: Array) -> Any:
        kernel, metric = site.space.kernel, site.space.metric
        code = code_class(kernel, metric.geometry)(metric, site.data, rows, *arguments)
        return kernel.Screen(code, site.data, rows, site.spread)

    return build


def _dot_code(kernel: Any, geometry: Any) -> Any:
    return kernel.DistanceCode if geometry == kernel.Geometry.L2 else kernel.ProductCode


def _bit_code(kernel: Any, geometry: Any) -> Any:
    return kernel.BitCode if geometry == kernel.Geometry.DIFFERING_BITS else kernel.BitShareCode


def _tree(site: Site, rows: Array, balls: bool) -> Any:
    return site.space.kernel.Tree(site.space.metric, site.data, rows, balls, site.spread)


METHODS: dict[str, Callable[[Site, Array], Any]] = {
    "scan": _scan,
    "screen8": _screen(_dot_code, 8),
    "screen16": _screen(_dot_code, 16),
    "bytes": _screen(lambda kernel, geometry: kernel.ByteCode),
    "bits": _screen(_bit_code),
    "kd_tree": partial(_tree, balls=False),
    "ball_tree": partial(_tree, balls=True),
}
SCREENS = {
    "L2": ["screen8", "screen16"],
    "NEGATED_DOT": ["screen8", "screen16"],
    "L1": ["bytes"],
    "L_INFINITY": ["bytes"],
    "DIFFERING_BITS": ["bits"],
    "DIFFERING_SHARE": ["bits"],
    "NO_GEOMETRY": [],
}
TREE_GEOMETRIES = ("L2", "L1", "L_INFINITY")


def candidates(metric: Any, algorithm: str) -> list[str]:
    """The methods that may serve one of the kernel's metrics; none if the algorithm cannot."""
    geometry = metric.geometry.name
    if algorithm.endswith("_tree"):
        return [algorithm] if geometry in TREE_GEOMETRIES else []
    names = ["scan", *SCREENS[geometry]]
    if "bytes" in names and metric.n_axes > 2**20:  # its totals would overflow
        names.remove("bytes")
    if algorithm == "auto" and geometry in TREE_GEOMETRIES:
        names.append("kd_tree")
    return names


def check_algorithm(space: Space, algorithm: Any) -> None:
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}")
    if not candidates(space.metric, algorithm):
        raise ValueError(
            f"algorithm {algorithm!r} cannot serve metric {space.given!r}; use 'auto' or 'brute'"
        )


def build(site: Site, rows: Array, algorithm: str, load: Load) -> Any:
    """A finder for these row numbers, which rise."""
    name, query_cost = choose(site, rows, candidates(site.space.metric, algorithm), load)
    finder = METHODS[name](site, rows)
    finder.query_cost = query_cost
    return finder


def choose(site: Site, rows: Array, names: list[str], load: Load) -> tuple[str, float]:
    """The method with the least cost for build plus queries, and its cost for one query."""
    scan_cost = _scan(site, rows).query_cost
    if "scan" in names and scan_cost * load.n_queries < 2 * SETUP_COST:
        return "scan", scan_cost
    estimates = {name: _typical(site, len(rows), name, load.k, scan_cost) for name in names}

    def cheapest() -> str:
        return min(estimates, key=lambda name: estimates[name].total(load))

    if len(names) > 1 and estimates[cheapest()].total(load) > TRIAL_WORTHY:
        _refine(site, rows, load, estimates)
    return cheapest(), estimates[cheapest()].query


def least_cost(site: Site, n_rows: int, algorithm: str, load: Load) -> float:
    """What building for so many rows and searching them would typically cost."""
    scan_cost = n_rows * _scan(site, np.zeros(1, np.int32)).query_cost
    names = candidates(site.space.metric, algorithm)
    return min(_typical(site, n_rows, name, load.k, scan_cost).total(load) for name in names)


def _typical(site: Site, n_rows: int, name: str, k: int, scan_cost: float) -> Estimate:
    """Costs if the data suits a screen, and fills all its dimensions."""
    kernel, metric = site.space.kernel, site.space.metric
    if name == "scan":
        return Estimate(0, scan_cost)
    n_axes, k = metric.n_axes, min(k, n_rows)
    verifying = min(n_rows, 2 * k + 4) * (metric.cost + 20)
    if name.endswith("_tree"):
        visited = min(n_rows, (40 + 4 * k) * 1.55 ** min(n_axes, 60))
        return Estimate(
            SETUP_COST + n_rows * (2 * metric.cost + 2 * n_axes + 2 * math.log2(n_rows)),
            100 + verifying + visited * (0.3 + 0.04 * n_axes),
        )
    return Estimate(
        SETUP_COST + n_rows * (15 + 3 * metric.cost),
        300 + 2 * verifying + n_rows * kernel.screen_cost(name, metric) + 60 * math.log2(n_rows),
    )


def _refine(site: Site, rows: Array, load: Load, estimates: dict[str, Estimate]) -> None:
    """Replace the estimates that could matter with ones from trials."""
    best = estimates["scan"].total(load)
    for name, estimate in estimates.items():
        if name == "kd_tree" and estimate.build < best:
            affordable = (best - estimate.build) / load.n_queries
            query_cost = _try_tree(site, rows, load, affordable, best * len(rows) / estimate.build)
        elif name != "scan" and estimate.total(load) < best:
            query_cost = estimate.query + _try_screen(site, rows, name, load.k)
        else:
            continue
        estimates[name] = Estimate(estimate.build, query_cost)
        best = min(best, estimates[name].total(load))


def _trial(site: Site, rows: Array, name: str, size: int, k: int) -> tuple[float, float]:
    """The cost of a query against a sample of the rows, and the exact distances it took."""
    kernel = site.space.kernel
    sample = rows[_scattered(len(rows), size)]
    engine = kernel.Engine(site.space.metric, site.data, [METHODS[name](site, sample)])
    probes = sample[_scattered(len(sample), N_PROBES)].astype(np.int64)
    search = kernel.Search(engine, site.data, k, subset=probes, skips_own_row=True, trial=True)
    search.gather(0, len(probes))
    return search.spent / len(probes), search.n_measured / len(probes)


def _scattered(count: int, size: int) -> Array:
    """One place from each of `size` equal ranges, with no period for the data to match."""
    if size >= count:
        return np.arange(count)
    steps = np.arange(size)
    return (steps * count + steps * steps * 40503 % 65536 * (count - size) // 65536) // size


def _try_screen(site: Site, rows: Array, name: str, k: int) -> float:
    """The cost of verifying the rows that the screen cannot tell from a query's neighbours."""
    metric = site.space.metric
    size = min(len(rows), max(SCREEN_SAMPLE, len(rows) // 128))
    k = max(1, min(k, len(rows)) * size // len(rows))
    _, n_measured = _trial(site, rows, name, size, k)
    undecided = max(0, n_measured - 1.5 * k - 10) * len(rows) / size
    return float(undecided * (metric.cost + 12 + 0.03 * site.data.array[:1].nbytes))


def _try_tree(site: Site, rows: Array, load: Load, affordable: float, budget: float) -> float:
    """A query's cost, followed through growing samples until it is clear who wins.

    `budget` is the number of rows whose tree would cost as much as the whole job.
    """
    n_rows, size = len(rows), min(len(rows), FIRST_TREE_SAMPLE)
    largest = min(max(n_rows / 8, 4 * FIRST_TREE_SAMPLE), budget / 8)
    k = min(load.k, n_rows, FIRST_TREE_SAMPLE // 4)
    cost, _ = _trial(site, rows, "kd_tree", size, k)
    expected = cost * n_rows / size
    while size < n_rows and cost < affordable < 2 * expected and min(4 * size, n_rows) <= largest:
        smaller, smaller_cost = size, cost
        size = min(4 * size, n_rows)
        cost, _ = _trial(site, rows, "kd_tree", size, k)
        # Cost grows as a power of the size, and the power falls as the tree deepens.
        power = min(1, max(0, math.log(cost / smaller_cost) / math.log(size / smaller)))
        expected = cost * (n_rows / size) ** (0.9 * power)
    return expected * max(1, min(load.k, n_rows) / k) ** 0.7
