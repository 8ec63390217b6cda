"""Arrow, JSON Lines, and vectors written as text."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather
from scipy.spatial.distance import cdist

from fastknn.batch import search_files
from fastknn.batch._readers import json_lines

ROWS = np.random.default_rng(0).integers(-999, 999, (60, 24)) / 8
IDS = [f"{row:03}" for row in range(60)]
VECTORS = pd.DataFrame({"v": ROWS.tolist(), "sku": IDS})
COLUMNS = pd.DataFrame(ROWS).add_prefix("x").assign(sku=IDS)


def write_stream(frame, name):
    table = pa.table(frame)
    with pa.ipc.new_stream(name, table.schema) as writer:
        writer.write_table(table, max_chunksize=7)


def write_json(frame, name):
    frame.to_json(name, orient="records", lines=True)


TYPED = {
    "a.feather": lambda frame, name: frame.set_axis(IDS[::-1]).to_feather(name),
    "a.arrow": lambda frame, name: feather.write_feather(frame, name, "uncompressed"),
    "stream.arrow": write_stream,
    "a.jsonl": write_json,
    "a.ndjson.gz": write_json,
}


def assert_nearest(name, ids=IDS, **options):
    search_files(name, None, "out.parquet", memory="100kB", **options)
    keys, found = cdist(ROWS, ROWS), pd.read_parquet("out.parquet")
    np.fill_diagonal(keys, np.inf)
    assert found["neighbor"].tolist() == [ids[row] for row in keys.argmin(axis=1)]
    assert found["distance"].tolist() == keys.min(axis=1).tolist()


@pytest.fixture(autouse=True)
def _in_many_blocks(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(json_lines, "_BLOCK_LETTERS", 999)


@pytest.mark.parametrize("frame", [VECTORS, COLUMNS], ids=["vectors", "columns"])
@pytest.mark.parametrize("name", TYPED)
def test_typed_formats(name, frame):
    TYPED[name](frame, name)
    assert_nearest(name, id="sku")


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    "spell", [list, np.array, lambda v: str(v).replace(" ", "")], ids=["list", "numpy", "pgvector"]
)
def test_vectors_in_a_csv(spell, separator):
    VECTORS.assign(v=VECTORS["v"].map(spell)).to_csv("a.csv", sep=separator, index=False)
    assert_nearest("a.csv", id="sku")


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("spell", [list, np.array])
def test_a_csv_of_vectors_alone(spell, header):
    VECTORS["v"].map(spell).to_csv("a.csv", index=False, header=header)
    assert_nearest("a.csv", range(60))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1, 2, 3]", "the vector has 3 values, but the first has 2"),
        ("[1, x]", "at element 1, 'x' is not a number"),
        ("[1, nan]", "at element 1, .*nan is not a finite number"),
        ("[1, 2", "'.1, 2' is not a vector"),
        ("", "'' is not a vector"),
    ],
)
def test_a_bad_vector_is_located(cell, message):
    Path("a.csv").write_text(f'id,v\na,"[0.5, 1]"\nb,"{cell}"\n')
    with pytest.raises(ValueError, match=rf"row 1 \(line 3\), column 'v': {message}"):
        search_files("a.csv", output="out.csv")


def test_a_vector_that_numpy_shortened_is_refused():
    pd.DataFrame({"v": list(np.ones((2, 2000)))}).to_csv("a.csv")
    with pytest.raises(ValueError, match="shortened"):
        search_files("a.csv", output="out.csv")


@pytest.mark.parametrize("ids", [["2024-01-31", "2024-02-01"], [2**64 - 1, 2**70 + 1], [7, "007"]])
def test_json_ids_come_out_as_they_went_in(ids):
    rows = [{"id": ids[0], "x": 1}, {"x": "2.5", "id": ids[1], "late": "é"}]
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
    Path("a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    search_files("a.jsonl.gz", output="out.csv", id="id", keep=["late"])
    assert Path("out.csv").read_text("utf-8").splitlines()[1] == "{},1,{},1.5,é,".format(*ids)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": 1', "line 202 is not one JSON object: expecting"),
        ("[1, 2]", "line 202 is not one JSON object"),
        ('{"x": 1}', r"row 200 \(line 202\), column 'y': the value is missing"),
        ('{"x": 1, "y": "a"}', r"row 200 \(line 202\), column 'y': 'a' is not a number"),
        ('{"x": 1, "y": 9007199254740993}', "row 200 .* cannot hold 9007199254740993"),
        ('{"x": 1, "y": 2, "z": 3}', "row 0 .* column 'z': the value is missing"),
    ],
)
def test_a_bad_json_line_is_located(line, message):
    Path("a.jsonl").write_text('{"x": 0, "y": 0.5}\n' * 200 + "\n" + line)
    with pytest.raises(ValueError, match=message):
        search_files("a.jsonl", output="out.csv")


@pytest.mark.parametrize("size", [0, 5, 900])
def test_an_arrow_file_that_is_cut_short_is_refused(size):
    COLUMNS.to_feather("a.feather")
    os.truncate("a.feather", size)
    with pytest.raises(ValueError, match=r"a\.feather (is empty|cannot be read as Arrow)"):
        search_files("a.feather", output="out.csv")


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
@pytest.mark.parametrize("name", ["a.npy", "a.parquet", "a.arrow"])
def test_narrow_cells_give_the_lines_of_wide_ones(dtype, name):
    rows = ROWS.astype(dtype)
    np.save("wide.npy", rows.astype(float))
    np.save("a.npy", rows)
    pd.DataFrame(rows).rename(columns=str).to_parquet("a.parquet")
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    feather.write_feather(pa.table({"v": vectors}), "a.arrow")
    search_files(name, "wide.npy", "narrow.csv", k=3)
    search_files("wide.npy", name, "wide.csv", k=3)
    assert Path("narrow.csv").read_text() == Path("wide.csv").read_text()
    found = pd.read_csv("narrow.csv")["distance"].to_numpy().reshape(-1, 3)
    np.testing.assert_allclose(found, np.sort(cdist(rows, rows))[:, :3])
