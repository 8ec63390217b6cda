"""Sparse matrices, and strings compared by their trigrams."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastknn
from fastknn.batch import search_files

RNG = np.random.default_rng(0)
ROWS = RNG.integers(1, 9, (150, 30)) * (RNG.random((150, 30)) < 0.15)
ROWS[7] = 0


@pytest.fixture(autouse=True)
def _without_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def assert_same(distances, rows):
    found = pd.read_parquet("out.parquet")
    assert found["neighbor"].tolist() == rows.ravel().tolist()
    assert found["distance"].to_numpy().tobytes() == distances.tobytes()


@pytest.mark.parametrize(
    ("form", "dtype", "metric"),
    [("csr", "f4", "cosine"), ("csr", bool, "jaccard"), ("coo", "i2", "l2"), ("csc", "f8", "l1")],
)
def test_a_sparse_file_gives_the_bits_of_its_dense_copy(form, dtype, metric):
    rows = ROWS.astype(dtype)
    sparse.save_npz("a.npz", sparse.csr_array(rows).asformat(form), compressed=dtype != "f4")
    search_files("a.npz", None, "out.parquet", k=3, metric=metric, memory="60kB")
    assert_same(*fastknn.search(rows, k=3, metric=metric))


@pytest.mark.parametrize("files", [("a.npz", "a.npy"), ("a.npy", "a.npz")])
def test_one_side_may_be_dense(files):
    sparse.save_npz("a.npz", sparse.csr_matrix(ROWS))
    np.save("a.npy", ROWS)
    search_files(*files, "out.parquet", k=2, memory="100kB")
    assert_same(*fastknn.search(ROWS, ROWS, 2))


def test_two_billion_columns_are_never_made_dense():
    last = 2**31 - 2
    cells = [3.0, 4.0, 1.0, 2.0], [last, 0, last, last], [0, 1, 2, 4]  # The last two add up.
    sparse.save_npz("a.npz", sparse.csr_array(cells, (3, last + 1)))
    search_files("a.npz", None, "out.csv", radius=5, memory="1MB")
    lines = ["0,1,2,0", "0,2,1,5", "1,1,0,5", "1,2,2,5", "2,1,0,0", "2,2,1,5"]
    assert Path("out.csv").read_text().splitlines()[1:] == lines


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": [0, 2]}, "a cell outside its 2 columns"),
        ({"indptr": [0, 2, 1]}, "out of order"),
        ({"indptr": [0, 1, 3]}, "cut short"),
        ({"data": [1j, 2]}, "complex"),
        ({"data": [1, np.nan]}, "a.npz, row 1, column 1 has nan"),
    ],
)
def test_a_bad_matrix_is_refused(change, message):
    sound = {"indptr": [0, 1, 2], "indices": [0, 1], "data": [1, 2], "shape": [2, 2]}
    np.savez("a.npz", format=b"csr", **sound | change)
    with pytest.raises(ValueError, match=message):
        search_files("a.npz", output="out.csv")


def test_what_cannot_be_done_is_refused_with_the_reason():
    np.savez("dense.npz", ROWS)
    sparse.save_npz("a.npz", sparse.coo_array(ROWS))
    with pytest.raises(ValueError, match=r"numpy\.save"):
        search_files("dense.npz", output="out.csv")
    with pytest.raises(ValueError, match="tocsr"):
        search_files("a.npz", output="out.csv", memory="20kB")
    with pytest.raises(ValueError, match="cannot take sparse rows"):
        search_files("a.npz", output="out.csv", metric="mahalanobis")


def test_names_are_matched_by_their_trigrams():
    Path("a.csv").write_text('no,name\n01,two words\n02,"Acme, Inc."\n')
    Path("b.txt").write_text("name\nword\nINC acme\n")
    search_files("a.csv", "b.txt", "out.csv", metric="trigram", id="no", header=True)
    assert Path("out.csv").read_text().splitlines()[1:] == [f"0,1,01,{1 - 4 / 11}", "1,1,02,0"]
