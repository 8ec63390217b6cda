"""Rows laid out on the card for the scan."""

from itertools import pairwise

import torch

from .._data.table import Array
from .._kernel import kernel
from . import kernels
from .card import Card
from .points import code_width, quantize, round_up, upload_points

TILE, WORDS = kernels.TILE.value, kernels.WORDS.value
STAGE_GROWTH = 4
MOST_SCALE_BANDS, TILES_PER_BAND = 16, 32
SPARE_BYTES_PER_ROW = 96  # for its ids and terms, and for sorting


def row_bytes(n_axes: int) -> int:
    """Of the card's memory."""
    return 4 * n_axes + code_width(n_axes) + SPARE_BYTES_PER_ROW


class Shard:
    """The searcher's rows from `start` to `stop`, which fit the card together.

    They are dealt at random into stages of growing size, so the stages up to any one are a fair
    sample. A tile has one scale and one bound for all its rows. Both are tight, because each stage
    is sorted into bands of like scale, and each band by length.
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
        row_ids: Array = searcher.rows[start:stop]
        self.card, self.start, self.n_rows = card, start, len(row_ids)
        self.points = upload_points(card, searcher, data, row_ids, workers)
        self.row_ids = card.upload(torch.from_numpy(row_ids))
        self.is_bounded = bool(self.points.notes[:, 1].isfinite().all())
        self.stage_ends = [round_up(self.n_rows, TILE) // TILE]  # in tiles
        while self.stage_ends[0] > 2:
            self.stage_ends.insert(0, -(-self.stage_ends[0] // STAGE_GROWTH))
        self.order = self._arrange()

        widest = self.points.notes[self.order, 0].view(-1, TILE).amax(1).repeat_interleave(TILE)
        self.codes, *by_row = quantize(card, self.points, self.order, widest)
        scales, squares, errors = (each.view(-1, TILE) for each in by_row)
        term = squares.amax(1).sqrt() if searcher.is_product else squares.amin(1)
        self.tile_terms = torch.stack([term, errors.amax(1), 1 / scales[:, 0]], 1)
        self._present = self._pack(self.order >= 0)

    def eligible_bits(self, mask: torch.Tensor | None) -> torch.Tensor:
        """For each tile, the words whose bits mark the rows that the mask keeps."""
        return self._present if mask is None else self._pack(mask[self.row_ids[self.order]])

    def _pack(self, is_kept: torch.Tensor) -> torch.Tensor:
        is_kept[self.n_rows :] = False
        bits = is_kept.view(-1, 16, WORDS, 2).permute(0, 2, 1, 3).reshape(-1, WORDS, 32)
        return (bits << torch.arange(32, device=bits.device)).sum(2).int()

    def _arrange(self) -> torch.Tensor:
        """Which point stands at each position. The last is repeated to fill its tile."""
        device, widest = self.card.device, self.points.notes[:, 0]
        lengths = torch.linalg.vector_norm(self.points.cells, dim=1)
        generator = torch.Generator(device).manual_seed(0)
        shuffled, stages = torch.randperm(self.n_rows, generator=generator, device=device), []
        for first, last in pairwise([0, *self.stage_ends]):
            rows = shuffled[first * TILE : last * TILE]
            rows = rows[widest[rows].argsort()]
            band_rows = TILE * max(TILES_PER_BAND, -(-(last - first) // MOST_SCALE_BANDS))
            by_length = lengths[rows].argsort()
            stages.append(rows[by_length[(by_length // band_rows).argsort(stable=True)]])
        return torch.cat([*stages, stages[-1][-1:].expand(-self.n_rows % TILE)]).int()
