"""Adapters that run another program: R, and the command line against a script of a peer.

Each writes its input files first, untimed, and returns the function that builds.
"""

import compileall
import pickle
import subprocess
import sys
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


def command(library, sample, work, folder):
    """From two .npy files to a Parquet file, the start of Python included."""
    data, queries, out = (folder / name for name in ("data.npy", "queries.npy", "out.parquet"))
    np.save(data, sample.data)
    np.save(queries, sample.queries)
    if library == OURS:
        compileall.compile_dir(files(OURS), quiet=1)  # as pip has done for the peers
        options = ["-k", work.k, "--metric", work.metric, "--workers", work.workers]
        arguments = ["fastknn", "search", data, queries, "-o", out, "--overwrite", *options]
    else:
        (folder / "work.pickle").write_bytes(pickle.dumps(work))
        arguments = [__name__, library, folder]

    def read_answer():
        from pyarrow.parquet import read_table

        return read_table(out)["neighbor"].to_numpy().reshape(-1, work.k)

    def run(_):
        root = Path(__file__).parents[1]
        subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=root, check=True)
        return read_answer

    return lambda: run


def peer_script(library, folder):
    """What a user of a peer would write in place of our command, less the distances."""
    from pyarrow import parquet, table

    sample = Sample(np.load(folder / "data.npy"), np.load(folder / "queries.npy"))
    work = pickle.loads((folder / "work.pickle").read_bytes())
    rows = ADAPTERS[library](sample, work)(sample.queries).ravel()
    query, rank = np.divmod(np.arange(rows.size), work.k)
    columns = {"query": query, "rank": rank + 1, "neighbor": rows}
    parquet.write_table(table(columns), folder / "out.parquet")


if __name__ == "__main__":
    peer_script(sys.argv[1], Path(sys.argv[2]))
