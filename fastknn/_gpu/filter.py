"""The filter that a CudaSearcher calls: it keeps the card a few batches ahead of the CPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from .._data.table import Array, Ints
from .._kernel import kernel
from .card import Card
from .points import TILE, upload_points
from .shard import Shard, row_bytes
from .stages import Lists, Queries, Wanted

# Shares of the card's free memory.
RESIDENT_SHARE = 0.7  # Rows that need more are streamed through the card,
SHARD_SHARE = 0.3  # this much at a time.
LISTS_SHARE, STREAMED_QUERIES_SHARE = 0.4, 0.15

MOST_QUERIES = 8192  # of one launch
MOST_LIST_BYTES = 2**31  # of one launch
MOST_PRODUCTS = 1e14  # of one launch, which keeps Ctrl-C and progress bars prompt
MOST_STREAMED_BYTES = 2**29  # of the queries and candidates that share a pass over streamed rows
BATCHES_AHEAD = 2
STRETCH_SLACK = 2.0**-20  # so that a cutoff clears the CPU's own allowance for rounding


@dataclass
class Batch:
    """The candidates for consecutive positions of a search. The arrays have a row for each."""

    start: int
    cutoffs: Array
    bounds: Array
    positions: Array
    wait: Callable[[], None]  # until the arrays are filled
    n_unrefined: int
    held_in: dict[int, "Batch"]

    def release(self, n_queries: int) -> None:
        """Count so many as refined, and let go of the batch after the last."""
        self.n_unrefined -= n_queries
        if not self.n_unrefined:
            self.held_in.pop(self.start, None)


class Filter:
    """A searcher's rows, kept on the card if they fit, and else sent again for each batch."""

    def __init__(
        self, card: Card, searcher: kernel.CudaSearcher, data: kernel.Matrix, workers: int | None
    ) -> None:
        self.card, self.workers = card, workers
        self.resident: Shard | None = None
        with card.in_use():
            self._keep_rows_if_they_fit(searcher, data)

    def _keep_rows_if_they_fit(self, searcher: kernel.CudaSearcher, data: kernel.Matrix) -> None:
        n_bytes = searcher.n_rows * row_bytes(searcher.n_axes)
        if not self.resident and 0 < n_bytes <= RESIDENT_SHARE * self.card.free_bytes():
            self.resident = Shard(self.card, searcher, data, 0, searcher.n_rows, self.workers)

    @property
    def is_resident(self) -> bool:
        return self.resident is not None

    def candidates(
        self, searcher: kernel.CudaSearcher, request: kernel.Request, position: int
    ) -> Batch:
        """The batch with this position. Any of the search's threads may ask."""
        pipelines = cast(dict[kernel.Searcher, Pipeline], request.shared)
        if searcher not in pipelines or not (batch := pipelines[searcher].ready(position)):
            with self.card.in_use():
                if searcher not in pipelines:
                    self._keep_rows_if_they_fit(searcher, request.data)
                    pipelines[searcher] = Pipeline(self, searcher, request)
                batch = pipelines[searcher].advance(searcher, request, position)
        batch.wait()
        return batch


