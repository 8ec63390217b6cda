"""The imputer against scikit-learn's, and Gower's distance against the `gower` package and R's.

    python -m bench.tables_with_gaps                  # every job
    python -m bench.tables_with_gaps imputer          # some of them

Each time is of a whole job, from the user's table to its result, and the answers are compared.
"""

import argparse
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fastknn

from .datasets import customers

K = 5
# R's `daisy` measures every pair of a table. Its clock starts once the table has been read.
DAISY = f"""
rows <- read.csv("rows.csv", na.strings = "", stringsAsFactors = TRUE)
seconds <- system.time({{
    pairs <- as.matrix(cluster::daisy(rows, "gower"))
    diag(pairs) <- Inf
    nearest <- apply(pairs, 2, function(row) sort(sort(row, partial = {K})[1:{K}]))
}})[["elapsed"]]
writeBin(c(seconds, nearest), "found")
"""


def timed(job: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The shortest time in seconds, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def report(job: str, ours: float, theirs: float, note: str) -> None:
    print(
        f"{job}: {ours * 1e3:,.1f} ms against {theirs * 1e3:,.0f} ms, {theirs / ours:.0f}x; {note}"
    )


def impute(n_rows: int, n_columns: int, share: float) -> None:
    from sklearn.impute import KNNImputer as Theirs

    from fastknn.impute import KNNImputer

    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n_rows, 8)) @ rng.normal(size=(8, n_columns))
    rows += rng.normal(size=rows.shape)
    rows[rng.random(rows.shape) < share] = np.nan
    ours, filled = timed(lambda: KNNImputer().fit_transform(rows), 3)
    theirs, expected = timed(lambda: Theirs().fit_transform(rows), 1)
    tracemalloc.start()
    KNNImputer().fit_transform(rows)
    peak = tracemalloc.get_traced_memory()[1] - filled.nbytes
    tracemalloc.stop()
    note = f"{np.sum(~np.isclose(filled, expected))} cells differ; {peak / 1e6:.0f} MB of arrays"
    report(f"imputer, {n_rows:,} x {n_columns}, {share:.0%} missing", ours, theirs, note)


def gower(n_rows: int, n_queries: int, share: float, is_coded: bool) -> None:
    """The package is fastest on floats, so `is_coded` codes its text before the clock starts."""
    from gower import gower_matrix

    frame, is_text = customers(n_rows, share), np.arange(12) >= 6
    ours, found = timed(lambda: fastknn.search(frame, frame[:n_queries], K, "gower"), 3)
    codes = frame.loc[:, is_text].apply(lambda column: pd.factorize(column)[0])
    rows = np.hstack([frame.loc[:, ~is_text], codes]) if is_coded else frame

    def peer() -> Any:
        matrix = gower_matrix(rows[:n_queries], rows, cat_features=is_text)
        return np.sort(np.partition(matrix, K)[:, :K])

    theirs, expected = timed(peer, 1)
    # It gives NaN for a missing number, and takes missing text for a value.
    note = "answers not comparable" if share else f"off by {abs(found[0] - expected).max():.0e}"
    form = "coded array" if is_coded else "frame"
    job = f"gower, {n_queries:,} of {n_rows:,} rows, {share:.0%} missing, peer on a {form}"
    report(job, ours, theirs, note)


def daisy(n_rows: int, share: float) -> None:
    """Each row's nearest others. Unlike the package, `daisy` leaves out the gaps as we do."""
    frame = customers(n_rows, share)
    ours, found = timed(lambda: fastknn.search(frame, None, K, "gower"), 3)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(Path(folder, "rows.csv"), index=False)
        subprocess.run(["Rscript", "-"], input=DAISY, text=True, cwd=folder, check=True)
        theirs, *expected = np.fromfile(Path(folder, "found"))
    note = f"off by {abs(found[0].ravel() - expected).max():.0e}"
    report(f"gower, all of {n_rows:,} rows, {share:.0%} missing, R's daisy", ours, theirs, note)


JOBS = {
    "imputer": partial(impute, 15_000, 21, 0.1),
    "imputer-small": partial(impute, 500, 8, 0.1),
    "imputer-wide": partial(impute, 4_000, 200, 0.3),
    "gower": partial(gower, 100_000, 1000, 0, is_coded=True),
    "gower-gaps": partial(gower, 100_000, 1000, 0.1, is_coded=True),
    "gower-few": partial(gower, 100_000, 200, 0, is_coded=True),
    "gower-few-gaps": partial(gower, 100_000, 200, 0.1, is_coded=True),
    "gower-daisy": partial(daisy, 10_000, 0.1),
    "gower-frame": partial(gower, 100_000, 50, 0, is_coded=False),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    for name in parser.parse_args().jobs or JOBS:
        JOBS[name]()
