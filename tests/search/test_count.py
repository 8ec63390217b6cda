"""`Index.count_radius`."""

import sys

import awkward
import numpy as np
import oracle
import pytest
from harness import each_index, run_python, sign_of, true_keys

from fastknn import Index


@pytest.mark.parametrize("metric", ["euclidean", "inner_product", "hamming_packed", "levenshtein"])
@pytest.mark.parametrize("kind", ["far_clusters", "duplicates"])
def test_counts_from_none_to_all(level, rng, metric, kind):
    rows, sign = awkward.rows_for(rng, metric, kind, 1500, 5), sign_of(metric)
    table = true_keys(rows[:10], rows, metric)
    radii = sign * np.sort(table)[np.arange(10), np.geomspace(1, 1499, 10).astype(int)]
    for index in each_index(rows[:1300], metric):
        index.add(rows[1300:])
        oracle.check_counts(index.count_radius(rows[:10], radii), table, radii, sign)


def test_a_self_search_does_not_count_the_row_itself():
    assert Index([0, 0, 1, 9]).count_radius(None, 1).tolist() == [2, 2, 2, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems have other units.")
def test_no_pairs_are_stored():
    growth = run_python("""
        import resource
        data = np.random.default_rng(0).random((200_000, 8))
        index = fastknn.Index(data, algorithm="brute")
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert (index.count_radius(data[:100], 9) == 200_000).all()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    assert int(growth) < 30_000  # kilobytes; the pairs would take 320,000


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_a_box_is_not_counted_whole_if_its_corner_is_just_beyond_the_radius(level, rng, metric):
    data, queries = np.outer(np.linspace(1, 2, 900), 1 + rng.random(7)), -rng.random((400, 7))
    radii = np.nextafter(true_keys(queries, data, metric)[:, -1], 0)
    counts = Index(data, metric, algorithm="kd_tree").count_radius(queries, radii)
    assert counts.tolist() == [899] * 400


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "chebyshev"])
def test_rows_that_float32_cannot_tell_from_the_radius_are_measured(level, rng, metric):
    """The added rows make one leaf, whose outlier leaves float32 few digits for the others."""
    data = np.vstack([1e-4 * rng.random((699, 3)), [1, 1, 1]])
    table = true_keys(data[:300], data, metric)
    index = Index(data[:600], metric, algorithm="kd_tree")
    index.add(data[600:])
    radii = np.nextafter(table[:, 650], 0)
    oracle.check_counts(index.count_radius(data[:300], radii), table, radii)
    assert (index.count_radius(None, 9) == 699).all()


def test_a_leaf_too_small_for_its_distance_is_not_counted_unmeasured(level, rng):
    """In the speck's own units the query is so far away that it is clamped."""
    speck = 1e-30 * rng.random((300, 2)) + [0, 1]
    data = np.vstack([rng.random((600, 2)) / 100, speck])
    index = Index(data, algorithm="kd_tree")
    assert index.count_radius([[0, 0]], np.nextafter(1, 0)).tolist() == [600]
