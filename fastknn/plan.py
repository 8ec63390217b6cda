"""Choosing how to search, by work counted on a sample. The choice never changes an answer.

Work is counted in nodes, tiles and exact distances, each at a fixed price. No clock is read, so
the same data always gets the same plan.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .inputs import Array
from .methods import Costs, Site, candidates

TYPICAL_K = 10
FEWEST_PROBES, N_PROBES = 4, 24
TRIAL_WORTHY = 1.5e6  # a cheaper job goes by what is typical for its shape
TRIAL_COST = 2e4  # apart from building and searching
FIRST_SAMPLE = 1024
FEW_AXES = 32
MEMORY_PENALTY = [15, 20, 23], [0.8, 1, 2.6]  # on walking a tree, by log2 of its cells


class Load(NamedTuple):
    """The searching that a finder is expected to do."""

    n_queries: float
    k: int
    queries: Any = None  # the kernel's Rows, if known; else the data stands in for them


def build(site: Site, algorithm: str, load: Load) -> Any:
    """The best finder for the site's rows."""
    name, query_cost = choose(site, candidates(site.space, algorithm), load)
    finder = site.finder(name)
    finder.query_cost = query_cost
    return finder


def choose(site: Site, names: list[str], load: Load) -> tuple[str, float]:
    """The method with the least cost for build plus queries, and its cost for one query."""
    n_rows, n_queries = len(site.rows), load.n_queries
    typical = {name: site.typical_costs(name, n_rows, load.k, n_queries) for name in names}
    for name in site.finders.keys() & typical:
        typical[name] = typical[name]._replace(build=0)
    totals = {name: costs.total(n_queries) for name, costs in typical.items()}
    chosen = min(names, key=totals.__getitem__)
    if len(names) == 1:
        return chosen, typical[chosen].query
    if totals[chosen] <= TRIAL_WORTHY:
        is_safe = totals["scan"] <= TRIAL_WORTHY or chosen in ("scan", "kd_tree")
        if is_safe or _is_typical(site, chosen, typical[chosen], load):
            return chosen, typical[chosen].query
        typical[chosen] = typical[chosen]._replace(build=0)

    chosen, best = "scan", typical["scan"]
    # A tree comes last: what is typical says little about it, and a trial is dear.
    for name in sorted(names[1:], key=lambda name: (name == "kd_tree", totals[name])):
        if _is_promising(site, name, typical[name], best.total(n_queries), n_queries):
            varying = _varying_cost(site, name, typical[name], best.total(n_queries), load)
            costs = typical[name]._replace(varying=varying)
            if costs.total(n_queries) < best.total(n_queries):
                chosen, best = name, costs
    return chosen, best.query


def least_cost(site: Site, n_rows: int, algorithm: str, load: Load) -> float:
    """What building for so many rows like the site's, and searching them, would typically cost."""
    names = candidates(site.space, algorithm)
    return min(site.typical_costs(name, n_rows, load.k).total(load.n_queries) for name in names)


def _is_typical(site: Site, name: str, typical: Costs, load: Load) -> bool:
    """Whether a filter does about as well as usual. In a crowd, it is no better than a scan."""
    if name == "sieve" and load.n_queries < 16 * FEWEST_PROBES:  # it would read all rows again
        return True
    varying = _trial(site, name, len(site.rows), load._replace(k=min(load.k, len(site.rows))))
    loss = load.n_queries * (varying - typical.varying)
    return loss < typical.total(load.n_queries) / 2 + 10 * TRIAL_COST


def _is_promising(site: Site, name: str, typical: Costs, best: float, n_queries: float) -> bool:
    if name == "kd_tree":
        least = typical._replace(varying=0).total(n_queries)
        return least < (best if site.metric.n_axes <= FEW_AXES else best / 3)
    if name == "projection":
        return bool(
            typical.total(n_queries) < 0.7 * best
            and site.kernel.effective_dimensions(site.metric, site.data, site.rows)
            < site.metric.n_axes / 16
        )
    if not site.metric.is_tight:  # rows with near copies do far better than is typical
        typical = typical._replace(varying=0)
    return typical.total(n_queries) < best


