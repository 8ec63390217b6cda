"""The cases with a stated target."""

from dataclasses import replace
from functools import partial

from . import datasets as ds
from .case import case

ALL = 10**9  # rows: as many as the data set has
FAISS = ["faiss", "faiss-default"]
SCANS = [*FAISS, "intelex", "scikit-learn"]
TREES = ["flannrust", "intelex", "napf", "pykdtree", "pynanoflann", "scipy", "scikit-learn"]
SKLEARN = ["scikit-learn"]

single = partial(case, dtype="float32")

DENSE = [
    single("normal-32", ds.normal, (100_000, 4000, 32), SCANS, 4.5),
    single("normal-128", ds.normal, (100_000, 4000, 128), SCANS, 4.5),
    case("normal-128-float64", ds.normal, (100_000, 4000, 128), SCANS, 4.5),
    single("normal-768", ds.normal, (50_000, 2000, 768), SCANS, 3.5),
    single("word-vectors", ds.word_vectors, (300_000, 1000), SCANS, 4.5),
    single("fashion", ds.fashion, (60_000, 5000), SCANS, 6),
    single("k1", ds.normal, (100_000, 4000, 96), SCANS, 4.5, k=1),
    single("k100", ds.normal, (100_000, 2000, 96), SCANS, 2.5, k=100),
    single("k1000", ds.normal, (100_000, 1000, 96), SCANS, 2, k=1000),
    single("huge-rows", ds.huge_rows, (100_000, 2000, 64), SCANS, 3),
    single("far-clusters", ds.far_clusters, (100_000, 2000, 64), SCANS, 2),
    single("one-by-one-128", ds.normal, (100_000, 100, 128), SCANS, 6, one_by_one=True),
]

FEW_COLUMNS = [
    case("normal-3", ds.normal, (1_000_000, 200_000, 3), TREES, 5),
    case("normal-8", ds.normal, (100_000, 10_000, 8), [*TREES, "faiss"], 3),
    case("cities", ds.cities, (ALL, 50_000), TREES, 2.5),
    case("movies", ds.movies, (ALL, 10_000), [*TREES, "faiss"], 2),
    case("one-by-one-4", ds.normal, (1000, 2000, 4), TREES, 1, k=5, one_by_one=True),
]

vectors = partial(single, source=ds.word_vectors, shape=(300_000, 1000), peers=FAISS, target=4)
strings = partial(case, peers=["rapidfuzz"], metric="levenshtein", k=5)
HAMMING = case("hamming", ds.random_bytes, (320_000, 2000, 32), FAISS, 4, metric="hamming_packed")
OTHER_METRICS = [
    vectors("cosine", metric="cosine"),
    vectors("inner-product", metric="inner_product"),
    single("manhattan", ds.normal, (50_000, 1000, 64), FAISS + SKLEARN, 5, metric="manhattan"),
    case("haversine", ds.cities, (ALL, 20_000), SKLEARN, 20, metric="haversine"),
    HAMMING,
    strings("words", ds.words, (ALL, 1000), target=5),
    strings("phrases", ds.phrases, (50_000, 200), target=2),
]

radius = partial(case, source=ds.normal, target=2, task="radius")
masked = partial(single, source=ds.normal, shape=(100_000, 4000, 128), keep_every=100)
RADIUS_AND_MASK = [
    radius("radius-3", shape=(1_000_000, 50_000, 3), peers=["scipy", *SKLEARN], radius=0.06),
    radius(
        "radius-128",
        shape=(100_000, 2000, 128),
        peers=FAISS + SKLEARN,
        radius=12.6,
        dtype="float32",
    ),
    masked("mask", peers=FAISS, target=2),
    masked("mask-against-none", peers=["fastknn:no-mask"], target=1),
]

build = partial(case, peers=TREES, target=1, algorithm="kd_tree", judged="build")
ball = partial(case, source=ds.normal, peers=SKLEARN, target=5, algorithm="ball_tree")
FORCED_TREES = [
    build("build-normal-3", ds.normal, (1_000_000, 100, 3)),
    build("build-normal-8", ds.normal, (100_000, 100, 8)),
    build("build-cities", ds.cities, (ALL, 100)),
    build("build-movies", ds.movies, (ALL, 100)),
    ball("ball-3", shape=(200_000, 10_000, 3)),
    ball("ball-10", shape=(100_000, 1000, 10)),
]

vote = partial(single, source=ds.normal, peers=["fastknn:search"], target=1 / 1.1, task="knn")
estimator = partial(case, source=ds.normal, peers=SKLEARN, task="classifier", k=5)
CLASSIFICATION = [
    case("knn-fashion", ds.fashion, (60_000, 10_000), SKLEARN, 2, task="knn", k=5, dtype="float32"),
    vote("vote-10-classes", shape=(100_000, 4000, 32)),
    vote("vote-10000-classes", shape=(100_000, 4000, 32), classes=10_000),
    estimator("fit-predict-128", shape=(100_000, 4000, 128), target=6, judged="total"),
    estimator("fit-predict-3", shape=(1_000_000, 100_000, 3), target=3, judged="total"),
    estimator("predict-one-row", shape=(1000, 500, 4), target=5, one_by_one=True),
    case("tune-k", ds.digits, (ALL, 1), SKLEARN, 30, task="tune", k=50),
]

scaling = partial(single, source=ds.normal, peers=["fastknn:one-thread"], target=1.8, workers=2)
TWO_THREADS = [
    scaling("threads-dense", shape=(100_000, 10_000, 128)),
    scaling("threads-tree", shape=(1_000_000, 500_000, 3)),
    scaling("threads-knn", shape=(100_000, 10_000, 128), task="knn"),
]

tenfold = partial(single, source=ds.normal, target=1 / 12, judged="total")
TEN_TIMES = [
    tenfold("tenfold-rows-128", shape=(500_000, 2000, 128), peers=["fastknn:tenth-of-rows"]),
    tenfold("tenfold-rows-3", shape=(5_000_000, 50_000, 3), peers=["fastknn:tenth-of-rows"]),
    tenfold("tenfold-queries-128", shape=(50_000, 40_000, 128), peers=["fastknn:tenth-of-queries"]),
    tenfold("tenfold-queries-3", shape=(10_000, 10**6, 3), peers=["fastknn:tenth-of-queries"]),
]

TARGETS = {
    "Dense": DENSE,
    "Few columns, and tables": FEW_COLUMNS,
    "Other metrics": OTHER_METRICS,
    "Radius and mask": RADIUS_AND_MASK,
    "Forced trees": FORCED_TREES,
    "Classification": CLASSIFICATION,
    "Two threads": TWO_THREADS,
    "Ten times the work, in at most twelve times the time": TEN_TIMES,
}


def held_to(level, cases, target, peers=FAISS):
    changes = {"peers": tuple(peers), "target": target, "target_with_build": None, "level": level}
    return [replace(each, name=f"{level}-{each.name}", **changes) for each in cases]


NORMAL_128, NORMAL_768 = (each for each in DENSE if each.name in ("normal-128", "normal-768"))
LEVELS = {
    "Level avx512_nopopcnt, against avx2": held_to(
        "avx512_nopopcnt", [NORMAL_128, HAMMING], 1, ["fastknn:avx2"]
    ),
    "Level avx2_vnni, against avx2": held_to(
        "avx2_vnni", [NORMAL_128, NORMAL_768], 1.3, ["fastknn:avx2"]
    ),
    "Level avx2": held_to("avx2", [*DENSE, HAMMING], 2),
    "Level portable": held_to("portable", [NORMAL_128, NORMAL_768, HAMMING], None),
}
