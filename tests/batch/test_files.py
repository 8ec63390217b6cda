"""Input files as people and programs write them: read right, or refused with the place named."""

import gzip
import io
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastknn.batch import classify_files, search_files

POINTS = np.array([[1.5, 2.0], [-3.0, 4.25], [10.0, 0.5]])
FRAME = pd.DataFrame(POINTS, columns=["x", "y"])
PLAIN = "x,y\n1.5,2\n-3,4.25\n10,0.5\n"
BODY = PLAIN.removeprefix("x,y\n")


def write(content, name="in.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def search(*files, **options):
    search_files(*files, output="out.parquet", overwrite=True, **options)
    return pq.read_table("out.parquet").to_pydict()


def assert_reads_as(name, points=POINTS, **options):
    """Each row is at distance 0 from its place in `points`, and there are no other rows."""
    np.save("points.npy", points)
    found = search(name, "points.npy", **options)
    assert found["distance"] == [0] * len(points)
    assert found["neighbor"] == list(range(len(points)))
    with pytest.raises(ValueError, match=f"the {len(points)} rows available"):
        search(name, "points.npy", k=len(points) + 1, **options)


LAYOUTS = {
    "plain": PLAIN,
    "no header": BODY,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'x,y\n"1,5",2\n-3,"4,25"\n10,"0,5"\n',
    "bom": "\ufeff" + PLAIN,
    "bom, no header": "\ufeff" + BODY,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.strip(),
    "blank lines": "\n\n" + PLAIN.replace("\n", "\n\n  \n,\n"),
    "title": "My points\n\n" + PLAIN,
    "padded title": "My points,\n,\n" + PLAIN,
    "title as wide as the table": "Points, second draft\n\n" + PLAIN,
    "title over two lines": '"My\npoints"\n' + PLAIN,
    "excel's hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "spaces": PLAIN.replace(",", " , "),
    "trailing delimiters": PLAIN.replace("\n", ",\n"),
    "trailing delimiters in the rows": "x,y\n" + BODY.replace("\n", ",\n"),
    "pandas index": FRAME.set_axis([7, 8, 9]).to_csv(),
    "pandas index, default names": pd.DataFrame(POINTS).to_csv(),
    "pandas index, read and written": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(index=False),
    "write.csv": '"","x","y"\n"1",1.5,2\n"2",-3,4.25\n"3",10,0.5\n',
    "write.table": '"x"\t"y"\n"1"\t1.5\t2\n"2"\t-3\t4.25\n"3"\t10\t0.5\n',
    "write.table, spaces": '"x 1" "y"\n"a b" 1.5 2\n"c" -3 4.25\n"d" 10 0.5\n',
    "write.table, no quotes": "x y\n1 1.5 2\n2 -3 4.25\n3 10 0.5\n",
    "write.table, decimal commas": '"x" "y"\n"7" 1,5 2\n"8" -3 4,25\n"2" 10 0,5\n',
    "bars": PLAIN.replace(",", "|"),
    "single spaces": PLAIN.replace(",", " "),
    "spaces and decimal commas": PLAIN.replace(",", " ").replace(".", ","),
    "aligned": FRAME.to_string(index=False),
    "aligned, with an index": FRAME.to_string(),
    "spaces and tabs": "1.5 \t2\n\t-3 4.25 \n10  0.5\n",
    "doubled tabs": PLAIN.replace(",", "\t\t"),
    "doubled tabs, no header": BODY.replace(",", "\t\t"),
    "tabs that line up": "x\t\ty\n1.5\t\t\t2\n-3\t\t4.25\n10\t0.5\n",
    "one trailing delimiter": PLAIN.replace("4.25", "4.25,"),
    "comments": "# Run 7, 2 probes\n#\n# of 3 in all, by hand\n" + BODY,
    "comments above a header": "# made by\n" + PLAIN.replace(",", " "),
    "minus signs": PLAIN.replace("-", "\u2212"),
    "quotes after spaces": 'x, y, id\n1.5, 2, "a, b"\n-3, "4.25", c\n10, 0.5, d\n',
    "id and index": "x, ID ,y,Index\n1.5,5,2,0\n-3,6,4.25,1\n10,7,0.5,2\n",
    "numeric names beside id": "id,2019,2020\na,1.5,2\nb,-3,4.25\nc,10,0.5\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_csv_layouts(layout):
    assert_reads_as(write(LAYOUTS[layout]))


def test_gzip_and_encodings():
    assert_reads_as(write(gzip.compress(PLAIN.replace(",", "\t").encode()), "IN.TSV.GZ"))
    text = "Größen\n\n" + PLAIN
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(ValueError, match=r"in\.csv is not utf-8 text.*--encoding"):
            search(write(text.encode(encoding)))
        assert_reads_as("in.csv", encoding=encoding)


@pytest.mark.parametrize(
    ("text", "with_header", "without"),
    [
        ("0,1\n" + BODY, POINTS, [[0, 1], *POINTS]),
        ("1990,2000\n" + BODY, POINTS, [[1990, 2000], *POINTS]),
        (
            "4,5,6\n" + ".5,.5,.5\n.5,.5,1.5\n.5,.5,2.5\n",
            [[0.5, 0.5, z] for z in (0.5, 1.5, 2.5)],
            None,
        ),
        ("x,2020\n" + BODY, POINTS, None),
    ],
)
def test_doubtful_header_must_be_named(text, with_header, without):
    with pytest.raises(ValueError, match="--header or --no-header"):
        search(write(text))
    assert_reads_as("in.csv", with_header, header=True)
    if without:
        assert_reads_as("in.csv", without, header=False)


@pytest.mark.parametrize("mark", ",.")
@pytest.mark.parametrize("delimiter", ";\t")
def test_doubtful_decimal_mark_must_be_named(mark, delimiter):
    with pytest.raises(ValueError, match="--decimal"):
        search(write(f"x;y\n1{mark}500;2\n3;4\n".replace(";", delimiter)))
    assert_reads_as("in.csv", [[1.5, 2], [3, 4]], decimal=mark)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "\n1,abc\n", r"in\.csv, row 3 \(line 6\), column 'y': 'abc' is not a number"),
        (PLAIN + "1,\n", r"row 3 \(line 5\), column 'y': the value is missing"),
        (PLAIN + "NaN,1\n", r"row 3 .*column 'x': NaN is not a finite"),
        (PLAIN + "1,1e999\n", r"row 3 .*column 'y': 1e999 is not a finite"),
        (PLAIN + "1800000000000000003,1\n", r"row 3 .*column 'x'.*subtract an offset"),
        (PLAIN + "1\n", r"row 3 \(line 5\) ends before column 'y'"),
        (PLAIN + "1,2,3\n", r"row 3 \(line 5\) runs past column 'y'"),
        ("x,y\n1\n" + BODY, r"row 0 \(line 2\) ends before"),
        ("x,y\ncm,cm\n" + BODY, r"row 0 .*'cm' is not a number"),
        ("x,y\n1,2,3\n4,5,6\n", r"line 1 fills 2 cells"),
        ("x,y,z\n1,2\n4,5\n", r"line 1 fills 3 cells"),
        ("1,\n" + BODY, r"line 1 fills 1 cells"),
        (",1.5\n" + BODY, r"--header or --no-header"),
        ("n/a,NA\n" + BODY, r"row 0 .*the value is missing \('n/a'\)$"),
        ("?,1\n" + BODY, r"row 0 .*the value is missing \('\?'\)$"),
        ("x:y\n1.5:2\n3:4\n", r"line 3: '3:4' is not a number, nor numbers separated by"),
        ('x,y\n1,2\n"",""\n3,4\n', r"row 1 \(line 3\), column 'x': the value is missing"),
        ("x\ty\tz\n1\t2\t3\n4\t\t6\n", r"row 1 .*column 'y': the value is missing"),
        ("x y z\n1 2 3\n4  6\n7 8 9\n", r"row 1 \(line 3\) ends before column 'z'"),
        ("amount\n1 200\n2 350\n3 100\n", r"'1 200' may be one number or several"),
        ('id,x\n"a,1\nb,2\n3" c,3\nd,4\n', r"row 0 \(line 2\) opens a quote"),
        ("x;y\n1,5;2,5\n1.234;2,5\n", r"row 1 .*'1.234' is not a number with the decimal mark"),
        ("id,x\na,1\nb,2\nTotal,3\n", r"row 2 .*totals"),
        ('x,id\n1,a\n2,"b\n3,c\n4,d\n', r"row 1 \(line 3\) opens a quote"),
        ("x, X\n1,2\n3,4\n", r"more than one column"),
        ("x,y\n", r"in\.csv has no rows"),
        ("\n", r"in\.csv is empty"),
    ],
)
def test_bad_csv_is_refused(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        search(write(text))
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (b"1,x,\n", r"row 30000 \(line 30002\), column 'y'"),
        (b"1\n", r"row 30000 \(line 30002\)"),
        (b"1,2,3\n", r"row 30000 .*after its last column"),
        (b"1,\xe9,\n", "--encoding"),
    ],
)
def test_fault_far_down_the_file(last, message):
    with pytest.raises(ValueError, match=message):
        search(write(b"x,y,\n" + b"1,2,\n" * 30000 + last), memory="1MB")


