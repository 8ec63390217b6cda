"""Filtering one shard for some queries, stage by stage. Nothing here waits for the card."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch

from . import bounds, kernels
from .points import TILE, CardPoints, in_whole_tiles
from .shard import Shard

SAMPLE_ROWS, SAMPLE_ROWS_PER_NEIGHBOR = 2048, 8  # from which a query gets its first cutoff
STAGE_GROWTH = 6
SCREENS_PER_PROCESSOR, ESTIMATES_PER_PROCESSOR = 2, 32  # programs that fill the card
SPARE_HITS = 8  # in each list, beyond its share of a query's capacity


class Wanted(NamedTuple):
    """What each query of a search is to be given."""

    k: int | None  # None keeps every row within the query's first cutoff
    stretch: float  # the share by which a wanted key may exceed the k-th
    is_product: bool
    n_axes: int
    mask: torch.Tensor | None  # by row id
    groups: torch.Tensor | None

    @property
    def width(self) -> int:
        """The most candidates that a query hands to the CPU."""
        return 1024 if self.k is None else self.k + self.k // 4 + 52

    @property
    def capacity(self) -> int:
        """The most rows that a query can list in one stage, its own group's included."""
        if self.k is None:
            return 4 * self.width
        blur = min(3 + self.n_axes // TILE, 12)  # Wider rows lie closer to the cutoff.
        listed = STAGE_GROWTH * (self.k + 10) * blur + (0 if self.groups is None else 4096)
        return in_whole_tiles(self.width + listed)

    @property
    def n_sampled(self) -> int:
        return max(SAMPLE_ROWS, SAMPLE_ROWS_PER_NEIGHBOR * self.k) if self.k else 0

    @property
    def query_bytes(self) -> int:
        """About how much of the card's memory one query takes while it is filtered."""
        return 40 * self.capacity + 8 * self.n_sampled


class Queries(NamedTuple):
    points: CardPoints
    cutoffs: torch.Tensor  # which each stage lowers; minus infinity once it is left to the CPU
    own_rows: torch.Tensor | None  # the id of the row that each must skip
    groups: torch.Tensor | None


class Lists:
    """For each query, the rows of a shard that have not been ruled out."""

    def __init__(self, shard: Shard, queries: Queries, wanted: Wanted) -> None:
        self._shard, self._queries, self._wanted = shard, queries, wanted
        card, count = shard.card, len(queries.points.cells)
        self._cutoffs, self._offsets = queries.cutoffs[:count], shard.offsets(wanted.mask)
        # Slots past a list's size are read too, so they always hold some row.
        self._rows = card.empty(count, wanted.capacity, dtype=torch.int32).zero_()
        self._keys = card.empty(count, wanted.capacity).zero_()
        self._sizes = card.empty(count, dtype=torch.int32).zero_()
        self._slots = torch.arange(wanted.capacity, device=card.device)

    def fill(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The lower bounds of the candidates, padded with infinity, and their positions."""
        shard, wanted = self._shard, self._wanted
        self._cutoffs.masked_fill_(shard.is_unbounded, -math.inf)
        stage_ends = [len(shard.codes) // TILE]
        if wanted.k:
            self._guess(wanted.k)
            while stage_ends[0] * TILE > max(STAGE_GROWTH * wanted.n_sampled, TILE):
                stage_ends.insert(0, -(-stage_ends[0] // STAGE_GROWTH))
        for first, last in pairwise([0, *stage_ends]):
            starts = self._sizes.clone()
            self._screen(first, last)
            lows = self._select(starts)
        return lows, shard.positions[self._rows[:, : wanted.width]]

    def _guess(self, k: int) -> None:
        """Get a cutoff from k rows of a sample. Any will do, so this product needs no precision."""
        sample = self._shard.cells[: self._wanted.n_sampled]
        offsets = sample.square().sum(1) * (0 if self._wanted.is_product else -0.5)
        offsets.masked_fill_(self._offsets[: len(sample)].isinf(), -math.inf)
        scores = torch.addmm(offsets, self._queries.points.cells, sample.T)
        self._overwrite_skipped(scores, slice(len(sample)), -math.inf)
        best, rows = scores.topk(min(k, len(sample)))
        starts = self._sizes.clone()
        self._rows[:, : rows.shape[1]] = rows
        self._sizes += (best > -math.inf).sum(1)
        self._select(starts)
        self._sizes.zero_()  # The first stage finds those rows again.

    def _screen(self, first_tile: int, last_tile: int) -> None:
        """Append the rows of these tiles that pass in 8 bits."""
        shard, (points, cutoffs, *_), capacity = self._shard, self._queries, self._wanted.capacity
        card, n_tiles, (padded, width) = shard.card, last_tile - first_tile, points.codes.shape
        n_shares = max(1, min(n_tiles, SCREENS_PER_PROCESSOR * card.n_processors * TILE // padded))
        room = min(-(-n_tiles // n_shares), capacity // n_shares + SPARE_HITS)
        shapes = (n_shares, room, kernels.WORDS.value), (n_shares, room), (n_shares,)
        hits = [card.empty(padded, *shape, dtype=torch.int32) for shape in shapes]
        kernels.screen[padded // TILE, n_shares](
            *(points.codes, *bounds.query_terms(points, cutoffs, self._wanted.is_product)),
            *(shard.codes, shard.scales, self._offsets, shard.spreads),
            *(*hits, first_tile, last_tile, room, width),
            **kernels.SCREEN_OPTIONS,
        )
        kernels.expand[(len(self._rows),)](
            *hits, self._rows, self._sizes, n_shares, room, capacity, **kernels.EXPAND_OPTIONS
        )
        self._cutoffs.masked_fill_(self._sizes > capacity, -math.inf)

    def _select(self, starts: torch.Tensor) -> torch.Tensor:
        """Bound the listed rows in float32, lower the cutoffs, and keep the rows within those."""
        shard, points, wanted = self._shard, self._queries.points, self._wanted
        rows, keys, cutoffs, width = self._rows, self._keys, self._cutoffs, wanted.width
        n_processors = shard.card.n_processors
        n_shares = max(1, min(n_processors, ESTIMATES_PER_PROCESSOR * n_processors // len(rows)))
        kernels.estimate[len(rows), n_shares](
            *(points.cells, shard.cells, rows, starts, self._sizes, keys),
            *(wanted.n_axes, wanted.capacity, wanted.is_product),
            **kernels.ESTIMATE_OPTIONS,
        )
        slack = bounds.slack(keys, points, shard.margins[rows], wanted.is_product)
        lows = (keys - slack).masked_fill_(self._slots >= self._sizes[:, None], math.inf)
        self._overwrite_skipped(lows, rows, math.inf)
        lows, slots = lows.topk(width + 1, largest=False)
        rows[:, : width + 1], keys[:, : width + 1] = rows.gather(1, slots), keys.gather(1, slots)
        if wanted.k:
            highs = lows + 2 * slack.gather(1, slots)
            kth = highs.topk(wanted.k, largest=False).values[:, -1]
            cutoffs.clamp_(max=kth + kth.abs() * wanted.stretch)
        # If more rows are within a cutoff than can be kept, it must fall below the first to go.
        lows, dropped = lows[:, :width], lows[:, width]
        below = dropped.nextafter(torch.full_like(dropped, -math.inf))
        cutoffs.clamp_(max=below.masked_fill(dropped.isinf(), math.inf))
        lows = lows.masked_fill(lows > cutoffs[:, None], math.inf)
        self._sizes.copy_(lows.isfinite().sum(1))
        return lows

    def _overwrite_skipped(
        self, values: torch.Tensor, rows: torch.Tensor | slice, filler: float
    ) -> None:
        """In each query's line of values, for its own row and those of its group."""
        row_ids, (*_, own_rows, groups) = self._shard.row_ids, self._queries
        if own_rows is not None:
            values.masked_fill_(row_ids[rows] == own_rows[:, None], filler)
        if groups is not None and self._wanted.groups is not None:
            values.masked_fill_(self._wanted.groups[row_ids[rows]] == groups[:, None], filler)
