"""State that threads share. These tests are sharpest with no GIL, as in .ci/free-threaded."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from harness import ALGORITHMS, run_python, true_keys

from fastknn import Index
from fastknn._util.threads import run_blocks


def test_each_block_runs_once():
    ran, blocks = [], range(600_000)
    run_blocks(ran.append, blocks, 4)
    assert sorted(ran) == list(blocks)


def test_ctrl_c_while_the_caller_waits_for_the_last_block():
    printed = run_python("""
        import signal, threading, time
        from fastknn._util.threads import run_blocks
        signal.signal(signal.SIGINT, signal.default_int_handler)
        caller, both_began = threading.get_ident(), threading.Barrier(2)
        def block(_):
            both_began.wait()
            if threading.get_ident() != caller:
                time.sleep(0.1)
                signal.raise_signal(signal.SIGINT)
        try:
            run_blocks(block, [0, 1], 2)
        except KeyboardInterrupt:
            print("stopped")
    """)
    assert printed.split() == ["stopped"]


def test_threads_query_an_estimator_while_its_plan_is_made_and_replaced(rng):
    pytest.importorskip("sklearn")
    from fastknn.neighbors import NearestNeighbors

    data, queries = rng.random((1500, 6)), rng.random((128, 6))
    table, model = true_keys(queries, data), NearestNeighbors().fit(data)

    def check(m):
        oracle.check_nearest(model.kneighbors(queries[:m], 3), table[:m], 3)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(1, 129)))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_queries_beside_removals_and_adds_see_all_of_each_or_none(algorithm):
    # Each step adds 20 rows at the far end of a line, and then removes the nearest 20.
    index, done = Index(np.arange(200.0), algorithm=algorithm), threading.Event()

    def watch():
        while True:
            last_look = done.is_set()
            distances, rows = index.query_radius([-1.0], np.inf)[0]
            assert rows[0] % 20 == 0 and len(rows) in (200, 220)
            assert rows.tolist() == list(range(rows[0], rows[0] + len(rows)))
            assert (distances == rows + 1).all()
            if last_look:
                return rows[0]

    with ThreadPoolExecutor(3) as pool:
        watchers = [pool.submit(watch) for _ in range(3)]
        try:
            for first in range(0, 1000, 20):
                index.add(np.arange(20.0) + first + 200)
                index.remove(np.arange(20) + first)
        finally:
            done.set()
        assert [watcher.result() for watcher in watchers] == [1000] * 3
