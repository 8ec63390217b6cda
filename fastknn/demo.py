"""`fastknn demo`: a small classification, and a large search timed and checked on this machine."""

from __future__ import annotations

from importlib.resources import files
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

import fastknn

if TYPE_CHECKING:
    from numpy.typing import NDArray

N_ROWS, N_COLUMNS, N_QUERIES, K = 100_000, 128, 4_000, 10
N_CHECKED = 10


def run() -> None:
    """Print the demo. Raise RuntimeError if the search disagrees with plain NumPy."""
    classify_iris()
    print()
    time_search()
    print()
    fastknn.show_config()


def load_iris() -> tuple[NDArray[np.float64], NDArray[np.str_]]:
    """Return the four measurements and the species of 150 flowers."""
    lines = files("fastknn").joinpath("iris.csv").read_text(encoding="utf-8").splitlines()
    table = np.array([line.split(",") for line in lines if not line.startswith("#")])
    return table[:, :4].astype(np.float64), table[:, 4]


def classify_iris() -> None:
    flowers, species = load_iris()
    trains = np.arange(len(flowers)) % 50 < 25
    truth = species[~trains]
    labels, prob = fastknn.knn(
        flowers[trains], flowers[~trains], species[trains], k=3, prob=True, random_state=0
    )
    names = np.unique(species)
    print(
        "Iris flowers (Anderson 1935, Fisher 1936): 25 of each species classify the other 25, k=3"
    )
    print(f"  {'true / predicted':<18}" + "".join(f"{name:>12}" for name in names))
    for name in names:
        counts = (labels[truth == name, None] == names).sum(axis=0)
        print(f"  {name:<18}" + "".join(f"{count:>12}" for count in counts))
    print(f"  {np.sum(labels == truth)} of {len(truth)} right, {np.sum(prob == 1)} votes unanimous")


def time_search() -> None:
    print(f"The {K} nearest of {N_ROWS:,} rows of {N_COLUMNS} columns, for {N_QUERIES:,} queries")
    rng = np.random.default_rng(0)
    data = rng.standard_normal((N_ROWS, N_COLUMNS), dtype=np.float32)
    queries = rng.standard_normal((N_QUERIES, N_COLUMNS), dtype=np.float32)

    start = perf_counter()
    index = fastknn.Index(data, copy=False)
    built = perf_counter()
    distances, indices = index.query(queries, K)
    seconds = perf_counter() - built
    print(f"  build  {(built - start) * 1e3:6.0f} ms  ({index.method})")
    print(f"  search {seconds * 1e3:6.0f} ms  ({N_QUERIES / seconds:,.0f} queries a second)")

    sample = rng.choice(N_QUERIES, N_CHECKED, replace=False)
    check(data, queries[sample], fastknn.Neighbors(distances[sample], indices[sample]))
    # The kernel reads each type of cell with instructions of its own, which a compiler can spoil.
    for dtype in (np.uint8, np.float32, np.float64):
        rows = rng.uniform(0, 256, (1000, 21)).astype(dtype)
        check(rows, rows[:N_CHECKED], fastknn.search(rows, rows[:N_CHECKED], K))
    print("  sampled queries agree with plain NumPy, on uint8, float32 and float64")


def check(
    data: NDArray[np.generic], queries: NDArray[np.generic], found: fastknn.Neighbors
) -> None:
    for query, distances, indices in zip(queries, *found, strict=True):
        differences = data.astype(np.float64) - query.astype(np.float64)
        plain = np.sqrt(np.einsum("ij,ij->i", differences, differences))
        nearest = np.argsort(plain, kind="stable")[:K]
        same_distances = np.allclose(distances, plain[nearest], rtol=1e-12, atol=0)
        if not (same_distances and np.array_equal(indices, nearest)):
            raise RuntimeError(
                f"a search of {data.dtype} rows disagrees with plain NumPy: please report this"
            )
