"""The command, as a shell runs it: its output, its errors, kills, and a Dask cluster."""

import csv
import io
import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastknn.cli import main

FASTKNN = [sys.executable, "-m", "fastknn"]
LONG_JOB = ["search", "a.npy", "b.npy", "-k", "3", "--memory", "100kB"]

# Run before a job, this makes each tile slow enough to be interrupted, and logs it.
SPY = """
import os, time
from fastknn.batch._passes import ReferenceBlock

def spy(block, query_rows, real=ReferenceBlock.query_batch, **options):
    with open("tiles.log", "a") as log:
        log.write(f"{os.getpid()} {block.rows.start}:{query_rows.start}\\n")
    time.sleep(0.02)
    return real(block, query_rows, **options)

ReferenceBlock.query_batch = spy
"""
SPIED_FASTKNN = [sys.executable, "-c", SPY + "from fastknn.cli import main; exit(main())"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("id,x,y,kind\n007,0,0,-1\n008,3,4,-1\n009,9,12,+1\n")
    rng = np.random.default_rng(0)
    np.save("a.npy", rng.integers(0, 9, (2000, 4)))
    np.save("b.npy", rng.integers(0, 9, (130, 4)))


@pytest.fixture
def run(capsys):
    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@contextmanager
def started(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def logged_tiles():
    log = Path("tiles.log")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def test_search(run):
    expected = "query,rank,neighbor,distance\n007,1,008,5\n008,1,007,5\n009,1,008,10\n"
    report = "read a.csv: 3 rows; 2 features: 'x', 'y'; id: 'id'; 1 column left out: 'kind'"
    job = "search", "a.csv", "--id", "id", "--columns", "x,y"
    assert run(*job) == run(*job, "--id", "id") == (0, expected, f"fastknn: {report}\n")
    _, out, _ = run("search", "a.csv", "--columns", "x,y", "--metric", "minkowski", "-p", "1")
    assert out.splitlines()[1] == "0,1,1,7"


def test_minus_one_workers_are_all_cpus(run):
    assert run("search", "a.npy", "--workers", "-1") == run("search", "a.npy")


def test_classify_reports_accuracy_and_doubt(run):
    job = "classify", "a.csv", "--label", "kind", "-k", "2", "--min-votes", "2"
    expected = "query,label,prob\n0,,0.5\n1,,0.5\n2,-1,1\n"
    report = (
        "fastknn: read a.csv: 3 rows; 2 features: 'x', 'y'; label: 'kind'; "
        "1 column left out: 'id'\n"
        "fastknn: accuracy 0.00% (0 of 3), doubt 66.67% (2 of 3)\n"
    )
    assert run(*job) == (0, expected, report)
    assert run(*job, "--quiet") == (0, expected, "")
    assert "accuracy 66.67% (2 of 3)" in run(*job[:4])[2]
    assert run(*job[:4], "-k", "9")[2].startswith("fastknn: warning: k=9 exceeds")


def test_formulas_stay_text_in_csv_only(run):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t1", "\r1", " =1", "\uff1d1", '=A("b",1)']
    harmless = ["-1", "+1.5", "-1e-3", "a=b", 'a,"b"\n', "", "007", "-", "++", "-1,5"]

    ids = formulas + harmless
    pq.write_table(pa.table({"id": ids, "x": range(len(ids))}), "ids.parquet")
    job = "search", "ids.parquet", "ids.parquet", "--id", "id"
    for flags, expected in [
        ([], ["'" + text for text in formulas] + harmless),
        (["--verbatim"], ids),
    ]:
        rows = list(csv.reader(io.StringIO(run(*job, *flags)[1], newline="")))[1:]
        assert [row[0] for row in rows] == [row[2] for row in rows] == expected
    run(*job, "-o", "out.parquet")
    assert pq.read_table("out.parquet")["neighbor"].to_pylist() == ids


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("search", "REFERENCE"),
        ("search missing.csv", "missing.csv: " + ("No such file" if os.name == "posix" else "")),
        ("search a.npy -k 0", "k must be at least 1"),
        ("search a.npy -k two", "invalid int"),
        ("search a.npy -k 2000", "exceeds the 1999 rows"),
        ("search a.npy --metric nope", "nope"),
        ("search a.npy -p 3", "takes no parameters"),
        ("search a.npy --metric levenshtein --columns 0", "compares strings"),
        ("search a.npy --memory lots", "such as 500MB"),
        ("search a.npy --memory 4", "one row needs"),
        ("search a.npy --workers 0", "workers must be"),
        ("search a.csv --id id --id kind", "--id is given twice"),
        ("search a.npy -k 2 -k 3", "-k is given twice"),
        ("search a.npy --radius nan", "radius is NaN"),
        ("search a.csv --header --no-header", "not allowed with"),
        ("search a.npy -o file:///out.csv", "is a URL"),
        ("search a.csv --encoding nope", "no text encoding"),
        ("search a.npy --shard 1", "expected I/N"),
        ("search a.npy --shard 2/2 -o out.csv", "from 0 to 1"),
        ("search a.npy --shard 0/2", "needs an output"),
        ("search a.npy -o out.txt", ".csv or .parquet"),
        ("search a.npy -o missing/out.csv", "does not exist"),
        ("search a.npy -o a.csv", "--overwrite"),
        ("classify a.csv", "--label"),
        ("classify a.csv --label sort", "no column 'sort'"),
        ("classify a.csv --label kind --seed -1", "seed must be"),
    ],
)
def test_an_error_is_one_line(run, arguments, message):
    status, out, err = run(*arguments.split())
    assert status != 0
    assert out == ""
    assert err.startswith("fastknn: error: ")
    assert err.count("\n") == 1
    assert message in err
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "a.npy", "b.npy"]


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [("--help", 0, "examples:"), ("demo", 0, "setosa"), ("search a.npy", 1, '".[batch]"')],
)
def test_with_only_numpy(arguments, status, text):
    hidden = dict.fromkeys(["pyarrow", "tqdm", "pandas", "scipy", "sklearn", "matplotlib"])
    script = f"import sys; sys.modules.update({hidden}); import fastknn.cli as c; exit(c.main())"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments.split()], capture_output=True, text=True
    )
    assert done.returncode == status
    assert text in done.stdout + done.stderr


