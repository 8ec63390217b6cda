"""What `Index`, `search` and `knearest` take and return."""

import io
import itertools
import pickle
import pickletools
from contextlib import redirect_stderr

import awkward
import numpy as np
import oracle
import pytest
from harness import ALGORITHMS, SEVEN, each_index, eager_threads, true_keys
from numpy.testing import assert_allclose, assert_array_equal

import fastknn
from fastknn import Index, knearest, search


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_seven_rows(algorithm):
    assert knearest(SEVEN[0], SEVEN, 4, algorithm=algorithm) == [0, 4, 2, 6]
    distances = search(SEVEN, SEVEN[0], 4, algorithm=algorithm).distances
    assert_allclose(distances, [0, 2, 3.46410162, 3.87298335])
    for k in (7, 8, 10**30):
        assert knearest(SEVEN[0], SEVEN, k, algorithm=algorithm) == [0, 4, 2, 6, 5, 1, 3]


def test_knearest_gives_a_list_of_python_integers():
    assert [type(row) for row in knearest(np.ones(5), np.array(SEVEN), 2)] == [int, int]
    assert knearest(2.2, [1, 2, 3], 2) == [1, 2]
    assert knearest("cart", ["dog", "cat", "card"], 2) == [1, 2]
    assert knearest(SEVEN[0], SEVEN, 7, mask=np.arange(7) > 4) == [6, 5]


@pytest.mark.parametrize(
    ("data", "queries", "shape"),
    [
        (SEVEN, SEVEN[:3], (3, 2)),
        (SEVEN, SEVEN[:1], (1, 2)),
        (SEVEN, SEVEN[0], (2,)),
        (SEVEN, np.ones(5), (2,)),
        (SEVEN, None, (7, 2)),
        (SEVEN, np.empty((0, 5)), (0, 2)),
        ([1, 2, 3], [1, 2, 3, 4], (4, 2)),
        ([[1], [2], [3]], np.ones(1), (1, 2)),
        ([1, 2, 3], 2.5, (2,)),
        (["a", "b", "c"], "ab", (2,)),
        (["a", "b", "c"], ["ab"], (1, 2)),
        (["a", "b", "c"], [], (0, 2)),
    ],
)
def test_shapes_and_dtypes(data, queries, shape):
    for found in (search(data, queries, 2), Index(data).query(queries, 2)):
        assert found._fields == ("distances", "indices")
        assert (found.distances.shape, found.distances.dtype) == (shape, np.float64)
        assert (found.indices.shape, found.indices.dtype) == (shape, np.int64)


@pytest.mark.parametrize("layout", awkward.LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "u1", "i8"])
def test_layouts_change_nothing_and_inputs_are_left_alone(rng, layout, dtype):
    rows = rng.integers(0, 100, (60, 9)).astype(dtype)
    queries, data = (awkward.LAYOUTS[layout](part.copy()) for part in (rows[:6], rows[6:]))
    table = true_keys(rows[:6], rows[6:])
    for algorithm in ALGORITHMS:
        oracle.check_nearest(search(data, queries, 5, algorithm=algorithm), table, 5)
        index = Index(data, algorithm=algorithm, copy=False)
        oracle.check_nearest(index.query(queries, 5), table, 5)
    assert_array_equal(np.vstack([queries, data]), rows)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_are_matched_by_column_name(rng, library):
    frame = pytest.importorskip(library).DataFrame
    columns = {"a": rng.random(30), "b": rng.integers(9, size=30), "c": rng.random(30) < 0.5}
    rows = np.column_stack(list(columns.values()))
    index, table = Index(frame(columns)), true_keys(rows, rows)
    oracle.check_nearest(index.query(frame(columns)[["c", "a", "b"]], 4), table, 4)
    oracle.check_nearest(index.query(rows, 4), table, 4)
    with pytest.raises(ValueError, match=r"missing \['c'\], unexpected \['z'\]"):
        index.query(frame({"a": [1], "b": [1], "z": [1]}))
    with pytest.raises(ValueError, match="row 1, column 'b'"):
        index.query(frame({"a": [1, 1], "b": [1, None], "c": [1, 1]}))


def test_an_index_shares_memory_only_when_told(rng, tmp_path):
    data = rng.random((50, 4))
    np.save(tmp_path / "rows.npy", data)
    fixed, writable = (np.load(tmp_path / "rows.npy", mmap_mode=mode) for mode in ("r", "r+"))
    assert np.shares_memory(Index(data, copy=False).data, data)
    assert np.shares_memory(Index(fixed, copy=False).data, fixed)
    assert not np.shares_memory(Index(fixed).data, fixed)
    assert not np.shares_memory(Index(writable).data, writable)
    assert not np.shares_memory(Index(awkward.read_only(data)).data, data)
    assert not Index(data).data.flags.writeable


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_narrow_data_is_not_widened(dtype):
    assert Index(np.ones((9, 3), dtype))._dataset.table.array.dtype == dtype


