"""The ways to search, which metrics each can serve, and what each typically costs.

Costs are the kernel's rough nanoseconds.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .inputs import Array
from .space import Space
from .threads import spread

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
SETUP_COST = 1.5e4  # of building anything
FEWEST_AXES_TO_PROJECT = 128
MOST_AXES_TO_ROUND = 2**20  # beyond that, sums in float32 drift and those of bytes overflow
SIEVE_BATCH = 256

SCREENS = {
    "L2": ["screen8", "screen16", "projection"],
    "NEGATED_DOT": ["screen8", "screen16"],
    "L1": ["bytes"],
    "L_INFINITY": ["bytes"],
    "DIFFERING_BITS": ["bits"],
    "DIFFERING_SHARE": ["bits"],
    "NO_GEOMETRY": [],
}
TREE_GEOMETRIES = ("L2", "L1", "L_INFINITY")


class Site:
    """The rows that a finder is wanted for: `rows` are their numbers in `data`, rising."""

    def __init__(self, space: Space, data: Any, rows: Array, workers: int | None) -> None:
        self.space, self.kernel, self.metric = space, space.kernel, space.metric
        self.data, self.rows, self.workers = data, rows, workers
        self.spread = partial(spread, workers=workers)
        self.finders: dict[str, Any] = {}  # those built so far on all the rows
        self._codes: dict[str, Any] = {}

    def finder(self, name: str) -> Any:
        if name not in self.finders:
            self.finders[name] = METHODS[name](self, self.rows)
            if name in SCREENS[self.metric.geometry.name]:
                self.data.mark_checked()  # by reading them all
        return self.finders[name]

    def code(self, name: str) -> Any:
        """A screen's code, fitted once for its trials and its build."""
        if name not in self._codes:
            self._codes[name] = self.kernel.fit_code(
                name, self.metric, self.data, self.rows, self.spread
            )
        return self._codes[name]


def _scan(site: Site, rows: Array) -> Any:
    if pairwise := site.space.pairwise:
        return site.kernel.Blocks(site.space.keys, rows, pairwise.pair_cost, *pairwise.block)
    return (site.kernel.TextScan if site.space.strings else site.kernel.Scan)(site.metric, rows)


def _screen(site: Site, rows: Array, name: str) -> Any:
    return site.kernel.Screen(site.code(name), site.data, rows, site.spread)


def _tree(site: Site, rows: Array, balls: bool) -> Any:
    site.space.check(site.workers)
    return site.kernel.Tree(site.metric, site.data, rows, balls, site.spread)


METHODS: dict[str, Callable[[Site, Array], Any]] = {
    "scan": _scan,
    "sieve": lambda site, rows: site.kernel.Sieve(site.metric, site.data, rows),
    **{name: partial(_screen, name=name) for names in SCREENS.values() for name in names},
    "kd_tree": partial(_tree, balls=False),
    "ball_tree": partial(_tree, balls=True),
}


def candidates(metric: Any, algorithm: str) -> list[str]:
    """The methods that may serve one of the kernel's metrics; none if the algorithm cannot."""
    geometry = metric.geometry.name
    if algorithm.endswith("_tree"):
        return [algorithm] if geometry in TREE_GEOMETRIES else []
    names = ["scan", *SCREENS[geometry]]
    if metric.n_axes > MOST_AXES_TO_ROUND:
        names = [name for name in names if name in ("scan", "bits")]
    if metric.can_sieve:
        names.insert(1, "sieve")
    if "projection" in names and not FEWEST_AXES_TO_PROJECT <= metric.n_axes <= 2**14:
        names.remove("projection")
    if algorithm == "auto" and geometry in TREE_GEOMETRIES:
        names.append("kd_tree")
    return names


def check_algorithm(space: Space, algorithm: Any) -> None:
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}")
    if algorithm.endswith("_tree") and not candidates(space.metric, algorithm):
        raise ValueError(
            f"algorithm {algorithm!r} cannot serve metric {space.given!r}; use 'auto' or 'brute'"
        )


class Costs(NamedTuple):
    build: float
    sure: float  # of a query, whatever the data
    varying: float  # of a query, in walking a tree or verifying a screen's survivors

    @property
    def query(self) -> float:
        return self.sure + self.varying

    def total(self, n_queries: float) -> float:
        return self.build + n_queries * self.query


def verifying_cost(site: Site) -> float:
    """Of fetching, measuring and collecting one row that a filter let through."""
    return float(site.metric.cost + 9 + site.data.fetch_cost)


def typical_costs(site: Site, name: str, n_rows: int, k: int, n_queries: float = math.inf) -> Costs:
    """For data that suits a screen, and fills all its dimensions."""
    metric, k = site.metric, min(k, n_rows)
    if name == "scan":
        row_cost = _scan(site, site.rows[:1]).query_cost
        selecting = 50 + 15 * k * math.log(2 * n_rows / k)
        return Costs(n_rows * site.data.stream_cost / 2, n_rows * row_cost + selecting, 0)
    if name == "sieve":
        costs = site.kernel.sieve_costs(metric, site.data, n_rows, n_queries, k)
        packing = costs["packing"]
        return Costs(packing, costs["sifting"] + packing / SIEVE_BATCH, costs["verifying"])
    if name.endswith("_tree"):
        embedding = 0 if metric.embeds_as_is else 10 + 3 * metric.cost
        visited = min(n_rows, (60 + 5 * k) * 1.65 ** min(metric.n_axes, 60))
        return Costs(
            2 * SETUP_COST + n_rows * (0.9 * metric.n_axes + 2 * math.log2(1 + n_rows / 64) + embedding),
            100 + min(n_rows, 1.2 * k + 1) * (verifying_cost(site) - 4 + 0.6 * math.log2(k)),
            visited * (0.3 + 0.04 * metric.n_axes),
        )
    building, sweeping, n_left = site.kernel.screen_costs(name, metric, site.data, n_rows, k)
    return Costs(SETUP_COST + building, sweeping, n_left * verifying_cost(site))
