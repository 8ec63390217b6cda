"""Jobs cut into many blocks give the in-memory answer, whoever runs them and however often."""

import errno
import logging
import multiprocessing
import os
import re
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import fastknn
from fastknn.batch import _grid as grid
from fastknn.batch import _watch as watch
from fastknn.batch import classify_files, search_files
from fastknn.batch._checkpoint import open_checkpoint
from fastknn.batch._passes import ReferenceBlock
from fastknn.batch._rows import MappedRows
from fastknn.batch._ties import TiePass

RNG = np.random.default_rng(0)
TIED = RNG.integers(0, 3, (400, 3)).astype(float)
SMOOTH = RNG.normal(size=(400, 3)) + np.array([1.7e9, 0, 0])
LABELS = RNG.choice(["007", "b", "-1", "d"], 400)
SMALL = {"memory": "30kB"}  # dozens of tiles


@pytest.fixture(autouse=True)
def _without_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # thousands of tiny files


@pytest.fixture(params=["chains", "spans"])
def cut(request, monkeypatch):
    """Also cut small jobs as those with few queries and a large reference are cut."""
    if request.param == "spans":
        monkeypatch.setattr(grid, "_CELLS_PER_TILE", 1)
        monkeypatch.setattr(grid, "_CELLS_PER_QUANTIZED_TILE", 1)


@pytest.fixture
def tiles(monkeypatch):
    """The tiles that have been searched in this process."""
    searched, query_batch = [], ReferenceBlock.query_batch

    def spy(block, query_rows, **options):
        searched.append((block.rows, query_rows))
        return query_batch(block, query_rows, **options)

    monkeypatch.setattr(ReferenceBlock, "query_batch", spy)
    return searched


def save(name, rows, **tags):
    if name.endswith(".npy"):
        np.save(name, rows)
        return name
    frame = pd.DataFrame(rows).add_prefix("x").assign(**tags)
    if name.endswith(".csv"):
        frame.to_csv(name, index=False)
    else:
        frame.to_parquet(name, row_group_size=37)
    return name


def assert_neighbors(distances, rows, ids=None):
    found = pd.read_parquet("out.parquet")
    m, k = rows.shape
    assert found["rank"].tolist() == list(range(1, k + 1)) * m
    assert found["neighbor"].tolist() == (rows if ids is None else ids[rows]).ravel().tolist()
    assert found["distance"].to_numpy().tobytes() == distances.tobytes()


@pytest.mark.parametrize("suffix", [".npy", ".csv", ".parquet"])
@pytest.mark.parametrize("self_search", [False, True])
def test_search_matches_brute_force(suffix, self_search, cut, tiles):
    ids = None if suffix == ".npy" else np.char.zfill(RNG.permutation(400).astype(str), 4)
    queries = TIED if self_search else TIED[:90] + 1
    search_files(
        save("a" + suffix, TIED, id=ids),
        None if self_search else save("b" + suffix, queries),
        "out.parquet",
        k=3,
        id=None if ids is None else "id",
        **SMALL,
    )
    table = cdist(queries, TIED)
    if self_search:
        np.fill_diagonal(table, np.inf)
    rows = np.argsort(table, kind="stable")[:, :3]
    assert_neighbors(np.take_along_axis(table, rows, 1), rows, ids)
    names = ids if self_search and ids is not None else np.arange(len(queries))
    assert pd.read_parquet("out.parquet")["query"].tolist() == names.repeat(3).tolist()
    assert min(len(set(side)) for side in zip(*tiles, strict=True)) > 3
    assert not Path("out.parquet.parts").exists()


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        *[(name, {}) for name in ("l2", "cosine", "inner_product", "manhattan", "canberra")],
        *[(name, {}) for name in ("seuclidean", "mahalanobis")],
        ("minkowski", {"p": 3, "w": [1, 2, 3]}),
    ],
)
def test_search_has_the_bits_of_the_library(metric, params, cut):
    files = save("a.csv", SMOOTH[20:]), save("b.npy", SMOOTH[:20]), "out.parquet"
    search_files(*files, k=5, metric=metric, metric_params=params, **SMALL)
    assert_neighbors(*fastknn.search(SMOOTH[20:], SMOOTH[:20], 5, metric, **params))


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_a_row_is_left_out_even_if_it_is_not_among_its_nearest(metric, cut):
    rows = TIED[:150]
    search_files(save("a.npy", rows), None, "out.parquet", k=2, metric=metric, **SMALL)
    values = cdist(rows, rows) if metric == "euclidean" else rows @ rows.T
    keys = (values if metric == "euclidean" else -values) + np.diag(np.full(len(rows), np.inf))
    nearest = np.argsort(keys, kind="stable")[:, :2]
    assert_neighbors(np.take_along_axis(values, nearest, 1), nearest)


