"""Parquet files and folders as pandas, Spark and their like write them, and large .npy files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial.distance import cdist

from fastknn.batch import classify_files, search_files
from fastknn.batch._readers import row_groups

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def write(name, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), name)
    return name


def search(*files, **options):
    search_files(*files, output="out.parquet", overwrite=True, **options)
    return pq.read_table("out.parquet").to_pydict()


def test_a_range_of_row_names_gives_ids_and_is_no_feature():
    frame = pd.DataFrame({"x": [0.5, 9.5, 1.5, 7.5]}, pd.RangeIndex(90, 50, -10, name="ticket"))
    frame.to_parquet("in.parquet", row_group_size=3)
    assert search("in.parquet", id="ticket")["neighbor"] == [70, 60, 90, 80]
    assert search("in.parquet")["distance"] == [1, 2, 1, 2]


@pytest.mark.parametrize("name", ["ticket", None])
def test_files_of_a_folder_may_store_their_row_names_or_only_a_range(name):
    frame = pd.DataFrame({"x": [0.5, 9.5, 1.5, 7.5, 4.5]}, pd.RangeIndex(20, 25, name=name))
    Path("in").mkdir()
    frame[:2].to_parquet("in/0.parquet")
    frame[2:].set_axis(pd.Index([8, 3, 5], name=name)).to_parquet("in/1.parquet")
    assert search("in", id=name or "__index_level_0__")["query"] == [20, 21, 8, 3, 5]


def test_the_range_of_a_whole_table_does_not_name_the_rows_of_a_part():
    frame = pd.DataFrame({"x": [0.5, 9.5, 1.5]}, pd.RangeIndex(4, 7, name="ticket"))
    pq.write_table(pa.table(frame)[1:], "in.parquet")
    with pytest.raises(ValueError, match="no column 'ticket'"):
        search("in.parquet", id="ticket")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([5], pa.uint8()), [-70000], [5, -70000]),
        (pa.array([5], pa.uint32()), pa.array([2**63], pa.uint64()), [5, 2**63]),
        ([-5], pa.array([2**63], pa.uint64()), ["-5", str(2**63)]),
        ([5], ["05"], ["5", "05"]),
        ([5], [98765432109876.0], ["5", "98765432109876"]),
        (pa.array([0.1], pa.float32()), [2.5], ["0.1", "2.5"]),
    ],
)
def test_ids_and_labels_keep_their_values_whatever_type_each_file_has(first, second, expected):
    write("in/0.parquet", key=pa.array([], pa.string()), x=pa.array([], pa.float64()))
    write("in/1.parquet", key=first, x=[1])
    write("in/2.parquet", key=second, x=[2.5])
    assert search("in", id="key")["query"] == expected
    classify_files("in", output="labels.parquet", label="key")
    assert pq.read_table("labels.parquet")["label"].to_pylist() == expected[::-1]


def test_unsigned_ids_of_an_array_stay_integers():
    np.save("in.npy", np.array([[200, 1], [100, 4]], np.uint8))
    assert search("in.npy", id="0")["neighbor"] == [100, 200]


@pytest.mark.parametrize("wider", [0, 1])
def test_a_column_that_some_files_lack_matters_only_if_it_is_read(wider):
    write(f"in/{wider}.parquet", tags=[[1, 2]], x=[0.5], z=[0.5])
    write(f"in/{1 - wider}.parquet", x=[3.5])
    assert search("in", columns=["x"])["distance"] == [3, 3]
    message = rf"{wider}\.parquet has a column 'z' that in.{1 - wider}\.parquet lacks"
    with pytest.raises(ValueError, match=message):
        search("in", columns=["x", "z"])


@pytest.mark.parametrize("lists", [0, 1])
def test_a_column_of_vectors_in_only_some_files_is_refused(lists):
    write(f"in/{lists}.parquet", v=[[0.5, 1.5]])
    write(f"in/{1 - lists}.parquet", v=[0.5])
    with pytest.raises(ValueError, match=r"column 'v' is .* in in.0\.parquet, but .* in in.1"):
        search("in")


@pytest.mark.parametrize(("folder", "name"), [("shelf%3Ano", "shelf:no"), ("_shelf", "_shelf")])
def test_partitions_are_unquoted_and_stay_text(folder, name):
    write(f"day=1/in/{folder}=01/0.parquet", x=[0.5])
    write(f"day=1/in/{folder}=2%2F3/0.parquet", x=[1.5])
    assert search("day=1/in", id=name)["query"] == ["01", "2/3"]
    write(f"day=1/in/{folder}=__HIVE_DEFAULT_PARTITION__/0.parquet", x=[2.5])
    with pytest.raises(ValueError, match=r"row 2, .*missing"):
        search("day=1/in", id=name)


@pytest.mark.parametrize("given", ["lake/sales", "lake", "lake/sales/year=2020"])
def test_a_delta_table_is_refused(given):
    write("lake/sales/year=2020/0.parquet", x=[0.5, 1.5])
    Path("lake/sales/_delta_log").mkdir()
    with pytest.raises(ValueError, match=r"sales is a Delta Lake table"):
        search(given, columns=["x"])


def test_columns_read_in_bands_come_together_again(rng, monkeypatch):
    monkeypatch.setattr(row_groups, "_SMALLEST_BAND", 3 * row_groups.READ_BUFFER)
    rows, ids = rng.random((300, 9)), [f"r{row}" for row in range(300)]
    columns = {f"x{j}": rows[:, j] for j in range(9)} | {"key": pa.array(ids).dictionary_encode()}
    pq.write_table(pa.table(columns), "in.parquet", row_group_size=170)
    np.save("queries.npy", queries := rng.random((20, 9)))
    found = search("in.parquet", "queries.npy", id="key", memory="200kB")
    assert found["neighbor"] == [ids[row] for row in cdist(queries, rows).argmin(axis=1)]

    rows[222, 7] = np.nan
    with pytest.raises(ValueError, match="row 222, column 'x7'"):
        search(write("in.parquet", **columns), id="key", memory="200kB")


def test_the_steps_taken_are_linear_in_row_groups_and_files(rng):
    def calls(n):
        table = pa.table({"x": rng.random(n)})
        Path(f"in{n}").mkdir()
        pq.write_table(table, f"in{n}/groups.parquet", row_group_size=1)
        for row in range(n // 4):
            pq.write_table(table[row : row + 1], f"in{n}/{row}.parquet")
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            search(f"in{n}", memory="1GB")
        finally:
            sys.setprofile(None)
        return len(events)

    calls(8)  # for the imports
    assert calls(600) < 8 * calls(100)


def run_measured(script):
    """Run a job in a new process that has `status`, and return the number that it prints."""
    start = (
        "from fastknn.batch import search_files\n"
        "def status(key):\n"
        "    return 1024 * int(open('/proc/self/status').read().split(key + ':')[1].split()[0])\n"
        "search_files('small.parquet', output='small.csv')\n"
    )
    write("small.parquet", x=[0.5, 1.5])
    return int(subprocess.check_output([sys.executable, "-c", start + script]))


@pytest.mark.memory
@linux_only
@pytest.mark.parametrize("vectors", [False, True])
def test_wide_parquet_stays_within_the_memory(vectors, rng):
    rows = rng.random((20_000, 600), np.float32)
    if vectors:
        write("in.parquet", v=pa.FixedSizeListArray.from_arrays(rows.ravel(), 600))
    else:
        write("in.parquet", **{f"x{j}": rows[:, j] for j in range(600)})
    np.save("queries.npy", rows[[19_999, 5]])
    growth = run_measured(
        "before = status('VmRSS')\n"
        "search_files('in.parquet', 'queries.npy', 'out.parquet', memory='50MB')\n"
        "print(status('VmHWM') - before)"
    )
    assert growth < 50e6
    assert pq.read_table("out.parquet")["neighbor"].to_pylist() == [19_999, 5]


@pytest.mark.memory
@linux_only
@pytest.mark.parametrize(("n_rows", "n_queries"), [(3000, 3000), (1_500_000, 6)])
def test_a_radius_with_ten_times_the_memory_in_output_stays_within_it(n_rows, n_queries, rng):
    np.save("in.npy", rng.random((n_rows, 2)))
    np.save("queries.npy", rng.random((n_queries, 2)))
    growth = run_measured(
        "search_files('queries.npy', None, 'warm.csv', radius=0.01)\n"
        "before = status('VmRSS')\n"
        "search_files('in.npy', 'queries.npy', 'out.csv', radius=2, memory='25MB')\n"
        "print(status('VmHWM') - before)"
    )
    assert growth < 25e6 < Path("out.csv").stat().st_size / 10
    Path("out.csv").unlink()


@pytest.mark.memory
@linux_only
@pytest.mark.parametrize("fortran_order", [False, True])
def test_an_array_larger_than_the_address_space_left(fortran_order):
    rows = np.lib.format.open_memmap("in.npy", "w+", "f8", (800_000, 64), fortran_order)
    rows[777_777] = 1  # the rest of the file is a hole
    np.save("queries.npy", np.ones((1, 64)))
    room = run_measured(
        "import resource\n"
        "limit = status('VmSize') + 300_000_000\n"
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit))\n"
        "search_files('in.npy', 'queries.npy', 'out.parquet', memory='50MB', workers=1)\n"
        "print(limit - status('VmSize'))"
    )
    assert room < rows.nbytes
    assert pq.read_table("out.parquet")["neighbor"].to_pylist() == [777_777]
