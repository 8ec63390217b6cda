"""Rows or queries on the card: as float32 points, and as 8-bit codes."""

from collections import deque
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from .._data.table import Array
from .._kernel import kernel
from .._util.threads import parallel_for
from . import kernels
from .card import Card

TILE: int = kernels.TILE.value
STAGING_CELLS = 2**23  # are normalized while the last so many are on their way to the card
NORMALIZE_CELL_COST = 0.5  # in rough nanoseconds

SMALLEST_SCALE = 2.0**-30
UNDERFLOW_SLACK = 2.0**-40  # for cells, squares and products that underflow float32
BEYOND_ALL = 2.0**44  # No two clamped points of up to 2**14 axes are further apart.


class CardPoints(NamedTuple):
    """Each point is rounded to its scale times its codes. The fields after those are float64."""

    cells: torch.Tensor
    codes: torch.Tensor
    scales: torch.Tensor
    lengths: torch.Tensor  # of the cells
    errors: torch.Tensor  # bounds on the distances from the cells to the true points
    rounded_lengths: torch.Tensor
    rounded_errors: torch.Tensor

    @property
    def are_unbounded(self) -> torch.Tensor:
        """Which may lie anywhere, as a clamped one does for an inner product."""
        return self.errors == BEYOND_ALL


def in_whole_tiles(count: int) -> int:
    return -(-count // TILE) * TILE


def quantize(cells: torch.Tensor, widest: torch.Tensor, errors: torch.Tensor) -> CardPoints:
    """In float64 the rounded points are exact, and nothing here underflows."""
    scales = (widest / 127).clamp_min(SMALLEST_SCALE).double()
    codes = (cells / scales[:, None]).round_()
    rounded, lengths_of = codes * scales[:, None], partial(torch.linalg.vector_norm, dim=1)
    errors = (errors.double() + UNDERFLOW_SLACK).clamp_max(BEYOND_ALL)
    return CardPoints(
        cells,
        torch.nn.functional.pad(codes.to(torch.int8), (0, -cells.shape[1] % TILE)),
        scales,
        lengths_of(cells, dtype=torch.float64),
        errors,
        lengths_of(rounded),
        lengths_of(rounded - cells) + errors,
    )


def upload_points(
    card: Card,
    searcher: kernel.CudaSearcher,
    matrix: kernel.Matrix,
    ids: Array,
    workers: int | None,
    places: torch.Tensor | None = None,
) -> CardPoints:
    """The rows with these ids, in turn or each at its place. All but the cells fill whole tiles."""
    n_axes, padded = searcher.n_axes, in_whole_tiles(len(ids))
    points = CardPoints(
        card.empty(len(ids), n_axes),
        card.empty(padded, in_whole_tiles(n_axes), dtype=torch.int8).zero_(),
        *card.empty(5, padded, dtype=torch.float64).fill_(1),
    )
    step, copies = STAGING_CELLS // in_whole_tiles(n_axes), deque([lambda: None] * 2)
    for start in range(0, len(ids), step):
        part = slice(start, min(start + step, len(ids)))
        some = np.ascontiguousarray(ids[part], np.int64)
        copies.popleft()()  # or a busy card would leave ever more of the host's memory pinned
        cells, notes = card.staging(len(some), n_axes), card.staging(len(some), 2)
        write = partial(searcher.write_points, matrix, some, cells.numpy(), notes.numpy())
        parallel_for(write, len(some), NORMALIZE_CELL_COST * n_axes, workers)
        found = quantize(card.send(cells), *card.send(notes).T)
        for field, values in zip(points, found, strict=True):
            field[part if places is None else places[part]] = values
        copies.append(card.checkpoint())
    return points