def test_k_above_the_rows_of_a_block(monkeypatch):
    monkeypatch.setattr(grid, "_CELLS_PER_QUANTIZED_TILE", 1)
    search_files(save("a.npy", TIED[:50]), None, "out.parquet", k=49)
    assert_neighbors(*fastknn.search(TIED[:50], k=49))


@pytest.mark.parametrize("suffix", [".npy", ".csv", ".parquet"])
def test_strings(suffix):
    words = ["".join(RNG.choice(list("aé,😀"), RNG.integers(1, 7))) for _ in range(150)]
    options = {"k": 2, "metric": "levenshtein", "header": True, **SMALL}
    search_files(save("a" + suffix, words), None, "out.parquet", **options)
    assert_neighbors(*fastknn.search(words, k=2))


@pytest.mark.parametrize("rows", [TIED, SMOOTH, np.zeros((400, 1))], ids=["tied", "smooth", "same"])
@pytest.mark.parametrize(
    ("k", "least", "exactly_k", "leave_one_out"),
    [(1, 0, False, True), (4, 2, False, False), (4, 0, True, True), (2, 2, True, False)],
)
def test_votes_are_those_of_knn(rows, k, least, exactly_k, leave_one_out, cut):
    test, truth = (rows, LABELS) if leave_one_out else (rows[:60] + 0.5, LABELS[:60])
    summary = classify_files(
        save("a.parquet", rows, kind=LABELS),
        None if leave_one_out else save("b.csv", test, kind=truth),
        "out.parquet",
        label="kind",
        k=k,
        min_votes=least,
        exactly_k=exactly_k,
        seed=7,
        memory="40kB" if rows is TIED and not leave_one_out else "70kB",
    )
    data = (rows, LABELS) if leave_one_out else (rows, test, LABELS)
    classify = fastknn.knn_cv if leave_one_out else fastknn.knn
    labels, prob = classify(*data, k, least, True, not exactly_k, random_state=7)
    found = pd.read_parquet("out.parquet")
    assert found["label"].fillna("").tolist() == [label or "" for label in labels]
    assert found["prob"].tolist() == prob.tolist()
    assert summary == (len(test), len(test), sum(labels == truth), list(labels).count(None))


def test_k_above_the_training_rows_warns():
    with pytest.warns(UserWarning, match="k=9 exceeds the 4 rows"):
        files = save("a.csv", TIED[:5], kind=list("aaaab")), None, "out.parquet"
        assert classify_files(*files, label="kind", k=9).correct == 4


def classify(output="out.csv", **options):
    """A job with ties across blocks, so that it has every stage."""
    if not Path("a.csv").exists():
        save("a.csv", TIED, kind=LABELS)
        save("b.parquet", TIED[:40])
    options = {"k": 3, "memory": "80kB"} | options
    summary = classify_files("a.csv", "b.parquet", output, label="kind", **options)
    return summary and Path(output).read_bytes()


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_executors(kind, cut):
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(3) if kind == "threads" else ProcessPoolExecutor(1, spawn) as executor:
        assert classify(executor=executor) == classify("expected.csv")


def test_a_dask_client_is_an_executor():
    distributed = pytest.importorskip("distributed")
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=1, processes=False, **loopback) as client:
        assert classify(executor=client) == classify("expected.csv")


