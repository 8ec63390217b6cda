"""The verb `regress`, and the labels that `classify` leaves to it."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from fastknn.batch import classify_files, regress_files
from fastknn.cli import main

RNG = np.random.default_rng(0)
ROWS = RNG.integers(0, 9, (200, 2)).astype(float)
PRICES = 1e9 + ROWS.sum(axis=1) + RNG.normal(size=200)  # A sum of squares would lose their spread.


def save(name, rows):
    pd.DataFrame({"a": ROWS[rows, 0], "price": PRICES[rows], "b": ROWS[rows, 1]}).to_csv(name)
    return name


@pytest.mark.parametrize("alone", [False, True])
def test_values_and_scores_are_those_of_brute_force(alone, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    train, test = slice(150), slice(150) if alone else slice(150, None)
    files = save("a.csv", train), None if alone else save("b.csv", test), "out.parquet"
    fit = regress_files(*files, target="price", k=9, memory="120kB")
    keys, truth = cdist(ROWS[test], ROWS[train]), PRICES[test]
    if alone:
        np.fill_diagonal(keys, np.inf)
    values = PRICES[np.argsort(keys, kind="stable")[:, :9]].mean(axis=1)
    assert pd.read_parquet("out.parquet")["value"].tolist() == values.tolist()
    error = np.square(values - truth).mean()
    assert fit == pytest.approx((len(truth), len(truth), 0, 1 - error / truth.var(), error**0.5))


def test_the_command_scores_the_rows_whose_truth_is_known(capsys):
    Path("a.csv").write_text("id;x;y\na;0;1,5\nb;1;2,5\nc;9;8\n")
    Path("b.csv").write_text("id;x;y\np;0;1\nq;9;NA\nr;8;6,25\ns;1;\n")
    assert main(["regress", "a.csv", "b.csv", "--target", "y", "--id", "id", "-k", "2"]) == 0
    out, err = capsys.readouterr()
    assert out == "query,value\np,2\nq,5.25\nr,5.25\ns,2\n"
    assert "R² 0.8549, RMSE 1 (on 2 rows)" in err


def test_without_a_truth_or_its_spread_there_is_no_score():
    Path("a.csv").write_text("x,y\n0,0.1\n1,0.1\n5,0.1\n")
    Path("b.csv").write_text("x\n3\n")
    nan = np.nan
    np.testing.assert_equal(
        regress_files("a.csv", "b.csv", "1.csv", target="y"), (1, 0, 0, nan, nan)
    )
    np.testing.assert_equal(regress_files("a.csv", None, "2.csv", target="y"), (3, 3, 0, nan, 0))


@pytest.mark.parametrize(("cell", "problem"), [("", "is missing"), ("dear", "is not a number")])
def test_a_training_row_needs_a_number(cell, problem):
    Path("a.csv").write_text(f"x,y\n0,1\n1,{cell}\n2,3\n")
    with pytest.raises(ValueError, match=rf"row 1 \(line 3\), column 'y': .*{problem}"):
        regress_files("a.csv", output="out.csv", target="y")


def test_classify_refuses_measurements_but_not_grades():
    with pytest.raises(ValueError, match=r"'price' holds mostly distinct fractions.*regress"):
        classify_files(save("a.csv", slice(None)), output="out.csv", label="price")
    pd.DataFrame({"a": ROWS[:, 0], "grade": ROWS[:, 0] + 0.5}).to_csv("b.csv")
    assert classify_files("b.csv", output="out.csv", label="grade").correct == 200