def test_minus_one_workers_are_all_of_them(rng):
    data = rng.random((3000, 40))
    oracle.check_nearest(search(data, data[:300], 2, workers=-1), true_keys(data[:300], data), 2)
    assert knearest(data[5], data, 1, workers=-1) == [5]


def test_self_search_leaves_out_each_row_by_its_number(level, rng):
    data = awkward.duplicates(rng, 200, 4)
    table = oracle.eligible(true_keys(data, data), self_search=True)
    for index in each_index(data):
        for k in (1, 12, 199):
            oracle.check_nearest(index.query(k=k), table, k)
        oracle.check_within(index.query_radius(None, 0), table, 0)


def outcome_of(function, *arguments, **options):
    try:
        return np.asarray(function(*arguments, **options)).tolist()
    except (TypeError, ValueError) as error:
        return repr(error)


@pytest.mark.parametrize(
    "metric", [None, "cosine", "inner_product", "haversine", "hamming_packed", "minkowski"]
)
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_small_arrays_get_the_answers_and_errors_of_the_general_way(level, rng, metric, dtype):
    good = rng.integers(0, 2, (12, 2)).astype(dtype)
    tables = [good, good[:0], good[0], good[:, :1].copy(), np.tile(good, 2), good + 2]
    if dtype != "u1":
        tables += [np.where(good, odd, good) for odd in (0.5, np.nan, np.finfo(dtype).max)]
    for data, queries, k in itertools.product(tables, [*tables, None], [0, 3, 11, 12, 13]):
        expected = outcome_of(search, data, queries, k, metric, algorithm="brute")
        assert outcome_of(search, data, queries, k, metric) == expected
        expected = outcome_of(knearest, queries, data, k, metric, algorithm="brute")
        assert outcome_of(knearest, queries, data, k, metric) == expected
    index, everyone = Index(good, metric), np.ones(12, bool)
    for queries, k in itertools.product([*tables, None], [0, 3, 11, 12, 13]):
        expected = outcome_of(index.query, queries, k, mask=everyone)
        assert outcome_of(index.query, queries, k) == expected


def test_radius_results_index_like_a_list():
    found = Index([0, 1, 2, 10]).query_radius([1, 5, 10], [1, 1, np.inf])
    assert len(found) == 3
    assert [rows.tolist() for _, rows in found] == [[1, 0, 2], [], [3, 2, 1, 0]]
    assert found[-1].distances.tolist() == [0, 8, 9, 10]
    with pytest.raises(IndexError):
        found[3]
    assert len(Index(SEVEN).query_radius(SEVEN[0], 2)) == 1
    assert Index(SEVEN).query_radius(np.empty((0, 5)), 2).offsets.tolist() == [0]


@pytest.mark.parametrize("metric", oracle.FORMULAS)
def test_pickles_work_and_name_nothing_private(rng, metric):
    rows = awkward.rows_for(rng, metric, "normal", 40, 4)
    index = Index(rows[:30], metric)
    index.add(rows[30:])
    pickled = pickle.dumps(index, protocol=2)
    assert_array_equal(pickle.loads(pickled).query(rows, 5), index.query(rows, 5))
    names = [name for code, name, _ in pickletools.genops(pickled) if code.name == "GLOBAL"]
    assert [name for name in names if "fastknn" in name] == ["fastknn Index"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "call",
    [
        lambda rows, **options: search(rows, rows, 3, **options),
        lambda rows, **options: Index(rows).query(rows, 3, **options),
        lambda rows, **options: Index(rows).query_radius(None, 0.5, **options).indices,
    ],
)
@pytest.mark.parametrize(("n", "workers"), [(7, 1), (500, 3)])
def test_progress_counts_every_query_on_a_terminal_and_changes_nothing(rng, call, n, workers):
    pytest.importorskip("tqdm")
    rows = rng.random((n, 5))
    with redirect_stderr(Terminal()) as unasked:
        expected = call(rows)
    with redirect_stderr(Terminal()) as terminal, eager_threads():
        assert_array_equal(call(rows, progress=True, workers=workers), expected)
    with redirect_stderr(io.StringIO()) as log:
        call(rows, progress=True)
    assert f" {n}/{n} " in terminal.getvalue().split("\r")[-1]
    assert unasked.getvalue() == log.getvalue() == ""


def test_an_index_has_only_its_documented_attributes():
    public = {name for name in dir(Index(SEVEN)) if not name.startswith("_")}
    queries = {"query", "query_radius", "count_radius"}
    assert public == queries | {"add", "remove", "save", "data", "method", "settings"}


def test_show_config_names_the_version_and_level(level, capsys):
    fastknn.show_config()
    shown = capsys.readouterr().out
    assert fastknn.__version__ in shown
    assert f"instruction set: {level}" in shown
