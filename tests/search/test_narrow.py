"""int8, float16 and bfloat16 rows give the bits of their float64 copies."""

import pickle

import awkward
import harness
import ml_dtypes
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastknn
from fastknn import Index, search
from fastknn.neighbors import KNeighborsClassifier

NARROW = [np.int8, np.float16]
EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16)
FINITE_FLOAT16 = EVERY_FLOAT16[np.isfinite(EVERY_FLOAT16)]


def draw(rng, dtype, n, d):
    if dtype == np.int8:
        return rng.integers(-128, 128, (n, d), dtype)
    return (rng.normal(size=(n, d)) * 10.0 ** rng.integers(-6, 2, d)).astype(dtype)


def stored(index):
    return index._dataset.plan.data.array


def assert_same(found, expected):
    assert [each.tobytes() for each in found] == [each.tobytes() for each in expected]


@pytest.mark.parametrize("cells", [FINITE_FLOAT16, np.arange(-128, 128, dtype=np.int8)])
@pytest.mark.parametrize("d", [1, 19])
def test_every_value_is_read_exactly(level, cells, d):
    data, scan = np.repeat(cells[:, None], d, axis=1), harness.method_named("exact_scan")
    found = search(data, np.eye(d)[[0, -1]], len(data), "inner_product", algorithm=scan)
    assert_array_equal(found.distances, cells[found.indices].astype(float))


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "inner_product", "correlation"])
@pytest.mark.parametrize("d", [3, 7, 13, 38])
def test_every_method_with_either_side_narrow(rng, level, dtype, metric, d):
    rows, sign = draw(rng, dtype, 205, d), harness.sign_of(metric)
    queries, data = rows[:5], rows[5:]
    table = harness.true_keys(queries.astype(float), data.astype(float), metric)
    for index in [*harness.each_index(data, metric), Index(data.astype(float), metric)]:
        oracle.check_nearest(index.query(queries, 4), table, 4, sign)
        oracle.check_nearest(index.query(queries[:1].astype(float), 4), table[:1], 4, sign)


@pytest.mark.parametrize("dtype", NARROW)
def test_very_wide_rows(rng, level, dtype):
    rows = draw(rng, dtype, 40, 4099)
    table = harness.true_keys(rows[:3].astype(float), rows.astype(float))
    index = Index(rows, algorithm=harness.method_named("wide_scan"))
    oracle.check_nearest(index.query(rows[:3], 4), table, 4)


@pytest.mark.parametrize("bits", [0x7C00, 0xFC00, 0x7C01, 0xFE00])
@pytest.mark.parametrize("column", [0, 20])
def test_a_cell_that_is_not_finite_is_named(level, bits, column):
    data = np.ones((4000, 21), np.float16)  # enough for the searcher to be left the check
    data.view(np.uint16)[3001, column] = bits
    problem = "NaN" if bits & 0x3FF else "infinity"
    for rows, queries in (data, data[:1]), (data, data[:9]), (data[:9], data):
        with pytest.raises(ValueError, match=f"row 3001, column {column} .* {problem} has no"):
            search(rows, queries)


@pytest.mark.parametrize("metric", ["nan_euclidean", "gower"])
def test_nan_is_a_gap(rng, level, metric):
    data = draw(rng, np.float16, 300, 5)
    data[:2, 0] = -65504, 65504  # a range that float16 cannot hold
    data[2:][rng.random((298, 5)) < 0.3] = np.nan
    assert_same(search(data, k=3, metric=metric), search(data.astype(float), k=3, metric=metric))


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "cosine"])
def test_negative_zero_is_zero(rng, level, metric):
    rows = rng.choice(np.float16([0, -0.0, 6e-8]), (80, 9))
    harness.check_every_method(rng, rows, 5, [3], metric)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("layout", ["plain", "byte_swapped"])
def test_rows_keep_their_width_in_memory_and_in_files(rng, tmp_path, dtype, layout):
    data, path = draw(rng, dtype, 500, 16), tmp_path / "index"
    index, wide = Index(awkward.LAYOUTS[layout](data)), Index(data.astype(float))
    index.add(data[:3].tolist())
    wide.add(data[:3])
    for each in index, wide:
        each.remove([1, 501])
    index.save(path)
    assert path.stat().st_size < data.nbytes + 1000
    copies = fastknn.load(path), fastknn.load(path, mmap=True), pickle.loads(pickle.dumps(index))
    for each in index, *copies:
        assert stored(each).dtype == dtype
        assert_same(each.query(data[:9], 3), wide.query(data[:9], 3))


@pytest.mark.parametrize("dtype", NARROW)
def test_rows_are_used_in_place(rng, dtype):
    data = draw(rng, dtype, 50, 4)
    assert np.shares_memory(stored(Index(data, copy=False)), data)


@pytest.mark.parametrize(
    ("first", "new", "dtype"),
    [
        (np.int8([-128]), np.uint8([127]), np.int8),
        (np.int8([-128]), np.uint8([255]), np.float16),
        (np.uint8([255]), np.int8([-1]), np.float16),
        (np.int8([-128]), np.float16([0.5]), np.float16),
        (np.float16([0.5]), np.int16([2049]), np.float32),
        (np.float16([0.5]), np.float32([1e5]), np.float32),
        (np.float16([0.5]), np.float64([1e-8]), np.float64),
        (np.float16([0.5]), np.float64([np.nan]), np.float16),
    ],
)
def test_added_rows_widen_the_storage_only_if_they_must(first, new, dtype):
    index = Index(first, "nan_euclidean")
    index.add(new)
    assert stored(index).dtype == dtype
    assert_array_equal(index.data.ravel(), [float(first[0]), float(new[0])])


DOORS = {
    "search": lambda x: search(x, x[:9], 3),
    "one row": lambda x: Index(x, "cosine").query(x[0], 3),
    "list of rows": lambda x: search(list(x), list(x[:9]), 3),
    "estimated weights": lambda x: search(x, k=3, metric="mahalanobis"),
    "given weights": lambda x: search(x, k=3, metric="minkowski", p=3, w=abs(x[0] / 2)),
    "radius": lambda x: Index(x).query_radius(x[:9], abs(x[:9, 0] / 2))[0],
    "callable": lambda x: search(x[:9], k=2, metric=lambda a, b: abs(a - b).sum()),
    "scipy": lambda x: search(x, k=2, metric="canberra"),
    "gower": lambda x: search(pd.DataFrame(x).assign(text="a"), k=2, metric="gower"),
    "knn": lambda x: [fastknn.knn(x, x[:30], np.arange(len(x)) % 3, k=1)],
    "estimator": lambda x: KNeighborsClassifier().fit(x, np.arange(len(x)) % 3).kneighbors(x),
}


@pytest.mark.parametrize("dtype", [*NARROW, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize("door", DOORS)
def test_each_door(rng, dtype, door):
    data = draw(rng, np.int8, 60, 4).astype(dtype)
    assert_same(DOORS[door](data), DOORS[door](data.astype(float)))
