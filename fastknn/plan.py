"""Choosing how to search, by work counted on a sample. The choice never changes an answer.

Work is counted in nodes, tiles and exact distances, each at a fixed price. No clock is read, so
the same data always gets the same plan.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .inputs import Array
from .methods import METHODS, SETUP_COST, Costs, Site, candidates, typical_costs, verifying_cost

TYPICAL_K = 10
N_PROBES = 24
TRIAL_WORTHY = 3e6  # a cheaper job goes by what is typical for its shape
FIRST_SAMPLE = 1024


class Load(NamedTuple):
    """The searching that a finder is expected to do."""

    n_queries: float
    k: int


def build(site: Site, algorithm: str, load: Load, existing: Sequence[Any] = ()) -> Any:
    """The best finder for the site's rows, which may be one that exists for them."""
    name, query_cost = choose(site, candidates(site.metric, algorithm), load)
    finder = (
        existing[0] if existing and existing[0].name == name else METHODS[name](site, site.rows)
    )
    finder.query_cost = query_cost
    return finder


def choose(site: Site, names: list[str], load: Load) -> tuple[str, float]:
    """The method with the least cost for build plus queries, and its cost for one query."""
    n_rows, n_queries = len(site.rows), load.n_queries
    costs = {names[0]: typical_costs(site, names[0], n_rows, load.k)}
    if costs[names[0]].total(n_queries) > 2 * SETUP_COST:
        costs |= {name: typical_costs(site, name, n_rows, load.k) for name in names[1:]}

    def cheapest() -> str:
        return min(costs, key=lambda name: costs[name].total(n_queries))

    if len(costs) > 1 and costs[cheapest()].total(n_queries) > TRIAL_WORTHY:
        typical, costs = costs, {"scan": costs["scan"]}
        for name in names[1:]:
            best = costs[cheapest()].total(n_queries)
            if _is_promising(site, name, typical[name], best, n_queries):
                costs[name] = _tried_costs(site, name, typical[name], best, load)
    return cheapest(), costs[cheapest()].query


def least_cost(site: Site, n_rows: int, algorithm: str, load: Load) -> float:
    """What building for so many rows like the site's, and searching them, would typically cost."""
    names = candidates(site.metric, algorithm)
    return min(typical_costs(site, name, n_rows, load.k).total(load.n_queries) for name in names)


def _is_promising(site: Site, name: str, typical: Costs, best: float, n_queries: float) -> bool:
    if name == "kd_tree":
        return typical._replace(varying=0).total(n_queries) < best
    if name == "projection":
        return bool(
            typical.total(n_queries) < 0.7 * best
            and site.kernel.effective_dimensions(site.metric, site.data, site.rows)
            < site.metric.n_axes / 16
        )
    return typical.total(n_queries) < best


def _tried_costs(site: Site, name: str, typical: Costs, best: float, load: Load) -> Costs:
    """Follow the varying cost through growing samples, until it is clear who wins."""
    n_rows = len(site.rows)
    affordable = (best - typical.build) / load.n_queries - typical.sure
    # Trials take a small share of the rows, and of the whole job's time.
    largest = n_rows * min(max(1 / 6, 2 * FIRST_SAMPLE / n_rows), 1, best / typical.build / 16)
    size = int(max(min(n_rows, 256), min(FIRST_SAMPLE, largest / 4)))
    k = max(1, min(load.k, size // 32))
    cost = _trial(site, name, size, k)
    expected = cost * n_rows / size
    while cost < affordable:
        larger = int(min(4 * size, largest, 1.5 * size * affordable / max(cost, 1)))
        if larger < 1.5 * size:
            break
        larger_cost = max(cost, _trial(site, name, larger, k))
        # Cost grows like a power of the size, at most the first, which falls as the size grows.
        power = min(1, math.log((larger_cost + 1) / (cost + 1)) / math.log(larger / size))
        at_most = larger_cost + (larger_cost - cost) / (larger - size) * (n_rows - larger)
        size, cost = larger, larger_cost
        expected = cost * (n_rows / size) ** (power * (0.8 + 0.2 * power))
        if at_most - expected < 0.2 * (typical.sure + expected):
            break
    # Crowds that a filter cannot see into cost the same at any k.
    usual = typical_costs(site, name, n_rows, k).varying
    growth = (min(load.k, n_rows) / k) ** 0.4 if name == "kd_tree" else typical.varying / usual
    return typical._replace(varying=expected + (growth - 1) * min(expected, 2 * usual))


def _trial(site: Site, name: str, size: int, k: int) -> float:
    """The varying cost of a query against a sample of the rows."""
    sample = site.rows[_scattered(len(site.rows), size)]
    engine = site.kernel.Engine(site.metric, site.data, [METHODS[name](site, sample)])
    probes = sample[_scattered(len(sample), N_PROBES)].astype(np.int64)
    search = site.kernel.Search(engine, site.data, k, subset=probes, skips_own_row=True, trial=True)
    search.gather(0, len(probes))
    measured = search.n_measured / len(probes)
    if name == "kd_tree":
        measured = max(0, measured - 3 * k - 3)  # so many are part of a tree's sure cost
    return float(search.filtering / len(probes) + measured * verifying_cost(site))


def _scattered(count: int, size: int) -> Array:
    """One place from each of `size` equal ranges, with no period for the data to match."""
    steps = np.arange(min(size, count))
    if size >= count:
        return steps
    return (steps * count + steps * steps % 65536 * 40503 % 65536 * (count - size) // 65536) // size
