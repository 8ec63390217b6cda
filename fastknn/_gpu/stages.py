"""Filtering one shard for some queries, stage by stage. Nothing here waits for the card."""

import math
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import torch

from . import kernels
from .points import CardPoints, Codes, axis_step
from .shard import WORDS, Shard

# A scan's queries, warps and pipeline stages: for codes of one step, and for wider ones.
NARROW_SCAN = 128, 8, 3
WIDE_SCAN = 128, 8, 3
QUERY_BLOCK = 256  # Queries are padded to a multiple of this.
SCANS_PER_PROCESSOR = 8  # programs, so that the last to finish leave the card idle only briefly
BOUNDS_PER_PROCESSOR, BOUND_BLOCK = 64, 8
LIST_BLOCK, SELECT_BLOCK = 64, 256

SPARE_HITS = 8  # in each list, beyond its share of a query's capacity
RISK = 1e-7  # that a stage speculates on too low a cutoff, and so leaves the query to the CPU


class Wanted(NamedTuple):
    """What each query of a search is to be given."""

    k: int | None  # None keeps every row within the query's first cutoff
    stretch: float  # the share by which a wanted key may exceed the k-th
    is_product: bool
    groups: torch.Tensor | None  # by row id

    @property
    def width(self) -> int:
        """The most candidates that a query hands to the CPU."""
        return 1024 if self.k is None else self.k + self.k // 4 + 52

    @property
    def capacity(self) -> int:
        """The most rows that a query can list in one stage."""
        return 4096 + 12 * (self.k or 0)

    @property
    def query_bytes(self) -> int:
        """About how much of the card's memory one query's lists take."""
        return 24 * self.capacity


class Queries(NamedTuple):
    """The codes and the cutoffs are padded to whole blocks."""

    points: CardPoints
    codes: Codes
    cutoffs: torch.Tensor  # which each stage lowers
    own_rows: torch.Tensor  # the id of the row that each must skip, or -1
    groups: torch.Tensor | None


def filter_shard(
    shard: Shard, eligible: torch.Tensor, queries: Queries, wanted: Wanted
) -> tuple[torch.Tensor, torch.Tensor]:
    """The lower bounds of each query's candidates, padded with infinity, and their positions."""
    card, (count, n_axes), capacity = shard.card, queries.points.cells.shape, wanted.capacity
    step, n_tiles = axis_step(n_axes), shard.stage_ends[-1]
    rows, (lows, highs) = (
        card.empty(count, capacity, dtype=torch.int32),
        card.empty(2, count, capacity),
    )
    starts = card.empty(count, dtype=torch.int32).zero_()
    stops = torch.empty_like(starts)
    block, n_warps, n_stages = NARROW_SCAN if n_axes <= step else WIDE_SCAN
    n_blocks = -(-count // block)
    n_bound_shares = -(-BOUNDS_PER_PROCESSOR * card.n_processors // count)
    for first, last in pairwise([0, *shard.stage_ends] if wanted.k else [0, n_tiles]):
        n_shares = min(last - first, max(1, SCANS_PER_PROCESSOR * card.n_processors // n_blocks))
        n_lists = n_shares * WORDS
        room = min(-(-(last - first) // n_shares), capacity // n_lists + SPARE_HITS)
        hits = card.empty(len(queries.cutoffs), n_lists, room, dtype=torch.int64)
        counts = card.empty(len(queries.cutoffs), n_lists, dtype=torch.int32)
        kernels.scan[n_blocks, n_shares](
            *(*queries.codes, queries.cutoffs, shard.codes, shard.tile_terms, eligible),
            *(hits, counts, first, last, room),
            *(wanted.is_product, shard.codes.shape[1], step, block),
            num_warps=n_warps,
            num_stages=n_stages,
        )
        kernels.list_rows[(count,)](
            hits, counts, rows, starts, stops, n_lists, room, capacity, LIST_BLOCK, num_warps=1
        )
        kernels.bound_keys[count, n_bound_shares](
            *(*queries.points, queries.own_rows, queries.groups),
            *(*shard.points, shard.order, shard.row_ids, wanted.groups),
            *(rows, lows, highs, starts, stops, capacity, n_axes),
            *(wanted.is_product, step, BOUND_BLOCK),
            num_warps=1,
        )
        rank = safe_rank(wanted.k, last / n_tiles) if wanted.k else capacity + 1
        kernels.select[(count,)](
            *(rows, lows, highs, starts, stops, queries.cutoffs),
            *(rank, wanted.stretch, capacity, SELECT_BLOCK),
            num_warps=1,
        )
    width = wanted.width
    queries.cutoffs[:count].masked_fill_((starts > width) | (not shard.is_bounded), -math.inf)
    is_empty = torch.arange(width, device=card.device) >= starts[:, None]
    positions = shard.order[rows[:, :width].masked_fill(is_empty, 0)] + shard.start
    return lows[:, :width].masked_fill(is_empty, math.inf), positions


@cache
def safe_rank(k: int, share: float) -> int:
    """A number of the nearest k that a random `share` of the rows is all but sure not to hold."""
    mean = k * share
    for rank in range(math.floor(mean) + 1, k):
        if rank - mean - rank * math.log(rank / mean) < math.log(RISK):  # Chernoff's bound
            return rank
    return k
