"""Many small cases: `auto` against each forced method, and every interface against the peers."""

import os
from itertools import count, cycle

import numpy as np
from scipy.stats import chi2

from fastknn._kernel import kernel

from . import datasets as ds
from . import other_rows
from .case import CORES, OURS, case
from .libraries import FAISS_METRICS

SECONDS = 0.05
TABLES = {  # real data: rows that are left beside 2,000 queries, and columns
    ds.shuttle: (56_000, 9),
    ds.letters: (18_000, 16),
    ds.movies: (56_000, 21),
    ds.satellite: (4_400, 36),
}

AUTO_SHAPES = {
    100: [2, 64],
    1000: [4, 16, 1024],
    10_000: [2, 8, 16, 256, 1024],
    100_000: [4, 8, 12, 16, 32, 128],
    1_000_000: [2, 8, 16],
}


def auto_case(source, n, d, k):
    m = int(np.clip(2e9 / (n * max(d, 8)), 200, 2000))
    shape = (n, m, d) if source in (ds.normal, ds.clustered, ds.discrete) else (n, m)
    metric = kernel.Euclidean(d)
    methods = [each for each in kernel.METHODS if each.algorithms and each.supports(metric)]
    peers = [f"{OURS}:{method.name}" for method in methods]
    name = f"auto-{source.__name__}-{n}x{d}-k{k}"
    return case(name, source, shape, peers, 1 / 1.3, k=k, dtype="float64", seconds=SECONDS)


def auto_cases():
    shapes = [(n, d) for n, columns in AUTO_SHAPES.items() for d in columns]
    for turn, source in enumerate([ds.normal, ds.clustered, ds.discrete]):
        for position, (n, d) in enumerate(shapes):  # Every shape meets every k, on some data.
            yield auto_case(source, n, d, (1, 10, 100)[(turn + position) % 3])
    for source, shape in (TABLES | {ds.fashion: (20_000, 784)}).items():
        yield from (auto_case(source, *shape, k) for k in (1, 10, 100))


# What a cell of each metric costs its slowest peer, in cells of a Euclidean scan.
METRIC_COSTS = {
    "euclidean": 1,
    "sqeuclidean": 1,
    "cosine": 1,
    "correlation": 1,
    "inner_product": 1,
    "manhattan": 4,
    "chebyshev": 10,
    "minkowski": 600,
    "seuclidean": 60,
    "mahalanobis": 1000,
    "haversine": 3,
    "hamming": 60,
    "jaccard": 100,
    "hamming_packed": 1,
    "levenshtein": 40,
}
BUDGET = 8e9  # such cells in one case: about a tenth of a second
TASKS = ["query", "search", "knn", "query", "classifier", "knn_cv", "search", "knearest"]
TREE_COLUMNS = 24  # No peer's tree has a chance beyond this.


def peers_for(metric, task, d, dtype):
    if metric == "levenshtein":
        return ["rapidfuzz"]
    if metric not in (*FAISS_METRICS, "hamming_packed"):
        return ["scikit-learn"]
    peers = ["faiss", "faiss-default"]
    if d <= TREE_COLUMNS and metric in ("euclidean", "manhattan", "chebyshev", "minkowski"):
        peers.append("scipy")
    if dtype != "uint8" and metric == "euclidean":
        peers += ["intelex", "scikit-learn"] + ["flannrust", "pykdtree"] * (d <= TREE_COLUMNS)
    return peers


def log_uniform(rng, low, high):
    """A number of two digits, as likely in one decade as in another."""
    return int(float(f"{np.exp(rng.uniform(np.log(low), np.log(max(low, high)))):.2g}"))


