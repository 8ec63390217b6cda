"""Rows laid out on the card for the screen."""

import math

import torch

from .._kernel import kernel
from . import bounds
from .card import Card
from .points import in_whole_tiles, upload_points

SPARE_BYTES_PER_ROW = 128  # for its ids and terms, while they are made


def row_bytes(n_axes: int) -> int:
    """Of the card's memory."""
    return 4 * n_axes + in_whole_tiles(n_axes) + SPARE_BYTES_PER_ROW


class Shard:
    """The searcher's rows from `start` to `stop`, which fit the card together.

    They are shuffled, so that any number of the first are a fair sample.
    """

    def __init__(
        self,
        card: Card,
        searcher: kernel.CudaSearcher,
        data: kernel.Matrix,
        start: int,
        stop: int,
        workers: int | None,
    ) -> None:
        row_ids = searcher.rows[start:stop]
        self.card, self.n_rows = card, len(row_ids)
        generator = torch.Generator(card.device).manual_seed(0)
        places = torch.randperm(self.n_rows, generator=generator, device=card.device)
        order = places.argsort()
        self.positions, self.row_ids = (order + start).int(), card.upload(row_ids)[order]

        points = upload_points(card, searcher, data, row_ids, workers, places)
        self.cells, self.codes = points.cells, points.codes
        self.is_unbounded = points.are_unbounded.any()
        self.margins = bounds.margins(points, searcher.is_product)
        self.scales, self._offsets, self.spreads = bounds.row_terms(points, searcher.is_product)
        self._offsets[self.n_rows :].fill_(-math.inf)

    def offsets(self, mask: torch.Tensor | None) -> torch.Tensor:
        """They are minus infinity for the rows that the mask leaves out, so that none passes."""
        if mask is None:
            return self._offsets
        offsets = self._offsets.clone()
        offsets[: self.n_rows].masked_fill_(~mask[self.row_ids], -math.inf)
        return offsets
