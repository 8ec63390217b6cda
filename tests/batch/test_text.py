"""Delimited text gives the same rows wherever a cell stands, or a message that names the cause."""

import csv
import logging
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastknn
from fastknn.batch import Options, classify_files, search_files
from fastknn.batch._readers import open_reader

FAR = 20_000  # rows, which take a file well past the lines that its layout is judged on
READING = Options().reading()


def opened(text, name="in.csv", **choices):
    Path(name).write_bytes(text.encode())
    return open_reader(Path(name), replace(READING, **choices))


def cells(table, size=1 << 14):
    rows = []
    for _, batch in table.batches(list(range(len(table.names))), 0, size):
        rows += zip(*(table.strings(column).to_pylist() for column in batch), strict=True)
    return list(map(list, rows))


def numbers(table):
    columns = list(range(len(table.names)))
    batches = table.batches(columns, 0, 1 << 14)
    return np.vstack([table.numbers(batch, columns) for _, batch in batches]).tolist()


def neighbors(reference, queries, **options):
    Path("a.csv").write_text(reference)
    Path("b.csv").write_text(queries)
    search_files("a.csv", "b.csv", "out.csv", overwrite=True, **options)
    return pd.read_csv("out.csv").neighbor.tolist()


@pytest.mark.parametrize("delimiter", ",;|\t")
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_blocks_may_end_anywhere(delimiter, newline):
    rng = np.random.default_rng(0)
    marks = ["", "", "", "", '"', ' "', "\n", "\n\n", delimiter, "é"]
    rows = [[f"a{rng.choice(marks)}b", str(i), f"c{rng.choice(marks)}d"] for i in range(200)]
    with Path("in.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=newline)
        writer.writerows([["id", "x", "note"], *rows])
    for size in (1, 40, 1000):
        assert cells(open_reader(Path("in.csv"), READING), size) == rows


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("name", ["in.dat", "in.data.gz"])
def test_savetxt(delimiter, name):
    rows = np.random.default_rng(0).normal(size=(4, 3))
    np.savetxt(name, rows, delimiter=delimiter, header="Run 12\n" + delimiter.join("uvw"))
    table = open_reader(Path(name), READING)
    assert (table.names, numbers(table)) == (list("uvw"), rows.tolist())


def test_a_name_may_start_like_a_comment():
    table = opened("# of rooms,area\n3,70.5\n", columns=["# of rooms"])
    assert (table.names, numbers(table)) == (["# of rooms", "area"], [[3, 70.5]])


def test_iris_as_write_table_saves_it():
    iris = pd.read_csv(Path(fastknn.__file__).with_name("iris.csv"), comment="#", header=None)
    iris.index = [str(row + 1) for row in iris.index]
    iris.columns = ["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width", "Species"]
    iris.to_csv("iris.txt", sep=" ", quoting=csv.QUOTE_NONNUMERIC, index_label=False)
    summary = classify_files("iris.txt", output="out.csv", label="Species")
    assert (summary.correct, summary.known) == (144, 150)


def test_booleans_are_features():
    assert numbers(opened("True,2\nFALSE,3\n")) == [[1, 2], [0, 3]]
    table = opened("true,guess\n0.5,false\n1.5, true\n")
    assert (table.names, numbers(table)) == (["true", "guess"], [[0.5, 0], [1.5, 1]])


@pytest.mark.parametrize("header", ["380,410,455", "455,380,410"])
def test_numeric_names_that_repeat_the_references(header):
    reference = "id,380,410,455\np,1,1,1\nq,7,7,7\n"
    assert neighbors(reference, f"{header}\n6,7,8\n2,1,0\n") == [1, 0]


def test_names_that_number_the_columns_may_be_values():
    with pytest.raises(ValueError, match="--header or --no-header"):
        neighbors("id,0,1\np,1,0\nq,0,1\n", "1,0\n0,1\n")


@pytest.mark.parametrize("top", ["", "x\n"])
def test_one_number_or_two(top):
    text = top + "3,5\n8,25\n"
    with pytest.raises(ValueError, match="'3,5' may be one number or two"):
        opened(text)
    assert numbers(opened(text, decimal=",")) == [[3.5], [8.25]]
    assert numbers(opened(text, decimal=".", header=False)) == [[3, 5], [8, 25]]


def test_the_reference_tells_one_number_from_two():
    assert neighbors("x\n8.2\n3.4\n", "3,5\n8,25\n") == [1, 0]
    assert neighbors("x,y\n8,24\n3,4\n", "3,5\n8,25\n") == [1, 0]


@pytest.mark.parametrize("delimiter", ";\t|")
def test_the_decimal_mark_is_proved_anywhere_or_nowhere(delimiter):
    def text(*parts):
        return "".join(["x;y\n", *parts]).replace(";", delimiter)

    whole = "40;5\n" * FAR
    with pytest.raises(ValueError, match=rf"row {FAR} .*'2.750' may separate decimals or thou"):
        neighbors(text(whole, "2.750;5\n"), "x,y\n1,1\n")
    with pytest.raises(ValueError, match=r"row 0 .*'2.750' may separate decimals or thousands"):
        neighbors(text("2.750;1.500\n"), "x,y\n1,1\n")
    assert numbers(opened(text(whole, "2,5;1\n")))[-1] == [2.5, 1]
    for mark in ".,":
        assert numbers(opened(text(f"2{mark}750;1\n", whole, f"0{mark}5;1\n")))[0] == [2.75, 1]


@pytest.mark.parametrize(("plain", "odd"), [("1.5\t2", "3\t\t4"), ("1.5 2", "  3 \t 4 ")])
def test_padding_far_down_the_file(plain, odd):
    assert numbers(opened(f"{plain}\n" * FAR + odd)) == [[1.5, 2]] * FAR + [[3, 4]]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("\nx,y\n1,2\n3,4\n\n,\n", []),
        ("x,y\n,\n1,2\n\n3,4\n\n", [2, 4]),
        (",\n1.5,2\n", [1]),
        ('id,y\n"a\n\nb",2\n,\nc,4\n', [5]),
        ("x\n" + "1.5\n" * FAR + "\n2\n", [FAR + 2]),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("size", [3, 1 << 14])
def test_skipped_lines_that_shift_row_numbers(text, lines, size):
    table = opened(text)
    cells(table, max(size, len(text) // 50))
    assert table.skipped_lines == lines


def test_a_job_names_skipped_lines(caplog):
    with caplog.at_level(logging.WARNING):
        assert neighbors("x,y\n1,2\n,\n7,8\n", "x,y\n7,7\n") == [1]
    assert "line 3" in caplog.text


def test_a_list_has_a_string_on_each_line():
    words = ['"Tiny', "Route 66", "Doe, Jane", '"A" side', 'a 7"', "# 1"]
    text = "\n".join([*words, '"quoted ""whole"""'])
    table = opened(text, "in.txt", strings=True, header=False)
    assert cells(table) == [[word] for word in [*words, 'quoted "whole"']]
    with pytest.raises(ValueError, match=r"line 1\) has a quote that runs on to line 3"):
        cells(opened('"Tiny\nTim\na 7"\nTom\n', strings=True, header=False))
    table = opened('"word"\n"1" "ab c"\n"2" "de"\n', "in.txt", strings=True)
    assert (table.names, cells(table)) == (["", "word"], [["1", "ab c"], ["2", "de"]])


def test_a_very_long_row_far_down_the_file():
    note = "z" * 5_000_000
    assert cells(opened("x,id\n" + "1,a\n" * FAR + f"2,{note}\n3,b\n"))[FAR:] == [
        ["2", note],
        ["3", "b"],
    ]


def test_advice_on_columns_is_for_those_who_gave_none():
    text = "x,y\n1,red\n2,blue\n"
    with pytest.raises(ValueError, match="choose the features with --columns"):
        neighbors(text, text)
    with pytest.raises(ValueError, match=r"'red' is not a number$"):
        neighbors(text, text, columns=["x", "y"])


@pytest.mark.parametrize("url", ["https://example.invalid/a.csv", "s3://bucket/a.csv"])
def test_a_url_is_not_called_a_missing_file(url):
    with pytest.raises(ValueError, match="URL"):
        open_reader(Path(url), READING)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_wide_file_stays_within_its_memory():
    row = ",".join(["0.1234567"] * 20_000) + "\n"
    Path("wide.csv").write_text(row * 150)
    Path("one.csv").write_text(row)
    Path("tiny.csv").write_text("0.5,1\n")

    def peak(*files):
        code = (
            "from fastknn.batch import search_files\n"
            f"search_files(*{files}, 'out.csv', memory='100MB', overwrite=True)\n"
            "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        )
        return 1024 * int(subprocess.check_output([sys.executable, "-c", code]))

    assert peak("wide.csv", "one.csv") - peak("tiny.csv", "tiny.csv") < 100e6