def test_cut_files_are_refused():
    np.save("whole.npy", np.zeros((99, 9)))
    FRAME.to_parquet("whole.parquet")
    write(gzip.compress((PLAIN + BODY * 9999).encode()), "whole.csv.gz")
    for name in ("whole.npy", "whole.parquet", "whole.csv.gz"):
        cut = write(Path(name).read_bytes()[:-20], name.replace("whole", "cut"))
        with pytest.raises(ValueError, match=cut):
            search(cut)


def test_columns_match_by_name_and_ids_stay_text():
    write('Key,x,y\n007,1.5,2\n"1e3",-3,4.25\n"a,""b""\nc",10,0.5\n')
    write(" Y ;KEY ;X\n0,5;NA;10\n2;1.0;1,5\n4,25;-0;-3\n", "queries.csv")
    found = search("in.csv", "queries.csv", id="key")
    assert found["query"] == ["NA", "1.0", "-0"]
    assert found["neighbor"] == ['a,"b"\nc', "007", "1e3"]
    assert found["distance"] == [0, 0, 0]


def test_columns_option_picks_and_orders_the_features():
    write("note,y,id\na,2,1.5\nb,4.25,-3\nc,0.5,10\n")
    assert_reads_as("in.csv", columns=["id", "y"])


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        ("x,z\n1,2\n", {}, r"queries\.csv has no column 'y'"),
        ("x,y,z\n1,2,3\n", {}, r"column 'z' that is no feature"),
        ("1,2,5\n", {}, r"3 features, but in\.csv has 2"),
        (PLAIN, {"id": "key"}, r"no column 'key', only 'x', 'y'"),
    ],
)
def test_mismatched_columns_are_refused(queries, options, message):
    with pytest.raises(ValueError, match=message):
        search(write(PLAIN), write(queries, "queries.csv"), **options)


