"""`nan_euclidean` and `gower`: rows with gaps, and frames of mixed columns."""

import datetime
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from harness import each_index, eager_threads
from numpy.testing import assert_allclose, assert_array_equal

import fastknn
from fastknn import Index, search

pd = pytest.importorskip("pandas")

NAN, INF = np.nan, np.inf
SIZES = ["XS", "S", "M", "L", "XL", "XXL"]


def as_polars(frame):
    polars = pytest.importorskip("polars")
    converted = polars.from_arrow(as_arrow(frame))
    if "size" not in frame:
        return converted
    return converted.with_columns(polars.col("size").cast(str).cast(polars.Enum(SIZES)))


def as_arrow(frame):
    arrow = pytest.importorskip("pyarrow")
    whole = arrow.Table.from_pandas(frame, preserve_index=False)
    return arrow.concat_tables([whole[:2], whole[2:]])


LIBRARIES = {
    "pandas": lambda frame: frame,
    "pandas on arrow": lambda frame: as_arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": as_polars,
    "arrow": as_arrow,
}


def all_pairs(index, queries):
    distances, rows = index.query(queries, len(index))
    return np.take_along_axis(distances, np.argsort(rows), axis=1)


def with_gaps(rng, rows, share):
    return np.where(rng.random(rows.shape) < share, NAN, rows)