def test_shards_share_the_search_and_the_last_run_joins_it(cut, tiles):
    files = save("a.parquet", TIED), save("b.csv", TIED[:90]), "out.parquet"
    counts = []
    for shard in (2, 0, 1):
        assert search_files(*files, k=3, shard=(shard, 3), **SMALL) is None
        counts.append(len(tiles) - sum(counts))
    assert not Path("out.parquet").exists()
    assert 0 < max(counts) <= 2 * min(counts)
    search_files(*files, k=3, **SMALL)
    assert len(tiles) == len(set(tiles)) == sum(counts)
    assert_neighbors(*fastknn.search(TIED, TIED[:90], 3))


def test_the_last_run_does_a_missing_shard(cut):
    classify(shard=(1, 2))
    assert classify() == classify("expected.csv")


def test_a_full_disk_at_any_write_costs_one_block(cut, tiles, monkeypatch):
    expected, undisturbed = classify("expected.csv"), len(tiles)
    writes, failures = 0, 0

    def fail_now_and_then(_):
        nonlocal writes
        if (writes := writes + 1) % 4 == 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_now_and_then)
    while not Path("out.csv").exists():
        try:
            classify()
        except OSError as error:
            assert error.errno == errno.ENOSPC
            failures += 1
            assert failures < 200
    assert Path("out.csv").read_bytes() == expected
    assert failures > 5
    assert len(tiles) - 2 * undisturbed <= failures


@pytest.mark.parametrize("change", ["k", "seed", "memory", "metric", "columns", "content"])
def test_leftovers_of_another_job_are_not_used(change, caplog):
    classify(shard=(0, 1))
    options = {"k": 2, "seed": 1, "memory": "90kB", "metric": "chebyshev", "columns": ["x0"]}
    options = {change: options[change]} if change in options else {}
    if change == "content":
        relabel()
    with caplog.at_level(logging.INFO, "fastknn"):
        assert classify(**options) == classify("expected.csv", **options)
    assert "starting afresh" in caplog.text
    assert not Path("out.csv.parts").exists()


def meddle_with_tiles(monkeypatch, *actions):
    """Take one action before each of the first tiles."""
    query_batch, actions = ReferenceBlock.query_batch, list(actions)

    def meddle(block, query_rows, **options):
        if actions:
            actions.pop(0)()
        return query_batch(block, query_rows, **options)

    monkeypatch.setattr(ReferenceBlock, "query_batch", meddle)


