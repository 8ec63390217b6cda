"""One fixed set of searches gives the same bits on every system, CPU and compiler.

The rows come from a hash, by exact arithmetic, so no library or version can change them.
"""

import hashlib

import numpy as np
import oracle
import pytest
from harness import each_index, sign_of, true_keys

import fastknn
from fastknn._metrics.registry import METRICS, PLACE_METRICS

N_QUERIES, K = 8, 9
SHAPES = [(500, 3), (200, 21), (300, 130)]
WIDE = (40, 4100)
# Places are left out, and so is Minkowski at any other p than 2: C libraries round differently.
CHECKSUMS = {
    "euclidean": "11b1041f53a17763",
    "sqeuclidean": "eac7b57f16c6a852",
    "cosine": "12ce6593e535f120",
    "correlation": "437292d541cac973",
    "inner_product": "0a8224e95e8448bc",
    "manhattan": "3883a47952c9d364",
    "chebyshev": "404b7709203b4183",
    "minkowski": "40d41eaa6fef1b79",
    "seuclidean": "6017d82222f17689",
    "mahalanobis": "38e03b7d8b9e3e57",
    "hamming": "3342bf896d54d1c3",
    "jaccard": "162776ae2b04fcc9",
    "hamming_packed": "23bdef71dfd93d69",
    "nan_euclidean": "0f2484d8945e30c4",
    "gower": "cc570b278029f3a4",
    "levenshtein": "4b9cd18903b0c43f",
    "trigram": "795fd8703f3f0c0d",
}


def fractions(*shape):
    """Numbers from -1 to 1 that use every bit of a float64."""
    noise = hashlib.shake_256(str(shape).encode()).digest(8 * int(np.prod(shape)))
    return (np.frombuffer(noise, "<i8") >> 10).reshape(shape) / 2**53


def rows_for(metric, n, d):
    rows = fractions(n, d)
    rows[1::7] = rows[::7][: len(rows[1::7])]  # ties
    small = np.floor(4 * rows).astype(int) + 4
    match metric:
        case "levenshtein" | "trigram":
            return ["".join("ab cÉé日😀"[letter] for letter in row) for row in small]
        case "hamming" | "jaccard" | "hamming_packed":
            return small // 3 * 85
        case "nan_euclidean" | "gower":
            return np.where((small == 2) & (np.arange(d) > 0), np.nan, rows)
    return rows


@pytest.mark.parametrize("metric", [name for name in METRICS if name not in PLACE_METRICS])
def test_every_method_gives_the_recorded_bits(level, metric):
    checksum, sign = hashlib.sha256(), sign_of(metric)
    for n, d in SHAPES + [WIDE] * (metric == "euclidean"):
        rows = rows_for(metric, n, d)
        queries, data = rows[:N_QUERIES], rows[N_QUERIES:]
        weights = {"w": 1 + fractions(d)} if metric == "minkowski" else {}
        # Variances, covariances and ranges are estimated, and must have the same bits too.
        params = fastknn.Index(data, metric, **weights).settings["params"]
        table = true_keys(queries, data, metric, **params)
        for index in each_index(data, metric, **params):
            oracle.check_nearest(found := index.query(queries, K), table, K, sign)
        checksum.update(found.distances.astype("<f8").tobytes())
        checksum.update(found.indices.astype("<i8").tobytes())
    assert checksum.hexdigest()[:16] == CHECKSUMS[metric]
