"""Input in the shapes that people really have it gives the answer of a plain array."""

from collections import UserDict
from decimal import Decimal
from enum import StrEnum

import numpy as np
import pytest

from fastknn import Index, knearest, knn, knn_cv, search
from fastknn._search.query_batch import Options, QueryBatch

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
fuzz = pytest.importorskip("rapidfuzz.fuzz")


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


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("cells", [[[0.0, 1], [5.0, 5], [0.0, 2]], ["oak", "birch", "oat"]])
def test_a_frame_of_one_column_of_vectors_or_strings_is_rows(frame, cells):
    rows, last = frame({"item": cells}), frame({"wanted": cells[2:]})
    assert search(rows, last, 3).indices.tolist() == [[2, 0, 1]]
    assert knn(rows, last, list("abc")).tolist() == ["c"]
    assert knn_cv(rows, list("abc"))[[0, 2]].tolist() == ["c", "a"]
    index = Index(rows)
    index.add(last)
    index.add(last[:0])
    assert index.data.tolist() == [*cells, cells[2]]


def test_a_frame_of_one_column_reaches_a_callable_as_rows_and_a_scorer_as_strings():
    frame, ratio = pd.DataFrame({"tree": ["elm", "oak", "oat"]}), fuzz.ratio
    for metric in (ratio, lambda a, b: ratio(a[0], b[0])):
        assert search(frame, frame[2:], 2, metric, similarity=True).indices.tolist() == [[2, 1]]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_coordinates_are_taken_by_name_on_each_side(rng, frame):
    places = rng.uniform(-1, 1, (60, 2)) * [1.5, 3]
    north, east = places.T
    expected = search(places, places[:9], 4, "haversine")
    index = Index(frame({"LNG": east[:50], "Lat": north[:50]}), "haversine")
    index.add(frame({"long": east[50:], "lat": north[50:]}))
    for queries in (
        places[:9, ::-1].copy(),
        index.data[:9],
        frame({"Longitude": east[:9], "latitude": north[:9]}),
        frame({"lat": north[:9], "lon": east[:9]}),
    ):
        np.testing.assert_equal(index.query(queries, 4), expected)
    row = pd.Series({"lon": east[0], "lat": north[0]})
    assert knearest(row, places, 4, "haversine") == expected.indices[0].tolist()


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        lambda row: str(row.tolist()),
        lambda row: str(list(row)),
        lambda row: "{" + ",".join(map(str, row)) + "}",
        lambda row: " ".join(map(str, row)),
    ],
)
def test_vectors_written_as_text_need_a_metric_by_name(rng, spell):
    texts = [spell(row) for row in rng.normal(size=(4, 30))]
    for rows in (texts, pd.DataFrame({"embedding": texts})):
        with pytest.raises(ValueError, match="vectors written as text"):
            Index(rows)
    assert knearest(texts[2], texts, 1, "levenshtein") == [2]


@pytest.mark.parametrize("text", ["555 0100", "(555) 0100", "10.0.0.1", "1.10", "[1, 2] Ibid."])
def test_text_with_digits_is_text(text):
    assert knearest(text, [text + "1", text], 1) == [1]


def test_decimals_are_numbers_while_float64_tells_them_apart():
    assert Index([[Decimal("0.1"), Decimal(2**60)]]).data.tolist() == [[0.1, 2**60]]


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
    forms = [days, days.tolist(), days.dt.date, list(days.to_numpy()), days.to_numpy("M8[D]")]
    for groups in forms:
        for day in [*(form[0] for form in forms), [days[0].to_pydatetime()]]:
            assert (search(data, data[0], 25, groups=groups, query_groups=day).indices % 2).all()
    mixed = [*forms[1][:10], *forms[2][10:30], *forms[3][30:]]
    assert (search(data, k=25, groups=mixed).indices[::2] % 2).all()


def test_groups_keep_their_units_and_last_digits():
    moment, tick = pd.Timestamp("2024-01-01"), pd.Timedelta(1, "ns")
    for groups, first in [
        (pd.Series([moment + tick, moment]), [moment + tick]),
        (np.array([24, 1], "m8[h]"), [np.timedelta64(1, "D")]),
        ([np.timedelta64(24, "h"), tick], [pd.Timedelta(days=1).to_pytimedelta()]),
        ([2**53 + 1, 2.0**53], [2**53 + 1]),
    ]:
        assert search([0, 1], [0], groups=groups, query_groups=first).indices.tolist() == [[1]]


def test_groups_that_could_never_match_are_refused(data):
    day = pd.Timestamp("2024-01-01")
    for group, other in [("1", 1), (day, 1), (day, day.tz_localize("UTC")), (day - day, 0)]:
        with pytest.raises(TypeError, match="never match"):
            search(data, data[0], groups=pd.Series([group] * 50), query_groups=[other])
    for groups in (["a", np.nan], [day, pd.NaT], [day.date(), None], [0.5, np.nan]):
        with pytest.raises(ValueError, match="missing value at row 1"):
            search(data, groups=groups * 25)


@pytest.mark.parametrize(("short", "name"), [("se", "seuclidean"), ("mahal", "mahalanobis")])
def test_short_names_estimate_from_the_data_alone(data, short, name):
    np.testing.assert_equal(search(data, data * 5, 2, short), search(data, data * 5, 2, name))


def test_ties_of_a_negative_distance_keep_the_kth(data):
    index = Index(data, lambda a, b: city_blocks(a, b) - 99)
    keys, rows = QueryBatch(index._dataset, None, Options()).nearest(1, capacity=2, tolerance=1e-4)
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
    found = search(["ABCD", "axyz"], "abcd", 2, fuzz.ratio, processor=str.lower, score_cutoff=50)
    assert found.distances.tolist() == [100, 0]


def test_masked_cells_are_seen_wherever_they_are(data):
    row, hidden = np.ma.array(data[0], mask=[0, 1, 0]), np.arange(50) == 3
    for rows in ([data[1], row], [data[1].tolist(), row], pd.Series([data[1], row])):
        with pytest.raises(ValueError, match="row 1, column 1 has masked"):
            search(data, rows)
    for name, values in [("mask", np.ones(50, bool)), ("groups", np.arange(50))]:
        with pytest.raises(ValueError, match=f"{name} is masked at row 3"):
            search(data, **{name: np.ma.array(values, mask=hidden)})
    with pytest.raises(ValueError, match="radius is masked"):
        Index(data).query_radius(data, np.ma.array(np.ones(50), mask=hidden))
    with pytest.raises(ValueError, match="w is masked"):
        Index(data, "minkowski", w=abs(row))
    assert search(data, [data[1], np.ma.array(data[2])]).indices.tolist() == [[1], [2]]