def relabel(old="b", new="e"):
    """Change a.csv, keeping its size and modification time."""
    before = Path("a.csv").stat()
    Path("a.csv").write_text(Path("a.csv").read_text().replace(f",{old}", f",{new}"))
    os.utime("a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))


def copy_over():
    shutil.copy("a.csv", "copy.csv")
    Path("copy.csv").replace("a.csv")


HARMLESS = {
    "chmod": lambda: Path("a.csv").chmod(0o400),
    "touch": lambda: os.utime("b.parquet", (0, 0)),
    "link": lambda: Path("link.csv").hardlink_to("a.csv"),
    "copy": copy_over,
}


@pytest.fixture
def hashed_first(monkeypatch):
    monkeypatch.setattr(watch, "_HEAD_START", None)
    monkeypatch.setattr(watch, "_REST_PER_LOOK", 0)


@pytest.mark.parametrize("action", HARMLESS)
@pytest.mark.parametrize("when", ["between runs", "during a run"])
def test_the_same_bytes_cost_no_finished_work(action, when, tiles, hashed_first, monkeypatch):
    expected, undisturbed = classify("expected.csv"), len(tiles)
    if when == "during a run":
        meddle_with_tiles(monkeypatch, HARMLESS[action])
    classify(shard=(0, 2))
    if when == "between runs":
        HARMLESS[action]()
    assert classify() == expected
    assert len(tiles) == 2 * undisturbed


@pytest.mark.parametrize("undone", [False, True])
def test_an_input_that_changes_during_the_job_is_refused(undone, hashed_first, monkeypatch):
    meddle_with_tiles(monkeypatch, relabel, *[lambda: relabel("e", "b")] * undone)
    with pytest.raises(ValueError, match=r"changed while the job ran$"):
        classify()
    assert not list(Path().glob("out.csv*"))


def test_a_change_before_the_first_digest_is_not_taken_for_the_original(monkeypatch):
    changed, digest = threading.Event(), watch.Fingerprint.digest
    monkeypatch.setattr(watch.Fingerprint, "digest", lambda *a: changed.wait() and digest(*a))
    meddle_with_tiles(monkeypatch, lambda: (relabel(), changed.set()))
    with pytest.raises(ValueError, match="changed while the job ran"):
        classify()


def test_a_renamed_partition_is_a_change():
    for kind, rows in [("a", SMOOTH[:9]), ("b", SMOOTH[9:20])]:
        Path(f"in/kind={kind}").mkdir(parents=True)
        save(f"in/kind={kind}/0.parquet", rows)
    classify_files("in", "in", "out.csv", label="kind", shard=(0, 1))
    Path("in/kind=b").rename("in/kind=c")
    classify_files("in", "in", "out.csv", label="kind")
    assert pd.read_csv("out.csv")["label"].tolist() == ["a"] * 9 + ["c"] * 11


@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_only_shards_work_on_one_output_together(first, second):
    def opened(alone, k):
        return open_checkpoint(Path("out.csv"), watch.Fingerprint([Path("a.npy")], k), alone=alone)

    save("a.npy", TIED)
    with opened(first, k=1) as checkpoint:
        checkpoint.save("found", {"rows": np.arange(3)})
        with pytest.raises(OSError, match=r"another run .* out\.csv"), opened(second, k=2):
            pass
        assert checkpoint.has("found")
    with opened(False, k=1) as checkpoint, opened(False, k=1) as other:
        assert checkpoint.has("found") and other.has("found")


@pytest.mark.parametrize("options", [{}, {"k": 2}, {"shard": (0, 2)}])
def test_a_second_run_stops_and_the_first_goes_on(options, monkeypatch):
    def second_run():
        with pytest.raises(OSError, match="another run is working on"):
            classify(**options)

    expected = classify("expected.csv")
    meddle_with_tiles(monkeypatch, second_run)
    assert classify() == expected


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_the_work_is_private_but_a_new_output_is_an_ordinary_file():
    classify(shard=(0, 2))
    folders = [Path("out.csv.parts"), *Path("out.csv.parts").glob("*/")]
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700, 0o700]
    classify()
    assert Path("out.csv").stat().st_mode == Path("a.csv").stat().st_mode


@pytest.mark.parametrize("self_search", [False, True])
def test_rows_at_infinity_come_before_the_unused_slots_of_short_blocks(self_search, monkeypatch):
    monkeypatch.setattr(grid, "_CELLS_PER_TILE", 1)
    rows = np.random.default_rng(1).random((24, 3))
    rows[2:21, 1] *= -1  # Jensen-Shannon puts these at infinity
    queries = None if self_search else rows[:2]
    labels = np.arange(24) % 5
    files = save("a.parquet", rows, kind=labels), None if self_search else save("b.npy", queries)
    options = {"k": 9, "metric": "jensenshannon"}
    search_files(save("a.npy", rows), files[1], "out.parquet", **options)
    assert_neighbors(*fastknn.search(rows, queries, 9, "jensenshannon"))

    classify_files(*files, "labels.parquet", label="kind", **options)
    data = (rows, labels) if self_search else (rows, queries, labels)
    vote = fastknn.knn_cv if self_search else fastknn.knn
    expected = vote(*data, 9, prob=True, metric="jensenshannon", random_state=0)
    found = pd.read_parquet("labels.parquet")
    assert found["label"].tolist() == expected.labels.tolist()
    assert found["prob"].tolist() == expected.prob.tolist()


