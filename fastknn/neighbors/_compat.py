"""Every private name of scikit-learn that this package relies on, behind names of our own.

When a release of scikit-learn breaks the estimators, this is the file to mend.
"""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.neighbors._base import NeighborsBase
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import Interval, StrOptions

from .._data.table import Array
from ._arguments import OWN_METRICS

__all__ = [
    "Adapter",
    "Interval",
    "NeighborsBase",
    "StrOptions",
    "outlier_factors",
    "safe_indexing",
    "training_rows",
    "with_constraints",
]

Estimator = TypeVar("Estimator", bound=BaseEstimator)

_OWN_CHECKS = {"device": "no_validation"}  # The library's own check words the error.


def with_constraints(**more: list[Any]) -> Callable[[type[Estimator]], type[Estimator]]:
    """Let a class's `fit` accept our own metrics, and check `more` parameters."""

    def extend(kind: type[Estimator]) -> type[Estimator]:
        inherited = kind._parameter_constraints
        metrics = [*inherited["metric"], StrOptions(set(OWN_METRICS))]
        kind._parameter_constraints = {**inherited, "metric": metrics, **_OWN_CHECKS, **more}
        return kind

    return extend


def training_rows(fitted: NeighborsBase) -> Any:
    """Return the rows of a fitted estimator, ours or scikit-learn's."""
    return fitted._fit_X


def outlier_factors(fitted: LocalOutlierFactor, distances: Array, row_ids: Array) -> Any:
    """Return the local outlier factors of the rows that have these neighbours."""
    densities = fitted._local_reachability_density(distances, row_ids)
    return np.mean(fitted._lrd[row_ids] / densities[:, None], axis=1)


class Adapter(BaseEstimator):
    """Goes before a scikit-learn estimator, its parent, and takes over how that holds its rows."""

    def _learn(self, X: Any, y: Any) -> None:
        """The part of `fit` that reads X and y, once the parent has checked the parameters."""
        raise NotImplementedError

    def _indexed_rows(self) -> Array | None:
        """The training rows, unless the parent holds them."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Any = None) -> Self:
        self._learn(X, y)
        return self

    def _check_algorithm_metric(self) -> None:
        if self.metric not in OWN_METRICS:
            super()._check_algorithm_metric()

    @property
    def _fit_X(self) -> Any:
        """The rows are not kept beside an index, which may hold them in far less memory."""
        rows = self._indexed_rows()
        if rows is None and "_fit_X" not in self.__dict__:
            raise AttributeError("_fit_X is set by fit")
        return self.__dict__["_fit_X"] if rows is None else rows

    @_fit_X.setter
    def _fit_X(self, rows: Any) -> None:
        self.__dict__["_fit_X"] = rows

    @property
    def _targets(self) -> Array:
        """A regressor's y, or the code of each training row's class."""
        return self._y

    @_targets.setter
    def _targets(self, targets: Array) -> None:
        self._y = targets

    def _fit_parent(self, X: Any, y: Any) -> None:
        """Let the parent check and keep X and y."""
        super()._fit(X, y)
        if isinstance(self._fit_X, np.ndarray):  # It copies sparse rows itself.
            self._fit_X = np.array(self._fit_X)
        if self._tree is not X:  # A tree given as X has a metric of its own.
            self._use_brute_force()

    def _fit_parent_without_rows(self, n_rows: int, y: Any) -> None:
        """Let the parent check and keep the metric and y.

        Given a fitted estimator for X, it takes that one's rows unseen, and builds nothing.
        """
        fitted = NearestNeighbors()
        vars(fitted).update(_fit_X=None, _fit_method="brute", _tree=None, n_samples_fit_=n_rows)
        super()._fit(fitted, y)

    def _fit_parent_without_targets(self, n_rows: int) -> None:
        """Let the parent check and keep the metric alone, as it does for an unsupervised class."""
        view = _Unsupervised()
        view.__dict__ = self.__dict__
        view._fit_parent_without_rows(n_rows, None)

    def _has_built_tree(self) -> bool:
        return getattr(self, "_tree", None) is not None and isinstance(self._fit_X, np.ndarray)

    def _use_brute_force(self) -> None:
        """The parent's trees miss neighbours if a proximity breaks the triangle inequality."""
        self._fit_method, self._tree = "brute", None


class _Unsupervised(Adapter, NearestNeighbors):
    pass