def test_label_by_position_and_test_rows_without_one():
    write("1.5,2,a\n-3,4.25,b\n10,0.5,c\n")
    for test, known in [("9,1,c\n1,1,\n", 1), ("9,1\n1,1\n", 0)]:
        files = "in.csv", write(test, "test.csv"), "out.parquet"
        assert classify_files(*files, label="2", overwrite=True) == (2, known, known, 0)
        assert pq.read_table("out.parquet")["label"].to_pylist() == ["c", "a"]
    with pytest.raises(ValueError, match=r"row 1 .*column 'kind': the value is missing"):
        classify_files(write("x,kind\n1,a\n2,\n"), label="kind")
    with pytest.raises(ValueError, match="cannot be a feature"):
        classify_files(write(PLAIN), label="y", columns=["x", "y"])


def test_no_queries_give_no_rows():
    np.save("none.npy", np.zeros((0, 2)))
    FRAME[:0].to_parquet("none.parquet")
    for queries in (write("x,y", "none.csv"), "none.npy", "none.parquet"):
        found = search(write(PLAIN), queries)
        assert found == {"query": [], "rank": [], "neighbor": [], "distance": []}


@pytest.mark.parametrize("dtype", ["<f2", ">f4", ">f8", "i2", "u1"])
@pytest.mark.parametrize("columns", [None, ["1", "0"]])
def test_npy(dtype, columns):
    rows = np.array([[1, 2], [3, 4], [9, 5]])
    np.save("in.npy", np.asfortranarray(rows, dtype))
    assert_reads_as("in.npy", rows, columns=columns)


