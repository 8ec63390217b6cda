"""One adapter for each library.

An adapter takes (sample, work), builds its index and returns a function of the queries. That
function answers with each query's row ids, or with labels. Imports are local, so that a
process loads only the library that it times.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from importlib import import_module

import numpy as np

from . import ours
from .case import CLASSIFYING, ONE_CALL, OURS

LEAF = 32  # Of 10 (the nanoflann family's default) to 64, 24 to 40 were fastest on our cases.
FAISS_METRICS = {
    "euclidean": "METRIC_L2",
    "sqeuclidean": "METRIC_L2",
    "cosine": "METRIC_INNER_PRODUCT",
    "correlation": "METRIC_INNER_PRODUCT",
    "inner_product": "METRIC_INNER_PRODUCT",
    "manhattan": "METRIC_L1",
    "chebyshev": "METRIC_Linf",
    "minkowski": "METRIC_Lp",
}

thread_pool = cache(ThreadPoolExecutor)


def neighbours(work):
    """A peer's self-search also finds the row itself. It is not charged for a vote."""
    return work.k + (work.task == "knn_cv")


def scikit_learn(sample, work, package="sklearn"):
    module = import_module(f"{package}.neighbors")
    options = {
        "n_neighbors": work.k,
        **ours.metric_options(work),
        "algorithm": work.algorithm,
        # Threads cost milliseconds to start, which a small job does not win back.
        "n_jobs": 1 if work.one_by_one or len(sample.queries) < 1000 else work.workers,
    }
    if package == "sklearnex":
        options["n_jobs"] = work.workers
    if work.task == "tune":
        from sklearn.model_selection import GridSearchCV

        grid = {"n_neighbors": range(1, work.k + 1)}
        search = GridSearchCV(module.KNeighborsClassifier(), grid, cv=5)
        return search.fit(sample.data, sample.labels).predict
    if work.task in CLASSIFYING:
        model = module.KNeighborsClassifier(**options).fit(sample.data, sample.labels)
        return (lambda _: model.predict(None)) if work.task == "knn_cv" else model.predict
    model = module.NearestNeighbors(**options).fit(sample.data)
    if work.task == "radius":
        return lambda queries: model.radius_neighbors(queries, work.radius, sort_results=True)[1]
    return lambda queries: model.kneighbors(queries)[1]


def scikit_learn_in_radians(sample, work):
    sample = replace(sample, data=np.radians(sample.data))
    search = scikit_learn(sample, replace(work, metric="haversine"))
    return lambda queries: search(np.radians(queries))


