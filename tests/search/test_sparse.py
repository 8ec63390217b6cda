"""Sparse rows give the very bits of their dense copy, through every door."""

import pickle
import tracemalloc
from pathlib import Path

import awkward
import harness
import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastknn
from fastknn import Index, neighbors
from fastknn._metrics.sparse import SPARSE_METRICS

FORMATS = ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"]
INDEXED = [metric for metric in SPARSE_METRICS if metric not in ("chebyshev", "minkowski")]


def texts(rng, n, d, values="counts"):
    """Rows whose columns range from common to rare, like words. Some rows are empty."""
    present = rng.random((n, d)) < rng.permutation(0.7 / np.arange(1, d + 1))
    present[rng.random(n) < 0.02] = False
    draws = {"ones": 1.0, "counts": rng.integers(1, 4, (n, d)), "signed": rng.normal(size=(n, d))}
    return present * draws[values] * 1.0


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


def check_against_dense(rng, rows, m, ks, metric, **params):
    table, sign = harness.true_keys(rows[:m], rows[m:], metric, **params), harness.sign_of(metric)
    queries, radii = sparse.csr_array(rows[:m]), harness.radii_on_rows(rng, table, sign)
    for index in harness.each_index(sparse.csr_array(rows[m:]), metric, **params):
        for k in ks:
            oracle.check_nearest(index.query(queries, k), table, k, sign)
        oracle.check_within(index.query_radius(queries, radii), table, radii, sign=sign)


@pytest.mark.parametrize("values", ["ones", "counts", "signed"])
@pytest.mark.parametrize("metric", INDEXED)
def test_several_blocks_of_rows(rng, level, metric, values):
    check_against_dense(rng, texts(rng, 17_000, 60, values), 8, [1, 10, 300], metric)


@pytest.mark.parametrize("metric", SPARSE_METRICS)
@pytest.mark.parametrize("largest", [1e-320, 1e-160, 1e-25, 1, 1e14, 1e20, 1e140, 1e290])
def test_awkward_values_at_every_scale(rng, metric, largest):
    if largest > 1e140 and metric in ("sqeuclidean", "inner_product"):
        largest = 1e-50
    for kind in awkward.KINDS:
        d = rng.integers(1, 40)
        rows = awkward.rows_for(rng, metric, kind, 104, d, largest)
        rows = rows * (rng.random(rows.shape) < rng.choice([0.05, 0.4, 1]))
        check_against_dense(rng, rows, 4, [3], metric, **awkward.params_for(rng, metric, d))


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_every_format_as_data_as_queries_and_as_both(rng, metric, form, kind):
    data, queries = np.split(texts(rng, 90, 30, "signed"), [80])
    expected, convert = fastknn.search(data, queries, 5, metric), getattr(sparse, f"{form}_{kind}")
    assert_same(fastknn.search(convert(data), convert(queries), 5, metric), expected)
    assert_same(fastknn.search(convert(data), queries, 5, metric), expected)
    assert_same(fastknn.search(data, convert(queries), 5, metric), expected)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_repeats_add_up_and_the_matrix_is_left_alone(rng, form, dtype):
    values = (rng.random(4000) * 120 * (rng.random(4000) < 0.8)).astype(dtype)
    lines, indices = np.sort(rng.integers(40, size=4000)), rng.integers(40, size=4000)
    if form == "coo":
        matrix = sparse.coo_array((values, (rng.permutation(lines), indices)), (40, 40))
    else:
        arrays = values, indices, np.searchsorted(lines, np.arange(41))
        matrix = getattr(sparse, f"{form}_array")(arrays, (40, 40))
    before, index = pickle.dumps(matrix), Index(matrix)
    assert_same(index.query(matrix, 7), fastknn.search(matrix.toarray(), matrix.toarray(), 7))
    assert_array_equal(index.data.toarray(), matrix.toarray(), strict=True)
    assert pickle.dumps(matrix) == before


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_every_dense_method_takes_sparse_queries(rng, metric):
    queries, data = np.split(texts(rng, 1400, 20, "signed"), [1100])
    options = {"groups": np.arange(300) % 3, "query_groups": np.arange(1100) % 4}
    for index in harness.each_index(data.astype(np.float32), metric):
        for each in {}, options:
            found = index.query(sparse.csr_array(queries), 3, **each)
            assert_same(found, index.query(queries, 3, **each))