class Pipeline:
    """One search's batches, from when the card is given them until the CPU has refined them."""

    def __init__(
        self, filter: Filter, searcher: kernel.CudaSearcher, request: kernel.Request
    ) -> None:
        self._filter, self._resident, card = filter, filter.resident, filter.card
        self._radii, self._query_ids, mask, groups, self._query_groups = request.arrays
        self._count = len(request.queries.array if self._query_ids is None else self._query_ids)
        self._wanted = wanted = Wanted(
            request.k if request.k < len(request.data.array) else None,
            request.widening * searcher.distortion - 1 + STRETCH_SLACK,
            searcher.is_product,
            searcher.n_axes,
            None if mask is None else card.upload(mask),
            None if groups is None else card.upload(groups),
        )
        self._shard_starts, self._launch_size, self._batch_size = _sizes(filter, searcher, wanted)
        self._batches: dict[int, Batch] = {}
        self._launched: set[int] = set()

    def ready(self, position: int) -> Batch | None:
        """The batch with this position, unless it is time to launch it or another."""
        starts = self._starts_from(position)
        return self._batches.get(starts[0]) if self._launched.issuperset(starts) else None

    def advance(
        self, searcher: kernel.CudaSearcher, request: kernel.Request, position: int
    ) -> Batch:
        for start in (starts := self._starts_from(position)):
            if start not in self._launched:
                self._batches[start] = self._launch(searcher, request, start)
                self._launched.add(start)
        return self._batches[starts[0]]

    def _starts_from(self, position: int) -> range:
        size, n_ahead = self._batch_size, BATCHES_AHEAD if self._resident else 0
        return range(position // size * size, self._count, size)[: 1 + n_ahead]

    def _launch(self, searcher: kernel.CudaSearcher, request: kernel.Request, start: int) -> Batch:
        card, stop = self._filter.card, min(start + self._batch_size, self._count)
        ids = np.arange(start, stop) if self._query_ids is None else self._query_ids[start:stop]
        cutoffs = np.full(len(ids), np.inf, np.float32)
        if self._radii is not None:
            cutoffs = searcher.cutoffs_for(self._radii[start:stop])
        is_zero = searcher.find_zeros(request.queries, ids, 0, len(ids))
        cutoffs[is_zero] = -np.inf  # The search answers these without asking any searcher.
        parts = [slice(at, at + self._launch_size) for at in range(0, len(ids), self._launch_size)]
        queries = [self._upload(searcher, request, ids[part], cutoffs[part]) for part in parts]

        shape = len(ids), len(self._shard_starts), self._wanted.width
        bounds, positions = card.empty(*shape), card.empty(*shape, dtype=torch.int32)
        for number, first in enumerate(self._shard_starts):
            last, workers = first + self._shard_starts.step, self._filter.workers
            shard = self._resident or Shard(card, searcher, request.data, first, last, workers)
            for part, some in zip(parts, queries, strict=True):
                if request.is_cancelled:
                    raise kernel.Cancelled
                found = Lists(shard, some, self._wanted).fill()
                bounds[part, number], positions[part, number] = found
            del shard  # so that the next one can take its memory
        final = torch.cat([some.cutoffs[: len(some.points.cells)] for some in queries])
        return Batch(
            start,
            card.download(final),
            card.download(bounds.flatten(1)),
            card.download(positions.flatten(1)),
            card.checkpoint(),
            len(ids) - int(is_zero.sum()),
            self._batches,
        )

    def _upload(
        self, searcher: kernel.CudaSearcher, request: kernel.Request, ids: Ints, cutoffs: Array
    ) -> Queries:
        card = self._filter.card
        points = upload_points(card, searcher, request.queries, ids, self._filter.workers)
        padded = card.upload(np.pad(cutoffs, (0, -len(ids) % TILE), constant_values=-np.inf))
        return Queries(
            points,
            padded.masked_fill_(points.are_unbounded, -math.inf),
            card.upload(ids) if request.skips_own_row else None,
            None if self._query_groups is None else card.upload(self._query_groups[ids]),
        )


def _sizes(filter: Filter, searcher: kernel.CudaSearcher, wanted: Wanted) -> tuple[range, int, int]:
    """Where the shards start, and how many queries make one launch and one batch."""
    free, n_rows = filter.card.free_bytes(), searcher.n_rows
    point_bytes = row_bytes(searcher.n_axes)
    shard_rows = n_rows if filter.resident else int(SHARD_SHARE * free / point_bytes)
    n_tiles = int(LISTS_SHARE * free / (wanted.query_bytes + point_bytes)) // TILE
    if not (n_tiles and shard_rows):
        raise filter.card.out_of_memory()
    prompt = MOST_PRODUCTS / (1 + shard_rows * searcher.n_axes)
    most = max(1, int(min(prompt, MOST_LIST_BYTES / wanted.query_bytes)) // TILE)
    launch = min(min(n_tiles, most) * TILE, MOST_QUERIES)
    starts = range(0, n_rows, shard_rows)
    if filter.resident:
        return starts, launch, launch
    # Sending the rows again is dear, so as many queries as there is room for share each pass.
    query_bytes = point_bytes + 8 * wanted.width * len(starts)
    room = min(STREAMED_QUERIES_SHARE * free, MOST_STREAMED_BYTES)
    return starts, launch, max(1, int(room / query_bytes))
