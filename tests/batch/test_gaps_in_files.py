"""Files with gaps, times and categories, under `nan_euclidean` and `gower`."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastknn
from fastknn.batch import classify_files, regress_files, search_files

RNG = np.random.default_rng(0)
SIZES = pd.CategoricalDtype(["small", "unused", "medium", "large"], ordered=True)
FRAME = pd.DataFrame(
    {
        "age": np.sort(RNG.normal(40, 9, 150)).round(2),  # so that no block has the whole range
        "town": RNG.choice(["Oslo", "Rome", "007", "7", "Lima"], 150),
        "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 999, 150), "D"),
        "paid": pd.array(RNG.random(150) < 0.5, "boolean"),
        "size": pd.Categorical.from_codes(RNG.choice([0, 2, 3], 150), dtype=SIZES),
    }
).mask(RNG.random((150, 5)) < 0.2)
FRAME.loc[149, "town"] = "Bern"
SMALL = {"memory": "40kB"}


@pytest.fixture(autouse=True)
def _without_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def save(name, frame):
    frame = frame.reset_index(drop=True)
    match Path(name).suffix:
        case ".csv":
            frame.to_csv(name, sep=";", decimal=",", na_rep="NA")
        case ".jsonl":
            frame.to_json(name, orient="records", lines=True, date_format="iso")
        case ".parquet":
            frame.to_parquet(name, row_group_size=37)
        case ".feather":
            frame.to_feather(name)
        case ".npy":
            np.save(name, frame.to_numpy())
    return name


def assert_same(distances, rows):
    found = pd.read_parquet("out.parquet")
    assert found["neighbor"].tolist() == rows.ravel().tolist()
    assert found["distance"].to_numpy().tobytes() == distances.tobytes()


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.npy"])
def test_gaps_among_numbers(name):
    rows = pd.DataFrame(RNG.integers(0, 99, (120, 2)) / 4, columns=["a", "b"])
    rows = rows.mask(RNG.random(rows.shape) < 0.2)
    search_files(save(name, rows), None, "out.parquet", k=3, metric="nan_euclidean", **SMALL)
    assert_same(*fastknn.search(rows, k=3, metric="nan_euclidean"))


@pytest.mark.parametrize(
    ("name", "queries"),
    [("a.parquet", "b.csv"), ("a.feather", "b.jsonl"), ("a.csv", "b.parquet"), ("a.jsonl", None)],
)
def test_gower_has_the_bits_of_the_library(name, queries):
    data, weights = FRAME[:120], [1, 2, 3, 4, 5]
    files = save(name, data), queries and save(queries, FRAME[120:].iloc[:, ::-1]), "out.parquet"
    search_files(*files, k=3, metric="gower", metric_params={"w": weights}, **SMALL)
    if name in ("a.csv", "a.jsonl"):  # Text does not say that its categories have an order.
        data = data.assign(size=data["size"].cat.as_unordered())
    assert_same(*fastknn.search(data, queries and FRAME[120:], 3, "gower", w=weights))


def test_votes_under_gower_are_those_of_the_library():
    rows, labels = FRAME[["town", "paid"]], RNG.integers(0, 3, 150)
    save("a.parquet", rows.assign(kind=labels))
    classify_files("a.parquet", None, "out.parquet", label="kind", k=3, metric="gower", **SMALL)
    expected = fastknn.knn_cv(rows, labels, 3, prob=True, metric="gower", random_state=0)
    found = pd.read_parquet("out.parquet")
    np.testing.assert_array_equal(found["label"], expected.labels.astype(float))
    np.testing.assert_array_equal(found["prob"], expected.prob)
    assert found["label"].isna().any()


def test_a_row_with_no_column_in_common_has_no_say():
    Path("a.csv").write_text("id,x,y,n\na,1,,10\nb,,2,20\n")
    Path("b.csv").write_text("id,x,y\np,3,?\nq,,\n")
    job = {"id": "id", "k": 2, "metric": "nan_euclidean"}
    assert classify_files("a.csv", "b.csv", "1.csv", label="n", **job).doubtful == 1
    assert regress_files("a.csv", "b.csv", "2.csv", target="n", **job).doubtful == 1
    assert Path("1.csv").read_text() == "query,label,prob\np,10,1\nq,,\n"
    assert Path("2.csv").read_text() == "query,value\np,10\nq,\n"


@pytest.mark.parametrize(
    ("usual", "slip", "problem"),
    [("1.5", "1.5O", "is not a number"), ("2024-01-31", "2024-02-30", "is not a date")],
)
def test_a_slip_does_not_turn_a_column_into_categories(usual, slip, problem):
    Path("a.csv").write_text("town,x\n" + f"Oslo,{usual}\n" * 20 + f"Rome,{slip}\n")
    with pytest.raises(ValueError, match=rf"row 20 \(line 22\), column 'x': '{slip}' {problem}"):
        search_files("a.csv", output="out.csv", metric="gower")


@pytest.mark.parametrize(
    "cell", ["01/02/2024", "31.01.2024", "1 Feb 2024", "Feb 1, 2024", "1 200.5", "$5", "15 %"]
)
def test_dates_and_amounts_that_cannot_be_read_are_no_categories(cell):
    Path("a.csv").write_text(f'town,x,y\nOslo,"{cell}",1\nRome,"{cell}",2\n')
    with pytest.raises(ValueError, match=r"row 0 .* is not a (date such as|number)"):
        search_files("a.csv", output="out.csv", metric="gower")


def test_postcodes_are_categories():
    Path("a.csv").write_text("zip,x\n02139,1\n02140,1\n99999,1\n")
    search_files("a.csv", output="out.csv", metric="gower")
    assert Path("out.csv").read_text().splitlines()[1] == "0,1,1,0.5"


def test_a_category_without_a_rank_differs_from_all():
    queries = FRAME[:3].assign(size=["large", "huge", None])
    files = save("a.parquet", FRAME), save("b.csv", queries)
    search_files(*files, "out.parquet", k=3, metric="gower", **SMALL)
    assert_same(*fastknn.search(FRAME, queries, 3, "gower"))


def test_every_category_of_the_reference_needs_a_rank():
    Path("parts").mkdir()
    save("parts/a.parquet", FRAME)
    save("parts/b.parquet", FRAME[:2].assign(size=pd.Categorical(["large", "huge"], ordered=True)))
    with pytest.raises(ValueError, match=r"row 1.*'size'.*'huge' no rank"):
        search_files("parts", output="out.csv", metric="gower")
