"""Fit the cost model's constants to this CPU. Run: python -m bench.fit_costs [--quick]

A constant is any name in the kernel that ends in _NS. The kernel has no way to change one, so a
copy of it is built with a setter. Each method is then timed on one thread, over a grid of metrics,
shapes and k. The fit minimizes the squares of log(estimated / measured), with a pull towards the
present values that settles whatever the timings leave open. A constant that enters no
estimate on the grid, such as one that only trials count in, is not fitted.

The values are only printed: copy those worth having, then check them with `--suite auto`.
FASTKNN_SIMD chooses the level.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from fastknn._data.table import Table
from fastknn._kernel import current_level, kernel
from fastknn._metrics.registry import METRICS
from fastknn._util.threads import parallel_for

from . import datasets as ds
from . import tables

ROOT = Path(__file__).parents[1]
PULL = 1  # Moving a constant by some factor costs as much as missing one timing by that factor.
HOPELESS = 10  # A method that is estimated at this many times the cheapest is not timed.
MOST_CELLS = 3e7
ROUNDS = 3

# Rows, queries and k. Few queries time mostly the build, and many mostly the search.
FULL_GRID = ([300, 2000, 15_000, 100_000, 1_000_000], [1, 32, 512], [1, 10, 100])
QUICK_GRID = ([500, 5000, 50_000], [1, 16, 256], [1, 30])
DATA = {  # For each metric: a source, the dtype, and the numbers of columns.
    "euclidean": (ds.normal, "float32", [2, 4, 8, 16, 64, 256]),
    "sqeuclidean": (ds.normal, "float64", [3, 12, 100]),
    "cosine": (ds.normal, "float32", [8, 128]),
    "inner_product": (ds.normal, "float32", [8, 128]),
    "correlation": (ds.normal, "float64", [6, 48]),
    "manhattan": (ds.normal, "float32", [4, 64]),
    "jaccard": (ds.binary, "uint8", [32, 256]),
    "hamming_packed": (ds.random_bytes, "uint8", [8, 128]),
    "levenshtein": (lambda n, m, _: ds.words(n, m), object, [1]),
}

ACCESSORS = """

def get_constants():
    return {names}

def set_constants(values):
    global {names}
    {names} = values