def draw_data(rng, metric, dtype):
    """A source, its most rows, its columns, and whether it wants to be told the columns."""
    d = log_uniform(rng, 2, 32 if metric == "mahalanobis" else 1024)
    match metric:
        case "levenshtein":
            return ds.words, 340_000, 10, False
        case "haversine":
            return ds.cities, 130_000, 2, False
        case "hamming_packed":
            return ds.random_bytes, 10**6, rng.choice([8, 16, 32, 64, 128]).item(), True
        case "hamming" | "jaccard":
            return ds.binary, 10**6, d + 16, True
    if dtype == "uint8":
        return ds.discrete, 10**6, d + 8, True
    if metric in ("euclidean", "manhattan") and rng.random() < 0.3:
        source = rng.choice(list(TABLES))
        return source, *TABLES[source], False
    return rng.choice([ds.normal, ds.clustered]), 10**6, d + 2 * (metric == "correlation"), True


def name_of(*parts):
    return "-".join(filter(None, parts))


def wide_case(rng, number, metric, task):
    dtype = rng.choice(["float32", "float64", "uint8"], p=[0.45, 0.4, 0.15]).item()
    source, most_rows, d, generated = draw_data(rng, metric, dtype)
    if metric in ("levenshtein", "haversine", "hamming", "jaccard", "hamming_packed"):
        dtype = None
    pairs = BUDGET / METRIC_COSTS[metric] / max(d, 32)
    n = log_uniform(rng, 100, min(most_rows, 3e7 / d, pairs**0.5 if task == "knn_cv" else pairs))
    m = log_uniform(rng, 1, min(pairs / n, 100_000 if generated else 2000))
    m = 1 if task in ("knearest", "knn_cv") else m
    k = log_uniform(rng, 1, min(1000, n // 4, 1e6 / (n if task == "knn_cv" else m)))
    params = {
        "minkowski": {"p": 3},
        "seuclidean": {"V": np.linspace(1, 2, d)},
        "mahalanobis": {"VI": np.eye(d) + 0.5},
    }.get(metric, {})
    workers = rng.choice([1, CORES]).item()
    if task == "classifier" and metric in ("inner_product", "hamming_packed"):
        task = "knn"
    name = name_of(number, task, metric, source.__name__, dtype, f"k{k}-t{workers}")
    work = {"task": task, "k": k, "metric": metric, "params": params, "workers": workers}
    shape, peers = (n, m, d) if generated else (n, m), peers_for(metric, task, d, dtype)
    judged = "query" if task == "query" else "total"
    return case(name, source, shape, peers, 1, dtype=dtype, judged=judged, seconds=SECONDS, **work)


# A source, its most rows, its metric, its peer, and the pairs that take the peer about 0.1 s.
OTHER_ROWS = [
    (other_rows.tf_idf, 100_000, "cosine", "sparse_dot_topn", 4e8),
    (other_rows.tf_idf, 100_000, "manhattan", "scikit-learn", 4e6),
    (other_rows.names, 100_000, "trigram", "sparse_dot_topn:tf-idf", 4e8),
    (other_rows.places, 130_000, "geo", "scikit-learn:radians", 1e8),
    (other_rows.mixed, 100_000, "gower", "gower", 2e5),
    (other_rows.gappy, 100_000, "nan_euclidean", "scikit-learn", 5e6),
    (other_rows.signed_bytes, 300_000, "euclidean", "faiss", 5e7),
    (ds.clustered, 300_000, "cosine", "faiss", 5e7),  # as float16
]


def other_rows_case(rng, number, source, most_rows, metric, peer, pairs):
    n = log_uniform(rng, 100, min(most_rows, pairs / 10))
    shape = n, log_uniform(rng, 1, min(pairs / n, 10_000))
    if metric == "nan_euclidean" or peer == "faiss":
        shape += (log_uniform(rng, 8, min(768, 3e7 / n) if peer == "faiss" else 100),)
    k, workers = log_uniform(rng, 1, min(100, n // 4)), rng.choice([1, CORES]).item()
    task = rng.choice(["query", "search"]).item()
    dtype = "float16" if source is ds.clustered else None
    name = name_of(number, task, metric, source.__name__, dtype, f"k{k}-t{workers}")
    peers = [peer, "faiss-default"] if peer == "faiss" else [peer]
    work = {"task": task, "k": k, "metric": metric, "workers": workers}
    return case(name, source, shape, peers, 1, dtype=dtype, seconds=SECONDS, **work)


def radius_for(n_found, n, d):
    """Within it, a normal query has about so many of n normal rows."""
    return float(np.sqrt(2 * chi2.ppf(n_found / n, d)))


def filter_case(rng, number, kind):
    d = log_uniform(rng, 2, 256)
    n = log_uniform(rng, 1000, min(10**6, 3e7 / d))
    m = log_uniform(rng, 1, min(BUDGET / max(d, 32) / n, 20_000))
    k, workers = log_uniform(rng, 1, 30), rng.choice([1, CORES]).item()
    work = {
        "mask": {"keep_every": log_uniform(rng, 2, 30)},
        "exclude": {"n_excluded": log_uniform(rng, 1, 200)},
        "same_group": {"n_groups": log_uniform(rng, 2, min(1000, n / 100))},
        "radius": {"task": "radius", "radius": radius_for(k, n, d)},
        "count": {"task": "count", "radius": radius_for(10 * k, n, d)},
    }[kind]
    peers = ["faiss", "faiss-default"]
    if d <= TREE_COLUMNS and kind != "mask":
        peers += ["scipy"] if "radius" in work else ["scipy", "flannrust"]
    name, work = name_of(number, kind, f"k{k}-t{workers}"), {"k": k, "workers": workers, **work}
    return case(name, ds.normal, (n, m, d), peers, 1, dtype="float32", seconds=SECONDS, **work)


def command_case(rng, number, kind):
    d = log_uniform(rng, 2, 128)
    n, k = log_uniform(rng, 2000, 500_000), log_uniform(rng, 1, 30)
    m = log_uniform(rng, 200, 100_000 if d < 8 else min(100_000, 10 * BUDGET / max(d, 32) / n))
    work = {
        "search": {"task": "command"},
        "radius": {"task": "command", "radius": radius_for(k, n, d)},
        "regress": {"task": "regress"},
    }[kind]
    peer = "faiss" if d >= 8 else "scipy" if kind == "radius" else "flannrust"
    name = name_of(number, "command", kind, f"k{k}")
    return case(name, ds.normal, (n, m, d), [peer], 1, dtype="float32", k=k, **work)


def wide_cases(seed):
    rng = np.random.default_rng(seed)
    metrics = ["euclidean"] * 56 + [metric for metric in list(METRIC_COSTS)[1:] for _ in range(5)]
    numbers = (f"s{seed}.{number}" for number in count())
    for metric, task in zip(metrics, cycle(TASKS)):
        yield wide_case(rng, next(numbers), metric, task)
    for rows in 4 * OTHER_ROWS:
        yield other_rows_case(rng, next(numbers), *rows)
    for kind in 4 * ["mask", "exclude", "same_group", "radius", "count"]:
        yield filter_case(rng, next(numbers), kind)
    for kind in 2 * ["search", "radius", "regress"]:
        yield command_case(rng, next(numbers), kind)

    # The corners that a random draw seldom reaches.
    for n, m, d in [(10**6, 1, 24), (10**6, 100_000, 2), (100, 100_000, 40), (300, 100_000, 5)]:
        peers = ["flannrust", "pykdtree"] if d == 2 else peers_for("euclidean", "query", d, None)
        for task in ("query", "search"):
            options = {"task": task, "k": 3, "dtype": "float32", "seconds": SECONDS}
            yield case(f"{task}-{n}x{d}-{m}", ds.clustered, (n, m, d), peers, 1, **options)
    for source, task, shape in [
        (ds.letters, "knn", (18_000, 2000)),
        (ds.shuttle, "knn", (56_000, 1000)),
        (ds.satellite, "knn_cv", (3000, 1)),
        (ds.digits, "knn", (100, 50)),
    ]:
        name = f"r-{task}-{source.__name__}"
        yield case(name, source, shape, ["r-class"], 1, task=task, k=5, seconds=SECONDS)


AUTO = list(auto_cases())
WIDE = list(wide_cases(int(os.environ.get("FASTKNN_BENCH_SEED", 7))))
