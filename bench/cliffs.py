"""Inputs that defeat a plan made for typical data. Run: python -m bench.cliffs [NAME...]

Each is timed beside its peer. With --tenfold, each is also timed on a tenth of the rows and on a
tenth of the queries.
"""

import argparse
import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy.spatial import cKDTree

import fastknn

from . import tables
from .case import CORES, Work
from .datasets import Sample
from .libraries import faiss_tuned
from .worker import environment

K = 10
ROUNDS = 3


class Job(NamedTuple):
    """Each side builds what is not timed, and returns the call that is."""

    ours: Callable
    peer: Callable


def faiss_on(data, queries, metric, task):
    work = Work(task=task, metric=metric, k=K)
    return partial(faiss_tuned(Sample(data, queries), work), queries)


def in_one_call(data, queries, metric="euclidean"):
    ours = partial(fastknn.search, data, queries, K, metric)
    return Job(lambda: ours, partial(faiss_on, data, queries, metric, "search"))


def on_an_index(data, queries, metric="euclidean"):
    return Job(
        lambda: partial(fastknn.Index(data, metric).query, queries, K),
        partial(faiss_on, data, queries, metric, "query"),
    )


def scipy_search(data, queries):
    return cKDTree(data, balanced_tree=False).query(queries, K, workers=CORES)


def region_mask(rng, n, m):
    data, queries = rng.random((n, 2)), rng.random((m, 2))
    mask = data[:, 0] > 0.5
    return Job(
        lambda: partial(fastknn.Index(data).query, queries, K, mask=mask),
        lambda: lambda: scipy_search(data[mask], queries),
    )


def region_groups(rng, n, _, side=3):
    data = rng.random((n, 2))
    groups = (data * side).astype(int) @ [side, 1]
    return Job(
        lambda: partial(fastknn.search, data, k=K, groups=groups),
        lambda: (
            lambda: [scipy_search(data[groups != g], data[groups == g]) for g in range(side**2)]
        ),
    )


def zeros(metric, rng, n, m):
    data = rng.standard_normal((n, 128), np.float32)
    data[rng.random(n) < 0.3] = 0
    return in_one_call(data, rng.standard_normal((m, 128), np.float32), metric)


def counts(d, mean, rng, n, m):
    rows = rng.poisson(mean, (n + m, d)).astype(np.float32)
    return in_one_call(rows[:n], rows[n:], "cosine")


def low_rank(rng, n, rank, d=128):
    rows = rng.standard_normal((n, rank), np.float32) @ rng.standard_normal((rank, d), np.float32)
    return rows / np.float32(rank**0.5)


def unlike(rank, rng, n, m):
    return on_an_index(low_rank(rng, n, rank), rng.standard_normal((m, 128), np.float32))


def sentinel(rank, rng, n, m):
    rows = low_rank(rng, n + m, rank)
    rows[n + np.arange(m), rng.integers(128, size=m)] = -9999
    return on_an_index(rows[:n], rows[n:])


def wide(timed, rng, n, m):
    rows = rng.random((n + m, 150_528), np.float32)
    return timed(rows[:n], rows[n:])


CLIFFS = {  # The job, and its rows and queries.
    "region-mask": (region_mask, 1_000_000, 10_000),
    "region-groups": (region_groups, 100_000, 100_000),
    "zeros": (partial(zeros, "euclidean"), 100_000, 2000),
    "zeros-cosine": (partial(zeros, "cosine"), 100_000, 2000),
    "counts-16": (partial(counts, 16, 0.1), 100_000, 2000),
    "counts-128": (partial(counts, 128, 0.01), 100_000, 2000),
    "unlike-rank-4": (partial(unlike, 4), 100_000, 2000),
    "unlike-rank-16": (partial(unlike, 16), 100_000, 2000),
    "sentinel-rank-4": (partial(sentinel, 4), 100_000, 2000),
    "sentinel-rank-16": (partial(sentinel, 16), 100_000, 2000),
    "wide-call": (partial(wide, in_one_call), 1000, 200),
    "wide-query": (partial(wide, on_an_index), 1000, 200),
}

FIRST_BUILD = """
import time, numpy as np, {module}
data = np.random.default_rng(0).standard_normal((100_000, 128), np.float32)
start = time.perf_counter()
{build}
print(1000 * (time.perf_counter() - start))
"""
BUILDS = {"fastknn": "index = fastknn.Index(data)", "faiss": "faiss.IndexFlatL2(128).add(data)"}


def milliseconds(side):
    """A new index for each round, so that none gains from a plan that the last one found."""
    return 1000 * min(timeit.timeit(side(), number=1) for _ in range(ROUNDS))


def first_build(module):
    command = [sys.executable, "-c", FIRST_BUILD.format(module=module, build=BUILDS[module])]
    return np.median([float(subprocess.check_output(command)) for _ in range(ROUNDS)])


def record(name, tenfold):
    growth = {f"Against a tenth of the {what}": "" for what in ("rows", "queries")}
    if name == "first-build":
        n, m, (ours, peer) = 100_000, 0, map(first_build, BUILDS)
    else:
        make, n, m = CLIFFS[name]
        ours, peer = map(milliseconds, make(np.random.default_rng(0), n, m))
        for what, shape in {"rows": (n // 10, m), "queries": (n, m // 10)}.items():
            if tenfold:
                tenth = milliseconds(make(np.random.default_rng(0), *shape).ours)
                growth[f"Against a tenth of the {what}"] = f"{ours / tenth:.1f}x"
    times = {"fastknn, ms": f"{ours:.1f}", "Peer": f"{peer:.1f}", "Ratio": f"{peer / ours:.2f}x"}
    return {"Case": name, "Rows, queries": f"{n:,}, {m:,}", **times, **growth}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[*CLIFFS, "first-build"])
    parser.add_argument("--tenfold", action="store_true")
    options = parser.parse_args()
    with mock.patch.dict(os.environ, environment("faiss", None, CORES)):
        import_module("faiss")
    print(tables.markdown([record(name, options.tenfold) for name in options.names]))


if __name__ == "__main__":
    main()
