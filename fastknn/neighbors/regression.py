"""The regressors."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import neighbors

from .engine import KEngine, RadiusEngine, constraints
from .weights import radius_weigher

# scikit-learn's wording, which callers filter on.
NO_NEIGHBORS = "One or more samples have no neighbors within specified radius; predicting NaN."


class KNeighborsRegressor(KEngine, neighbors.KNeighborsRegressor):
    """`sklearn.neighbors.KNeighborsRegressor` on fastknn's search."""

    _parameter_constraints = constraints(neighbors.KNeighborsRegressor)

    def fit(self, X: Any, y: Any) -> Any:
        """Index the rows of X, and keep their targets y."""
        return self._fit(X, y) if self._has_valid_params() else super().fit(X, y)


class RadiusNeighborsRegressor(RadiusEngine, neighbors.RadiusNeighborsRegressor):
    """`sklearn.neighbors.RadiusNeighborsRegressor` on fastknn's search."""

    _parameter_constraints = constraints(neighbors.RadiusNeighborsRegressor)

    def _fit(self, X: Any, y: Any = None) -> Any:
        super()._fit(X, y)
        if self._y.dtype.kind != "f":  # or the parent would cast its NaN to an integer
            self._y = self._y.astype(np.float64)
        return self

    def predict(self, X: Any) -> Any:
        """Return the mean target within the radius of each row: NaN, with a warning, if empty."""
        job = self._job(X)
        if job is None:
            return super().predict(X)
        weigh = radius_weigher(self.weights)
        dtype = np.float64 if weigh else self._y.dtype
        predictions = np.empty((job.n_queries, *self._y.shape[1:]), dtype)
        targets, any_empty = self._y.astype(np.float64, copy=False), False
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
