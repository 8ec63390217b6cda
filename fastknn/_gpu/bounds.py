"""The terms that turn the kernels' arithmetic into bounds. docs/proofs.md derives them.

A pair's *key* here is the distance between its two true points, or their negated dot product. Each
query has a *cutoff*, and no row whose key is within it is ever lost.
"""

import math

import torch

from .points import BEYOND_ALL, CardPoints

SCREEN_SLACK = 24 * 2.0**-24  # a share by which each term of the screen's test is loosened
LARGEST_FLOAT = torch.finfo(torch.float32).max


def summing_error(points: CardPoints) -> float:
    """The most that a float32 sum over the axes is off by, as a share of its terms' magnitudes."""
    return (int(points.cells.shape[1]) + 16) * 2.0**-23


def row_terms(rows: CardPoints, is_product: bool) -> torch.Tensor:
    """The screen's scales, offsets and spreads."""
    if is_product:
        offsets, spreads = rows.rounded_errors * (1 + SCREEN_SLACK), rows.rounded_lengths
    else:
        spreads = rows.rounded_errors * (1 + SCREEN_SLACK)
        offsets = spreads.square() - rows.rounded_lengths.square() * (1 - SCREEN_SLACK)
    return torch.stack([rows.scales, offsets, spreads]).float()


def query_terms(queries: CardPoints, cutoffs: torch.Tensor, is_product: bool) -> torch.Tensor:
    """The screen's weights, least scores and reaches.

    No row passes for a cutoff of minus infinity, and none whose offset is minus infinity. A query
    for which all rows pass, or none, has no reach: the others of its tile would have to share it.
    """
    is_closed = cutoffs == -math.inf
    if is_product:
        lengths = queries.lengths + queries.errors
        weights, least = lengths / queries.scales, -cutoffs / queries.scales
        reaches = (queries.rounded_errors / lengths + SCREEN_SLACK) / 2
    else:
        weights, reaches = 0.5 / queries.scales, cutoffs.clamp_min(0) + queries.rounded_errors
        least = queries.rounded_lengths.square() * (1 - SCREEN_SLACK)
        least = (least - reaches.square() * (1 + SCREEN_SLACK)) * weights
    least = least.clamp_min(-LARGEST_FLOAT).masked_fill(is_closed, math.inf)
    reaches = reaches.masked_fill(is_closed | (reaches > BEYOND_ALL), 0)
    return torch.stack([weights, least, reaches]).float()


def margins(points: CardPoints, is_product: bool) -> torch.Tensor:
    """What `slack` needs to know of each point."""
    if is_product:
        return ((points.lengths + points.errors) * math.sqrt(summing_error(points))).float()
    return points.errors.float()


def slack(
    keys: torch.Tensor, queries: CardPoints, row_margins: torch.Tensor, is_product: bool
) -> torch.Tensor:
    """How far the estimated keys may be from the true ones. Each query has a line of them."""
    query_margins = margins(queries, is_product)[: len(keys), None]
    if is_product:
        return row_margins * query_margins
    return (row_margins + query_margins).add_(keys, alpha=summing_error(queries))
