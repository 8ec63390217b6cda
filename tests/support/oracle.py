"""Brute force in NumPy, and the checks of an answer against it. Nothing here uses fastknn.

A table of *keys* has a line for each query and a column for each row. Smaller is nearer, so a
similarity is negated, and a row that is not eligible holds infinity.
"""

from functools import cache

import numpy as np
from numpy.testing import assert_array_equal

SMALLEST = np.finfo(float).smallest_subnormal


def ordered_sum(terms):
    """Sum each row in the promised order: column j into sum j % 8, then fold the eight."""
    n, d = terms.shape
    padded = np.zeros((n, -(-d // 8), 8))
    padded.reshape(n, -1)[:, :d] = terms
    sums = np.cumsum(padded, axis=1)[:, -1]
    for half in (4, 2, 1):
        sums = sums[:, :half] + sums[:, half : 2 * half]
    return sums[:, 0]


def near_one(rows):
    """Each row times the power of two that keeps its squares in range, and the power to undo it."""
    power = np.frexp(np.abs(rows).max(axis=1))[1]
    return np.ldexp(rows, -power[:, None]), power


def euclidean(gaps):
    scaled, power = near_one(gaps)
    return np.ldexp(np.sqrt(ordered_sum(scaled**2)), power)


def minkowski(gaps, p=2, w=1.0):
    scaled, power = near_one(gaps * (np.asarray(w) > 0))
    if p == np.inf:
        return np.ldexp(np.abs(scaled).max(axis=1), power)
    return np.ldexp((w * np.abs(scaled) ** p).sum(axis=1) ** (1 / p), power)


def mahalanobis(gaps, VI):
    scaled, power = near_one(gaps)
    return np.ldexp(np.sqrt((scaled @ VI * scaled).sum(axis=1)), power)


def cosine(query, rows):
    query, rows = near_one(query[None])[0][0], near_one(rows)[0]
    lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(query)
    return 1 - rows @ query / np.where(lengths > 0, lengths, 1)


def centred(rows):
    rows = near_one(rows)[0]
    rows = rows - rows[:, :1]
    return rows - rows.mean(axis=1, keepdims=True)


def haversine(query, rows, gaps=None):
    scaled, power = near_one(np.sin((rows - query if gaps is None else gaps) / 2))
    north, east = scaled.T**2
    square = np.maximum(north + np.cos(query[0]) * np.cos(rows[:, 0]) * east, 0)
    return 2 * np.arcsin(np.minimum(np.ldexp(np.sqrt(square), power), 1))


def geo(query, rows):
    gaps = rows - query
    gaps -= 360 * np.round(gaps / 360)
    return 6371.0088 * haversine(np.radians(query), np.radians(rows), np.radians(gaps))


def jaccard(query, rows):
    query, rows = query != 0, rows != 0
    return (query ^ rows).sum(axis=1) / np.maximum((query | rows).sum(axis=1), 1)


def differing_bits(query, rows):
    return np.unpackbits(query.astype(np.uint8) ^ rows.astype(np.uint8), axis=1).sum(axis=1)


def levenshtein(query, strings):
    """The textbook table, one letter of the query at a time, for all the strings at once."""
    lengths = np.array([len(string) for string in strings])
    letters = np.full((len(strings), lengths.max()), -1)
    for row, string in enumerate(strings):
        letters[row, : len(string)] = list(map(ord, string))
    steps = np.arange(lengths.max() + 1)
    costs = np.tile(steps, (len(strings), 1))
    for letter in query:
        replaced = costs[:, :-1] + (letters != ord(letter))
        costs = costs + 1
        costs[:, 1:] = np.minimum(costs[:, 1:], replaced)
        costs = np.minimum.accumulate(costs - steps, axis=1) + steps
    return costs[np.arange(len(strings)), lengths]


@cache
def trigrams(text):
    letters = (each.lower()[0] if each.isalpha() or each.isdecimal() else " " for each in text)
    words = [f"  {word} " for word in "".join(letters).split()]
    return {word[at : at + 3] for word in words for at in range(len(word) - 2)}


def trigram(query, strings):
    ours = trigrams(query)
    return [1 - len(ours & each) / max(len(ours | each), 1) for each in map(trigrams, strings)]


def nan_euclidean(query, rows, squared=False):
    is_shared = ~np.isnan(rows - query)
    gaps, n_shared = np.where(is_shared, rows - query, 0), is_shared.sum(axis=1)
    factors = len(query) / np.maximum(n_shared, 1)
    scaled, power = (gaps, 0) if squared else near_one(gaps)
    squares = ordered_sum(scaled**2) * factors
    return np.where(n_shared, squares if squared else np.ldexp(np.sqrt(squares), power), np.inf)


def gower(query, rows, ranges=None, w=None):
    """For rows of numbers. A column whose range is 0 is a category."""
    if ranges is None:
        ranges = np.nan_to_num(np.fmax.reduce(rows) - np.fmin.reduce(rows))
    gaps = np.abs(rows - query)
    weights = ~np.isnan(gaps) * (1.0 if w is None else np.divide(w, np.max(w)))
    terms = np.where(ranges == 0, gaps != 0, gaps / np.where(ranges == 0, 1, ranges))
    totals, shared = ordered_sum(np.nan_to_num(terms) * weights), ordered_sum(weights)
    return np.where(shared, totals / np.where(shared, shared, 1), np.inf)


FORMULAS = {
    "euclidean": lambda q, x: euclidean(x - q),
    "sqeuclidean": lambda q, x: ordered_sum((x - q) ** 2),
    "cosine": cosine,
    "correlation": lambda q, x: cosine(centred(q[None])[0], centred(x)),
    "inner_product": lambda q, x: -ordered_sum(x * q),
    "manhattan": lambda q, x: ordered_sum(np.abs(x - q)),
    "chebyshev": lambda q, x: np.abs(x - q).max(axis=1),
    "minkowski": lambda q, x, **params: minkowski(x - q, **params),
    "seuclidean": lambda q, x, V: minkowski(x - q, 2, 1 / V),
    "mahalanobis": lambda q, x, VI: mahalanobis(x - q, VI),
    "haversine": haversine,
    "geo": geo,
    "hamming": lambda q, x: (x != q).sum(axis=1) / len(q),
    "jaccard": jaccard,
    "hamming_packed": differing_bits,
    "nan_euclidean": nan_euclidean,
    "gower": gower,
    "levenshtein": levenshtein,
    "trigram": trigram,
}
ON_STRINGS = ("levenshtein", "trigram")
# For these the formula above fixes the value, but not its last bits.
ROUNDED = {"cosine", "correlation", "minkowski", "seuclidean", "mahalanobis", "haversine", "geo"}


def keys(queries, data, metric="euclidean", **params):
    if metric not in ON_STRINGS:
        queries, data = np.asarray(queries, float), np.asarray(data, float)
    with np.errstate(under="ignore"):
        lines = [FORMULAS[metric](query, data, **params) for query in queries]
    return np.array(lines, float).reshape(len(queries), len(data))


def fixes_bits(table, metric):
    """Whether `keys` gave the very bits promised: a rescaled sum may round differently."""
    if metric in ("euclidean", "nan_euclidean"):
        return bool(((table == 0) | ((table > 1e-100) & (table < 1e100))).all())
    return metric not in ROUNDED


def check_close(found, table, metric, n_columns):
    """Check keys whose last bits are not fixed."""
    slack = 1e-11 * np.abs(table) + 64 * n_columns**2 * SMALLEST
    if metric in ("cosine", "correlation"):
        slack += 1e-13
    if metric == "haversine":
        slack += 1e-7 * (table > 3.14)  # The arcsine is steep at the antipodes.
    if metric == "geo":
        slack += 1e-3 * (table > 20_000) + 1e6 * SMALLEST
    assert (np.abs(found - table) <= slack).all(), f"off by {np.abs(found - table).max()}"


def eligible(
    table,
    *,
    self_search=False,
    mask=None,
    groups=None,
    query_groups=None,
    same_group=False,
    exclude=(),
    removed=(),
):
    """The keys, with infinity for each row that a query must skip."""
    table = table.copy()
    if self_search:
        np.fill_diagonal(table, np.inf)
    if mask is not None:
        table[:, ~mask] = np.inf
    if groups is not None:
        own = groups if query_groups is None else query_groups
        table[(np.asarray(own)[:, None] == np.asarray(groups)) != same_group] = np.inf
    for query, rows in enumerate(exclude):
        table[query, list(rows)] = np.inf
    table[:, list(removed)] = np.inf
    if self_search:
        table[list(removed)] = np.inf
    return table


def check_nearest(found, table, k, sign=1):
    """`found` must be the k smallest by (key, row number), to the bit."""
    distances, indices = found
    rows = np.argsort(table, axis=1, kind="stable")[:, :k]
    assert_array_equal(indices, rows, strict=True)
    assert_array_equal(distances, sign * np.take_along_axis(table, rows, axis=1), strict=True)


def check_counts(counts, table, radius, sign=1):
    inside = (table <= sign * np.reshape(radius, (-1, 1))) & (table < np.inf)
    assert_array_equal(counts, inside.sum(axis=1), strict=True)


def check_within(found, table, radius, k=None, sign=1):
    """`found` must be every eligible row up to the radius, in order, or the first k of them."""
    order = np.argsort(table, axis=1, kind="stable")[:, :k]
    ranked = np.take_along_axis(table, order, axis=1)
    inside = (ranked <= sign * np.reshape(radius, (-1, 1))) & (ranked < np.inf)
    assert_array_equal(found.offsets, np.append(0, np.cumsum(inside.sum(axis=1))), strict=True)
    assert_array_equal(found.indices, order[inside], strict=True)
    assert_array_equal(found.distances, sign * ranked[inside], strict=True)
