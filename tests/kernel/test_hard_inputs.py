"""Small inputs on which other libraries have given wrong answers.

Those about errors, layouts, pickles and processes are with the other tests of their kind.
"""

import _thread
from unittest import mock

import numpy as np
import oracle
import pytest
from harness import ALGORITHMS, each_index, eager_threads, true_keys
from numpy.testing import assert_allclose, assert_array_equal

from fastknn import Index, knearest, search

STEPS = np.array([[0], [3], [7], [12]])


def test_a_large_offset(level):
    for index in each_index(1.7e9 + STEPS):
        assert_array_equal(index.query(1.7e9 + 8), [[1], [2]])


def test_one_column_dwarfs_the_rest(level, rng):
    rows = rng.normal(size=(2200, 16))
    rows[:, 0] = 1.7e9 + rng.uniform(0, 600, len(rows))
    table = true_keys(rows[:200], rows[200:])
    for index in each_index(rows[200:]):
        oracle.check_nearest(index.query(rows[:200], 5), table, 5)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_float32_map_coordinates_in_any_batch(rng, algorithm):
    rows = np.float32(rng.uniform(0, 1000, (64_500, 2)) + np.array([5e5, 4.6e6]))
    index, queries = Index(rows[:500], algorithm=algorithm), rows[500:]
    distances, indices = index.query(queries)
    table = true_keys(queries[::640], rows[:500])
    oracle.check_nearest((distances[::640], indices[::640]), table, 1)
    oracle.check_nearest(index.query(queries[::640]), table, 1)


def test_integers_past_2_to_the_53():
    with pytest.raises(ValueError, match="offset"):
        Index(1_800_000_000_000_000_000 + STEPS)
    assert knearest([8 << 56], STEPS << 56, 1) == [2]  # Float64 holds these exactly.


def test_radius_zero_finds_a_copy(level, rng):
    data = rng.normal(size=(300, 20))
    for index in each_index(data):
        assert_array_equal(index.query_radius(data, 0).indices, np.arange(300))


def test_ties_go_to_the_lowest_rows_on_any_number_of_threads(level, rng):
    rows = rng.integers(0, 2, (3300, 16))
    table = true_keys(rows[:300], rows[300:])
    for index in each_index(rows[300:]):
        for workers in (1, 2, 5):
            spy = mock.patch("_thread.start_new_thread", wraps=_thread.start_new_thread)
            with eager_threads(), spy as start:
                # A list cannot take the direct route, which has no threads.
                found = index.query(rows[:300].tolist(), 5, workers=workers)
            assert start.call_count >= workers - 1
            oracle.check_nearest(found, table, 5)


def test_order_is_decided_after_the_square_root(level):
    data = [[1, 2.0**-26], [1, 0]]  # The squares differ in their last bit; the roots do not.
    for index in each_index(data):
        assert_array_equal(index.query([0, 0]), [[1], [0]])
        assert index.query_radius([0, 0], 1).indices.tolist() == [0, 1]


def test_a_self_search_among_repeats_never_gives_the_row_itself(level, rng):
    copies = [[row for row in range(n - n % 4, n - n % 4 + 4) if row != n] for n in range(200)]
    for index in each_index(rng.normal(size=(50, 3)).repeat(4, axis=0)):
        assert index.query(k=3).indices.tolist() == copies


@pytest.mark.parametrize("algorithm", ["auto", "kd_tree", "ball_tree"])
def test_many_identical_rows(algorithm):
    found = search(np.zeros((200_000, 3)), k=2, algorithm=algorithm)
    assert not found.distances.any()
    assert found.indices[:3].tolist() == [[1, 2], [0, 2], [0, 1]]
    assert (found.indices[3:] == [0, 1]).all()


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
@pytest.mark.parametrize("spacing", ["even", "exponential"])
def test_many_sorted_points_on_a_line_beside_a_constant_column(algorithm, spacing):
    steps = np.arange(100_000.0) if spacing == "even" else np.geomspace(1e-300, 1e300, 100_000)
    found = search(np.column_stack([steps, steps, np.ones_like(steps)]), algorithm=algorithm)
    assert_array_equal(found.indices[1:, 0], np.arange(99_999))


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e20), ("f8", 1e160), ("f8", 1e-170)])
def test_huge_or_tiny_values(level, dtype, scale):
    for index in each_index((np.array([[1], [5], [9], [20]]) * scale).astype(dtype)):
        distances, indices = index.query(6 * scale, 4)
        assert indices.tolist() == [1, 2, 0, 3]
        assert_allclose(distances, np.array([1, 3, 5, 14]) * scale, 1e-6)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_changing_the_data_after_the_build_changes_no_answer(rng, algorithm):
    data, queries = rng.normal(size=(500, 4)), rng.normal(size=(20, 4))
    index, table = Index(data, algorithm=algorithm), true_keys(queries, data)
    data *= 2
    oracle.check_nearest(index.query(queries, 3), table, 3)


def test_past_2_to_the_31_cells():
    data = np.zeros((2_200_000, 1000), np.uint8)  # Pages that are only read take no memory.
    data[-2], data[-1] = 9, 7
    distances, indices = search(data, np.full(1000, 7), 3)
    assert indices.tolist() == [2_199_999, 2_199_998, 0]
    assert_allclose(distances, np.sqrt(1000) * np.array([0, 2, 7]))


def test_strings_are_compared_by_code_point_at_any_length(level):
    data = ["", "😀", "e\u0301", "a" * 65, "a" * 256, "b" * 300]
    assert_array_equal(search(data, "", 6), [[0, 1, 2, 65, 256, 300], range(6)])
    assert_array_equal(
        search(data, "a" * 257, 6), [[1, 192, 257, 257, 257, 300], [4, 3, 0, 1, 2, 5]]
    )
    assert_array_equal(search(data, "😁", 3), [[1, 1, 2], [0, 1, 2]])
