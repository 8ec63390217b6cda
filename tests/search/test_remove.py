"""`Index.remove`, and an index that starts empty."""

import pickle
import threading

import awkward
import numpy as np
import oracle
import pytest
from harness import each_index, method_named, sign_of, true_keys, watched

from fastknn import Index, load
from fastknn._metrics.registry import METRICS

KD_TREE = method_named("kd_tree")


@pytest.mark.parametrize("metric", METRICS)
def test_an_index_that_starts_empty_and_keeps_changing(rng, metric):
    rows = awkward.rows_for(rng, metric, "few_values", 400, 4)
    params, sign = awkward.params_for(rng, metric, 4), sign_of(metric)
    table = true_keys(rows[::50], rows, metric, **params)
    index, removed = Index(rows[:0], metric, **params), []
    for stop, n_removed in [(0, 0), (1, 1), (200, 9), (210, 150), (211, 211), (400, 30)]:
        index.add(rows[len(index) : stop])
        index.remove(chosen := rng.permutation(stop)[:n_removed])
        removed += chosen.tolist()
        found = index.query_radius(rows[::50], sign * np.inf, k=7)
        left = oracle.eligible(table[:, :stop], removed=removed)
        oracle.check_within(found, left, sign * np.inf, 7, sign)
        assert len(index) == stop


def test_every_method_skips_removed_rows_even_for_one_query(level, rng):
    data = awkward.duplicates(rng, 1500, 5)
    table = true_keys(data[:1], data)
    removed = table[0].argsort(kind="stable")[:200:2]
    for index in each_index(data):
        index.remove(removed)
        oracle.check_nearest(index.query(data[:1], 40), oracle.eligible(table, removed=removed), 40)


def test_removed_rows_are_not_eligible():
    index = Index([0, 1, 2])
    index.remove(1)
    index.remove([1, 1])
    assert index.query_radius(None, np.inf).offsets.tolist() == [0, 1, 1, 2]
    for queries, k in [(np.zeros((1, 1)), 3), (None, 1)]:
        with pytest.raises(ValueError, match=r"eligible rows.*query_radius"):
            index.query(queries, k)


def test_an_empty_index():
    index = Index(np.empty((0, 3), np.float32))
    assert (index.data.shape, index.data.dtype, index.method) == ((0, 3), "f4", "exact_scan")
    assert index.count_radius([[0, 0, 0]], 9, groups=[], query_groups=[1]).tolist() == [0]
    with pytest.raises(ValueError, match="only 0 eligible rows"):
        index.query(np.zeros(3))
    with pytest.raises(ValueError, match="2 columns, but the data has 3"):
        index.add([[1, 2]])
    with pytest.raises(ValueError, match="V"):
        Index(np.empty((0, 3)), "seuclidean")


def test_a_callable_is_not_shown_a_removed_row():
    index = Index(np.array([*range(9), None], object), lambda a, b: abs(a - b))
    index.remove(9)
    assert index.query([20]).indices.tolist() == [[8]]


@pytest.mark.parametrize(
    ("rows", "error"),
    [([0, 3], ValueError), ([0, -1], ValueError), ([0.0], TypeError), ([True], TypeError)],
)
def test_bad_row_numbers_remove_nothing(rows, error):
    index = Index([0, 1, 2])
    with pytest.raises(error, match="row number"):
        index.remove(rows)
    assert index.count_radius(0, 9).tolist() == [3]


def test_an_interrupted_rebuild_removes_nothing():
    def interrupt(problem, row_ids):
        if len(row_ids) == 39:
            raise KeyboardInterrupt

    index = Index(np.arange(100.0), algorithm=watched(KD_TREE, interrupt))
    index.remove(99)
    with pytest.raises(KeyboardInterrupt):
        index.remove(range(60))
    index.remove(range(30, 97))
    assert index.query(0, 32).indices.tolist() == [*range(30), 97, 98]


def test_a_row_is_rebuilt_only_a_few_times(rng):
    built = []
    index = Index(
        rng.random((2000, 2)), algorithm=watched(KD_TREE, lambda _, ids: built.append(len(ids)))
    )
    for row in range(2000):
        index.remove(row)
    assert 2 * 2000 < sum(built) < 5 * 2000


def test_a_query_sees_all_of_a_removal_or_none(rng):
    index, queries, seen = Index(rng.random((6000, 2))), rng.random((20, 2)), []
    remover = threading.Thread(
        target=lambda: [index.remove(rows) for rows in rng.permutation(6000).reshape(-1, 20)]
    )
    remover.start()
    while remover.is_alive() or not seen:
        seen.append(index.count_radius(queries, 2))
    assert all(len(set(counts)) == 1 and counts[0] % 20 == 0 for counts in seen)


def copies_of(index, path):
    """The bytes of a pickle and of a file, each with the index that it gives."""
    index.save(path)
    yield path.read_bytes(), load(path)
    yield (pickled := pickle.dumps(index)), pickle.loads(pickled)


@pytest.mark.parametrize("kind", ["dense", "sparse", "strings"])
def test_a_removed_row_is_not_saved(tmp_path, kind):
    rows, secret = np.array([[1.0, 0], [0, 1234.5678], [3, 0]]), np.float64(1234.5678).tobytes()
    if kind == "sparse":
        rows = pytest.importorskip("scipy.sparse").csr_array(rows)
    if kind == "strings":
        rows, secret = ["a", "private", "abc"], b"private"
    index = Index(rows[:0], "levenshtein" if kind == "strings" else None)
    assert all(len(copy) == 0 for _, copy in copies_of(index, tmp_path / "index"))
    index.add(rows)
    assert all(secret in content for content, _ in copies_of(index, tmp_path / "index"))
    index.remove(1)
    for content, copy in copies_of(index, tmp_path / "index"):
        assert secret not in content
        assert secret not in pickle.dumps(index.data)
        copy.add(rows[:1])
        assert copy.query_radius(rows[:1], np.inf).indices.tolist() == [0, 3, 2]


def test_a_removed_rows_categories_and_dates_are_not_saved(tmp_path):
    days = np.array(["1999-03-04", "2001-01-01", "2002-01-01", "1990-01-01"], "M8[us]")
    frame = pytest.importorskip("pandas").DataFrame({"a": ["private", "x", "y", "x"], "b": days})
    index = Index(frame, "gower")
    index.remove(0)
    for content, copy in copies_of(index, tmp_path / "index"):
        assert b"private" not in content
        assert str(days[0].astype(int)).encode() not in content
        assert copy.data[0].tolist() == [None, None]
        np.testing.assert_array_equal(copy.query(frame, 3), index.query(frame, 3))
