"""`Index.add`."""

import multiprocessing
import os
import threading
from unittest import mock

import awkward
import numpy as np
import oracle
import pytest
from harness import ALGORITHMS, each_index, method_named, sign_of, true_keys, watched
from numpy.testing import assert_array_equal

from fastknn import Index
from fastknn._metrics.registry import METRICS

KD_TREE = method_named("kd_tree")


@pytest.mark.parametrize("metric", METRICS)
def test_results_equal_a_fresh_build(level, rng, metric):
    rows, params = (
        awkward.rows_for(rng, metric, "few_values", 420, 4),
        awkward.params_for(rng, metric, 4),
    )
    table = true_keys(rows[::60], rows, metric, **params)
    for index in each_index(rows[:200], metric, **params):
        for stop in (201, 280, 285, 420):
            index.add(rows[len(index) : stop])
            oracle.check_nearest(index.query(rows[::60], 9), table[:, :stop], 9, sign_of(metric))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_new_rows_may_need_a_wider_dtype_and_scale(rng, algorithm):
    parts = [rng.integers(9, size=(150, 3), dtype=np.uint8), np.float32([[0.5, 1, 300]])]
    parts += [rng.random((20, 3)), 1e60 * rng.random((20, 3))]
    index, data = Index(parts[0], algorithm=algorithm), np.vstack(parts)
    for part in parts[1:]:
        index.add(part)
    assert_array_equal(index.data, data)
    oracle.check_nearest(
        index.query(k=4), oracle.eligible(true_keys(data, data), self_search=True), 4
    )


@pytest.mark.parametrize("stray", [None, 0.5, 256, -1])
def test_a_large_table_of_whole_floats_is_kept_as_bytes_while_every_value_fits(rng, stray):
    data = rng.integers(256, size=(20_000, 64)).astype(np.float32)
    if stray:
        data[12_345, 6] = stray
    index = Index(data)
    assert index._dataset.table.array.dtype == (np.float32 if stray else np.uint8)
    assert index.data.dtype == np.float32
    for new in (np.empty((0, 64)), data[:3] // 2, data[:3] + 0.25, 1e9 + rng.random((1, 64))):
        index.add(new)
        data = np.vstack([data, new])
        assert_array_equal(index.data, data)
    queries = data[[0, 12_345, -1, -2]] + 0.1
    oracle.check_nearest(index.query(queries, 3), true_keys(queries, data), 3)


@pytest.mark.parametrize(
    ("first", "new", "dtype"),
    [
        ("f8", np.uint8(7), "f8"),
        ("i2", 7.0, "i2"),
        ("i2", np.int32(2**20), "i4"),
        ("i8", 0.5, "f8"),
        ("?", np.uint8(2), "u1"),
        ("f4", 0.1, "f8"),
    ],
)
def test_data_keeps_its_dtype_until_a_new_value_needs_more(first, new, dtype):
    index = Index(np.ones((2, 1), first))
    assert index.data.dtype == first
    index.add(np.array([[new]]))
    assert index.data.dtype == dtype
    assert index.data.ravel().tolist() == [1, 1, new]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_an_add_can_add():
    is_building, may_finish = threading.Event(), threading.Event()

    def stall_the_first_add(problem, row_ids):
        if len(row_ids) > 2 and not is_building.is_set():
            is_building.set()
            may_finish.wait()

    def in_child():
        index.add([[9.0]])
        assert index.query([[8.0]], 3).indices.tolist() == [[2, 1, 0]]

    index = Index([[0.0], [4.0]], algorithm=watched(KD_TREE, stall_the_first_add))
    thread = threading.Thread(target=index.add, args=([[7.0]],))
    thread.start()
    is_building.wait()
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    may_finish.set()
    thread.join()
    child.join(30)
    assert child.exitcode == 0


def test_one_bare_row_or_none():
    numbers, words = Index([[0, 0]]), Index(["a"])
    numbers.add([3, 4])
    numbers.add(np.empty((0, 2)))
    words.add("word")
    assert (numbers.data.tolist(), words.data.tolist()) == ([[0, 0], [3, 4]], ["a", "word"])


def test_the_callers_arrays_are_neither_written_nor_kept():
    whole, new = np.zeros((4, 1)), np.ones((1, 1))
    index = Index(whole[:2], copy=False)
    index.add(new)
    new[0] = 9
    assert not whole.any()
    assert index.data.ravel().tolist() == [0, 0, 1]


@pytest.mark.parametrize(("metric", "name"), [("seuclidean", "V"), ("mahalanobis", "VI")])
def test_estimates_stay_as_first_built(rng, metric, name):
    data = np.vstack([rng.random((50, 3)), 100 * rng.random((200, 3))])
    index = Index(data[:50], metric)
    first = index.settings["params"][name]
    index.add(data[50:])
    oracle.check_nearest(index.query(data, 4), true_keys(data, data, metric, **{name: first}), 4)


def test_a_failed_add_changes_nothing(rng):
    data, before_build = rng.random((100, 3)), mock.Mock()
    index = Index(data[:80], algorithm=watched(KD_TREE, before_build))
    index.add(data[80:90])
    with pytest.raises(ValueError, match="row 1"):
        index.add([[0, 0, 0], [0, np.nan, 0]])
    before_build.side_effect = [MemoryError, None]
    with pytest.raises(MemoryError):
        index.add(np.zeros((5, 3)))
    oracle.check_nearest(index.query(data, 3), true_keys(data, data[:90]), 3)
    index.add(data[90:])
    oracle.check_nearest(index.query(data, 3), true_keys(data, data), 3)


def test_many_small_adds_rebuild_each_row_a_few_times(rng):
    data, built = rng.random((20_000, 2)), []
    index = Index(data[:20], algorithm=watched(KD_TREE, lambda _, rows: built.append(len(rows))))
    for rows in np.split(data[20:], 999):
        index.add(rows)
    assert sum(built) < 20 * len(data)  # A rebuild at each add would come to 500 times.
    oracle.check_nearest(index.query(data[::999], 3), true_keys(data[::999], data), 3)


def test_a_full_ranking_sees_the_rows_of_every_add(rng):
    data = rng.random((310, 2))
    index = Index(data[:300])
    index.add(data[300:])
    oracle.check_nearest(index.query(data[:2].tolist(), 310), true_keys(data[:2], data), 310)
