"""Finding rows that have many copies, which no filter can tell apart."""

import math
from typing import NamedTuple

import numpy as np

from .._data.factorize import Codes, factorize
from .._data.table import Array, Ints

FEWEST_COPIES = 16  # of a row; fewer cost a search little
SAMPLE_PER_ROOT = 2  # so that a sample has two equal pairs for each copy that the average row has
MOST_SAMPLE_COLUMNS = 1024
FINDING_COST = 4  # of finding a row's copies, in units of refining it


class Copies(NamedTuple):
    """The ids of some rows, as `kernel.CopiesSearcher` takes them."""

    rows: Array
    originals: Array
    copies: Array
    starts: Ints


def sample_size(n_rows: int) -> int:
    return int(SAMPLE_PER_ROOT * math.sqrt(n_rows))


def are_worth_finding(array: Array, sample: Array, n_queries: float) -> bool:
    """Whether the average row has many copies, and the queries might refine enough of them."""
    cells = array[sample, :: math.ceil(array.shape[1] / MOST_SAMPLE_COLUMNS)]
    counts = np.bincount(_row_codes(np.ascontiguousarray(cells)))
    n_pairs = counts @ (counts - 1) / 2
    has_many = n_pairs >= FEWEST_COPIES * SAMPLE_PER_ROOT**2 / 2
    return bool(has_many and n_queries * counts.max() >= FINDING_COST * len(sample))


def split_off_copies(array: Array, row_ids: Array) -> tuple[Array, Copies | None]:
    """The ids that are left without the copies of rows that have many, and those copies."""
    codes = _row_codes(array[row_ids[0] : row_ids[-1] + 1])[row_ids - row_ids[0]]
    repeated = np.flatnonzero(np.bincount(codes)[codes] > FEWEST_COPIES)
    if not len(repeated):
        return row_ids, None
    original_of = np.full(codes.max() + 1, len(codes))
    np.minimum.at(original_of, codes[repeated], repeated)
    # One sort of (original, position) puts each original before its copies, and all in order.
    originals, positions = np.divmod(np.sort(original_of[codes[repeated]] << 32 | repeated), 2**32)
    firsts, copies = np.flatnonzero(originals == positions), positions[originals != positions]
    starts = np.append(firsts - np.arange(len(firsts)), len(copies))
    found = Copies(row_ids, row_ids[positions[firsts]], row_ids[copies], starts)
    return np.delete(row_ids, copies), found


def _row_codes(rows: Array) -> Codes:
    return factorize(rows.view(np.uint8))  # as bytes, which spares a copy of the floats
