"""Time filters, counts, removals and the tree classes: python -m bench.filters [names]

Each line gives our time, the time that it is held against, their ratio and its target.
"""

import sys
from functools import partial
from time import perf_counter

import numpy as np
import sklearn.neighbors
from scipy.spatial import KDTree

import fastknn
import fastknn.neighbors

from .case import CORES
from .datasets import city_degrees

K = 10


def best_time(function, seconds=0.5):
    times = []
    while sum(times) < seconds:
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return min(times)


def dense(rng, n, m, d):
    rows = rng.standard_normal((n + m, d), dtype=np.float32)
    return fastknn.Index(rows[:n]), rows[n:]


def exclude(rng):
    for n, m, d in [(200_000, 2000, 128), (20_000, 2000, 32), (1_000_000, 50_000, 3)]:
        index, queries = dense(rng, n, m, d)
        plain = partial(index.query, queries, K)
        lists = {"random": rng.integers(n, size=(m, 50)), "nearest": index.query(queries, 50)[1]}
        for name, rows in lists.items():
            ours = partial(plain, exclude=list(rows))
            yield f"50 {name} excluded, {n:,} x {d}", ours, "no filter", plain, 1 / 1.3


def same_group(rng):
    for n, m, d in [(200_000, 10_000, 128), (1_000_000, 5000, 64), (100_000, 10_000, 32)]:
        index, queries = dense(rng, n, m, d)
        plain = partial(index.query, queries, K)
        groups = {"groups": rng.permutation(n) % 1000, "query_groups": rng.integers(1000, size=m)}
        ours = partial(plain, same_group=True, **groups)
        yield f"1,000 groups, {n:,} x {d}", ours, "no filter", plain, 10


def count(rng):
    data = rng.random((1_000_000, 3))
    index, tree = fastknn.Index(data), KDTree(data)
    for m, n_within in [(100_000, 10), (10_000, 1000), (300, 100_000)]:
        queries, radius = rng.random((m, 3)), (n_within / len(data) * 3 / 4 / np.pi) ** (1 / 3)
        theirs = partial(tree.query_ball_point, queries, radius, return_length=True, workers=CORES)
        ours = partial(index.count_radius, queries, radius)
        yield f"count about {n_within:,}, 1,000,000 x 3", ours, "SciPy", theirs, 2


def remove(rng):
    index, queries = dense(rng, 200_000, 2000, 128)
    rows = rng.permutation(len(index))
    index.remove(rows[:40_000])
    rest = fastknn.Index(index.data[rows[40_000:]])
    ours, theirs = (partial(each.query, queries, K) for each in (index, rest))
    yield "a fifth removed, 200,000 x 128", ours, "an index of the rest", theirs, None


def trees(rng):
    towns = rng.permutation(np.radians(city_degrees()))
    places = np.column_stack([np.arcsin(rng.uniform(-1, 1, 120_000)), rng.uniform(-3, 3, 120_000)])
    cases = [
        ("BallTree", "haversine", towns[20_000:], towns[:20_000], 50),
        ("BallTree", "haversine", places[:100_000], places[100_000:], None),
        ("KDTree", "euclidean", rng.random((500_000, 3)), rng.random((100_000, 3)), 10),
    ]

    def build_and_query(package, name, metric, data, queries):
        return getattr(package, name)(data, metric=metric).query(queries, K)

    for *case, target in cases:
        ours = partial(build_and_query, fastknn.neighbors, *case)
        theirs = partial(build_and_query, sklearn.neighbors, *case)
        yield f"{case[0]}, {case[1]}, {len(case[2]):,} rows", ours, "scikit-learn", theirs, target


def main(names):
    for cases in (exclude, same_group, count, remove, trees):
        if names and cases.__name__ not in names:
            continue
        for name, ours, other, theirs, target in cases(np.random.default_rng(0)):
            our_time, their_time = best_time(ours), best_time(theirs)
            print(
                f"{name:42}{our_time * 1e3:8.1f} ms   {other:22}{their_time * 1e3:8.1f} ms"
                f"{their_time / our_time:8.2f}x" + (f"   target {target:.2f}x" if target else "")
            )


if __name__ == "__main__":
    main(sys.argv[1:])
