"""Neighbour search without targets: `NearestNeighbors`, graphs and outliers."""

from typing import Any

import numpy as np
from sklearn import neighbors
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._data.tensors import from_tensor
from .._metrics.definition import MetricLike, Params
from ._compat import outlier_factors, training_rows, with_constraints
from ._device import with_device
from ._searches import KSearch, RadiusSearch


@with_device
@with_constraints()
class NearestNeighbors(KSearch, RadiusSearch, neighbors.NearestNeighbors):
    """`sklearn.neighbors.NearestNeighbors` on fastknn's search."""


@with_device
@with_constraints()
class KNeighborsTransformer(KSearch, neighbors.KNeighborsTransformer):
    """`sklearn.neighbors.KNeighborsTransformer` on fastknn's search."""


@with_device
@with_constraints()
class RadiusNeighborsTransformer(RadiusSearch, neighbors.RadiusNeighborsTransformer):
    """`sklearn.neighbors.RadiusNeighborsTransformer` on fastknn's search."""


@with_device
@with_constraints()
class LocalOutlierFactor(KSearch, neighbors.LocalOutlierFactor):
    """`sklearn.neighbors.LocalOutlierFactor` on fastknn's search."""

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return each row's nearest training rows. No factor exists if one is at infinity."""
        distances, indices = super().kneighbors(X, n_neighbors)
        if self._allows_gaps() and (is_short := np.isinf(distances[:, -1])).any():
            raise ValueError(
                f"row {is_short.argmax()} shares a column with fewer than {distances.shape[1]} "
                "training rows, so it has no local outlier factor; drop it, or lower n_neighbors"
            )
        return (distances, indices) if return_distance else indices

    @available_if(lambda self: self.novelty)  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Any:
        """Return the opposite of each row's local outlier factor. It needs `novelty=True`."""
        if self._allows_gaps():  # The parent would refuse gaps and text.
            check_is_fitted(self)
            return -outlier_factors(self, *self.kneighbors(X, self.n_neighbors_))
        return super().score_samples(from_tensor(X))


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: Params | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str | None = None,
) -> Any:
    """`sklearn.neighbors.kneighbors_graph` on fastknn's search."""
    settings = {"metric": metric, "p": p, "metric_params": metric_params, "n_jobs": n_jobs}
    if not isinstance(X, BaseEstimator):
        X = NearestNeighbors(n_neighbors=n_neighbors, device=device, **settings).fit(X)
    return X.kneighbors_graph(_queries(X, mode, include_self, settings), n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: Params | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    device: str | None = None,
) -> Any:
    """`sklearn.neighbors.radius_neighbors_graph` on fastknn's search."""
    settings = {"metric": metric, "p": p, "metric_params": metric_params, "n_jobs": n_jobs}
    if not isinstance(X, BaseEstimator):
        X = NearestNeighbors(radius=radius, device=device, **settings).fit(X)
    return X.radius_neighbors_graph(_queries(X, mode, include_self, settings), radius, mode)


def _queries(fitted: Any, mode: str, include_self: bool | str, settings: dict[str, Any]) -> Any:
    """Return the training rows if each may be its own neighbour, and otherwise None."""
    for name in ("metric", "p", "metric_params"):
        theirs, ours = getattr(fitted, name), settings[name]
        if theirs is not ours and theirs != ours:
            raise ValueError(f"{name} is {ours!r}, but the estimator given as X has {theirs!r}")
    if include_self not in (True, False, "auto"):
        raise ValueError(f"include_self must be True, False or 'auto', not {include_self!r}")
    if include_self == "auto":
        include_self = mode == "connectivity"
    return training_rows(fitted) if include_self else None
