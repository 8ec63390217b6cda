"""Sources of rows that are no plain array of floats: text, names, gaps, frames and narrow cells."""

from functools import cache

import numpy as np
from scipy.sparse import csr_matrix

from . import datasets as ds


class SparseRows(csr_matrix):
    """The benchmarks count any kind of rows with `len`."""

    def __len__(self):
        return self.shape[0]


@cache
def weighted_glosses():
    from sklearn.feature_extraction.text import TfidfVectorizer

    return SparseRows(TfidfVectorizer().fit_transform(ds.glosses()))


def tf_idf(n, m):
    return ds.split(weighted_glosses(), n, m)


def names(n, m):
    texts = ds.pick(ds.nouns(), n + m)
    return ds.Sample(texts[m:], texts[:m])


def places(n, m):
    return ds.split(ds.city_degrees(), n, m)


def mixed(n, m):
    frame = ds.customers(n + m, 0)
    return ds.Sample(frame[:n], frame[n:])


@ds.generated
def gappy(rng, shape):
    return np.where(rng.random(shape) < 0.1, np.nan, ds.blobs(rng, shape, count=50, spread=1))


@ds.generated
def signed_bytes(rng, shape):
    return np.clip(8 * ds.blobs(rng, shape, count=50, spread=3), -128, 127).astype(np.int8)
