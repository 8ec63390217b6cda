"""Adapters that run another program: R, and the command line against a script of a peer.

Each writes its input files first, untimed, and returns the function that builds.
"""

import compileall
import pickle
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np

from .case import OURS
from .datasets import Sample
from .libraries import ADAPTERS

R_SERVER = """
suppressMessages(library(class))
shape <- as.integer(commandArgs(TRUE))
read <- function(name, n, d) matrix(readBin(name, "double", n * d), n, d, byrow = TRUE)
train <- read("data", shape[1], shape[3]); test <- read("queries", shape[2], shape[3])
cl <- factor(read("labels", shape[1], 1)); k <- shape[4]
input <- file("stdin", "r"); cat("ready\\n")
while (length(task <- readLines(input, 1))) {
    labels <- if (task == "knn") knn(train, test, cl, k) else knn.cv(train, cl, k)
    cat(paste(labels, collapse = " "), "\\n")
}
"""


def r_class(sample, work, folder):
    """R is started and given the data once; it leaves when its input is closed."""
    for name in ("data", "queries", "labels"):
        getattr(sample, name).astype(float).tofile(folder / name)
    (folder / "server.R").write_text(R_SERVER)
    shape = [len(sample.data), *sample.queries.shape, work.k]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen(["Rscript", "server.R", *map(str, shape)], cwd=folder, **pipes)
    server.stdout.readline()

    def classify(_):
        print(work.task, file=server.stdin, flush=True)
        line = server.stdout.readline()
        return lambda: np.array(line.split(), int)

    return lambda: classify


def write_rows(path, rows, targets=None):
    from pyarrow import parquet, table

    if path.suffix == ".npy":
        return np.save(path, rows)
    columns = {f"x{j}": column for j, column in enumerate(rows.T)}
    parquet.write_table(table(columns if targets is None else columns | {"y": targets}), path)


def read_rows(path):
    from pyarrow import parquet

    return np.load(path) if path.suffix == ".npy" else np.column_stack(parquet.read_table(path))


def input_files(work, folder):
    suffix = "parquet" if work.task == "regress" else "npy"
    return folder / f"data.{suffix}", folder / f"queries.{suffix}"


def command(library, sample, work, folder):
    """From two files to a Parquet file, the start of Python included."""
    (data, queries), out = input_files(work, folder), folder / "out.parquet"
    write_rows(data, sample.data, sample.labels)
    write_rows(queries, sample.queries)
    if library == OURS:
        compileall.compile_dir(files(OURS), quiet=1)  # as pip has done for the peers
        verb = ["regress", "--target", "y"] if work.task == "regress" else ["search"]
        options = ["--radius", work.radius] if work.radius else ["-k", work.k]
        options += ["--metric", work.metric, "--workers", work.workers, "--quiet"]
        arguments = ["fastknn", *verb, data, queries, "-o", out, "--overwrite", *options]
    else:
        (folder / "work.pickle").write_bytes(pickle.dumps(work))
        arguments = [__name__, library, folder]

    def read_answer():
        from pyarrow.parquet import read_table

        lines = read_table(out)
        if work.task == "regress":
            return lines["value"].to_numpy()
        starts = np.searchsorted(lines["query"], np.arange(1, len(sample.queries)))
        return np.split(lines["neighbor"].to_numpy(), starts)

    def run(_):
        root = Path(__file__).parents[1]
        subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=root, check=True)
        return read_answer

    return lambda: run


def peer_script(library, folder):
    """What a user of a peer would write in place of our command, less the distances."""
    from pyarrow import parquet, table

    work = pickle.loads((folder / "work.pickle").read_bytes())
    data, queries = map(read_rows, input_files(work, folder))
    rows = np.ascontiguousarray(data[:, : queries.shape[1]], queries.dtype)
    work = replace(work, task="radius") if work.radius else work
    found = ADAPTERS[library](Sample(rows, queries), work)(queries)
    if work.task == "regress":
        columns = {"query": np.arange(len(found)), "value": data[found, -1].mean(axis=1)}
    elif work.radius:
        query = np.repeat(np.arange(len(found)), list(map(len, found)))
        columns = {"query": query, "neighbor": np.concatenate(found).astype(int)}
    else:
        query, rank = np.divmod(np.arange(found.size), work.k)
        columns = {"query": query, "rank": rank + 1, "neighbor": found.ravel()}
    parquet.write_table(table(columns), folder / "out.parquet")


if __name__ == "__main__":
    peer_script(sys.argv[1], Path(sys.argv[2]))
