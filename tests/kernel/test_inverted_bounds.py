"""Sparse rows on which the inverted index's bound is tight, so only its slack keeps it right."""

import numpy as np
import oracle
import pytest
from harness import method_named, sign_of, true_keys
from scipy import sparse

from fastknn import Index

METRICS = ["euclidean", "sqeuclidean", "manhattan", "inner_product", "cosine", "jaccard", "hamming"]


def check_each_row_on_the_radius(queries, data, metric):
    table, sign = true_keys(queries, data, metric), sign_of(metric)
    index = Index(sparse.csr_array(data), metric, algorithm=method_named("inverted_index"))
    for radii in sign * table.T:
        oracle.check_within(index.query_radius(queries, radii), table, radii, sign=sign)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [1e-30, 3e-23, 1, 1e17])
def test_rows_that_share_all_or_none_of_their_columns(level, rng, metric, scale):
    rows = scale * rng.uniform(1, 2, (60, 6)) * (np.arange(6) // 2 == np.arange(60)[:, None] % 3)
    check_each_row_on_the_radius(rows[:30], rows[20:], metric)


@pytest.mark.parametrize("metric", METRICS)
def test_long_sums_of_weights_that_need_no_rounding(level, rng, metric):
    data = rng.integers(1, 3, (20, 3000)) * 1.0
    queries = rng.uniform(0.9, 1, (20, 1)) * np.ones(3000)
    check_each_row_on_the_radius(queries, data, metric)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("scales", [(1e30, 1), (1, 1e30)])
def test_huge_weights_on_one_side(level, rng, metric, scales):
    queries, data = (scale * rng.uniform(1, 2, (20, 3)) for scale in scales)
    check_each_row_on_the_radius(queries, data, metric)


def test_cosines_that_round_to_a_few_steps_below_one(level, rng):
    data = np.column_stack([np.ones(40), np.zeros(40), rng.uniform(1, 9, 40) * 2.0**-53])
    check_each_row_on_the_radius(np.array([[0, 0, 1.0], [0, 1, 1]]), data, "cosine")


def words(rng, n_rows, signs):
    """Rows with a few common columns of little weight, and some of many rare ones."""
    shares = np.where(np.arange(60) < 6, 0.6, 0.03)
    weights = rng.uniform(0.5, 1, (n_rows, 60)) * np.where(shares > 0.5, 0.3, 1)
    return weights * (rng.random((n_rows, 60)) < shares) * rng.choice(signs, (n_rows, 60))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("signs", [[1], [1, -1]])
def test_speculation_over_several_blocks(level, rng, metric, signs):
    """Cells of both signs make the bounds loose, so many queries must search again."""
    data, queries = words(rng, 17_000, signs), words(rng, 12, signs)
    index = Index(sparse.csr_array(data), metric, algorithm=method_named("inverted_index"))
    table, sign = true_keys(queries, data, metric), sign_of(metric)
    for k, mask in [(1, None), (40, None), (5, rng.random(len(data)) < 0.002)]:
        keys = oracle.eligible(table, mask=mask)
        oracle.check_nearest(index.query(queries, k, mask=mask), keys, k, sign)
