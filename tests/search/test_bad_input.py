"""Input that has no right answer gets an error that names the cause."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from fastknn import Index, knearest, knn, knn1, knn_cv, search

DATA = np.arange(12.0).reshape(4, 3) ** 2
FOUR = np.arange(4)


def with_cell(value):
    rows = DATA.tolist()
    rows[2][1] = value
    return rows


BAD_ROWS = {
    "nan": (np.array(with_cell(np.nan)), ValueError, "row 2, column 1"),
    "float32 infinity": (np.float32(with_cell(-np.inf)), ValueError, "row 2, column 1"),
    "masked": (np.ma.masked_equal(DATA, 49), ValueError, "row 2, column 1"),
    "none": (with_cell(None), ValueError, "row 2, column 1"),
    "text": (with_cell("7"), TypeError, "row 2, column 1"),
    "integer past 2**53": (with_cell(2**53 + 1), ValueError, "row 2, column 1.*offset"),
    "integer past float64": (with_cell(10**400), ValueError, "row 2, column 1"),
    "decimal past 2**53": (with_cell(Decimal(2**53 + 1)), ValueError, "row 2, column 1.*offset"),
    "fraction past 2**53": (with_cell(Fraction(2**55 + 1, 2)), ValueError, "row 2, column 1"),
    "duration": (with_cell(np.timedelta64(3, "h")), TypeError, "row 2, column 1"),
    "uint64": (np.full((4, 3), 2**64 - 1, np.uint64), ValueError, "offset"),
    "complex": (DATA * 1j, TypeError, "complex"),
    "dates": (np.zeros((4, 3), "M8[ns]"), TypeError, "datetime"),
    "a row of durations": ([DATA[0], np.ones(3, "m8[ns]")], TypeError, "timedelta"),
    "ragged": ([[1, 2, 3], [1, 2]], ValueError, "row 1"),
    "three axes": (np.ones((4, 3, 2)), ValueError, "shape"),
    "no columns": (np.ones((4, 0)), ValueError, "columns"),
}
ENTRIES = {
    "data": lambda rows: Index(rows),
    "queries": lambda rows: Index(DATA).query(rows),
    "rows": lambda rows: Index(DATA).add(rows),
}


@pytest.mark.parametrize("argument", ENTRIES)
@pytest.mark.parametrize("fault", BAD_ROWS)
def test_bad_rows(argument, fault):
    rows, error, words = BAD_ROWS[fault]
    with pytest.raises(error, match=f"{argument}.*{words}"):
        ENTRIES[argument](rows)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is float64 here")
def test_long_doubles_past_2_to_the_53_are_not_rounded():
    rows = np.array([[0.1], [2**53]], np.longdouble)
    assert Index(rows).data.tolist() == [[0.1], [2**53]]
    for form in (rows + 1, (rows + 1).astype(object)):
        with pytest.raises(ValueError, match=r"row 1, column 0.*offset"):
            Index(form)


@pytest.mark.parametrize("metric", [None, "minkowski", "canberra", "jensenshannon"])
@pytest.mark.parametrize("keyword", ["weights", "n_jobs", "names", "out"])
def test_a_stray_keyword_is_named(metric, keyword):
    for call, arguments in [
        (Index, [DATA]),
        (search, [DATA]),
        (knearest, [DATA[0], DATA, 1]),
        (knn, [DATA, DATA, FOUR]),
        (knn1, [DATA, DATA, FOUR]),
        (knn_cv, [DATA, FOUR]),
    ]:
        with pytest.raises(TypeError, match=f"keyword argument '{keyword}': this function has no"):
            call(*arguments, metric=metric, **{keyword: 2})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_nan_is_found_wherever_it_lies(level, dtype):
    for place in np.ndindex(7, 11):
        rows = np.ones((7, 11), dtype)
        index, rows[place] = Index(rows), np.nan
        for call in (Index, index.query, lambda rows: search(rows, np.ones(11))):
            with pytest.raises(ValueError, match="row {}, column {}".format(*place)):
                call(rows)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"k": 0}, ValueError, "k must"),
        ({"k": -1}, ValueError, "k must"),
        ({"k": 5}, ValueError, "k is 5"),
        ({"k": 10**30}, ValueError, "k is"),
        ({"k": 2.0}, TypeError, "k must"),
        ({"k": True}, TypeError, "k must"),
        ({"k": 4, "queries": None}, ValueError, "3 eligible"),
        ({"queries": np.ones((2, 2))}, ValueError, "2 columns"),
        ({"queries": np.ones(6)}, ValueError, "6 columns"),
        ({"queries": "word"}, (TypeError, ValueError), "queries"),
        ({"workers": 0}, ValueError, "workers"),
        ({"workers": -2}, ValueError, "workers"),
        ({"workers": 1.5}, TypeError, "workers"),
        ({"mask": FOUR}, TypeError, "mask"),
        ({"mask": [True] * 3}, ValueError, "mask"),
        ({"mask": FOUR < 0}, ValueError, "0 eligible"),
        ({"mask": FOUR < 2, "k": 3}, ValueError, "2 eligible"),
        ({"groups": FOUR}, ValueError, "query_groups"),
        ({"query_groups": FOUR}, ValueError, "groups"),
        ({"groups": FOUR[:3], "query_groups": FOUR}, ValueError, "groups"),
        ({"groups": FOUR, "query_groups": FOUR[:3]}, ValueError, "query_groups"),
        ({"groups": FOUR, "query_groups": list("0123")}, TypeError, "groups"),
        ({"groups": [1, np.nan, 2, 2], "queries": None}, ValueError, "groups.*row 1"),
        ({"groups": ["a", None, "b", "b"], "queries": None}, ValueError, "groups.*row 1"),
        ({"groups": [1, 1, 1, 2], "queries": None, "k": 2}, ValueError, "1 eligible"),
    ],
    ids=str,
)
def test_bad_query_options(options, error, words):
    options = {"queries": DATA, **options}
    with pytest.raises(error, match=words):
        Index(DATA).query(**options)
    with pytest.raises(error, match=words):
        search(DATA, **options)


@pytest.mark.parametrize("radius", [-1, np.nan, [1, 2], [1, 2, -3, 4], "1", None, 1j], ids=str)
def test_bad_radius(radius):
    with pytest.raises((TypeError, ValueError), match="radius"):
        Index(DATA).query_radius(DATA, radius)


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        (None, {}, (TypeError, ValueError), "data"),
        (3.0, {}, TypeError, "data"),
        (DATA, {"algorithm": "fast"}, ValueError, "auto, brute, kd_tree, ball_tree"),
        (DATA, {"metric": "euclidian"}, ValueError, "unknown metric.*euclidean.*levenshtein"),
        (with_cell(np.nan), {"metric": "nan_euclid"}, ValueError, "unknown metric"),
        (["a", "b"], {"metric": "levenstein"}, ValueError, "unknown metric"),
        (DATA, {"metric": 2}, TypeError, "metric"),
        (DATA, {"p": 3}, TypeError, "'p'"),
        (DATA, {"similarity": True}, ValueError, "similarity"),
        (DATA, {"metric": "jaccard", "algorithm": "kd_tree"}, ValueError, "cannot serve"),
        (DATA, {"metric": max, "algorithm": "ball_tree"}, ValueError, "cannot serve"),
        (["a"], {"algorithm": "ball_tree"}, ValueError, "cannot serve"),
        (DATA, {"metric": "minkowski", "p": 0}, ValueError, "p must"),
        (DATA, {"metric": "minkowski", "p": np.nan}, ValueError, "p must"),
        (DATA, {"metric": "minkowski", "w": [1, -1, 1]}, ValueError, "w is negative"),
        (DATA, {"metric": "minkowski", "w": [1, 1]}, ValueError, "w must"),
        (DATA, {"metric": "seuclidean", "V": [1, 0, 1]}, ValueError, "V.*column 1"),
        (DATA * [1, 1, 0] + 0.1, {"metric": "seuclidean"}, ValueError, "V.*column 2"),
        (DATA[:, [0, 1, 1]], {"metric": "mahalanobis"}, ValueError, "singular"),
        (DATA, {"metric": "mahalanobis", "VI": -np.eye(3)}, ValueError, "VI must"),
        (DATA, {"metric": "haversine"}, ValueError, "3 columns"),
        ([[0.1, 0.2], [48.9, 2.4]], {"metric": "haversine"}, ValueError, "row 1.*degrees"),
        ([[0.1, 0.2], [0.3, 32.6]], {"metric": "haversine"}, ValueError, "column 1.*degrees"),
        ([[1, 256]], {"metric": "hamming_packed"}, ValueError, "row 0, column 1"),
        (DATA * 1e200, {"metric": "inner_product"}, ValueError, "overflow"),
        (DATA, {"metric": "levenshtein"}, TypeError, "strings"),
        (["a", "b"], {"metric": "cosine"}, TypeError, "data"),
        (["a", None, "c"], {}, TypeError, "row 1"),
        ([None, "b"], {}, TypeError, "row 0"),
        ("word", {}, (TypeError, ValueError), "data"),
    ],
)
def test_bad_index(data, options, error, words):
    with pytest.raises(error, match=words):
        Index(data, **options)
    with pytest.raises(error, match=words):
        search(data, **options)


@pytest.mark.parametrize("data", [np.empty((0, 3)), []])
def test_only_an_index_may_be_empty(data):
    with pytest.raises(ValueError, match="data is empty"):
        search(data)


def test_queries_get_the_checks_of_their_metric():
    with pytest.raises(ValueError, match="degrees"):
        Index([[0.1, 0.2]], "haversine").query(np.array([0.3, 32.6]))
    with pytest.raises(ValueError, match="degrees"):
        Index([[0.1, 0.2]], "haversine").query(np.array([48.9, 2.4]))
    with pytest.raises(ValueError, match="overflow"):
        Index(DATA, "inner_product").query(DATA * 1e200)
    with pytest.raises(TypeError, match=r"queries.*row 1"):
        Index(["a"]).query(["b", 2])


@pytest.mark.parametrize(
    ("metric", "value"), [("sqeuclidean", 1e200), ("euclidean", 7e307), ("manhattan", 7e307)]
)
def test_a_distance_that_overflows_is_an_error(level, metric, value):
    with pytest.raises(ValueError, match="overflow"):
        Index(np.full((3, 9), value), metric).query(np.full(9, -value))


def test_knearest_takes_one_row():
    with pytest.raises(ValueError, match="vec"):
        knearest(DATA, DATA, 1)
    with pytest.raises((TypeError, ValueError), match="vec"):
        knearest(None, DATA, 1)
