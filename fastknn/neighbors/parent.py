"""What scikit-learn's classes would conclude or keep, without the time that they take over it.

Their checks take many times as long as a small search. So their verdict on parameters is
remembered, and arrays that they would pass as they are go straight to the index.
"""

from __future__ import annotations

from functools import cache, lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.neighbors import BallTree, KDTree, NearestNeighbors
from sklearn.utils._param_validation import validate_parameter_constraints

from ..index import Index, lazy_index
from ..inputs import number_rows
from ..labels import example_rows, number
from .arguments import OWN_METRICS

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from ..vote import Codes


def is_ours(kind: type) -> bool:
    """A subclass may have its own tags, parameters and checks, so the parent must fit it."""
    return kind.__module__.startswith("fastknn.")


@cache
def params_getter(kind: Any) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*kind._get_param_names())


@lru_cache(maxsize=256, typed=True)
def are_valid(kind: Any, *values: Any) -> bool:
    params = dict(zip(kind._get_param_names(), values, strict=True))
    try:
        validate_parameter_constraints(kind._parameter_constraints, params, kind.__name__)
    except ValueError:
        return False
    return True


@lru_cache(maxsize=256, typed=True)
def effective_metric(metric: str, p: float | None, algorithm: str) -> tuple[str, dict[str, Any]]:
    """The parent's name and parameters for a metric, or its error."""
    if metric in OWN_METRICS:
        return metric, {}
    model = NearestNeighbors(metric=metric, p=p, algorithm=algorithm)
    model._fit(stand_in(lazy_index([0])))
    return model.effective_metric_, model.effective_metric_params_


def stand_in(index: Index) -> NearestNeighbors:
    """Given a fitted estimator for X, the parent adopts its rows and builds nothing."""
    fitted = NearestNeighbors()
    adopt_rows(fitted, index)
    return fitted


def rank_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    """`np.unique(labels, return_inverse=True)`, with a sort of the distinct labels only."""
    codes = number(labels)
    distinct = labels[example_rows(codes)]
    order = distinct.argsort()
    return distinct[order], order.argsort().astype(np.int32).take(codes)


def is_dense(X: Any) -> bool:
    if type(X) is np.ndarray:
        return True
    if sparse.issparse(X) or isinstance(X, (BaseEstimator, BallTree, KDTree)):
        return False
    # pandas offers this accessor only if every column is sparse. A column may have its name.
    return not hasattr(getattr(X, "sparse", None), "to_coo")


def is_plain(array: Any, ndim: int, kinds: str) -> bool:
    """Whether `validate_data` would return this as it is."""
    if type(array) is not np.ndarray:
        return False
    return array.ndim == ndim and array.dtype.kind in kinds and array.size > 0


def are_plain_targets(y: Any, n_rows: int) -> bool:
    if not (is_plain(y, 1, "fiubU") and len(y) == n_rows):
        return False
    return y.dtype.kind != "f" or bool(np.isfinite(y).all())


def faithful(X: Any, rows: NDArray[Any]) -> NDArray[Any]:
    """Return the rows converted from X, unless that dropped a mask or rounded huge integers."""
    huge = rows is not X and rows.dtype == np.float64 and max(rows.max(), -rows.min()) >= 2**53
    return number_rows(X, "X").array if huge or isinstance(X, np.ma.MaskedArray) else rows


def adopt_rows(estimator: Any, index: Index) -> None:
    """Set what the parent needs for sparse queries: it scans the rows, or refuses for a tree."""
    algorithm = index.settings["algorithm"]
    estimator._fit_method = "brute" if algorithm == "auto" else algorithm
    estimator._fit_X, estimator._tree, estimator.n_samples_fit_ = index.data, None, len(index)