"""


def build_copy(folder):
    """Build the level in use, with accessors for its constants. Return the file of each."""
    shutil.copytree(ROOT / "fastknn", folder / "fastknn")
    shutil.copy(ROOT / "setup.py", folder)
    (folder / "setup.cfg").write_text("[options]\npackages = fastknn\n")
    source, files = folder / "fastknn/_kernel", {}
    for path in source.glob("isa/*.h"):  # A constant that differs between levels is a macro.
        text = re.sub(r"#define (\w+_NS) (\S+)", r"static double \1 = \2;", path.read_text())
        path.write_text(text)
    for path in sorted(source.rglob("*.pxi")):
        text = path.read_text()
        for name in re.findall(r"^(?:cdef| +const) double (\w+_NS)\b", text, re.MULTILINE):
            files[name] = str(path.relative_to(source))
        path.write_text(re.sub(r"const (double \w+_NS)\b", r"\1", text))
    with (source / "kernel.pxi").open("a") as file:
        file.write(ACCESSORS.format(names=", ".join(files) + ","))
    command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    one_level = os.environ | {"FASTKNN_LEVELS": current_level()}
    subprocess.run(command, cwd=folder, env=one_level, check=True)
    return files


class Point(NamedTuple):
    """One point of the grid."""

    metric: str
    data: np.ndarray
    row_ids: np.ndarray
    queries: np.ndarray
    k: int

    def __str__(self):
        return f"{self.metric} {self.data.shape}, {len(self.queries)} queries, k={self.k}"

    def problem(self):
        """A metric and a matrix compute their costs when they are made, so both are made anew."""
        metric, data = METRICS[self.metric].build(Table(self.data)), kernel.Matrix(self.data)
        one_thread = partial(parallel_for, workers=1)
        return kernel.Problem(metric, data, self.row_ids, len(self.queries), self.k, one_thread)

    def estimates(self, methods):
        problem = self.problem()
        costs = [method.estimate(problem, len(self.data), self.k) for method in methods]
        return [cost.total(len(self.queries)) for cost in costs]

    def measure(self, method):
        """The nanoseconds of a build and all the queries, which is what the planner compares."""
        problems, shape = [self.problem() for _ in range(ROUNDS)], (len(self.queries), self.k)
        queries, keys, found = kernel.Matrix(self.queries), np.empty(shape), np.empty(shape, "i8")

        def run():
            problem = problems.pop()  # A used one would keep its fitted quantizer.
            plan = kernel.Plan(problem.metric, problem.data, [method.build(problem, self.row_ids)])
            kernel.Search(plan, queries, self.k).fill(keys, found, 0, len(keys))

        return 1e9 * min(timeit.repeat(run, number=1, repeat=ROUNDS))

    def contenders(self):
        """The methods that the planner might choose here."""
        problem, m = self.problem(), len(self.queries)
        costs = {
            method: method.estimate(problem, len(self.data), self.k)
            for method in kernel.METHODS
            if method.algorithms
            if "auto" in method.algorithms and method.supports(problem.metric)
        }
        most = HOPELESS * min(cost.total(m) for cost in costs.values())
        return [
            method
            for method, cost in costs.items()
            if cost.total(m) < most and method.deserves_trial(problem, cost, most)
        ]


def points(row_counts, query_counts, ks):
    for metric, (source, dtype, column_counts) in DATA.items():
        for n, d in product(row_counts, column_counts):
            if n * d <= MOST_CELLS:
                sample = source(n, max(query_counts), d)
                data, queries = np.array(sample.data, dtype), np.array(sample.queries, dtype)
                row_ids = np.arange(len(data), dtype=np.int32)
                for m, k in product(query_counts, ks):
                    yield Point(metric, data, row_ids, queries[:m], k)


def fit(files, grid):
    """Time the methods, fit the constants and print them. This needs the copy's kernel."""
    methods = [(point, point.contenders()) for point in points(*grid)]
    timed = [(point, method) for point, some in methods for method in some]
    measured = np.array([point.measure(method) for point, method in timed])
    present = np.array(kernel.get_constants())

    def errors(log_factors):
        kernel.set_constants(present * np.exp(log_factors))
        estimated = [cost for point, some in methods for cost in point.estimates(some)]
        return np.log(estimated / measured)

    start = np.zeros(len(present))
    result = least_squares(lambda x: np.concatenate([errors(x), PULL * x]), start, ftol=1e-3)
    has_effect = result.jac[: len(timed)].any(axis=0)
    fitted = [
        f"{float(f'{value:.2g}'):g}" if is_used else "not fitted"
        for value, is_used in zip(present * np.exp(result.x), has_effect, strict=True)
    ]
    records = [
        {"File": file, "Constant": name, "Present": f"{old:g}", "Fitted": new}
        for (name, file), old, new in zip(files.items(), present, fitted, strict=True)
    ]
    print(tables.markdown(records), f"\n\n{len(timed)} timings. The estimates are off by:")
    for when, log_factors in [("Before", start), ("After", result.x)]:
        factors = np.exp(abs(errors(log_factors)))
        point, method = timed[factors.argmax()]
        print(f"{when}: median {np.median(factors):.2f}x, worst {factors.max():.1f}x", end=" ")
        print(f"({method} on {point})")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="time a small grid")
    grid = QUICK_GRID if parser.parse_args().quick else FULL_GRID
    with tempfile.TemporaryDirectory() as folder:
        files = build_copy(Path(folder))
        sys.path.insert(0, folder)  # A spawned process takes this path, and so imports the copy.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(fit, files, grid).result()


if __name__ == "__main__":
    main()
