"""Ways to force each method, and to hold each to the oracle."""

import subprocess
import sys
import textwrap
from unittest import mock

import numpy as np
import oracle

import fastknn
from fastknn._kernel import kernel, use_level
from fastknn._search import self_search
from fastknn._util import threads

SEVEN = [
    [10, 3, 3, 5, 10],
    [5, 4, 5, 3, 6],
    [10, 4, 6, 4, 9],
    [8, 6, 2, 6, 3],
    [10, 3, 3, 5, 8],
    [9, 2, 1, 2, 11],
    [9, 3, 1, 2, 11],
]

ALGORITHMS = ["auto", "brute", "kd_tree", "ball_tree"]


def method_named(name):
    """Pass it as `algorithm` to force it."""
    return next(method for method in kernel.METHODS if method.name == name)


def watched(method, before_build):
    """The same method, but it calls `before_build(problem, row_ids)` as each build starts."""

    class Watched(kernel.Method):
        supports, estimate, algorithms = method.supports, method.estimate, method.algorithms
        deserves_trial, observed_cost = method.deserves_trial, method.observed_cost
        may_be_blind, is_sublinear = method.may_be_blind, method.is_sublinear

        def build(self, problem, row_ids):
            before_build(problem, row_ids)
            return method.build(problem, row_ids)

    return Watched(method.name)


def as_if_large(method):
    """The method, giving few rows the layout that many would get."""
    return watched(method, lambda problem, _: setattr(problem, "allows_one_block", False))


def methods_for(data, metric, **params):
    """Every method that may serve the metric on such rows, in each of its layouts."""
    compiled = fastknn.Index(data[:1], metric, **params)._dataset.metric
    methods = [
        method for method in kernel.METHODS if method.algorithms and method.supports(compiled)
    ]
    return methods + [as_if_large(method) for method in methods if method.may_be_blind]


def each_index(data, metric="euclidean", **params):
    """An index of each method."""
    for method in methods_for(data, metric, **params):
        index = fastknn.Index(data, metric, algorithm=method, **params)
        assert index.method == method.name
        yield index


def eager_threads():
    """Inside this, even the smallest job is cut into blocks and spread over the workers."""
    return mock.patch.multiple(threads, COST_PER_THREAD=1, SHORTEST_BLOCK=1)


def eager_pairs():
    """Inside this, a quantized scan sweeps each pair of even the smallest self-search once."""
    limits = {"FEWEST_ROWS": 0, "ROW_COST": -np.inf, "MOST_SPARE_ROOM": np.inf}
    return mock.patch.multiple(self_search, ROWS_PER_SAMPLE_ROW=8, **limits)


def sign_of(metric):
    return -1 if metric == "inner_product" else 1


def true_keys(queries, data, metric="euclidean", **params):
    """The keys that every search must return, bit for bit.

    Where the oracle fixes a value but not its last bits, those come from a portable scan for all
    the rows, in which nothing can be discarded; the oracle then checks each value.
    """
    table = oracle.keys(queries, data, metric, **params)
    if oracle.fixes_bits(table, metric):
        return table
    with use_level("portable"):
        scan = method_named("exact_scan")
        distances, rows = fastknn.search(data, queries, len(data), metric, algorithm=scan, **params)
    scanned = np.full_like(table, np.nan)
    np.put_along_axis(scanned, rows, distances, axis=1)
    oracle.check_close(scanned, table, metric, np.shape(data)[1])
    return scanned


def radii_on_rows(rng, table, sign=1):
    """For each query, a radius that some eligible row lies on exactly."""
    ranked = np.sort(table, axis=1)
    radii = ranked[np.arange(len(table)), rng.integers(min(30, table.shape[1]), size=len(table))]
    return sign * np.where(radii < np.inf, radii, 1)


def run_python(code, **options):
    """Run code in a new interpreter, with np and fastknn imported, and return what it prints."""
    script = "import numpy as np, fastknn\n" + textwrap.dedent(code)
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_every_method(rng, rows, m, ks, metric="euclidean", **params):
    """Search for the first m rows among the others, for each k and by radius."""
    queries, data, sign = rows[:m], rows[m:], sign_of(metric)
    table = true_keys(queries, data, metric, **params)
    radii = radii_on_rows(rng, table, sign)
    for index in each_index(data, metric, **params):
        for k in {min(k, len(data)) for k in ks}:
            oracle.check_nearest(index.query(queries, k), table, k, sign)
        oracle.check_within(index.query_radius(queries, radii), table, radii, sign=sign)