def test_the_nearest_stores_of_each_customer(run):
    stores = [f"0{n},Shop {n},{50 + n / 100},8,x" for n in (1, 2, 3, 4, 9)]
    Path("stores.csv").write_text("\n".join(["store,name,Latitude,Longitude,note", *stores]))
    Path("customers.csv").write_text("customer,lng,lat\nann,8,50\nbob,-120,50\ncy,8,50.1\n")
    command = "search stores.csv customers.csv --metric geo --id store --query-id customer"
    status, out, _ = run(*f"{command} --keep name --radius 5 -k 3".split())
    header, *lines = csv.reader(io.StringIO(out))
    assert (status, header) == (0, ["query", "rank", "neighbor", "distance", "neighbor_name"])
    degrees = [float(line.pop(3)) / np.radians(6371.0088) for line in lines]
    assert degrees == pytest.approx([0.01, 0.02, 0.03, 0.01])
    expected = ["ann,1,01,Shop 1", "ann,2,02,Shop 2", "ann,3,03,Shop 3", "cy,1,09,Shop 9"]
    assert list(map(",".join, lines)) == expected

    Path("customers.csv").write_text("customer,lat,lng\nann,8,50\nbob,-120,50\n")
    status, out, err = run(*command.split())
    assert (status, out) == (1, "")
    assert "customers.csv, row 1, column 'lat' has -120" in err
    assert "swapped" in err


def test_help_lists_the_metrics(run):
    words = run("regress", "--help")[1].replace(",", " ").split()
    assert {"euclidean", "geo", "gower", "nan_euclidean", "trigram", "jaccard"} <= set(words)


def test_a_search_by_radius_survives_a_kill(run):
    job = ["search", "a.npy", "b.npy", "--radius", "5", "--memory", "100kB"]
    parts = Path("out.csv.parts")
    for is_due in (lambda: len(logged_tiles()) >= 5, lambda: any(parts.glob("*/part-*"))):
        with started([*SPIED_FASTKNN, *job, "-o", "out.csv", "--quiet"]):
            wait_for(is_due)
    assert run(*job, "-o", "out.csv", "--overwrite")[0] == 0
    assert Path("out.csv").read_text() == run(*job[:-2])[1]
    assert Path("out.csv").stat().st_size > 10 * 100_000
    tiles = [tile for _, tile in logged_tiles()]
    assert len(tiles) - len(set(tiles)) <= 1


