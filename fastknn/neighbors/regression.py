"""The regressors."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import neighbors

from ._compat import with_constraints
from .engine import KEngine, RadiusEngine
from .weights import radius_weigher

# scikit-learn's wording, which callers filter on.
NO_NEIGHBORS = "One or more samples have no neighbors within specified radius; predicting NaN."


@with_constraints()
class KNeighborsRegressor(KEngine, neighbors.KNeighborsRegressor):
    """`sklearn.neighbors.KNeighborsRegressor` on fastknn's search."""


@with_constraints()
class RadiusNeighborsRegressor(RadiusEngine, neighbors.RadiusNeighborsRegressor):
    """`sklearn.neighbors.RadiusNeighborsRegressor` on fastknn's search."""

    def _learn(self, X: Any, y: Any) -> None:
        super()._learn(X, y)
        if self._targets.dtype.kind != "f":  # or the parent would cast its NaN to an integer
            self._targets = self._targets.astype(np.float64)

    def predict(self, X: Any) -> Any:
        """Return the mean target within the radius of each row: NaN, with a warning, if empty."""
        job = self._job(X)
        if job is None:
            return super().predict(X)
        weigh = radius_weigher(self.weights)
        dtype = np.float64 if weigh else self._targets.dtype
        predictions = np.empty((job.n_queries, *self._targets.shape[1:]), dtype)
        targets, any_empty = self._targets.astype(np.float64, copy=False), False
        for queries, voters in self._voter_runs(job):
            weights = weigh(voters) if weigh else np.ones(len(voters.rows))
            shape = (len(queries), len(targets))
            graph = sparse.csr_array((weights, voters.rows, voters.offsets), shape=shape)
            totals, empty = graph.sum(axis=1), np.diff(voters.offsets) == 0
            if (totals[~empty] == 0).any():
                raise ZeroDivisionError("the weights of some row's neighbours sum to zero")
            totals[empty] = np.nan
            predictions[queries] = ((graph @ targets).T / totals).T
            any_empty |= empty.any()
        if any_empty:
            warnings.warn(NO_NEIGHBORS, stacklevel=2)
        return predictions
