"""The regressors."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import neighbors

from .._data.table import Floats
from .._vote.rule import Voters, Weigh
from ._base import Scored
from ._compat import with_constraints
from ._device import with_device
from ._searches import KSearch, RadiusSearch
from ._weights import k_weigher, radius_weigher

# This is scikit-learn's wording, which callers filter on.
NO_NEIGHBORS = "One or more samples have no neighbors within specified radius; predicting NaN."
NO_SHARED_COLUMN = "One or more samples share no column with any training row; predicting NaN."


@with_device
@with_constraints()
class KNeighborsRegressor(KSearch, Scored, neighbors.KNeighborsRegressor):
    """`sklearn.neighbors.KNeighborsRegressor` on fastknn's search."""

    def predict(self, X: Any) -> Any:
        """Return the mean target of each row's neighbours.

        Under a metric that allows gaps, neighbours that share no column with the row are left out.
        If none is left, the mean is NaN, with a warning.
        """
        if not self._allows_gaps():
            return super().predict(X)
        voters = Voters.from_table(*self.kneighbors(X)).without_infinite()
        means = _mean_targets(voters, self._targets.astype(np.float64), k_weigher(self.weights))
        if not np.diff(voters.offsets).all():
            warnings.warn(NO_SHARED_COLUMN, stacklevel=2)
        return means


@with_device
@with_constraints()
class RadiusNeighborsRegressor(RadiusSearch, Scored, neighbors.RadiusNeighborsRegressor):
    """`sklearn.neighbors.RadiusNeighborsRegressor` on fastknn's search."""

    def _learn(self, X: Any, y: Any) -> None:
        super()._learn(X, y)
        if self._targets.dtype.kind != "f":  # The parent would cast its NaN to an integer.
            self._targets = self._targets.astype(np.float64)

    def predict(self, X: Any) -> Any:
        """Return the mean target within the radius of each row: NaN, with a warning, if empty."""
        dataset = self._dataset_for(X)
        if dataset is None:
            return super().predict(X)
        batch, weigh = self._batch(dataset, X), radius_weigher(self.weights)
        dtype = np.float64 if weigh else self._targets.dtype
        predictions = np.empty((batch.n_queries, *self._targets.shape[1:]), dtype)
        targets, any_empty = self._targets.astype(np.float64, copy=False), False
        for query_ids, voters in self._voter_runs(batch):
            predictions[query_ids] = _mean_targets(voters, targets, weigh)
            any_empty |= not np.diff(voters.offsets).all()
        if any_empty:
            warnings.warn(NO_NEIGHBORS, stacklevel=2)
        return predictions


def _mean_targets(voters: Voters, targets: Floats, weigh: Weigh | None) -> Any:
    """Return each query's weighted mean of its voters' targets, or NaN if it has no voter."""
    weights = weigh(voters) if weigh else np.ones(len(voters.row_ids))
    shape = (len(voters.offsets) - 1, len(targets))
    graph = sparse.csr_array((weights, voters.row_ids, voters.offsets), shape=shape)
    totals, empty = graph.sum(axis=1), np.diff(voters.offsets) == 0
    if (totals[~empty] == 0).any():
        raise ZeroDivisionError("the weights of some row's neighbours sum to zero")
    totals[empty] = np.nan
    return ((graph @ targets).T / totals).T
