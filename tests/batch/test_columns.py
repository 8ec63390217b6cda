"""What a job makes of a file's columns: features, row names, ids and labels."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import cdist

from fastknn.batch import classify_files, search_files

N = 30
SIZES = np.random.default_rng(0).random(N)
SHUFFLED = np.random.default_rng(1).permutation(N) * 7 + 100


@pytest.fixture(autouse=True)
def _log_info(caplog):
    caplog.set_level(logging.INFO, "fastknn")


def save(name, columns, header=True):
    if name.endswith(".parquet"):
        pq.write_table(pa.table(columns), name)
    else:
        rows = [columns] * header + list(zip(*columns.values(), strict=True))
        Path(name).write_text("".join(";".join(map(str, row)) + "\n" for row in rows), "utf-8")
    return name


def search(*files, **options):
    search_files(*files, output="out.parquet", overwrite=True, **options)
    return pq.read_table("out.parquet").to_pydict()


def classify(*files, **options):
    summary = classify_files(*files, output="out.parquet", overwrite=True, label="kind", **options)
    return summary, pq.read_table("out.parquet")["label"].to_pylist()


def labelled(name, labels):
    """Save a file in which row i is nearest to row i of any other such file."""
    return save(name, {"at": np.arange(len(labels)) * 2.5, "kind": labels})


def nearest_gaps(*columns):
    rows = np.column_stack(columns)
    return pytest.approx(np.sort(cdist(rows, rows))[:, 1].tolist())


@pytest.mark.parametrize(
    "spellings",
    [
        ["12", "12.0", "+12", "12.", "1.2e1", "+1.200000E+01", "12,00"],
        ["0.000", "-0", "0", "-0.0", "0e+00"],
        ["-3.0", "-3", "-3e0"],
        ["1e+05", "100000"],
        ["9007199254740993.0", "9007199254740993"],
        ["TRUE", "True", "true"],
    ],
)
def test_spellings_vote_together_and_come_out_as_first_written(spellings):
    n = len(spellings)
    train = labelled("train.csv", [*spellings, *["other"] * (n - 1)])
    test = labelled("test.csv", spellings[::-1])
    for k in (1, 2 * n - 1):
        assert classify(train, test, k=k) == ((n, n, n, 0), spellings[:1] * n)


def test_spellings_vote_together_in_ties_across_blocks():
    kinds = ["b"] * 130 + ["4.0", "4", "+4"] * 90
    train = save("train.csv", {"at": [0.5] * 400, "kind": kinds})
    assert classify(train, labelled("test.csv", [4, 4]), memory="40kB")[1] == ["4.0"] * 2


def test_codes_fractions_and_letter_case_stay_apart():
    kinds = ["007", "7", "1.10", "1.1", "a", "A", "1", "true", "1,000", "1e-400", "0", "15e-1"]
    kinds += ["\u00e9", "e\u0301", "x2", "x\u00b2"]
    kinds += ["9007199254740993", "9007199254740992", "NA"]
    train, n = labelled("train.csv", kinds), len(kinds)
    assert classify(train, train) == ((n, n, n, 0), kinds)
    assert classify(train)[0].correct == 0


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ([3, 4], ["3.0", "4.00"]),
        ([3.0, 4e10], ["3.0", "40000000000"]),
        ([True, False], ["TRUE", "FALSE"]),
        ([True, False], ["1", "0"]),
        (["Ärger", "joy"], ["äRGER", "Joy"]),
        (["cr\u00e8me", "\ud55c"], ["CRE\u0300ME", "\u1112\u1161\u11ab"]),
        (["sea lion", "5 kg"], ["sea\u00a0lion", "5\u202fkg"]),
    ],
)
def test_true_labels_meet_their_class(train, test, caplog):
    files = labelled("a.parquet", train), labelled("b.csv", test)
    assert classify(*files)[0] == classify(*files[::-1])[0] == (2, 2, 2, 0)
    assert "lacks" not in caplog.text


def test_true_labels_without_exactly_one_class_are_errors_and_are_named(caplog):
    train = labelled("train.csv", ["mA", "MA", "volt", "ohm", "watt"])
    test = labelled("test.csv", ["ma", "MA", "Volt", "ohms", "NA"])
    assert classify(train, test)[0] == (5, 5, 2, 0)
    assert "train.csv lacks, which count as errors: 'ma', 'ohms', 'NA'\n" in caplog.text


def test_more_classes_than_fit_the_memory(caplog):
    kinds = ["5.0", "ab", *(f"c{i}" for i in range(200)), "AB", "5"]
    truth = ["5", "Ab", *(f"C{i}" for i in range(200)), "AB", "+5"]
    summary, labels = classify(labelled("a.csv", kinds), labelled("b.csv", truth), memory="100kB")
    assert (summary.correct, labels) == (203, [*kinds[:-1], "5.0"])
    assert "errors: 'Ab'\n" in caplog.text


@pytest.mark.parametrize("kinds", [["2", "0.5"], ["FALSE", "TRUE"]])
@pytest.mark.parametrize("gap", ["NA", "nan", "#N/A", "?"])
def test_na_among_numbers_or_bools_is_a_gap(kinds, gap, caplog):
    whole, holed = labelled("whole.csv", kinds), labelled("holed.csv", [*kinds, gap])
    assert classify(whole, holed)[0] == (3, 2, 2, 0)
    assert "lacks" not in caplog.text
    with pytest.raises(ValueError, match=r"row 2 \(line 4\), column 'kind': the label is missing"):
        classify(holed)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("name", ["index", "rownames", "TicketID", "id_loan", "Sr. No", "userid"])
@pytest.mark.parametrize("ids", [SHUFFLED, SHUFFLED * 1.0, [f"r{i}" for i in range(N)]])
def test_ids_are_left_out(name, ids, suffix, caplog):
    table = save("in" + suffix, {"size": SIZES, name: ids})
    assert search(table)["distance"] == nearest_gaps(SIZES)
    assert f"1 column left out: {name!r}" in caplog.text


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("step", np.arange(N)),
        ("step", np.delete(np.arange(500.0, 503 + N), [4, 9, 20])),
        ("X", SHUFFLED),
        ("X", [1, 2, 3]),
        ("Invoice No.", SHUFFLED),
        ("index", [3, 5, 3, 8]),
    ],
)
def test_a_column_that_may_be_a_counter_stops_the_job_until_it_is_named(name, values):
    sizes = SIZES[: len(values)]
    table = save("in.csv", {name: values, "size": sizes})
    with pytest.raises(ValueError, match=f"column '{name}'.*--id '{name}'.*--columns"):
        search(table, memory="20kB")
    assert search(table, id=name)["distance"] == nearest_gaps(sizes)
    assert search(table, columns=[name, "size"])["distance"] == nearest_gaps(values, sizes)


def test_a_counter_in_a_file_without_names():
    np.save("in.npy", np.column_stack([np.arange(1, N + 1), SIZES]))
    for table in "in.npy", save("in.csv", {"a": range(1, N + 1), "b": SIZES}, header=False):
        with pytest.raises(ValueError, match="column '0' counts up"):
            search(table)
        assert search(table, id="0")["distance"] == nearest_gaps(SIZES)


@pytest.mark.parametrize(
    "columns",
    [
        {"index": SIZES + 1, "size": SIZES},
        {"age": np.sort(SHUFFLED), "size": SIZES},
        {"depth": np.arange(N) + 0.5, "size": SIZES},
        {"across": np.arange(N) % (N - 1), "size": SIZES},
        {"X": SHUFFLED, "Y": SHUFFLED[::-1]},
        {"paid": SHUFFLED, "shop_id": SHUFFLED % 3, "NO": SIZES},
        {"step": [1, 2, 3, 4], "number": [8, 3, 5, 1]},
        {"number": np.arange(N)},
    ],
    ids="-".join,
)
def test_measurements_stay_features(columns):
    assert search(save("in.csv", columns))["distance"] == nearest_gaps(*columns.values())


def test_the_queries_follow_the_references_verdicts():
    reference = save("a.csv", {"index": [1.5, 2.5], "LoanId": [8, 9], "size": [0, 0]})
    queries = save("b.csv", {"size": [0, 0], "LoanId": [5, 5], "index": [3, 1], "row_id": [0, 1]})
    found = search(reference, queries)
    assert (found["neighbor"], found["distance"]) == ([1, 0], [0.5, 0.5])


def test_whole_floats_come_out_in_full_as_ids_and_labels():
    table = save("in.parquet", {"isbn": [9780000000002.0, 2.5], "at": [0, 1], "kind": [3e11, 3e11]})
    assert search(table, id="isbn")["query"] == ["9780000000002", "2.5"]
    assert classify(table, id="isbn")[1] == ["300000000000"] * 2


def test_a_numeric_header_is_known_from_the_reference():
    train = save("a.csv", {"kind": ["low", "high"], "400": [1, 70], "500": [2, 80]})
    assert classify(train, save("b.csv", {"400": [60], "500": [90]}))[1] == ["high"]


def test_coordinates_are_taken_by_name_in_each_file():
    # At this latitude a step east is shorter than a smaller step north.
    lat, lon = np.array([1.2, 1.21]), np.array([0.32, 0.3])
    reference = save("a.csv", {"LNG": lon, "Lat": lat})
    np.save("b.npy", [[1.2, 0.3]])
    named = save("b.parquet", {"town": ["Å"], "latitude": [1.2], "long": [0.3]})
    swapped = save("b.csv", {"Lat": [1.2], "LNG": [0.3]})
    east = 2 * np.arcsin(np.cos(1.2) * np.sin(0.01))
    for queries, columns in [(named, None), ("b.npy", None), (swapped, ["lng", "lat"])]:
        found = search(reference, queries, metric="haversine", columns=columns, k=2)
        assert found["distance"] == pytest.approx([east, 0.01])
    with pytest.raises(ValueError, match="does not say which comes first"):
        search(reference, save("c.csv", {0: [0.3], 1: [1.2]}, header=False), metric="haversine")


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"kind": ["a", "b"]}, {}, "no features, only 'kind'$"),
        ({"id": [1, 2], "kind": ["a", "b"]}, {}, "no features, only 'id', 'kind'; .*--columns"),
        ({"v": [[1], [2]], "x": [1, 2], "kind": [1, 2]}, {"columns": ["v", "x"]}, "only feature$"),
    ],
)
def test_columns_is_advised_only_where_it_would_help(columns, options, message):
    with pytest.raises(ValueError, match=message):
        classify(save("in.parquet", columns), **options)


def test_the_report_is_short_for_a_wide_file(caplog):
    table = save("in.parquet", {f"gene{i}": [0.5, i] for i in range(600)})
    search(table, columns=[f"gene{i}" for i in range(400)])
    (line,) = caplog.messages
    assert "2 rows; 400 features: 'gene0'" in line
    assert "200 columns left out: 'gene400'" in line
    assert len(line) < 300


def test_an_empty_line_is_named_if_it_shifts_row_numbers(caplog):
    Path("in.csv").write_text("id,x\na,1.5\nb,2.5\n,\nc,4.5\n")
    search("in.csv", id="id")
    assert "line" not in caplog.text
    search("in.csv")
    assert "line 4" in caplog.text


def test_a_header_of_numbers_that_passes_for_data_is_refused_with_the_remedy():
    save("a.csv", {"400": [1.5, 3.5], "500": [2.5, 2.5]})
    with pytest.raises(ValueError, match=r"no column '400'.* --header"):
        search("a.csv", columns=["400"])
    assert search("a.csv", columns=["400"], header=True)["distance"] == [2, 2]