def test_output_never_harms_another_file():
    expected = classify()
    Path("out.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="--overwrite"):
        classify()
    assert Path("out.csv").read_text() == "mine"
    assert classify(overwrite=True) == expected

    outputs = ["./a.csv", "b.parquet", "hard.csv"]
    if os.name == "posix":  # On Windows it takes a privilege.
        Path("soft.csv").symlink_to("a.csv")
        outputs.append("soft.csv")
    Path("hard.csv").hardlink_to("a.csv")
    for output in outputs:
        with pytest.raises(ValueError, match="would overwrite"):
            classify(output, overwrite=True)
    Path("folder").mkdir()
    save("folder/a.parquet", TIED)
    with pytest.raises(ValueError, match="join the input"):
        search_files("folder", None, "folder/out.parquet")


@pytest.mark.parametrize(
    ("n", "m", "width"),
    [(20_000_000, 5_000_000, 128), (8_000_000, 20_000, 128), (10**6, 10**4, 64), (10**9, 1, 3)],
)
def test_a_long_job_is_cut_finely_and_within_memory(n, m, width):
    def rows(count):
        return MappedRows(Path(), count, width, np.dtype(np.float32), None, {}, 0, None)

    plan = grid.plan_grid(rows(n), rows(m), "euclidean", 10, memory=10**9)
    assert plan.queries.parts * plan.reference.parts >= 32
    assert max(map(len, plan.reference)) * width * 4 < 10**9 / 4
    assert sum(map(len, plan.reference)) == n
    assert plan.spans.parts == 1 or m < 10**6  # else the disk would hold many copies of the result


@pytest.mark.parametrize("most_entries", [1, 200])
def test_tallies_that_outgrow_the_memory_are_counted_in_runs(most_entries, cut, monkeypatch):
    monkeypatch.setattr(grid, "_FEWEST_ENTRIES", most_entries)
    monkeypatch.setattr(grid, "_BYTES_PER_ENTRY", 10**9)
    sizes, tallies = [], TiePass.tallies

    def spy(ties, query_block):
        for query_ids, tally in tallies(ties, query_block):
            if len(query_ids) > 1:
                sizes.append(len(tally.entries))
            yield query_ids, tally

    rows, labels = TIED[:60, :1], np.arange(60) % 40
    expected = fastknn.knn_cv(rows, labels, prob=True, random_state=0)
    monkeypatch.setattr(TiePass, "tallies", spy)
    classify_files(save("a.parquet", rows, kind=labels), None, "out.parquet", label="kind")
    found = pd.read_parquet("out.parquet")
    assert found["label"].tolist() == expected.labels.tolist()
    assert found["prob"].tolist() == expected.prob.tolist()
    assert max(sizes, default=1) <= most_entries


def test_row_names_that_pandas_saved_again_are_no_features():
    Path("a.csv").write_text(",Unnamed: 0.1,Unnamed: 0,x\n0,0,0,0\n1,1,1,7\n2,2,2,1\n")
    search_files("a.csv", output="out.parquet")
    assert_neighbors(np.array([1.0, 6.0, 1.0]), np.array([[2], [2], [0]]))


def test_nan_from_a_metric_is_located_unless_it_is_of_a_row_and_itself(monkeypatch):
    monkeypatch.setattr("fastknn._metrics.callbacks._RATIOS", ())  # Let 0/0 through as NaN.
    rows = TIED[:300] + 1
    rows[250] = 0  # Bray-Curtis divides by the sum of both rows
    search_files(save("a.npy", rows), None, "out.parquet", metric="braycurtis", **SMALL)
    assert_neighbors(*fastknn.search(rows, metric="braycurtis"))
    with pytest.raises(ValueError, match="NaN") as caught:
        search_files("a.npy", "a.npy", "nan.csv", metric="braycurtis", **SMALL)
    query, row, first_query, first_row = map(int, re.findall(r"\d+", str(caught.value)))
    assert (first_query + query, first_row + row) == (250, 250)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_that_outlives_its_job_does_not_block_the_rerun():
    job = watch.Fingerprint([Path(save("a.npy", TIED))], None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        with open_checkpoint(Path("out.csv"), job, alone=True) as checkpoint:
            executor.submit(checkpoint.save, "found", {"rows": np.arange(3)}).result()
        with open_checkpoint(Path("out.csv"), job, alone=True) as checkpoint:
            assert checkpoint.has("found")
