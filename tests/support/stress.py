"""Random cases over every choice at once. A case is drawn from its number alone."""

from contextlib import ExitStack
from itertools import pairwise

import awkward
import harness
import numpy as np
import oracle

import fastknn
from fastknn._kernel import available_levels, use_level
from fastknn._metrics.registry import METRICS

DRAWN_METRICS = [*METRICS, *["euclidean"] * 8, "manhattan", "inner_product"]
SCALES = [1e-322, 1e-308, 1e-160, 1e-45, 1e-20, 1e20, 1e39, 1e140, 1e160, 1e300]
LARGEST = {"sqeuclidean": 1e140, "inner_product": 1e140, "minkowski": 1e290, "gower": 1e280}
ON_A_SPHERE = ("haversine", "geo")


def size(rng, most):
    return int(np.exp(rng.uniform(0, np.log(most + 1))))


def draw_rows(rng, metric, count, d):
    largest = min(rng.choice(SCALES), LARGEST.get(metric, np.inf)) if rng.random() < 0.4 else None
    kind = rng.choice(list(awkward.KINDS))
    rows = awkward.rows_for(rng, metric, kind, count, d, largest)
    if isinstance(rows, list) or rows.dtype == np.uint8:
        return rows
    if rng.random() < 0.3 and np.nanmax(np.abs(rows)) < 1e38:
        with np.errstate(under="ignore"):
            return rows.astype(np.float32)
    if rng.random() < 0.4 and np.nanmax(np.abs(rows)) < 6e4 and metric not in ON_A_SPHERE:
        return narrowed(rng, rows)
    return rows.astype(np.uint8) if np.isin(rows, range(5)).all() else rows


def narrowed(rng, rows):
    """Rounded to float16, or to int8 over its whole range."""
    if rng.random() < 0.5 or np.isnan(rows).any():
        with np.errstate(under="ignore"):
            return rows.astype(np.float16)
    return np.floor(rows / (np.abs(rows).max() or 1) * 127.5).astype(np.int8)


def laid_out(rng, rows):
    """In any layout, and now and then as float64, so that the dtypes in one case differ."""
    if isinstance(rows, list):
        return rows
    rows = rows.astype(np.float64) if rng.random() < 0.1 else rows
    return rng.choice(list(awkward.LAYOUTS.values()))(rows)


def draw_restrictions(rng, n, m, self_search):
    restrictions = {}
    if rng.random() < 0.25:
        restrictions["mask"] = rng.random(n) < rng.choice([0.02, 0.5, 0.95])
    if rng.random() < 0.25:
        n_groups = rng.choice([2, 5, n])
        restrictions["groups"] = rng.integers(n_groups, size=n)
        if not self_search or rng.random() < 0.3:
            restrictions["query_groups"] = rng.integers(n_groups + 1, size=m)
        restrictions["same_group"] = rng.random() < 0.5
    if rng.random() < 0.2:
        most = size(rng, n)
        restrictions["exclude"] = [rng.integers(n, size=rng.integers(most + 1)) for _ in range(m)]
    return restrictions


def draw_removed(rng, n):
    share = rng.choice([0.05, 0.3, 0.9, 1]) if rng.random() < 0.25 else 0
    return np.flatnonzero(rng.random(n) < share)


def build(rng, data, removed, metric, algorithm, params):
    """An index built at once, or grown by a few additions, with removals between them."""
    cuts = np.unique(rng.integers(1, len(data) + 1, rng.choice([0, 0, 1, 4])))
    first, *others = (data[a:b] for a, b in pairwise([0, *cuts[cuts < len(data)], len(data)]))
    index = fastknn.Index(laid_out(rng, first), metric, algorithm=algorithm, **params)
    for rows in others:
        index.remove(removed[(removed < len(index)) & (rng.random(len(removed)) < 0.7)])
        index.add(laid_out(rng, rows))
    index.remove(removed)
    return index


def run_case(number, device):
    rng = np.random.default_rng(number)
    metric = rng.choice(DRAWN_METRICS).item()
    sign, self_search = harness.sign_of(metric), rng.random() < 0.15
    n = size(rng, 80) if self_search else size(rng, 40) * size(rng, 100)
    d = size(rng, 200 if n < 300 and not self_search else 24)
    if metric in oracle.ON_STRINGS:
        n = min(n, 100)
    elif n < 200 and not self_search and rng.random() < 0.1:
        d += 127  # enough for a projection
    m = n if self_search else size(rng, 30 if n * d < 5000 else 4)
    rows, params = draw_rows(rng, metric, n + m, d), awkward.params_for(rng, metric, d)
    data, queries = rows[:n], rows[:n] if self_search else rows[n:]
    restrictions, removed = draw_restrictions(rng, n, m, self_search), draw_removed(rng, n)
    table = harness.true_keys(queries, data, metric, **params)
    table = oracle.eligible(table, self_search=self_search, removed=removed, **restrictions)
    queries = None if self_search else laid_out(rng, queries)

    with ExitStack() as stack:
        stack.enter_context(use_level(rng.choice(available_levels()).item()))
        algorithm, options = "auto", dict(restrictions)
        if rng.random() < 0.85:
            algorithm = rng.choice(harness.methods_for(data, metric, **params))
        if rng.random() < 0.2:
            options["workers"] = rng.integers(1, 5)
            stack.enter_context(harness.eager_threads())
        if self_search and number % 2:
            stack.enter_context(harness.eager_pairs())
        index = build(rng, data, removed, metric, algorithm, params | {"device": device})
        if n_eligible := np.isfinite(table).sum(axis=1).min():
            k = size(rng, n_eligible)
            oracle.check_nearest(index.query(queries, k, **options), table, k, sign)
        radii, cap = harness.radii_on_rows(rng, table, sign), rng.choice([None, size(rng, 20)])
        oracle.check_within(
            index.query_radius(queries, radii, k=cap, **options), table, radii, cap, sign
        )
        oracle.check_counts(index.count_radius(queries, radii, **options), table, radii, sign)


def run_cases(numbers, device=None):
    for number in numbers:
        try:
            run_case(number, device)
        except Exception as error:
            error.add_note(f"To repeat it, run this test with --seed {number} --cases 1")
            raise
