"""The regressors."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import neighbors

from ._base import KSearch, RadiusSearch, Scored
from ._compat import with_constraints
from ._device import with_device
from ._weights import radius_weigher

# This is scikit-learn's wording, which callers filter on.
NO_NEIGHBORS = "One or more samples have no neighbors within specified radius; predicting NaN."


@with_device
@with_constraints()
class KNeighborsRegressor(KSearch, Scored, neighbors.KNeighborsRegressor):
    """`sklearn.neighbors.KNeighborsRegressor` on fastknn's search."""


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
            weights = weigh(voters) if weigh else np.ones(len(voters.row_ids))
            shape = (len(query_ids), len(targets))
            graph = sparse.csr_array((weights, voters.row_ids, voters.offsets), shape=shape)
            totals, empty = graph.sum(axis=1), np.diff(voters.offsets) == 0
            if (totals[~empty] == 0).any():
                raise ZeroDivisionError("the weights of some row's neighbours sum to zero")
            totals[empty] = np.nan
            predictions[query_ids] = ((graph @ targets).T / totals).T
            any_empty |= empty.any()
        if any_empty:
            warnings.warn(NO_NEIGHBORS, stacklevel=2)
        return predictions
