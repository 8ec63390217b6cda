"""Data on which a filter's bound is tight, so that only its slack for rounding keeps it right.

.ci/mutants takes each slack out in turn to show that a test notices.
"""

import awkward
import numpy as np
import oracle
import pytest
from harness import check_every_method, each_index, forced, sign_of, true_keys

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


def spots(rng, n, d, steps):
    """A few places, each with rows that differ from it in their last bits."""
    places = awkward.normal(rng, 3, d)[rng.integers(3, size=n)]
    return places + np.spacing(places) * rng.integers(-steps, steps, (n, d))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "haversine", "cosine"])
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


def test_the_nearest_rows_come_first_and_mislead_a_guess_at_the_kth_distance(level, rng):
    rows = awkward.normal(rng, 5000, 4)
    with forced("screen8"):
        visiting_order = Index(rows)._engine.finders[0].rows
    rows[visiting_order] = rows[np.argsort(np.linalg.norm(rows, axis=1))]
    check_every_method(rng, np.vstack([0.01 * rows[:7], rows]), 7, [20, 300])
