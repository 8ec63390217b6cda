"""Rows or queries on the card: as float32 points, and as 8-bit codes."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import triton

from .._data.table import Ints
from .._kernel import kernel
from .._util.threads import parallel_for
from . import kernels
from .card import Card

STAGING_CELLS = 2**23  # are normalized while the last so many are on their way to the card
NORMALIZE_CELL_COST = 0.5  # in rough nanoseconds
QUANTIZE_BLOCK = 32


class CardPoints(NamedTuple):
    cells: torch.Tensor
    notes: torch.Tensor  # for each point, its widest coordinate and its error


class Codes(NamedTuple):
    """Rounded points, each its scale times its codes."""

    codes: torch.Tensor
    scales: torch.Tensor
    squares: torch.Tensor  # their squared lengths
    errors: torch.Tensor  # bounds on their distances from the true points


def axis_step(n_axes: int) -> int:
    """How many axes the kernels take at a time. Tensor cores take no fewer than 32."""
    return min(max(32, int(triton.next_power_of_2(n_axes))), 128)


def code_width(n_axes: int) -> int:
    return round_up(n_axes, axis_step(n_axes))


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def upload_points(
    card: Card, searcher: kernel.CudaSearcher, matrix: kernel.Matrix, ids: Ints, workers: int | None
) -> CardPoints:
    n_axes = searcher.n_axes
    points = CardPoints(card.empty(len(ids), n_axes), card.empty(len(ids), 2))
    step = max(1, STAGING_CELLS // n_axes)
    for start in range(0, len(ids), step):
        some = np.ascontiguousarray(ids[start : start + step], np.int64)
        cells, notes = card.staging(len(some), n_axes), card.staging(len(some), 2)
        write = partial(searcher.write_points, matrix, some, cells.numpy(), notes.numpy())
        parallel_for(write, len(some), NORMALIZE_CELL_COST * n_axes, workers)
        points.cells[start : start + step].copy_(cells, non_blocking=True)
        points.notes[start : start + step].copy_(notes, non_blocking=True)
    return points


def quantize(card: Card, points: CardPoints, order: torch.Tensor, widest: torch.Tensor) -> Codes:
    """Round the points in this order, each on a scale that suits coordinates up to `widest`."""
    count, n_axes = len(order), points.cells.shape[1]
    width = code_width(n_axes)
    codes = Codes(card.empty(count, width, dtype=torch.int8), *card.empty(3, count))
    kernels.quantize[(count // QUANTIZE_BLOCK,)](
        *points, order, widest, *codes, n_axes, width, axis_step(n_axes), QUANTIZE_BLOCK
    )
    return codes
