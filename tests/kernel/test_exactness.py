"""Every method, on every level, returns the oracle's bits."""

import awkward
import numpy as np
import oracle
import pytest
from harness import (
    ALGORITHMS,
    check_every_method,
    each_index,
    eager_threads,
    method_named,
    methods_for,
    radii_on_rows,
    sign_of,
    true_keys,
)

import fastknn
from fastknn._metrics.registry import METRICS

EDGES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257]
# One metric for each kind of filter.
FAMILIES = ["euclidean", "inner_product", "manhattan", "chebyshev", "jaccard", "hamming_packed"]


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_on_every_kind_of_data(level, rng, metric):
    for kind in awkward.KINDS:
        d = rng.choice([1, 2, 3, 7, 20, 40]).item()
        rows = awkward.rows_for(rng, metric, kind, 310, d)
        check_every_method(rng, rows, 10, [1, 7], metric, **awkward.params_for(rng, metric, d))


@pytest.mark.variants
@pytest.mark.parametrize("metric", FAMILIES)
@pytest.mark.parametrize("axis", ["rows", "queries", "columns"])
def test_sizes_round_every_tile_edge(level, rng, metric, axis):
    for size in EDGES + ([6, 11, 12, 13, 23, 24, 25] if axis == "queries" else []):
        n, m, d = ({"rows": 70, "queries": 7, "columns": 5} | {axis: size}).values()
        rows = awkward.rows_for(rng, metric, rng.choice(["few_values", "sparse"]), n + m, d)
        check_every_method(rng, rows, m, [3, n], metric)


def test_every_small_k(level, rng):
    check_every_method(rng, awkward.decimal_grid(rng, 605, 3), 5, [*range(1, 41), *EDGES])


@pytest.mark.parametrize("kind", ["normal", "few_values", "sorted_rows", "near_ties", "identical"])
def test_large_k_among_many_rows(level, rng, kind):
    check_every_method(rng, awkward.KINDS[kind](rng, 12_004, 6), 4, [1, 100, 1000])


@pytest.mark.parametrize("kind", awkward.KINDS)
def test_enough_columns_for_a_projection(level, rng, kind):
    metric, d = rng.choice(["euclidean", "cosine", "seuclidean"]), rng.integers(128, 400)
    rows, params = awkward.KINDS[kind](rng, 204, d), awkward.params_for(rng, metric, d)
    assert method_named("pruned_scan") in methods_for(rows, metric, **params)
    check_every_method(rng, rows, 4, [1, 20], metric, **params)


@pytest.mark.variants
@pytest.mark.parametrize("d", [1025, 66_312, 133_145, 200_000])
@pytest.mark.parametrize("metric", FAMILIES[:3])
def test_wide_rows_overflow_no_integer_sum(level, rng, metric, d):
    rows = np.tile(rng.choice([-1.0, 1.0], (7, 1)), d)  # Every code is at its largest.
    rows[:, :3] = rng.random((7, 3))
    check_every_method(rng, rows, 2, [2], metric)


@pytest.mark.parametrize("largest", [1e-322, 1e-310, 1e-170, 1e-40, 1e39, 1e160, 1e300])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "minkowski"])
def test_extreme_scales(level, rng, metric, largest):
    for kind in ("normal", "decimal_grid", "row_scales"):
        rows = awkward.rows_for(rng, metric, kind, 155, 4, largest)
        check_every_method(rng, rows, 5, [6], metric, **awkward.params_for(rng, metric, 4))


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e10, 1e30, 1e140])
@pytest.mark.parametrize("metric", FAMILIES[:4])
def test_queries_of_another_scale_than_the_rows(level, rng, metric, scale):
    rows = awkward.normal(rng, 205, 6)
    rows[:5] *= scale
    check_every_method(rng, rows, 5, [4], metric)


@pytest.mark.variants
@pytest.mark.parametrize("longest", [5, 16, 17, 32, 33, 63, 64, 65, 129, 300])
def test_strings_of_any_length(level, rng, longest):
    for _ in range(3):
        check_every_method(rng, awkward.strings(rng, 44, longest), 4, [1, 9], "levenshtein")


@pytest.mark.parametrize("metric", [*FAMILIES, "levenshtein"])
def test_threads_and_batch_sizes_change_nothing(level, rng, metric):
    rows, sign = awkward.rows_for(rng, metric, "few_values", 2050, 6), sign_of(metric)
    queries, data = rows[:50], rows[50:]
    table = true_keys(queries, data, metric)
    with eager_threads():
        for index in each_index(data, metric):
            for m, workers in [(1, None), (1, 3), (2, 5), (13, 2), (50, 1), (50, 4)]:
                found = index.query(queries[:m], 12, workers=workers)
                oracle.check_nearest(found, table[:m], 12, sign)
                radii = radii_on_rows(rng, table[:m], sign)
                found = index.query_radius(queries[:m], radii, workers=workers)
                oracle.check_within(found, table[:m], radii, sign=sign)


def test_thousands_of_queries_come_back_in_their_own_order(level, rng):
    check_every_method(rng, awkward.decimal_grid(rng, 2400, 2), 2200, [3])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "hamming"])
def test_dtypes_change_nothing(level, rng, metric):
    dtypes = ["bool", "u1", "i1", "i2", "u4", "i8", "u8", "f2", "f4", "f8", "longdouble", "O"]
    for dtype in dtypes:
        rows = rng.integers(0, 2 if dtype == "bool" else 128, (105, 19))
        table = true_keys(rows[:5], rows[5:], metric)
        for index in each_index(rows[5:].astype(dtype), metric):
            for other in (dtype, "u1", "f4", "f8"):
                oracle.check_nearest(index.query(rows[:5].astype(other), 6), table, 6)


def test_float32_rows_do_not_round_a_float64_query(level, rng):
    data = awkward.near_ties(rng, 300, 9).astype(np.float32)
    queries = data[:9] + 1e-9 * awkward.normal(rng, 9, 9)
    for index in each_index(data):
        oracle.check_nearest(index.query(queries, 10), true_keys(queries, data), 10)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("d", [2, 10, 70])
def test_jobs_large_enough_for_the_planner_to_try_methods(level, rng, algorithm, d):
    rows = awkward.far_clusters(rng, 9000, d)
    queries, data = rows[:1000], rows[1000:]
    distances, indices = fastknn.search(data, queries, 5, algorithm=algorithm)
    oracle.check_nearest((distances[::125], indices[::125]), true_keys(queries[::125], data), 5)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product"])
def test_queries_that_no_filter_can_help(level, rng, metric):
    """Far-off queries, zeros and many copies, among enough rows to make a filter give up."""
    rows = awkward.normal(rng, 6012, 9)
    rows[:3] *= 1e4
    rows[3::5] = 0
    rows[4::5] = rows[4]
    check_every_method(rng, rows, 12, [1, 7], metric)
