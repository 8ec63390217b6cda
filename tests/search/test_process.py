"""Threads, fork, Ctrl-C and memory. Whatever could take down the process gets a new one."""

import gc
import os
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import awkward
import numpy as np
import oracle
import pytest
from harness import ALGORITHMS, each_index, run_python, true_keys

from fastknn import Index, knearest, search

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MEASURING = """
rng = np.random.default_rng(0)
def status(name):
    return 1024 * int(open("/proc/self/status").read().split(name + ":")[1].split()[0])
def megabytes_at_peak(call):
    open("/proc/self/clear_refs", "w").write("5")
    before = status("VmRSS")
    call()
    return (status("VmHWM") - before) / 1e6
"""


def measure(code):
    return [float(word) for word in run_python(MEASURING + textwrap.dedent(code)).split()]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "levenshtein"])
def test_many_threads_query_one_index(rng, metric):
    data = awkward.rows_for(rng, metric, "normal", 2000, 8)
    table = true_keys(data[:64], data, metric)
    for index in each_index(data, metric):

        def check(m, index=index):
            oracle.check_nearest(index.query(data[:m], 1 + m % 9), table[:m], 1 + m % 9)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(check, range(1, 65)))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_queries_beside_adds_see_all_of_an_addition_or_none(algorithm):
    # Each addition lies nearer to the query than all before it.
    batches = [np.full((50, 3), 200.0 - step) for step in range(120)]
    index, done = Index(batches[0], algorithm=algorithm), threading.Event()

    def watch():
        while True:
            last_look = done.is_set()
            distances, indices = index.query(np.zeros(3), 50)
            step = indices[0] // 50
            assert indices.tolist() == list(range(50 * step, 50 * step + 50))
            assert (distances == np.sqrt(3 * (200.0 - step) ** 2)).all()
            assert len(index.query_radius(np.zeros(3), np.inf).indices) % 50 == 0
            if last_look:
                return step

    with ThreadPoolExecutor(3) as pool:
        watchers = [pool.submit(watch) for _ in range(3)]
        try:
            for batch in batches[1:]:
                index.add(batch)
        finally:
            done.set()
        assert [watcher.result() for watcher in watchers] == [119] * 3