def people(rng, n, cities=("Oslo", "Lima", "Pune", "")):
    days = pd.to_timedelta(rng.integers(10**9, size=n), "s")
    frame = pd.DataFrame(
        {
            "income": rng.normal(5e4, 1e4, n),
            "children": pd.array(rng.integers(5, size=n), "Int64"),
            "city": rng.choice(cities, n),
            "ward": pd.Categorical(rng.choice(list("NSE"), n), rng.permutation(list("NSEW"))),
            "size": pd.Categorical(rng.choice(["S", "M", "XL"], n), SIZES, ordered=True),
            "member": pd.array(rng.random(n) < 0.5, "boolean"),
            "born": pd.Timestamp("1970-06-01") + days,
            "seen": pd.Timestamp("2001-01-01", tz="Asia/Tokyo") + days[::-1],
            "waited": days / 1000,
            "floor": 3.0,
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.2)


def gower_by_definition(queries, data, ranged_by=None):
    """From the frames' own values, one column at a time."""
    ranged_by = data if ranged_by is None else ranged_by
    totals, counts = np.zeros((2, len(queries), len(data)))
    for name in data:
        a, b, known = (frame[name].dropna().tolist() for frame in (queries, data, ranged_by))
        if name == "size":
            a, b, known = ([SIZES.index(size) for size in sizes] for sizes in (a, b, known))
        if name in ("city", "ward", "member") or len(set(known)) < 2:
            terms = [[x != y for y in b] for x in a]
        else:
            extent = max(known) - min(known)
            terms = [[abs(x - y) / extent for y in b] for x in a]
        pairs = np.ix_(queries[name].notna(), data[name].notna())
        totals[pairs] += np.reshape(terms, (len(a), len(b)))
        counts[pairs] += 1
    return np.divide(totals, counts, out=np.full_like(totals, INF), where=counts > 0)


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("d", [1, 3, 21])
def test_nan_euclidean_is_scikit_learns(rng, share, d):
    theirs = pytest.importorskip("sklearn.metrics.pairwise").nan_euclidean_distances
    data, queries = (with_gaps(rng, rng.normal(size=(n, d)), share) for n in (150, 20))
    for squared in (False, True):
        expected = np.nan_to_num(theirs(queries, data, squared=squared), nan=INF)
        for index in each_index(data, "nan_euclidean", squared=squared):
            assert_allclose(all_pairs(index, queries), expected, 1e-9, 1e-9)


def test_without_gaps_nan_euclidean_has_the_bits_of_euclidean(rng):
    data = rng.normal(size=(300, 13)) + 1e9
    assert_array_equal(search(data, k=5, metric="nan_euclidean"), search(data, k=5))


@pytest.mark.parametrize("metric", ["nan_euclidean", "gower"])
@pytest.mark.parametrize("share", [0.5, 0.97])
def test_rows_with_no_shared_column_come_last_in_row_order(level, rng, metric, share):
    rows = with_gaps(rng, rng.integers(9, size=(9030, 4)), share)
    data, queries = rows[30:], rows[:30]
    table = oracle.keys(queries, data, metric)
    for index in each_index(data, metric):
        for k in (1, 40, 700, 9000):
            oracle.check_nearest(index.query(queries, k), table, k)
        oracle.check_within(index.query_radius(queries, 1e308), table, 1e308)
        with eager_threads():
            for query in range(4):
                one = slice(query, query + 1)
                oracle.check_nearest(index.query(queries[one], 700, workers=3), table[one], 700)
    assert len(index.query_radius(queries, INF).indices) == table.size


def test_every_way_to_write_a_gap(rng):
    plain = np.array([[1, NAN, 3], [NAN, 2, 2], [4, 5, NAN], [0, 1, 1]])
    frame = pd.DataFrame(plain, columns=list("abc")).astype("Int64")
    forms = [
        np.where(np.isnan(plain), None, plain).tolist(),
        np.ma.array(np.nan_to_num(plain), mask=np.isnan(plain)),
        np.ma.array(np.nan_to_num(plain).astype(int), mask=np.isnan(plain)),
        plain.astype(np.float32),
        frame.astype(object),
        *(convert(frame) for convert in LIBRARIES.values()),
    ]
    for metric in ("nan_euclidean", "gower"):
        for form in forms:
            assert_array_equal(search(form, form, 4, metric), search(plain, plain, 4, metric))
    vectors = pd.DataFrame({"vector": list(plain)})
    assert fastknn.knearest([None, 5, None], vectors, 9, "nan_euclidean") == [2, 1, 3, 0]


# From R's cluster 2.1.4: as.vector(daisy(frame, metric = "gower", weights = w)), with `city` and
# `member` as factors, `size` as an ordered factor, and `joined` as a number of days.
# fmt: off
DAISY = {
    None: [
        0.79280688037529323, 0.50641025641025639, 0.12309964381895579, 0.4380425412481706,
        0.83971853010164188, 0.22222222222222224, 1, 0.52869429241595001, 0.12431587177482406,
        0.35897435897435892, 0.33333333333333331, INF, 0.66585139298196372, 0.87568412822517594,
        0.51915559030492575,
    ],
    (2, 1, 0.5, 3, 1, 0): [
        0.99346080034117568, 0.82750582750582746, 0.1756580661975502, 0.65812634069084408,
        0.83971853010164188, 0.095238095238095247, 1, 0.38972208401449998, 0.12431587177482406,
        0.35897435897435892, 0.39393939393939392, INF, 0.659644954992883, 0.87568412822517594,
        0.51915559030492575,
    ],
}
# fmt: on


@pytest.mark.parametrize("w", DAISY)
def test_gower_is_daisys(w):
    joined = ["2020-01-15", "2023-06-01", None, "2019-11-30", "2021-02-28", "2022-12-24"]
    frame = pd.DataFrame(
        {
            "age": [31, None, 58, 44, 19, None],
            "city": ["Oslo", "Lima", None, "Oslo", "Pune", None],
            "size": pd.Categorical(["S", "XL", "M", None, "S", None], SIZES, ordered=True),
            "member": [True, False, False, None, False, None],
            "joined": pd.to_datetime(joined),
            "floor": [3, 3, 3, None, 3, None],
        }
    )
    pairs = np.triu_indices(6, 1)
    assert_allclose(all_pairs(Index(frame, "gower", w=w), frame)[pairs], DAISY[w], 1e-14)
    if w is None:
        assert_allclose(gower_by_definition(frame, frame)[pairs], DAISY[w], 1e-14)


@pytest.mark.parametrize("library", LIBRARIES)
def test_frames_of_every_library_give_the_definition_and_the_same_bits(rng, library):
    data, queries = people(rng, 90), people(rng, 12, ("Oslo", "Kyiv", "Bern"))
    queries["income"] *= 3  # beyond the data's range
    queries["floor"] = rng.choice([3, 3.001, 50], 12)
    expected = all_pairs(Index(data, "gower"), queries)
    assert_allclose(expected, gower_by_definition(queries, data), 1e-12)
    for index in each_index(LIBRARIES[library](data), "gower"):
        for convert in LIBRARIES.values():
            oracle.check_nearest(index.query(convert(queries.iloc[:, ::-1]), 7), expected, 7)
        for objects in (queries.astype(object), queries.to_numpy(), queries.to_numpy().tolist()):
            oracle.check_nearest(index.query(objects, 7), expected, 7)
        for row in (queries.iloc[3], queries.iloc[3][::-1], queries.iloc[3].tolist()):
            assert_array_equal(index.query(row, 7).distances, np.sort(expected[3])[:7])


def test_an_array_of_queries_holds_values_and_not_codes():
    index = Index(pd.DataFrame({"ward": pd.Categorical([70, 0, 1], [70, 1, 0]), "x": 1}), "gower")
    assert_array_equal(all_pairs(index, np.array([[0.0, 1], [2, 1]])), [[0.5, 0, 0.5], [0.5] * 3])


def test_a_range_of_zero_makes_a_column_of_numbers_a_category():
    index = Index([[1, 0], [2, 5], [9, 10]], "gower", ranges=[0, 20])
    assert_array_equal(index.query([2, 10], 3), [[0.125, 0.5, 0.75], [1, 2, 0]])


def test_dates_match_across_units_and_keep_their_nanoseconds():
    days = np.array(["1901-01-01", "2020-05-17", "2250-01-01"], "M8[D]")
    index = Index(days, "gower")
    for same in (days.astype("M8[ns]"), days.tolist(), pd.Series(days)):
        assert_array_equal(all_pairs(index, same), all_pairs(index, days))
    ticks = np.datetime64("2024-01-01", "ns") + np.array([0, 1, 4])
    assert_array_equal(search(ticks, ticks[:1], 3, "gower").distances, [[0, 0.25, 1]])
    found = search(ticks, ticks[:1].astype("M8[D]"), 3, "gower", ranges=[0.008])
    assert_array_equal(found.distances, [[0, 0.125, 0.5]])
    months = pd.Series(pd.period_range("2021-07", periods=3, freq="M"))
    assert_array_equal(search(months, months[:1], 3, "gower").distances, [[0, 0.5, 1]])
    hours = [datetime.time(hour) for hour in (6, 9, 18)]
    assert_array_equal(search(hours, hours[:1], 3, "gower").distances, [[0, 0.25, 1]])


def test_a_saved_index_does_not_tell_the_date_of_a_removed_row(tmp_path):
    files, kept = [], np.datetime64("2024-01-20", "ns") + np.array([1, 5 * 10**14])
    for secret in np.array(["2024-01-21T03:00:00.000000007", "2024-01-23"], "M8[ns]"):
        index = Index(np.append(secret, kept), "gower")
        index.remove(0)
        index.save(tmp_path / "index")
        files.append((tmp_path / "index").read_bytes())
        assert_array_equal(fastknn.load(tmp_path / "index").query(kept, 2), index.query(kept, 2))
    assert files[0] == files[1]


def test_a_level_that_only_a_query_has_differs_from_all(rng, level):
    data = people(rng, 300)[["income", "size"]]
    queries = pd.DataFrame({"income": 5e4, "size": ["giant", "M", "tiny", None]})
    incomes = abs(data["income"] - 5e4) / (data["income"].max() - data["income"].min())
    terms = pd.concat([incomes, data["size"].notna().replace(False, NAN).astype(float)], axis=1)
    for index in each_index(data, "gower"):
        table = all_pairs(index, queries)
        assert_allclose(table[[0, 2]], [terms.mean(axis=1).fillna(INF)] * 2)
        assert_array_equal(table[1::2], all_pairs(index, queries[1::2]))
        assert_array_equal(index.query(queries, 5).distances, np.sort(table)[:, :5])
    with pytest.raises(ValueError, match=r"rows at row 0, column 'size' .* no rank"):
        index.add(queries)
    assert len(index) == 300


def test_ranges_stay_and_categories_grow_through_add_save_and_pickle(rng, tmp_path):
    first, second, third = people(rng, 40), people(rng, 30, ("Kyiv",)), people(rng, 9, ("Bern",))
    first["city"] = None  # Its kind is not known until rows are added.
    second["income"] *= 5
    queries = people(rng, 15, ("Bern", "Kyiv", "Rome"))
    index = Index(first, "gower")
    index.add(second)
    index.save(tmp_path / "index")
    expected = gower_by_definition(queries, pd.concat([first, second, third]), first)
    copies = [fastknn.load(tmp_path / "index", mmap=mmap) for mmap in (False, True)]
    for each in (*copies, pickle.loads(pickle.dumps(index)), index):
        each.add(as_polars(third))
        assert_allclose(all_pairs(each, queries), expected, 1e-12)
    assert not index.query(index.data).distances.any()
    assert set(index.data[:, 2]) == {None, "Kyiv", "Bern"}


def test_threads_that_add_new_categories_do_not_share_a_code():
    index, names = Index([["a"]], "gower"), [[f"name {number}"] for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(index.add, names))
    assert_array_equal(index.query(names, 2).distances, [[0, 1]] * 200)


def test_a_saved_index_holds_only_the_categories_that_its_rows_have(tmp_path):
    frame = pd.DataFrame({"name": pd.Categorical(["Cy", "Di"], ["Anna", "Cy", "Berit", "Di"])})
    Index(frame, "gower").save(tmp_path / "index")
    index = pickle.loads(pickle.dumps(fastknn.load(tmp_path / "index")))
    assert b"Anna" not in (tmp_path / "index").read_bytes()
    index.add(["Anna", "Eve"])
    assert_array_equal(all_pairs(index, ["Cy", "Di", "Anna", "Eve"]), 1 - np.eye(4))


def test_binned_numbers_can_be_saved(tmp_path):
    frame = pd.DataFrame({"band": pd.cut([1, 15, 35], [0, 10, 20, 30, 40])})
    Index(frame, "gower").save(tmp_path / "index")
    assert_allclose(all_pairs(fastknn.load(tmp_path / "index"), frame[:1]), [[0, 1 / 3, 1]])


@pytest.mark.parametrize(
    ("data", "queries", "error", "message"),
    [
        (
            ["a", "b"],
            [1, 2],
            TypeError,
            "'x' of queries holds numbers, but in the data it holds te",
        ),
        ([1, 2], ["1", "2"], TypeError, "'x' of queries holds text, but in the data it holds numb"),
        ([1, "n/a"], [1], TypeError, r"'x' of data mixes numbers \(1\) and text \('n/a'\)"),
        ([[1], [2]], [1], TypeError, "'x' of data must hold one value in each cell"),
        ([1, 2], [0, INF], ValueError, "row 1, column 'x' has inf: infinity has no distance"),
        ([1, -INF], [0], ValueError, "data at row 1, column 'x' has -inf"),
        ([0, 1e-300], [1e10], ValueError, "would overflow"),
        (pd.array([None, 2**53 + 1]), [0], ValueError, "row 1, column 'x' .* cannot hold"),
        (pd.to_datetime([0]), pd.to_datetime([0], utc=True), TypeError, "with a time zone, but"),
    ],
)
def test_a_bad_column_is_named(data, queries, error, message):
    with pytest.raises(error, match=message):
        search(pd.DataFrame({"w": 0, "x": data}), pd.DataFrame({"w": 0, "x": queries}), 1, "gower")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"w": [0, 0]}, "positive for some"),
        ({"ranges": [1, -1]}, "ranges is negative for column 1"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        Index([[1, "a"]], "gower", **params)


def test_a_column_that_could_become_text_takes_no_range():
    with pytest.raises(ValueError, match="column 1 has no value that shows its kind"):
        Index([["a", None]], "gower", ranges=[0, 5])


def test_errors_point_to_the_metric_that_would_serve():
    for gap in (NAN, None):
        with pytest.raises(ValueError, match=r"row 1, column 0 .* 'nan_euclidean' or 'gower'"):
            Index([[1], [gap]])
    with pytest.raises(TypeError, match=r"column 1 of data holds text.* 'gower'"):
        Index([[1, "a"]], "nan_euclidean")
