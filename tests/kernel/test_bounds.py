"""Data on which a filter's bound is tight, so that only its slack for rounding keeps it right.

.ci/mutants takes each slack out in turn to show that a test notices.
"""

import awkward
import numpy as np
import oracle
import pytest
from harness import check_every_method, each_index, method_named, sign_of, true_keys

from fastknn import Index


def check_rows_on_the_radius(queries, data, metric="euclidean", **params):
    """Search for each query with the radius at which a row lies, for many rows."""
    table = true_keys(queries, data, metric, **params)
    sign = sign_of(metric)
    for index in each_index(data, metric, **params):
        for radii in (
            sign * np.sort(table).T[np.unique(np.geomspace(1, len(data), 8, dtype=int)) - 1]
        ):
            oracle.check_within(index.query_radius(queries, radii), table, radii, sign=sign)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "inner_product"])
@pytest.mark.parametrize("d", [1, 2, 5])
def test_collinear_rows(level, rng, metric, d):
    rows = awkward.line(rng, 340, d)
    check_rows_on_the_radius(rows[:40], rows[40:], metric)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_queries_far_from_every_leaf(level, rng, metric):
    check_rows_on_the_radius(1e3 * awkward.normal(rng, 40, 9), awkward.normal(rng, 200, 9), metric)


@pytest.mark.parametrize("far", [5, 300, 1e4, 1e7])
@pytest.mark.parametrize("d", [2, 9])
def test_queries_with_one_cell_far_from_every_row(level, rng, far, d):
    data, queries = rng.uniform(-1, 1, (200, d)), far / 200 * awkward.normal(rng, 40, d)
    queries[:, 0] = -far * rng.uniform(1, 2, 40)
    check_rows_on_the_radius(queries, data)


def spots(rng, n, d, steps):
    """A few places, each with rows that differ from it in their last bits."""
    places = awkward.normal(rng, 3, d)[rng.integers(3, size=n)]
    return places + np.spacing(places) * rng.integers(-steps, steps, (n, d))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "haversine", "geo", "cosine"])
@pytest.mark.parametrize("steps", [3, 1000])
def test_neighbours_as_close_as_the_rounding_of_a_transform(level, rng, metric, steps):
    rows = spots(rng, 640, 2, steps) / 4
    check_rows_on_the_radius(rows[:40], rows[40:], metric, **awkward.params_for(rng, metric, 2))


def test_a_mahalanobis_transform_that_cancels(level, rng):
    rows = spots(rng, 640, 1, 1000) + 1e-14 * awkward.normal(rng, 640, 2)
    VI = np.array([[1, 1e-12 - 1], [1e-12 - 1, 1]])
    whole = next(each_index(rows, "mahalanobis", VI=VI)).query(rows[:40], len(rows))
    for index in each_index(rows, "mahalanobis", VI=VI):
        np.testing.assert_array_equal(index.query(rows[:40], 5), np.array(whole)[:, :, :5])


def test_inner_products_in_which_an_offset_cancels(level, rng):
    rows, queries = 1e15 + awkward.few_values(rng, 300, 11), awkward.normal(rng, 40, 11)
    check_rows_on_the_radius(queries - queries.mean(axis=1, keepdims=True), rows, "inner_product")


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "inner_product"])
@pytest.mark.parametrize("largest", [1e-322, 1e-161])
def test_distances_that_underflow(level, rng, metric, largest):
    rows = awkward.rows_for(rng, metric, "normal", 340, 3, largest)
    check_rows_on_the_radius(rows[:40], rows[40:], metric)


def test_a_projection_leaves_almost_nothing_over(level, rng):
    axis = awkward.normal(rng, 1, 128)
    rows = rng.choice([-1, 0, 1], (340, 1)) * axis * (1 + 1e-12 * rng.random((340, 1)))
    check_rows_on_the_radius(rows[:40], rows[40:])


@pytest.mark.parametrize("rank", [3, 60])
def test_rows_nearer_than_the_rounding_of_a_projection(level, rng, rank):
    """Copies shrink a cell's box to a point. At rank 3, a point's leftover is nothing but noise."""
    places = awkward.normal(rng, 8, rank) @ awkward.normal(rng, rank, 60)
    queries = np.repeat(places, 8, axis=0)
    queries += 1e-6 * awkward.normal(rng, 64, 60)
    check_rows_on_the_radius(queries, np.repeat(places, 256, axis=0))


@pytest.mark.parametrize("d", [2, 9])
def test_boxes_that_are_exactly_as_far_as_their_rows(level, rng, d):
    """Far from the centre, a query's own error cannot cover that of the rows."""
    places = np.vstack([np.zeros((5, d)), awkward.normal(rng, 3, d)])
    check_rows_on_the_radius(1e-9 * awkward.normal(rng, 40, d), np.repeat(places, 256, axis=0))


@pytest.mark.parametrize("p", [0.3, 1.5, 3, 7.25, 60])
def test_minkowski_rows_that_differ_in_one_column_lie_exactly_on_that_radius(level, rng, p):
    gaps = np.sort(rng.uniform(0, 50, 200))
    data = np.zeros((200, 11))
    data[np.arange(200), rng.integers(11, size=200)] = gaps
    for index in each_index(data, "minkowski", p=p):
        assert index.query(np.zeros(11), 200).distances.tolist() == gaps.tolist()
        counts = np.diff(index.query_radius(np.zeros((200, 11)), gaps).offsets)
        assert counts.tolist() == list(range(1, 201))


def test_the_nearest_rows_come_first_and_mislead_a_speculative_threshold(level, rng):
    rows = awkward.normal(rng, 5000, 4)
    index = Index(rows, algorithm=method_named("int8_scan"))
    visiting_order = index._dataset.plan.searchers[0].rows
    rows[visiting_order] = rows[np.argsort(np.linalg.norm(rows, axis=1))]
    check_every_method(rng, np.vstack([0.01 * rows[:7], rows]), 7, [20, 300])


@pytest.mark.parametrize("metric", ["nan_euclidean", "gower"])
@pytest.mark.parametrize("kind", ["far from the centre", "at the centre", "underflowing"])
def test_rows_with_gaps(level, rng, metric, kind):
    data, queries = awkward.normal(rng, 200, 40), awkward.normal(rng, 30, 40)
    if kind == "far from the centre":  # Rounding moves a coordinate by much of a gap.
        data[:60], queries = 1e3 + 1e-4 * data[:60], 1e3 + 1e-4 * queries
    else:  # The medians are 0, so a query has no error of its own to hide that of the sums.
        data, queries = np.vstack([data, -data, np.zeros((100, 40))]), 0 * queries
        data[400:] = 0 if kind == "at the centre" else 1e-42 * awkward.normal(rng, 100, 40)
    queries[:, 1:][rng.random((30, 39)) < 0.2] = np.nan
    check_rows_on_the_radius(queries, data, metric)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_a_count_whose_radius_just_misses_the_corner_of_a_node(level, rng, metric):
    data, queries = np.outer(rng.random(2000), [1, 2, 3]), -rng.random((300, 3))
    radii = np.nextafter(true_keys(queries, data, metric).max(axis=1), 0)
    assert (Index(data, metric, algorithm="kd_tree").count_radius(queries, radii) == 1999).all()