def test_adds_from_many_threads_all_land():
    index = Index([0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(index.add, np.arange(1, 2001).reshape(-1, 10)))
    assert sorted(index.data.ravel()) == list(range(2001))
    assert not index.query(np.arange(2001)).distances.any()


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean", lambda a, b: abs(a - b).sum()])
def test_no_cycle_keeps_the_rows_alive(rng, metric):
    calls = [
        lambda rows: search(rows, rows[:2], 3, metric),
        lambda rows: knearest(rows[0], rows, 3, metric, mask=rows[:, 0] < 0.5),
        lambda rows: Index(rows, metric, copy=False).query_radius(rows[:2], 0.1),
    ]
    gc.disable()
    try:
        for call in calls:
            rows = rng.random((3000, 8))
            call(rows)
            rows = weakref.ref(rows)
            assert rows() is None
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_search():
    printed = run_python("""
        import os, signal
        data = np.random.default_rng(0).random((5000, 16))
        index = fastknn.Index(data)
        before = index.query(k=3, workers=2)
        if not (child := os.fork()):
            signal.alarm(60)
            index.add(data + 9)
            os._exit(not np.array_equal(index.query(k=3, workers=2).indices[:5000], before.indices))
        print(os.waitpid(child, 0)[1])
    """)
    assert printed == "0\n"


LONG_CALLS = {
    "quantized": "index.query(many, 10)",
    "pairs": "fastknn.search(np.vstack([data, 1 - data, data[:, ::-1]]), k=5)",
    "radius": "index.query_radius(many, 0.1)",
    "tree": "fastknn.search(data[:20_000], many, algorithm='kd_tree')",
    "scan": "fastknn.search(data, many, metric='minkowski', p=0.3)",
    "strings": "fastknn.search(['ab' * 9000] * 9000, ['ba' * 9000] * 99)",
    "build": "fastknn.Index(many.reshape(-1, 2), algorithm='ball_tree', copy=False)",
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("call", LONG_CALLS)
def test_ctrl_c_stops_a_long_call_and_leaves_the_index_working(call, workers):
    """The delay is counted in CPU time, which a busy machine does not stretch."""
    cpu_seconds, n_threads, nearest = run_python(f"""
        import _thread, os, signal, time
        os.environ["OMP_NUM_THREADS"] = "{workers}"
        data = np.random.default_rng(0).random((50_000, 64), np.float32)
        index, many = fastknn.Index(data), np.tile(data[::-1] + 0.5, (10, 1))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        due = time.process_time() + 0.3
        def press_ctrl_c():
            while time.process_time() < due:
                time.sleep(0.005)
            signal.raise_signal(signal.SIGINT)
        _thread.start_new_thread(press_ctrl_c, ())
        try:
            {LONG_CALLS[call]}
        except KeyboardInterrupt:
            late = time.process_time() - due
            time.sleep(0.2)  # A thread that has finished its work takes a moment to go.
            print(late, 1 + _thread._count(), index.query(data[7])[1][0])
    """).split()
    assert float(cpu_seconds) < 0.5 * workers
    assert (n_threads, nearest) == ("1", "7")


def test_a_result_of_terabytes_is_refused_and_the_index_still_works():
    index = Index(np.arange(1e6))
    with pytest.raises(MemoryError, match="GB"):
        index.query(k=900_000)
    with pytest.raises(MemoryError, match="GB"):
        index.query_radius(None, np.inf)
    assert index.query(7.2).indices.tolist() == [7]


@linux_only
@pytest.mark.memory
@pytest.mark.parametrize("algorithm", ALGORITHMS[1:])
def test_a_failed_allocation_under_a_memory_cap_is_a_memory_error(algorithm):
    n_failures, nearest = measure(f"""
        import resource
        data = rng.random((200_000, 8))
        index, failures = fastknn.Index(data[:20_000], algorithm="{algorithm}"), 0
        calls = [
            lambda: index.query_radius(data[:1000], np.inf, workers=2),
            lambda: index.query(data[:1000], 20_000, workers=2),
            lambda: [fastknn.Index(data, algorithm="{algorithm}", copy=False) for _ in range(999)],
        ]
        for megabytes in (1, 3, 9, 27):
            for call in calls:
                resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + megabytes * 2**20, -1))
                try:
                    call()
                except MemoryError:
                    failures += 1
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(failures, index.query(data[7]).indices[0])
    """)
    assert (n_failures, nearest) == (12, 7)


@linux_only
@pytest.mark.memory
def test_a_thread_with_no_memory_to_begin_does_not_hang_the_call():
    (total,) = measure("""
        import resource, time
        from fastknn._util.threads import run_blocks
        run_blocks(abs, [1, 2], 2)
        time.sleep(0.1)  # The C library keeps that thread's stack, so the next one does start.
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize"), -1))
        print(sum(run_blocks(abs, [-1, -2], 2)))
    """)
    assert total == 3


@linux_only
@pytest.mark.memory
def test_memory_does_not_grow_over_100_000_queries():
    (growth,) = measure("""
        data, words, keep = rng.random((300, 8)), ["one", "two", "three"], np.arange(300) > 9
        algorithms = ("brute", "kd_tree", "ball_tree")
        indexes = [fastknn.Index(data, algorithm=algorithm) for algorithm in algorithms]
        text = fastknn.Index(words)
        def work(rounds):
            for _ in range(rounds):
                for index in indexes:
                    for row in data[:32]:
                        index.query(row, 3)
                    index.query_radius(data[:2], 0.5, mask=keep)
                text.query("tree")
                fastknn.search(data, data[0], algorithm="kd_tree")
        work(50)
        print(megabytes_at_peak(lambda: work(1000)))
    """)
    assert growth < 1


@linux_only
@pytest.mark.memory
def test_a_search_holds_no_distance_matrix_whatever_the_dtypes_metric_or_ties():
    peaks = measure("""
        cells = rng.integers(256, size=(4000, 32), dtype=np.uint8)
        floats, ties = cells.astype(np.float32), np.zeros((20_000, 32))
        jobs = [(cells, cells, 5), (floats, cells, 5), (floats, floats, 5, "cosine")]
        for job in [*jobs, (ties, ties[:500], 5)]:
            print(megabytes_at_peak(lambda: fastknn.search(*job, algorithm="brute", workers=2)))
    """)
    assert max(peaks) < 16  # The matrix would take 80 or more.


@linux_only
@pytest.mark.memory
def test_an_index_takes_a_byte_a_cell_and_a_few_numbers_a_row():
    (peak,) = measure("""
        data = rng.standard_normal((100_000, 256), np.float32)
        print(megabytes_at_peak(lambda: fastknn.Index(data, copy=False)))
    """)
    assert peak < 100_000 * (256 + 64) / 1e6 + 4
