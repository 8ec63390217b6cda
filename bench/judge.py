"""Check a few answers of each library against SciPy's or RapidFuzz's plain distances."""

import re
from functools import cached_property

import numpy as np

from .case import CLASSIFYING

CHECKED_QUERIES = 8
SLACK = 1e-9  # SciPy sums in another order than we do.


def trigrams(text):
    words = [f"  {word} " for word in re.findall(r"[^\W_]+", text.lower())]
    return {word[i : i + 3] for word in words for i in range(len(word) - 2)}


def gower_distances(queries, data):
    terms = []
    for name, column in data.items():
        ours, theirs = queries[name].to_numpy()[:, None], column.to_numpy()
        is_number = column.dtype == float
        terms.append(abs(ours - theirs) / np.ptp(theirs) if is_number else ours != theirs)
    return np.mean(terms, axis=0)


def plain_distances(queries, data, metric, params):
    from rapidfuzz import distance, process
    from scipy.sparse import issparse
    from scipy.spatial.distance import cdist
    from sklearn.metrics.pairwise import haversine_distances, pairwise_distances

    if issparse(data) or metric == "nan_euclidean":
        return np.nan_to_num(pairwise_distances(queries, data, metric), nan=np.inf)
    match metric:
        case "trigram":
            sets = list(map(trigrams, data))
            return [[1 - len(a & b) / len(a | b) for b in sets] for a in map(trigrams, queries)]
        case "gower":
            return gower_distances(queries, data)
        case "geo":
            return haversine_distances(np.radians(queries), np.radians(data))
        case "levenshtein":
            return process.cdist(queries, data, scorer=distance.Levenshtein.distance)
        case "hamming_packed":
            return [np.bitwise_count(query ^ data).sum(axis=1) for query in queries]
        case "inner_product":
            return -(np.array(queries, float) @ data.T)
        case "haversine":
            return haversine_distances(queries, data)
        case "cosine":  # SciPy has NaN for a zero vector.
            return np.nan_to_num(cdist(queries, data, metric), nan=1)
    return cdist(queries, data, {"manhattan": "cityblock"}.get(metric, metric), **params)


class Judge:
    """Judges by distance, so that another choice among tied rows is no error."""

    def __init__(self, sample, work):
        self.sample, self.work = sample, work
        self.query_ids = np.unique(
            np.linspace(0, len(sample.queries) - 1, CHECKED_QUERIES, dtype=int)
        )

    @cached_property
    def distances(self):
        data, work = self.sample.data, self.work
        n, m, queries = len(data), len(self.sample.queries), self.sample.queries
        queries = np.array(queries, object) if isinstance(queries, list) else queries
        queries = getattr(queries, "iloc", queries)[self.query_ids]
        step = 2048 if isinstance(data, np.ndarray) else n
        blocks = (data[start : start + step] for start in range(0, n, step))
        table = np.hstack([plain_distances(queries, b, work.metric, work.params) for b in blocks])
        table = table.astype(float)
        if work.keep_every:
            table[:, ~work.mask(n)] = np.inf
        if work.n_excluded:
            np.put_along_axis(table, work.excluded(n, m)[self.query_ids], np.inf, axis=1)
        if work.n_groups:
            table[work.groups(m)[self.query_ids, None] != work.groups(n)] = np.inf
        if work.task == "knn_cv":
            table[np.arange(len(table)), self.query_ids] = np.inf
        return table

    def accepts(self, answers):
        return all(map(self.is_right, self.distances, answers))

    def is_right(self, distances, answer):
        k = self.work.k
        if self.work.task == "count":
            return answer == np.sum(distances <= self.work.radius)
        if self.work.radius:
            rows = answer[1] if isinstance(answer, tuple) else answer
            return np.array_equal(np.sort(rows), np.flatnonzero(distances <= self.work.radius))
        nearest = np.argpartition(distances, range(k - 1, min(k + 1, len(distances))))[: k + 1]
        if self.work.task == "regress":
            return np.isclose(answer, self.sample.labels[nearest[:k]].mean())
        if self.work.task in CLASSIFYING and np.ndim(answer) == 0:
            tied = distances[nearest[-1]] <= distances[nearest[k - 1]] * (1 + 1e-4)
            votes = np.bincount(self.sample.labels[nearest[:k]], minlength=answer + 1)
            return tied or votes[answer] == votes.max()
        rows = np.atleast_1d(answer)
        found, wanted = np.sort(distances[rows])[:k], np.sort(distances[nearest[:k]])
        return len(set(rows)) == len(rows) >= k and np.allclose(found, wanted, SLACK, 1e-12)
