"""Searches by radius, and the columns that a search carries into its output."""

import csv
import datetime
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import cdist

from fastknn.batch import _grid as grid
from fastknn.batch import classify_files, search_files
from fastknn.batch._output import Destination

ROWS = np.random.default_rng(0).integers(1, 6, (300, 2)).astype(float)


@pytest.fixture(autouse=True)
def _files(_in_tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    np.save("a.npy", ROWS)
    np.save("b.npy", ROWS[:40] * 1.5)


def brute_force(keys, threshold, k=None):
    """The lines of a search, from a table of keys in which NaN marks a row that is not eligible."""
    return [
        (query, rank, row, each[row])
        for query, each in enumerate(keys)
        for rank, row in enumerate(np.argsort(each, kind="stable")[:k], 1)
        if each[row] <= threshold
    ]


def lines():
    return list(pd.read_parquet("out.parquet").itertuples(index=False, name=None))


@pytest.mark.parametrize("k", [None, 4, 1000])
@pytest.mark.parametrize("memory", ["20kB", "1GB"])
@pytest.mark.parametrize(("queries", "radius"), [("b.npy", 1.5), (None, 0), ("b.npy", np.inf)])
def test_a_radius_gives_the_rows_of_brute_force(queries, radius, memory, k):
    search_files("a.npy", queries, "out.parquet", radius=radius, k=k, memory=memory)
    keys = cdist(np.load(queries or "a.npy"), ROWS)
    if queries is None:
        np.fill_diagonal(keys, np.nan)
    assert lines() == brute_force(keys, radius, k)


def test_the_radius_of_a_similarity_is_its_least_value():
    search_files("a.npy", "b.npy", "out.parquet", radius=40, metric="inner_product", memory="40kB")
    expected = brute_force(-np.load("b.npy") @ ROWS.T, -40)
    assert lines() == [(*line[:3], -line[3]) for line in expected] != []


def test_under_a_metric_of_scipy_a_row_skips_itself():
    search_files("a.npy", None, "out.parquet", radius=0.1, metric="braycurtis", memory="90kB")
    keys = cdist(ROWS, ROWS, "braycurtis")
    np.fill_diagonal(keys, np.nan)
    assert lines() == brute_force(keys, 0.1)


def test_one_query_with_more_pairs_than_fit_is_written_in_parts(monkeypatch):
    sizes, format_lines = [], Destination.format

    def spy(output, columns, schema):
        sizes.append(len(columns[0]))
        return format_lines(output, columns, schema)

    monkeypatch.setattr(Destination, "format", spy)
    monkeypatch.setattr(grid, "_MOST_PAIRS", 20)
    np.save("b.npy", ROWS[:1])
    search_files("a.npy", "b.npy", "out.parquet", radius=9, memory="20kB")
    assert lines() == brute_force(cdist(ROWS[:1], ROWS), 9)
    assert max(sizes) < 30


def test_shards_and_an_executor_write_the_same_bytes():
    job = {"radius": 1, "memory": "60kB"}
    search_files("a.npy", None, "alone.csv", **job)
    for shard in (2, 0):
        assert search_files("a.npy", None, "out.csv", shard=(shard, 3), **job) is None
    with ThreadPoolExecutor(2) as executor:
        assert search_files("a.npy", None, "out.csv", executor=executor, **job).queries == 300
    assert Path("out.csv").read_bytes() == Path("alone.csv").read_bytes()


@pytest.mark.parametrize("change", [{"radius": 2}, {"radius": 1, "k": 1}])
def test_another_radius_or_k_starts_afresh(change):
    search_files("a.npy", "b.npy", "out.parquet", radius=1, shard=(0, 1))
    search_files("a.npy", "b.npy", "out.parquet", **change)
    assert lines() == brute_force(cdist(np.load("b.npy"), ROWS), *change.values())


def test_with_no_row_in_reach_there_is_only_a_header():
    np.save("b.npy", ROWS + 99)
    for k in (None, 2):
        search_files("a.npy", "b.npy", "out.csv", radius=1, k=k, overwrite=True)
        assert Path("out.csv").read_text() == "query,rank,neighbor,distance\n"


@pytest.mark.parametrize(("radius", "message"), [(-1, "negative"), (np.nan, "NaN")])
def test_a_bad_radius_is_refused(radius, message):
    with pytest.raises(ValueError, match=message):
        search_files("a.npy", output="out.csv", radius=radius)


@pytest.mark.parametrize("options", [{"k": 2}, {"radius": 5}])
def test_kept_columns_come_from_whichever_file_has_them(options):
    Path("a.csv").write_text('shop,x,name,zip\n007,0,"=1+1",01\n008,3,"b, c",\n009,99,d,3\n')
    Path("b.csv").write_text("Name,x,buyer,shop\n@ann,1,0042,9\n,2,0043,9\n")
    keep = {"id": "shop", "query_id": "buyer", "keep": ["name", "zip"]}
    search_files("a.csv", "b.csv", "out.csv", **keep, **options)
    assert Path("out.csv").read_text().splitlines() == [
        "query,rank,neighbor,distance,neighbor_name,neighbor_zip,query_name",
        "0042,1,007,1,'=1+1,01,'@ann",
        '0042,2,008,2,"b, c",,\'@ann',
        '0043,1,008,1,"b, c",,',
        "0043,2,007,2,'=1+1,01,",
    ]


def test_kept_columns_keep_their_types_and_may_be_features():
    day = datetime.date(2024, 2, 29)
    table = pa.table({"x": [0.5, 2.0], "day": [day, None], 'is "new"': [True, False]})
    pq.write_table(table, "a.parquet")
    for output in ("out.parquet", "out.csv"):
        search_files("a.parquet", None, output, keep=table.column_names, columns=["x"])
    found = pq.read_table("out.parquet")
    assert found.select([7, 8, 9]).rename_columns(table.column_names).equals(table)
    assert found["neighbor_day"].to_pylist() == [None, day]
    first = next(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert (first["query_day"], first['query_is "new"']) == ("2024-02-29", "true")


def test_a_prediction_keeps_the_columns_of_its_query():
    Path("a.csv").write_text("x,kind,note,age\n0,a,p,1\n9,b,q,2\n")
    Path("b.csv").write_text("x,note\n8,r\n")
    classify_files("a.csv", "b.csv", "out.csv", label="kind", keep=["note"], columns=["x"])
    assert Path("out.csv").read_text() == "query,label,prob,query_note\n0,b,1,r\n"
    with pytest.raises(ValueError, match=r"b\.csv has no column 'age'"):
        classify_files("a.csv", "b.csv", "no.csv", label="kind", keep=["note", "age"])


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        ("b.csv", {"keep": ["size"]}, "no column 'size'"),
        ("b.csv", {"query_id": "shop"}, "b.csv has no column 'shop'"),
        ("b.csv", {"id": "buyer", "query_id": "buyer"}, "a.csv has no column 'buyer'"),
        (None, {"query_id": "shop"}, "with one file, use --id"),
    ],
)
def test_a_column_that_is_not_there_is_named(queries, options, message):
    Path("a.csv").write_text("shop,x\n1,0.5\n2,3\n")
    Path("b.csv").write_text("buyer,x\n1,0.5\n")
    with pytest.raises(ValueError, match=message):
        search_files("a.csv", queries, "out.csv", columns=["x"], **options)