def test_sparse_queries_are_not_made_dense_beside_dense_rows():
    data, queries = np.eye(3, 50_000), sparse.eye_array(2000, 50_000)
    tracemalloc.start()
    found = fastknn.search(data, queries, 1, "inner_product", workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.indices.ravel().tolist() == [0, 1, 2] + [0] * 1997
    assert peak < 64e6


def test_one_bare_row(rng):
    data = texts(rng, 50, 20)
    expected, row = Index(data).query(data[3], 4), sparse.coo_array(data[3])
    for rows, query in [
        (sparse.csr_array(data), row),
        (sparse.csr_array(data), data[3]),
        (data, row),
    ]:
        assert Index(rows).query(query, 4).indices.shape == (4,)
        assert_same(Index(rows).query(query, 4), expected)
        assert fastknn.knearest(query, rows, 4) == expected.indices.tolist()
    assert Index(sparse.csr_array(data)).query(sparse.csr_array((0, 20)), 2).indices.shape == (0, 2)


@pytest.mark.parametrize("metric", INDEXED)
def test_masks_groups_and_threads(rng, metric):
    data = texts(rng, 600, 80)
    options = {"mask": rng.random(600) < 0.6, "groups": rng.integers(4, size=600), "workers": 3}
    expected = fastknn.search(data, None, 6, metric, **options)
    with harness.eager_threads():
        for index in harness.each_index(sparse.csr_array(data), metric):
            assert_same(index.query(None, 6, **options), expected)


@pytest.mark.parametrize("metric", ["cosine", "inner_product", "jaccard"])
def test_rows_that_share_no_column_are_not_measured(metric):
    index = Index(sparse.eye_array(20_000, 20_001, format="csr"), metric)
    queries = np.zeros((3, 20_001))
    queries[0, 15_000] = queries[1, 20_000] = (
        1  # One row has the first column, and none the second.
    )
    assert index.query(queries, 3).indices.tolist() == [[15_000, 0, 1], [0, 1, 2], [0, 1, 2]]
    dataset = index._dataset
    search = fastknn._kernel.kernel.Search(dataset.plan, dataset.read(queries, "queries", 1)[1], 3)
    search.gather(0, 3)
    assert search.n_measured <= 12


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_add_save_and_pickle(rng, tmp_path, metric):
    data, params = texts(rng, 400, 30), awkward.params_for(rng, metric, 30)
    data[390:] /= 3
    index = Index(sparse.csr_array(data[:200], dtype=np.int16), metric, **params)
    index.add(sparse.coo_array(data[200:300]))
    assert index.data.dtype == np.int16
    index.add(data[300])
    index.add(data[301:])
    index.save(tmp_path / "index")
    dense = Index(data[:9], metric, **params)
    dense.add(sparse.csr_array(data[9:]))
    expected = fastknn.search(data, None, 5, metric, **params)
    assert_same(dense.query(None, 5), expected)
    for each in (
        index,
        fastknn.load(tmp_path / "index", mmap=True),
        pickle.loads(pickle.dumps(index)),
    ):
        assert_same(each.query(None, 5), expected)
        assert_array_equal(each.data.toarray(), data, strict=True)
        assert "400 x 30 float64" in repr(each)


def test_version_2_file_opens():
    index = fastknn.load(Path(__file__).parents[1] / "data" / "version-2.fastknn")
    assert (index.data.shape, index.data.dtype) == ((3, 2**31 - 1), np.int16)
    distances, rows = index.query(sparse.coo_array(([5], ([0], [2**31 - 2])), (1, 2**31 - 1)), 3)
    assert (distances.tolist(), rows.tolist()) == ([[3, 5, 7]], [[2, 1, 0]])


def test_every_kind_of_rows_is_saved_as_version_2(tmp_path):
    for rows in np.eye(3), ["a", "b"], sparse.eye_array(3):
        Index(rows).save(tmp_path / "index")
        assert (tmp_path / "index").read_bytes()[8] == 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "jaccard"])
def test_votes_with_many_ties(rng, metric):
    data, labels = texts(rng, 900, 12, "ones"), rng.integers(3, size=900)
    rows, options = sparse.csr_array(data), {"metric": metric, "random_state": 1}
    assert_same(
        fastknn.knn_cv(rows, labels, 3, prob=True, **options),
        fastknn.knn_cv(data, labels, 3, prob=True, **options),
    )
    expected = fastknn.knn(data, data[:99], labels, 3, prob=True, **options)
    for train, test in [(rows, rows[:99]), (rows, data[:99]), (data, rows[:99])]:
        assert_same(fastknn.knn(train, test, labels, 3, prob=True, **options), expected)