def sparse_dot_topn(sample, work):
    """For unit rows or, with a vectorizer of trigrams, for names."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sparse_dot_topn import sp_matmul_topn

    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    is_text = work.metric == "trigram"
    columns = (vectorizer.fit_transform(sample.data) if is_text else sample.data).T.tocsr()

    def search(queries):
        queries = vectorizer.transform(queries) if is_text else queries
        found = sp_matmul_topn(queries, columns, neighbours(work), n_threads=work.workers)
        return lambda: np.split(found.indices, found.indptr[1:-1])

    return search


def gower(sample, work):
    from gower import gower_matrix

    is_text = (sample.data.dtypes != "float64").to_numpy()
    rows = sample.data.astype(dict.fromkeys(sample.data.columns[is_text], object))
    return lambda queries: np.argpartition(
        gower_matrix(queries, rows, cat_features=is_text), work.k
    )[:, : work.k]


def faiss_flat(sample, work):
    import faiss

    def prepared(rows):
        if work.metric == "hamming_packed":
            return rows
        if work.metric == "correlation":
            rows = rows - rows.mean(axis=1, keepdims=True)
        if work.metric in ("cosine", "correlation"):
            rows = np.array(rows, np.float32)
            faiss.normalize_L2(rows)
        return np.asarray(rows, np.float32)

    n, d = sample.data.shape
    if work.metric == "hamming_packed":
        index = faiss.IndexBinaryFlat(8 * d)
    else:
        metric, p = getattr(faiss, FAISS_METRICS[work.metric]), work.params.get("p", 0)
        if work.task in ONE_CALL:  # This spares FAISS its copy of the rows.
            data, k = prepared(sample.data), neighbours(work)
            return lambda queries: faiss.knn(prepared(queries), data, k, metric, p)[1]
        index = faiss.IndexFlat(d, metric)
        index.metric_arg = p
    index.add(prepared(sample.data))
    bitmap = work.keep_every and np.packbits(work.mask(n), bitorder="little")

    def search(queries):
        if work.radius:
            offsets, _, rows = index.range_search(prepared(queries), work.radius**2)
            offsets = offsets.astype(int)
            return np.diff(offsets) if work.task == "count" else np.split(rows, offsets[1:-1])
        params = work.keep_every and faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))
        return index.search(prepared(queries), neighbours(work), params=params)[1]

    return search


def faiss_tuned(sample, work):
    """FAISS at its fastest on batches: always BLAS, no OpenMP, the queries split over threads."""
    import faiss

    faiss.cvar.distance_compute_blas_threshold = 0
    search = faiss_flat(sample, work)

    def split_search(queries):
        shares = np.array_split(queries, min(work.workers, len(queries)))
        parts = list(thread_pool(work.workers).map(search, shares))
        if work.task == "radius":
            return [rows for part in parts for rows in part]
        return np.concatenate(parts)

    return split_search


def threads(work):
    return 1 if work.one_by_one else work.workers


def scipy_tree(sample, work):
    from scipy.spatial import cKDTree

    tree = cKDTree(sample.data, balanced_tree=False)
    p = work.params.get("p") or {"manhattan": 1, "chebyshev": np.inf}.get(work.metric, 2)
    if work.radius:
        options = {"p": p, "workers": threads(work), "return_length": work.task == "count"}
        return partial(tree.query_ball_point, r=work.radius, **options)
    k, workers = neighbours(work), threads(work)
    return lambda queries: tree.query(queries, k, p=p, workers=workers)[1].reshape(-1, k)


def pykdtree(sample, work):
    from pykdtree.kdtree import KDTree

    tree, k = KDTree(sample.data, LEAF), neighbours(work)
    return lambda queries: tree.query(queries, k)[1].reshape(-1, k)


def pynanoflann(sample, work):
    from pynanoflann import KDTree

    tree = KDTree(neighbours(work), leaf_size=LEAF)
    tree.fit(sample.data)
    workers = threads(work)
    return lambda queries: tree.kneighbors(queries, n_jobs=workers)[1]


def napf(sample, work):
    from napf import KDT

    tree = KDT(sample.data, leaf_size=LEAF, nthread=work.workers)
    k, workers = neighbours(work), threads(work)
    return lambda queries: tree.knn_search(queries, k, workers)[1]


def flannrust(sample, work):
    from flannrust import KDTree

    metric = "l1" if work.metric == "manhattan" else "l2"
    tree = KDTree(sample.data, leaf_size=LEAF, metric=metric, threads=work.workers)
    k, workers = neighbours(work), threads(work)
    return lambda queries: tree.query(queries, k, workers=workers)[1]


def rapidfuzz(sample, work):
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import Matcher

    matcher = Matcher(sample.data, Levenshtein.distance)
    return lambda queries: matcher.topk(queries, neighbours(work), workers=work.workers).indices


def restricted(adapter, sample, work):
    """What a peer's user does about groups and exclusions: an index for each, and a larger k."""
    n, m, k = len(sample.data), len(sample.queries), work.k
    if work.n_excluded:
        search = adapter(sample, replace(work, k=k + work.n_excluded))
        excluded = work.excluded(n, m)

        def search_others(queries):
            found = search(queries)
            is_excluded = (found[:, :, None] == excluded[:, None]).any(axis=2)
            return np.take_along_axis(found, is_excluded.argsort(kind="stable")[:, :k], axis=1)

        return search_others
    if not work.n_groups:
        return adapter(sample, work)
    members, askers = (np.argsort(work.groups(count), kind="stable") for count in (n, m))
    members, askers = (np.array_split(each, work.n_groups) for each in (members, askers))
    searches = [adapter(replace(sample, data=sample.data[rows]), work) for rows in members]

    def search_groups(queries):
        found = np.empty((m, k), int)
        for search, rows, ids in zip(searches[:m], members, askers, strict=False):
            found[ids] = rows[search(queries[ids])]
        return found

    return search_groups


def changed(adapter, **changes):
    return lambda sample, work: adapter(sample, replace(work, **changes))


def tenth_of_the_rows(sample, work):
    return ours.adapter(replace(sample, data=sample.data[: len(sample.data) // 10]), work)


def tenth_of_the_queries(sample, work):
    search = ours.adapter(sample, work)
    return lambda queries: search(queries[: len(queries) // 10])


# These answer another question than the case asks, so their answers are not judged.
OTHER_WORK = {
    "fastknn:no-mask": changed(ours.adapter, keep_every=None),
    "fastknn:tenth-of-rows": tenth_of_the_rows,
    "fastknn:tenth-of-queries": tenth_of_the_queries,
    "sparse_dot_topn:tf-idf": sparse_dot_topn,
}
OWN_LEVELS = {"fastknn:avx2": "avx2"}  # whatever the level of the case
PEERS = {
    "scikit-learn": scikit_learn,
    "scikit-learn:radians": scikit_learn_in_radians,
    "intelex": partial(scikit_learn, package="sklearnex"),
    "faiss": faiss_tuned,
    "faiss-default": faiss_flat,
    "scipy": scipy_tree,
    "pykdtree": pykdtree,
    "pynanoflann": pynanoflann,
    "napf": napf,
    "flannrust": flannrust,
    "rapidfuzz": rapidfuzz,
    "sparse_dot_topn": sparse_dot_topn,
    "gower": gower,
}
ADAPTERS = {
    **OTHER_WORK,
    **{name: partial(restricted, adapter) for name, adapter in PEERS.items()},
    OURS: ours.adapter,
    "fastknn:one-thread": changed(ours.adapter, workers=1),
    "fastknn:avx2": ours.adapter,
    "fastknn:search": changed(ours.adapter, task="search"),
}
