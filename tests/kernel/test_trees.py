"""Trees large enough to be built in pieces, and batches large enough to be sorted."""

import awkward
import numpy as np
import oracle
import pytest
from harness import eager_threads, true_keys

import fastknn

TREES = ["kd_tree", "ball_tree"]


@pytest.mark.parametrize("kind", awkward.KINDS)
def test_pieces_are_grafted_into_one_tree(level, rng, kind):
    data = awkward.rows_for(rng, "euclidean", kind, 20_000, rng.choice([2, 3, 9]))
    queries = data[::1000]
    table = true_keys(queries, data)
    for algorithm in TREES:
        with eager_threads():
            found = fastknn.search(data, queries, 7, algorithm=algorithm, workers=3)
        oracle.check_nearest(found, table, 7)


@pytest.mark.parametrize("dtype", ["f8", "f4", "u1"])
@pytest.mark.parametrize("metric", ["manhattan", "cosine"])
def test_a_tree_is_built_on_just_the_rows_that_a_mask_keeps(level, rng, metric, dtype):
    data = rng.uniform(0, 256, (90_000, 3)).astype(dtype)
    mask = rng.random(len(data)) < 0.8
    table = oracle.eligible(true_keys(data[:4], data, metric), mask=mask)
    for algorithm in TREES:
        with eager_threads():
            found = fastknn.search(data, data[:4], 7, metric, algorithm=algorithm, mask=mask)
        oracle.check_nearest(found, table, 7)


@pytest.mark.parametrize("metric", ["euclidean", "haversine"])
def test_sorted_queries_get_their_own_answers(level, rng, metric):
    rows = awkward.rows_for(rng, metric, "normal", 2000, 3)
    data, queries, picks = rows[:1500], rows[1500:], rng.integers(500, size=70_000)
    index = fastknn.Index(data, metric, algorithm="kd_tree")
    alone = index.query(queries, 2)
    oracle.check_nearest(alone, true_keys(queries, data, metric), 2)
    with eager_threads():
        together = index.query(queries[picks], 2, workers=3)
    np.testing.assert_array_equal(together, np.array(alone)[:, picks])