def _varying_cost(site: Site, name: str, typical: Costs, best: float, load: Load) -> float:
    """What the data makes a query cost, as closely as it takes to tell if it beats `best`."""
    n_rows, k = len(site.rows), min(load.k, len(site.rows))
    affordable = (best - typical.build) / load.n_queries - typical.sure
    is_small = n_rows <= 4 * FIRST_SAMPLE and load.n_queries >= 16 * FEWEST_PROBES
    if name in site.finders or (is_small and name.startswith(("sieve", "screen"))):
        return _trial(site, name, n_rows, load._replace(k=k))
    # In builds on all the rows.
    budget = min(best, 2 * typical.total(load.n_queries)) / (typical.build + TRIAL_COST) / 20
    if is_small and n_rows <= 2 * FIRST_SAMPLE and budget >= 1:
        return _trial(site, name, n_rows, load._replace(k=k))
    largest = n_rows * min(max(1 / 6, FIRST_SAMPLE / n_rows), budget, 1)
    sample_k = max(1, min(k, int(min(FIRST_SAMPLE, largest / 4)) // 32))
    cost = _extrapolate(site, name, load._replace(k=sample_k), largest, affordable, typical.sure)
    # Crowds that a filter cannot see into cost the same at any k.
    usual = site.typical_costs(name, n_rows, sample_k).varying
    growth = (k / sample_k) ** 0.4 if name == "kd_tree" else typical.varying / usual
    cost += (growth - 1) * min(cost, 2 * usual)
    # A tree is hard to judge from samples, so one that has a chance is built and tried whole.
    is_cheap_to_try = budget >= 1 and site.metric.n_axes <= FEW_AXES
    if name == "kd_tree" and cost < affordable * (3 if is_cheap_to_try else 1):
        return _trial(site, name, n_rows, load._replace(k=k))
    return cost


def _extrapolate(
    site: Site, name: str, load: Load, largest: float, affordable: float, sure: float
) -> float:
    """Follow the cost through growing samples, until the rest of the way hardly matters."""
    n_rows = len(site.rows)
    size = int(max(min(n_rows, 256), min(FIRST_SAMPLE, largest / 4)))
    cost = _trial(site, name, size, load)
    expected = cost * n_rows / size
    while cost < affordable:
        larger = int(min(4 * size, largest, 1.5 * size * affordable / max(cost, 1)))
        if larger < 1.5 * size:
            break
        larger_cost = max(cost, _trial(site, name, larger, load))
        # Cost grows like a power of the size, at most the first, which falls as the size grows.
        power = min(1, math.log((larger_cost + 1) / (cost + 1)) / math.log(larger / size))
        at_most = larger_cost + (larger_cost - cost) / (larger - size) * (n_rows - larger)
        size, cost = larger, larger_cost
        expected = cost * (n_rows / size) ** (power * (0.8 + 0.2 * power))
        is_tried_whole_next = name == "kd_tree" and expected < affordable / 4
        if is_tried_whole_next or at_most - expected < 0.2 * (sure + expected):
            break
    return expected


def _trial(site: Site, name: str, size: int, load: Load) -> float:
    """The varying cost of a query against `size` of the rows."""
    sample = site.rows[_scattered(len(site.rows), size)]
    finder = site.finder(name) if size == len(site.rows) else site.finder_for(name, sample)
    is_own = load.queries is None
    queries = site.data if is_own else load.queries
    numbers = sample if is_own else np.arange(len(queries.array))
    n_probes = int(min(max(load.n_queries / 32, FEWEST_PROBES), N_PROBES))
    probes = numbers[_scattered(len(numbers), n_probes)].astype(np.int64)
    engine = site.kernel.Engine(site.metric, site.data, [finder])
    search = site.kernel.Search(
        engine, queries, load.k, subset=probes, skips_own_row=is_own, trial=True
    )
    search.gather(0, len(probes))
    measured, filtering = search.n_measured / len(probes), search.filtering / len(probes)
    if name == "kd_tree":
        # Some are part of a tree's sure cost, and ties shrink to one row as copies fill leaves.
        measured = max(0, measured - 1.5 * load.k - 3) if size == len(site.rows) else 0
        filtering *= np.interp(math.log2(size * site.metric.n_axes), *MEMORY_PENALTY)
    return float(filtering + measured * site.kernel.verifying_cost(site.metric, site.data))


def _scattered(count: int, size: int) -> Array | slice:
    """One place from each of `size` equal ranges, with no period for the data to match."""
    if size >= count:
        return slice(None)
    steps = np.arange(size)
    jitter = (steps * steps * 40503 & 65535) * (count - size) >> 16
    return (steps * count + jitter) // size
