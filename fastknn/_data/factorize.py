"""Numbering distinct values, such as labels or groups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._kernel import tally as kernel
from .table import Ints

Codes = NDArray[np.signedinteger[Any]]


def number(values: NDArray[Any]) -> Codes:
    """Give equal values (or equal rows of a table of numbers) the same small code."""
    if values.dtype.kind in "biu" and values.ndim == 1 and (ranked := kernel.rank_integers(values)):
        return ranked[1]
    if values.dtype.kind in "OTVc" or values.dtype.type is np.longdouble:
        return kernel.number_objects(values.astype(object, copy=False))
    if values.dtype.kind == "f":
        values = values + 0.0  # -0.0 equals 0.0, but its bytes differ
    width = values[:1].nbytes
    items = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), width)
    return kernel.number_bytes(items)


def example_rows(codes: Codes) -> Ints:
    """Return a position of each code that `number` gave."""
    examples = np.empty(codes.max() + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    return examples
