"""What searches return."""

import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .table import Floats, Ints


class Neighbors(NamedTuple):
    """Nearest first; equal distances in order of row number."""

    distances: Floats
    indices: Ints


class RadiusNeighbors:
    """The neighbours of all queries, end to end.

    Those of query `i` lie from `offsets[i]` up to `offsets[i + 1]`, and `found[i]` gives them.
    """

    def __init__(self, distances: Floats, indices: Ints, offsets: Ints) -> None:
        self.distances, self.indices, self.offsets = distances, indices, offsets

    def __repr__(self) -> str:
        return f"<RadiusNeighbors: {len(self.indices):,} neighbours of {len(self):,} queries>"

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: int) -> Neighbors:
        query = range(len(self))[operator.index(query)]
        span = slice(self.offsets[query], self.offsets[query + 1])
        return Neighbors(self.distances[span], self.indices[span])

    def __iter__(self) -> Iterator[Neighbors]:
        return map(self.__getitem__, range(len(self)))


def negate(keys: Floats) -> None:
    """Turn keys into similarities in place, with no negative zero."""
    np.subtract(0.0, keys, out=keys)


Neighbors.__module__ = RadiusNeighbors.__module__ = "fastknn"  # the name that pickles hold
