"""Jobs in which each query gets only the rows of its own group."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import fastknn
from fastknn.batch import classify_files, regress_files, search_files

RNG = np.random.default_rng(0)
ROWS = RNG.integers(1, 4, (200, 2))
GROUPS = np.append(RNG.choice(["a", "b", "007", "7"], 197), ["pair", "pair", "alone"])
FRAME = pd.DataFrame({"x": ROWS[:, 0], "y": ROWS[:, 1], "g": GROUPS})
SMALL = {"by": "g", "memory": "40kB"}


@pytest.fixture(autouse=True)
def _without_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.mark.parametrize("metric", ["euclidean", "braycurtis"])
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("options", [{"k": 3}, {"radius": 1}])
def test_a_query_gets_as_many_rows_as_its_group_has(options, alone, metric):
    data, queries = (FRAME, FRAME) if alone else (FRAME[:198], FRAME[170:])
    data.to_parquet("a.parquet")
    queries.to_csv("b.csv")
    files = "a.parquet", None if alone else "b.csv", "out.parquet"
    search_files(*files, metric=metric, **options, **SMALL)
    keys = cdist(queries[["x", "y"]], data[["x", "y"]], metric)
    keys[queries["g"].to_numpy()[:, None] != data["g"].to_numpy()] = np.nan
    if alone:
        np.fill_diagonal(keys, np.nan)
    assert list(pd.read_parquet("out.parquet").itertuples(index=False, name=None)) == [
        (query, rank, row, each[row])
        for query, each in enumerate(keys)
        for rank, row in enumerate(np.argsort(each, kind="stable")[: options.get("k")], 1)
        if each[row] <= options.get("radius", np.inf)
    ]


@pytest.mark.filterwarnings("ignore:k")
def test_votes_within_groups_are_those_of_the_library():
    labels = RNG.integers(0, 3, 199)
    FRAME[:199].assign(kind=labels).to_csv("a.csv")
    classify_files("a.csv", None, "out.parquet", label="kind", k=2, **SMALL)
    expected = fastknn.knn_cv(
        ROWS[:199], labels, 2, prob=True, random_state=0, groups=GROUPS[:199], same_group=True
    )
    found = pd.read_parquet("out.parquet")
    assert found["label"].astype(int).tolist() == expected.labels.tolist()
    assert found["prob"].tolist() == expected.prob.tolist()


def test_a_query_whose_group_has_no_row_has_no_answer():
    Path("a.csv").write_text("x,g,n\n0,1,10\n5,2,20\n9,2,20\n")
    Path("b.csv").write_text("x,g\n0,2.0\n0,3\n9,1\n")
    assert classify_files("a.csv", "b.csv", "1.csv", label="n", by="g", k=2).doubtful == 1
    assert regress_files("a.csv", "b.csv", "2.csv", target="n", by="g", k=9).doubtful == 1
    assert Path("1.csv").read_text() == "query,label,prob\n0,20,1\n1,,\n2,10,1\n"
    assert Path("2.csv").read_text() == "query,value\n0,20\n1,\n2,10\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [("x\n1\n", "b.csv has no column 'g'"), ("x,g\n1,\n", "column 'g': the value is missing")],
)
def test_every_query_needs_a_group(text, message):
    Path("a.csv").write_text("x,g\n0,a\n")
    Path("b.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        search_files("a.csv", "b.csv", "out.csv", by="g")
