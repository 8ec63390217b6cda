"""Sparse text and names, beside sparse_dot_topn. Each time is for the whole job, build included.

    python -m bench.sparse_text [JOB ...] [--threads N] [--queries M]

It prints the best of a few runs of each side, and fails if a target is missed.
"""

import argparse
import sys
import time
from functools import partial

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sparse_dot_topn import sp_matmul_topn

import fastknn

from .case import CORES
from .datasets import glosses, nouns

K = 10
SECONDS = 2  # to spend on repeating each side
by_trigrams = partial(TfidfVectorizer, analyzer="char_wb", ngram_range=(3, 3))


def documents():
    """Overlapping runs of eight glosses, which have about 63 distinct words."""
    texts = glosses()
    return [" ".join(texts[start : start + 8]) for start in range(0, len(texts) - 8, 2)]


# The texts, their vectorizer, our metric, and the ratio to reach.
JOBS = {
    "glosses": (glosses, TfidfVectorizer, "cosine", 8),
    "documents": (documents, TfidfVectorizer, "cosine", 4),
    "names": (nouns, by_trigrams, "cosine", 2.5),
    "trigram": (nouns, by_trigrams, "trigram", 2.5),
}


def best_time(job):
    times = []
    while sum(times) < SECONDS:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return min(times), result


def top_products(data, queries, threads):
    return sp_matmul_topn(queries, data.T.tocsr(), K, sort=True, n_threads=threads)


def match_strings(vectorizer, data, queries, threads):
    return top_products(vectorizer.fit_transform(data), vectorizer.transform(queries), threads)


def run(name, n_queries, threads):
    source, vectorizer, metric, target = JOBS[name]
    texts = np.random.default_rng(0).permutation(np.array(source(), object))
    rows = texts if metric == "trigram" else vectorizer().fit_transform(texts)
    data, queries = rows[n_queries:], rows[:n_queries]
    peer = partial(match_strings, vectorizer()) if metric == "trigram" else top_products
    ours, found = best_time(lambda: fastknn.search(data, queries, K, metric, workers=threads))
    theirs, products = best_time(lambda: peer(data, queries, threads))
    if metric == "cosine":
        np.testing.assert_allclose((1 - found.distances).sum(axis=1), products.sum(axis=1).A1, 1e-9)
    print(f"| {name} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}x | {target}x |")
    return theirs / ours >= target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=list(JOBS), metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--queries", type=int, default=10_000)
    options = parser.parse_args()
    reached = [run(name, options.queries, options.threads) for name in options.jobs]
    sys.exit(not all(reached))
