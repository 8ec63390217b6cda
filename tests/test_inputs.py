"""Input in the shapes that people really have it gives the answer of a plain array."""

from collections import UserDict
from enum import StrEnum

import numpy as np
import pytest

from fastknn import Index, knearest, search

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")


def city_blocks(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).sum()


def mismatches(a, b):
    return sum(x != y for x, y in zip(a, b, strict=True))


@pytest.fixture
def data(rng):
    return rng.normal(size=(50, 3))


def test_numbered_columns_are_matched_too(data):
    frame = pd.DataFrame(data)
    assert search(frame, frame[[2, 0, 1]][:3]).indices.ravel().tolist() == [0, 1, 2]
    assert search(frame[[2, 0, 1]], frame[:3]).indices.ravel().tolist() == [0, 1, 2]
    assert search(frame.add_prefix("x"), frame[:3]).indices.ravel().tolist() == [0, 1, 2]


def test_labelled_parameters_are_matched_by_name(data):
    frame = pd.DataFrame(data * [1, 10, 100], columns=list("abc"))
    other = frame[list("cab")]
    inverse = pd.DataFrame(np.linalg.inv(other.cov()), other.columns, other.columns)
    for metric, params in [("seuclidean", {"V": other.var()}), ("mahalanobis", {"VI": inverse})]:
        found, expected = search(frame, None, 3, metric, **params), search(frame, None, 3, metric)
        np.testing.assert_allclose(found.distances, expected.distances)


def test_a_row_with_a_wrong_label_is_refused(data):
    with pytest.raises(ValueError, match=r"missing \['a'\]"):
        search(pd.DataFrame(data, columns=list("abc")), pd.Series(data[0], ["c", "b", "z"]))


@pytest.mark.parametrize("column", [lambda x: pd.Series(list(x)), lambda x: pl.Series(x.tolist())])
def test_a_column_of_vectors_is_rows(data, column):
    assert knearest(data[7], column(data), 3) == knearest(data[7], data, 3)


def test_mixed_frames_reach_a_callable_matched_by_name():
    frame = pd.DataFrame({"city": list("abc"), "town": list("cba"), "age": [1, 2, 3]})
    index, reordered = Index(frame, mismatches), frame[["town", "city", "age"]]
    assert index.query(reordered).indices.ravel().tolist() == [0, 1, 2]
    assert index.query(reordered.iloc[2]).indices.tolist() == [2]


def test_one_bare_row_for_a_callable_is_not_split(data):
    images = data[:48].reshape(12, 4, 3)
    assert search(images, images[5], 1, city_blocks).indices.tolist() == [5]
    assert search(images, images[5:7], 1, city_blocks).indices.tolist() == [[5], [6]]
    index = Index([["york"], ["new", "york"]], lambda a, b: len(set(a) ^ set(b)))
    index.add(["old", "york"])
    assert index.query(["old", "york"]).indices.tolist() == [2]


def test_an_array_of_objects_reaches_a_callable_as_it_is():
    hashes = np.array([2**63 + 7, 2**63 + 1], object)
    assert knearest(2**63, hashes, 2, lambda a, b: (a ^ b).bit_count()) == [1, 0]


def test_rows_may_be_of_a_class_with_a_metaclass():
    records = [UserDict(age=age) for age in (30, 50, 41)]
    assert knearest(records[1], records, 2, lambda a, b: abs(a["age"] - b["age"])) == [1, 2]
    assert knearest("gren", list(StrEnum("Colour", ["red", "green"])), 1) == [1]


@pytest.mark.parametrize("unit", ["ns", "s"])
def test_dates_are_groups_in_any_form(data, unit):
    days = pd.Series(pd.to_datetime(["2024-01-01", "2024-01-02"] * 25)).dt.as_unit(unit)
    for day in (days[0], np.datetime64("2024-01-01"), [days[0].to_pydatetime()]):
        assert (search(data, data[0], 5, groups=days, query_groups=day).indices % 2).all()


def test_groups_that_could_never_match_are_refused(data):
    with pytest.raises(TypeError, match="both be text"):
        search(data, data[0], groups=pd.Series(["1", "2"] * 25), query_groups=[1])
    with pytest.raises(ValueError, match="missing value at row 1"):
        search(data, groups=["a", np.nan] * 25)


@pytest.mark.parametrize(("short", "name"), [("se", "seuclidean"), ("mahal", "mahalanobis")])
def test_short_names_estimate_from_the_data_alone(data, short, name):
    np.testing.assert_equal(search(data, data * 5, 2, short), search(data, data * 5, 2, name))


def test_ties_of_a_negative_distance_keep_the_kth(data):
    index = Index(np.abs(data) + 2, "dice")
    keys, rows = index.job(None).nearest(1, capacity=2, tolerance=1e-4)
    assert (keys[:, 0] < 0).all()
    np.testing.assert_equal(rows[:, :1], index.query().indices)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({1.0, 2.0}, "not set"),
        (iter([[1.0]]), "not list_iterator"),
        (pl.DataFrame({"x": [1.0], "day": np.array(["2024-01-01"], "M8[D]")}), "not dates"),
        (np.ma.array(["a", "b"], mask=[0, 1]), "masked at row 1"),
    ],
)
def test_what_is_not_a_table_is_named(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Index(rows)


def test_rapidfuzz_keywords_reach_the_scorer():
    ratio = pytest.importorskip("rapidfuzz.fuzz").ratio
    found = search(["ABCD", "axyz"], "abcd", 2, ratio, processor=str.lower, score_cutoff=50)
    assert found.distances.tolist() == [100, 0]


def test_masked_cells_are_seen_inside_a_list_and_in_a_mask(data):
    with pytest.raises(ValueError, match="row 0, column 1"):
        search(data, [np.ma.array(data[0], mask=[0, 1, 0])])
    with pytest.raises(ValueError, match="masked entries"):
        search(data, mask=np.ma.array(np.ones(50, bool), mask=np.arange(50) == 3))
