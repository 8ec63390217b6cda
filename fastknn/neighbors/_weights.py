"""scikit-learn's `weights` parameter, for voters held flat."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data.table import Array, Floats, Ints
from .._vote.rule import Voters, Weigh

Weights = str | Callable[[Array], Any] | None


def ragged(values: Array, offsets: Ints) -> NDArray[np.object_]:
    """Cut flat values into scikit-learn's array of arrays."""
    bounds = offsets.tolist()
    slices = map(slice, bounds[:-1], bounds[1:])
    return np.fromiter(map(values.__getitem__, slices), object, len(bounds) - 1)


def k_weigher(weights: Weights) -> Weigh | None:
    """Return what weighs the voters of a k-neighbour estimator, or None if all weigh the same."""
    if callable(weights):
        return partial(_call_on_tables, weights)
    return _inverse_distances if weights == "distance" else None


def radius_weigher(weights: Weights) -> Weigh | None:
    """Likewise for a radius estimator, whose callables take an array of arrays."""
    return partial(_call_on_ragged, weights) if callable(weights) else k_weigher(weights)


def _inverse_distances(voters: Voters) -> Floats:
    """Return 1 / distance, except that the rows at distance 0 take all of their query's weight."""
    with np.errstate(divide="ignore", over="ignore"):
        weights = 1 / voters.keys
    infinite = np.isinf(weights)
    if not infinite.any():
        return weights
    sizes = np.diff(voters.offsets)
    nearest = np.repeat(voters.offsets[:-1], sizes)
    return np.where(infinite[nearest], infinite, weights)


def _call_on_tables(function: Callable[[Array], Any], voters: Voters) -> Floats:
    """Call the function on tables with a row for each query, one for each number of voters."""
    weights, sizes = np.empty(len(voters.keys)), np.diff(voters.offsets)
    for size in np.unique(sizes[sizes > 0]):
        cells = voters.offsets[:-1][sizes == size, None] + np.arange(size)
        weights[cells] = function(voters.keys[cells])
    return _checked(weights, voters)


def _call_on_ragged(function: Callable[[Array], Any], voters: Voters) -> Floats:
    parts = function(ragged(voters.keys, voters.offsets))
    return _checked(np.concatenate(list(parts)).astype(np.float64), voters)


def _checked(weights: Floats, voters: Voters) -> Floats:
    if weights.shape != voters.keys.shape or np.isnan(weights).any():
        raise ValueError("weights must return one number, not NaN, for each distance")
    return weights