def test_npy_shapes_and_faults():
    np.save("in.npy", POINTS)
    np.save("one.npy", POINTS[2])
    assert search("in.npy", "one.npy")["neighbor"] == [2]
    assert search("one.npy")["distance"] == [9.5, 9.5]
    np.save("objects.npy", np.array([{}, {}]))
    with pytest.raises(ValueError, match=r"objects\.npy"):
        search("objects.npy")
    rows = np.random.default_rng(0).normal(size=(3000, 2))
    rows[2500, 1] = np.nan
    np.save("bad.npy", rows)
    for files, metric in [
        (["bad.npy", "in.npy"], None),
        (["in.npy", "bad.npy"], None),
        (["bad.npy"], "seuclidean"),
    ]:
        with pytest.raises(ValueError, match=r"bad\.npy, row 2500, column 1 has nan"):
            search(*files, metric=metric, memory="200kB")


@pytest.mark.parametrize(
    "table",
    [
        pa.table(FRAME),
        pa.table(FRAME.set_axis(pd.Index([7, 3, 5], name="customer"))),
        pa.table(FRAME.set_axis([7, 3, 5])),
        pa.table(
            {"x": pa.array(POINTS[:, 0], pa.float32()), "y": [Decimal(y) for y in POINTS[:, 1]]}
        ),
        pa.table({"id": [4, 5, 6], "vector": POINTS.tolist()}),
        pa.table({"vector": pa.array(POINTS.tolist(), pa.list_(pa.float32(), 2))}),
        pa.table({"vector": pa.array(POINTS.tolist(), pa.large_list(pa.float64()))}),
        pa.table({"a.b": POINTS[:, 0], "a": POINTS[:, 1]}),
    ],
)
def test_parquet(table):
    pq.write_table(table, "in.parquet", row_group_size=2)
    assert_reads_as("in.parquet")


def test_parquet_folder(tmp_path):
    (tmp_path / "in").mkdir()
    write("", "in/_SUCCESS")
    FRAME[:1].to_parquet("in/part.2.parquet")
    FRAME[:0].to_parquet("in/part.3.parquet")
    FRAME[1:][["y", "x"]].rename(columns=str.upper).to_parquet("in/part.10.parquet")
    assert_reads_as("in")
    FRAME.assign(z=1).to_parquet("in/part.11.parquet")
    with pytest.raises(ValueError, match=r"part\.11\.parquet has a column 'z'"):
        search("in")


def test_partition_folders_give_a_column():
    pq.write_to_dataset(pa.table(FRAME.assign(kind=["007", "a/b", "c"])), "in", ["kind"])
    assert search("in", write(PLAIN), id="kind")["neighbor"] == ["007", "a/b", "c"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [1, 2], "y": [1, None]}, r"in\.parquet, row 1, column 'y': the value is missing"),
        ({"x": [1, 2], "y": ["1", "2"]}, r"row 0, column 'y': '1' is text"),
        ({"x": [1, 2**60 + 1]}, r"row 1, column 'x'.*subtract an offset"),
        ({"x": pa.array([1, 2], pa.timestamp("s"))}, r"column 'x': a timestamp"),
        ({"v": [[1, 2], [3]]}, r"row 1, column 'v': the vector has 1 values"),
        ({"v": [[1, 2], None]}, r"row 1, column 'v': the value is missing"),
        ({"v": [[1, 2], [3, np.inf]]}, r"row 1, column 'v': at element 1, inf"),
        ({"v": [[1], [2]], "x": [1, 2]}, r"must be the only feature"),
    ],
)
def test_bad_parquet_is_refused(columns, message):
    pq.write_table(pa.table(columns), "in.parquet", row_group_size=1)
    with pytest.raises(ValueError, match=message):
        search("in.parquet")