def test_closing_the_pipe_is_quiet():
    command = [*FASTKNN, "search", "a.npy", "-k", "50", "--quiet"]
    with started(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"query,rank,neighbor,distance\n"
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 0


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_shows_the_time_left():
    import termios

    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with started([*SPIED_FASTKNN, *LONG_JOB, "-o", "out.csv"], stderr=terminal):
        os.close(terminal)
        with os.fdopen(screen, "rb", buffering=0) as shown:
            text = b""
            while b"blocks/s" not in text:
                text += shown.read(100)
    assert b"<00:0" in text


def test_killed_at_random_moments_a_job_repeats_only_the_block_in_flight(run):
    rng = random.Random(0)
    if os.name == "posix":
        stops = [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]
    else:
        stops = [signal.SIGTERM] * 5  # which is a kill there, with the status 1
    for stop in stops:
        goal = len(logged_tiles()) + rng.randint(1, 6)
        with started([*SPIED_FASTKNN, *LONG_JOB, "-o", "out.csv"], stderr=subprocess.PIPE) as job:
            wait_for(lambda goal=goal: len(logged_tiles()) >= goal)
            time.sleep(rng.uniform(0, 0.03))
            job.send_signal(stop)
            assert b"Traceback" not in job.communicate()[1]
        assert job.returncode in ((-stop, 128 + stop) if os.name == "posix" else (1,))
        assert not Path("out.csv").exists()
    done = subprocess.run([*SPIED_FASTKNN, *LONG_JOB, "-o", "out.csv"], capture_output=True)
    assert b"continuing" in done.stderr
    assert Path("out.csv").read_text() == run(*LONG_JOB)[1]
    tiles = [tile for _, tile in logged_tiles()]
    assert len(tiles) - len(set(tiles)) <= len(stops)
    assert not Path("out.csv.parts").exists()


def test_dask_cluster_that_loses_a_worker(run):
    distributed = pytest.importorskip("distributed")
    Path("spy.py").write_text(SPY)
    dask = [sys.executable, "-m", "dask"]
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    loopback += ["--scheduler-file", "scheduler.json"]
    scheduler = [*dask, "scheduler", *loopback, "--port", "0"]
    worker = [*dask, "worker", *loopback, "--nthreads", "1", "--no-nanny", "--preload", "spy.py"]
    with ExitStack() as stack:
        _, victim, survivor = (
            stack.enter_context(started(command, stderr=subprocess.DEVNULL))
            for command in (scheduler, worker, worker)
        )
        contact = Path("scheduler.json")
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        with distributed.Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        command = [*FASTKNN, *LONG_JOB, "-o", "out.csv", "--scheduler", address, "--quiet"]
        job = stack.enter_context(started(command, stderr=subprocess.PIPE))
        wait_for(lambda: [pid for pid, _ in logged_tiles()].count(str(victim.pid)) >= 2)
        victim.kill()
        assert (job.communicate(timeout=120)[1], job.returncode) == (b"", 0)
    assert logged_tiles()[-1][0] == str(survivor.pid)
    assert Path("out.csv").read_text() == run(*LONG_JOB)[1]


def test_a_job_in_a_pipe_spends_no_time_importing_pandas_or_tqdm():
    script = "import sys, fastknn.cli as c; print(c.main(), {'pandas', 'tqdm'} & set(sys.modules))"
    arguments = ["classify", "a.csv", "--label", "kind", "-o", "out.parquet"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert done.stdout.split() == [b"0", b"set()"]


def test_only_a_job_without_an_output_file_needs_stdout(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert run("search", "b.npy", "-o", "out.csv", "--quiet") == (0, "", "")
    status, _, error = run("search", "b.npy")
    assert status == 1
    assert "name an output file" in error


def test_a_column_cannot_count_twice(run):
    status, _, error = run("search", "a.csv", "--columns", "x,y,X")
    assert status == 1
    assert "twice" in error