@pytest.mark.parametrize(
    "model",
    [
        neighbors.KNeighborsClassifier(weights="distance"),
        neighbors.KNeighborsRegressor(metric="cosine"),
        neighbors.RadiusNeighborsClassifier(9.0, p=1),
        neighbors.KNeighborsClassifierCV(n_neighbors=[1, 3, 5], cv=3),
        neighbors.LocalOutlierFactor(novelty=True),
    ],
    ids=lambda model: type(model).__name__,
)
def test_estimators_are_exact_under_a_large_offset(rng, model):
    data, labels = texts(rng, 200, 9, "signed"), rng.integers(3, size=180)
    data[:, 0] += 1e9
    expected, rows = model.fit(data[20:], labels).predict(data[:20]), sparse.csr_matrix(data)
    assert_array_equal(model.predict(rows[:20]), expected)
    model = pickle.loads(pickle.dumps(model.fit(rows[20:], labels)))
    assert_array_equal(model.predict(rows[:20]), expected)
    assert_array_equal(model.predict(data[:20]), expected)


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_memory_follows_the_cells_not_the_columns(rng, metric):
    columns = np.arange(400) * (8 * 670_000 + 1)  # Each keeps its partial sum.
    narrow = sparse.coo_array(texts(rng, 300, 400))
    wide = sparse.coo_array((narrow.data, (narrow.row, columns[narrow.col])), (300, 2**31 - 1))
    params = {"p": 3} if metric == "minkowski" else {}
    tracemalloc.start()
    found = fastknn.search(wide, None, 3, metric, **params)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
    assert_array_equal(found.indices, fastknn.search(narrow, None, 3, metric, **params).indices)


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("indptr", [0, 2, 1, 3], "indptr must"),
        ("indptr", [1, 1, 2, 3], "indptr must"),
        ("indptr", [0, 1, 2, 9], "indptr must"),
        ("indptr", [0, 9, 0, 0], "indptr must"),
        ("indptr", [0, 1, 3], "indptr must"),
        ("indices", [0, 1, 3], "index 3 is out of range"),
        ("indices", [0, -1, 2], "index -1 is out of range"),
        ("indices", [0, 1, 2, 2], "4 indices for 3 values"),
    ],
)
def test_a_corrupt_matrix_is_refused(form, name, cells, message):
    matrix = sparse.eye_array(3, format=form)
    setattr(matrix, name, np.int32(cells))
    for use in Index, Index(np.eye(3)).query, neighbors.NearestNeighbors().fit:
        with pytest.raises(ValueError, match=f"corrupt {form} matrix.*{message}"):
            use(matrix)


def test_bad_cells_are_named():
    matrix = sparse.eye_array(3, format="coo")
    matrix.col[1] = 7
    with pytest.raises(ValueError, match="index 7 is out of range"):
        Index(matrix)
    for value, metric, reason in [
        (np.nan, "cosine", "nan"),
        (1e200, "inner_product", "overflow"),
        (2**60 + 1, "euclidean", "cannot hold"),
    ]:
        matrix = sparse.coo_array(([1, value], ([0, 29_000], [2, 5])), (30_000, 6))
        for data, queries in [
            (matrix, np.ones(6)),
            (sparse.eye_array(6), matrix),
            (np.eye(6), matrix),
        ]:
            with pytest.raises(ValueError, match=f"row 29000, column 5 has .*{reason}"):
                fastknn.search(data, queries, 1, metric)


def test_what_cannot_take_sparse_rows_says_so():
    rows = sparse.eye_array(3)
    for metric in "correlation", "mahalanobis", "canberra", "trigram", lambda a, b: 0:
        with pytest.raises(ValueError, match="cannot take sparse rows; use one of euclidean"):
            Index(rows, metric)
    with pytest.raises(ValueError, match="'correlation' cannot take sparse rows"):
        Index(np.eye(3), "correlation").query(rows)
    with pytest.raises(ValueError, match="'kd_tree' cannot serve"):
        Index(rows, algorithm="kd_tree")
    with pytest.raises(TypeError, match="queries is a sparse matrix"):
        Index(["a"]).query(rows)
    with pytest.raises(TypeError, match="real numbers"):
        Index(rows * 1j)
    for data in rows, np.eye(3):
        with pytest.raises(ValueError, match="has 4 columns, but the data has 3"):
            Index(data).query(sparse.eye_array(4))
