"""Factorizing: numbering distinct values, such as labels or groups, from 0."""

import numpy as np
from numpy.typing import NDArray

from .._kernel.tally import factorize_bytes, factorize_objects, rank_integers
from .table import Array, Ints

Codes = NDArray[np.int32]


def factorize(values: Array) -> Codes:
    """Give equal values, or equal rows of a 2-D array of numbers, the same code."""
    kind = values.dtype.kind
    if kind in "biu" and values.ndim == 1 and (ranks := rank_integers(values)) is not None:
        return ranks
    if kind in "OTVc" or values.dtype.type is np.longdouble:
        return factorize_objects(values.astype(object, copy=False))
    if kind == "f":
        values = values + 0.0  # This turns -0.0 into 0.0, which is equal but has other bytes.
    items = np.ascontiguousarray(values).view(np.uint8)
    return factorize_bytes(items.reshape(len(values), values[:1].nbytes))


def example_rows(codes: Codes) -> Ints:
    """Return a position of each code that `factorize` gave."""
    examples = np.empty(codes.max() + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    return examples
