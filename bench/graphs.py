"""Time the exact graph of all rows beside pynndescent's approximate one: python -m bench.graphs

Arguments name the cases. pynndescent is slow, so its time and recall are kept in the cache folder;
delete them there to measure it again. `normal` is against our own search for other queries.
"""

import json
import sys
from time import perf_counter

import numpy as np

import fastknn

from . import datasets

K = 14  # other rows, which is UMAP's default of 15 with the row itself
N_CHECKED = 2000  # rows on which the recall is measured


def normal(n, d):
    return np.random.default_rng(0).standard_normal((n, d), dtype=np.float32)


def million():
    """Fashion-MNIST on 50 axes, with each row drawn about 17 times and then moved by noise."""
    rows = datasets.fashion50(60_000, 1).data
    drawn = rows[np.random.default_rng(1).integers(len(rows), size=1_000_000)]
    return drawn + 0.5 * rows.std(axis=0) * normal(*drawn.shape)


CASES = {
    "fashion50": (lambda: datasets.fashion50(60_000, 1).data, "euclidean"),
    "descriptors": (lambda: datasets.descriptors(250_000, 1).data, "euclidean"),
    "minilm": (datasets.gloss_embeddings, "cosine"),
    "million": (million, "euclidean"),
}


def timed(function, *arguments, **options):
    start = perf_counter()
    result = function(*arguments, **options)
    return perf_counter() - start, result


def best_time(*arguments):
    """Of up to three searches, or of as many as take five seconds."""
    times = []
    while len(times) < 3 and sum(times) < 5:
        times.append(timed(fastknn.search, *arguments)[0])
    return min(times)


def approximate(name, rows, metric):
    """pynndescent's time, with its code already compiled, and its recall."""
    if not (path := datasets.CACHE / f"pynndescent-{name}.json").exists():
        from pynndescent import NNDescent

        def graph_of(rows):
            return NNDescent(rows, metric, n_neighbors=K + 1, n_jobs=-1).neighbor_graph[0]

        graph_of(rows[:20_000])  # Fewer rows leave some of its code uncompiled.
        seconds, found = timed(graph_of, rows)
        checked = np.linspace(0, len(rows) - 1, N_CHECKED).astype(int)
        exact = fastknn.search(rows, rows[checked], K + 1, metric).indices
        is_other = exact != checked[:, None]
        is_found = (exact[:, :, None] == found[checked, None]).any(axis=2)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([seconds, is_found[is_other].mean()]))
    return json.loads(path.read_text())


def compare(name):
    if name == "normal":
        rows, queries = np.split(normal(200_000, 128), 2)
        metric, theirs, peer = "euclidean", best_time(rows, queries, K), "other queries"
    else:
        rows, metric = CASES[name][0](), CASES[name][1]
        theirs, recall = approximate(name, rows, metric)
        peer = f"pynndescent at recall {recall:.3f}"
    ours = best_time(rows, None, K, metric)
    print(f"{name}: {ours:.2f} s; {peer}: {theirs:.2f} s; {theirs / ours:.2f}x", flush=True)


if __name__ == "__main__":
    for case in sys.argv[1:] or ["normal", *CASES]:
        compare(case)
