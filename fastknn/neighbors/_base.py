"""What all the estimators share: fitting an index, and checking their input for it."""

import sys
import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from .._data.factorize import example_rows, factorize
from .._data.table import Array, column_names
from .._data.tensors import from_tensor
from .._metrics.registry import METRICS, PLACE_METRICS, STRING_METRICS, coordinate_positions
from .._search.dataset import Dataset, Settings
from .._search.offload import check_device
from .._search.query_batch import Options, QueryBatch
from .._util.threads import default_workers
from ..index import Index
from ._arguments import OWN_METRICS, index_arguments
from ._compat import Adapter, NeighborsBase, training_rows
from ._validation import AS_GIVEN, as_strings, can_index, faithful, is_plain, with_nan

_GAP_METRICS = tuple(name for name, each in METRICS.items() if each.allows_gaps)


class Indexed(Adapter):
    """Fits an `Index`, and validates queries for it.

    It and its subclasses go before a scikit-learn estimator, the *parent*. They take over fitting,
    `kneighbors` and `radius_neighbors`, on which the rest of the parent is built. For input that an
    index cannot serve, `index_` is None and the parent searches, by brute force.
    """

    index_: Index | None
    device: str | None = None  # Pickles of version 0.1 lack it.
    _is_longitude_first = False  # in the user's rows; the index always has the latitude first

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of the rows of X, and keep their targets y if this estimator predicts.

        If it fails, the estimator stays as it was.
        """
        before = self.__dict__.copy()
        try:
            super().fit(from_tensor(X), from_tensor(y))
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _learn(self, X: Any, y: Any) -> None:
        if isinstance(X, NeighborsBase):
            check_is_fitted(X)
            X = training_rows(X) if getattr(X, "index_", None) is None else X.index_.data
        if sparse.issparse(y):
            raise TypeError("y is a sparse matrix; pass y.toarray()")
        check_device(self.device)
        self.index_, self._is_longitude_first = None, False
        arguments = index_arguments(self.metric, self.p, self.metric_params, self.algorithm)
        if arguments is not None and can_index(X, arguments.metric):
            self._fit_index(*self._validate_training(X, y), arguments._replace(device=self.device))
        elif self.metric in OWN_METRICS:
            raise ValueError(f"metric={self.metric!r} takes dense input, and no such metric_params")
        else:
            self._fit_parent(X, y)
        if y is not None and not is_classifier(self):  # The parent keeps the caller's own array.
            self._targets = np.array(self._targets)

    def _fit_index(self, rows: Any, y: Any, arguments: Settings) -> None:
        if self.metric == "haversine" and rows.shape[1] != 2:
            self._fit_parent(rows, y)  # It raises the error that its users expect.
            return
        if arguments.params.get("p", 1) < 1:
            _warn_caller("for 0 < p < 1, Minkowski metrics are not distance metrics")
        if sparse.issparse(rows) and self.algorithm.endswith("_tree"):
            _warn_caller("cannot use tree with sparse input: using brute force")
            arguments = arguments._replace(algorithm="brute")
        self._build_index(rows, arguments)
        if y is not None and y.ndim == 1 and is_classifier(self):
            self._fit_classes(y)
        else:
            self._fit_parent_without_rows(len(self.index_ or ()), y)

    def _build_index(self, rows: Any, arguments: Settings) -> None:
        self._is_longitude_first = self._names_longitude_first()
        rows = rows[:, ::-1] if self._is_longitude_first else rows
        self.index_ = Index._holding(Dataset(rows, arguments, workers=self._workers(), copy=True))

    def _names_longitude_first(self) -> bool:
        names = getattr(self, "feature_names_in_", ())
        return self.metric in PLACE_METRICS and coordinate_positions(names) == (1, 0)

    def _indexed_rows(self) -> Any:
        index: Index | None = getattr(self, "index_", None)
        if index is None:
            return None
        return index.data[:, ::-1] if self._is_longitude_first else index.data

    def _fit_classes(self, y: Array) -> None:
        """Show the parent only the distinct labels, as it sorts what it gets three times."""
        codes = factorize(y)
        labels = y[example_rows(codes)]
        if 2 * len(labels) > len(y):
            self._fit_parent_without_rows(len(y), y)  # It warns that this looks like regression.
            return
        if y.dtype.kind in "iubU":  # It has no objection to these, but is slow to find that out.
            self._fit_parent_without_targets(len(y))
            self.classes_, self.outputs_2d_ = np.sort(labels), False
        else:  # It sees each label twice, since labels that are all distinct draw that warning.
            self._fit_parent_without_rows(len(y), np.tile(labels, 2))
        self._targets = self.classes_.searchsorted(labels).astype(np.int32).take(codes)

    def _validate_training(self, X: Any, y: Any) -> tuple[Any, Any]:
        is_supervised = get_tags(self).target_tags.required
        if self.metric in STRING_METRICS:
            rows = as_strings(X)
            self.__dict__.pop("feature_names_in_", None)
            self.__dict__.pop("n_features_in_", None)
            if is_supervised:
                y = validate_data(self, y=y, multi_output=True)
                check_consistent_length(rows, y)
            return rows, y
        if self.metric == "gower":  # The index reads the columns, each in its own type.
            if is_supervised:
                y = validate_data(self, y=y, multi_output=True)
                check_consistent_length(X, y)
            return validate_data(self, X, skip_check_array=True), y
        if is_plain(X, 2, "fiub") and (
            not is_supervised or (is_plain(y, 1, "iub") and len(y) == len(X))
        ):
            self.__dict__.pop("feature_names_in_", None)
            rows, self.n_features_in_ = X, X.shape[1]
        elif is_supervised:
            rows, y = validate_data(self, X, y, multi_output=True, **AS_GIVEN)
        else:
            rows = validate_data(self, X, **AS_GIVEN)
        return self._faithful(X, rows), y

    def _faithful(self, X: Any, rows: Array) -> Any:
        if self.metric == "nan_euclidean":
            return with_nan(X, rows, (self.metric_params or {}).get("missing_values"))
        return faithful(X, rows)

    def _allows_gaps(self) -> bool:
        return self.metric in _GAP_METRICS

    def _validate_queries(self, X: Any) -> Any:
        if X is None:
            return None
        if self.effective_metric_ in STRING_METRICS:
            return as_strings(X)
        X = from_tensor(X)
        if self.effective_metric_ in PLACE_METRICS and coordinate_positions(column_names(X) or ()):
            return X  # The index takes its columns by name, however they are spelled.
        if self.effective_metric_ == "gower":
            if len(getattr(X, "shape", None) or np.array(X, object).shape) != 2:
                raise ValueError("X must be a table of rows and columns, even for one row")
            return validate_data(self, X, reset=False, skip_check_array=True)
        rows = self._faithful(X, self._as_rows(X))
        return rows[:, ::-1] if self._is_longitude_first else rows

    def _as_rows(self, X: Any) -> Any:
        if list(getattr(X, "columns", ())) == list(getattr(self, "feature_names_in_", ())):
            rows = np.asarray(X)
            if is_plain(rows, 2, "fiub") and rows.shape[1] == self.n_features_in_:
                return rows
        return validate_data(self, X, reset=False, **AS_GIVEN)

    def _dataset_for(self, X: Any) -> Dataset | None:
        """Return the dataset in which to search for X, or None if the parent must search."""
        index: Index | None = getattr(self, "index_", None)
        if index is None:
            return None
        if type(X) is not np.ndarray and sparse.issparse(X):
            if (algorithm := index.settings["algorithm"]).endswith("_tree"):
                raise ValueError(
                    f"{algorithm} does not work with sparse matrices; "
                    "pass X.toarray(), or set algorithm='brute'"
                )
            if callable(self.metric):  # The parent shows it the sparse rows themselves.
                return None
        index._dataset.use_device(self.device)  # It may be new, and a pickled index has none.
        return index._dataset

    def _batch(self, dataset: Dataset, X: Any) -> QueryBatch:
        return QueryBatch(dataset, self._validate_queries(X), Options(workers=self._workers()))

    def _workers(self) -> int | None:
        n_jobs: int | None = self.n_jobs
        if n_jobs is None or n_jobs == -1:
            return None
        return max(1, default_workers() + 1 + n_jobs) if n_jobs < 0 else n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = self.metric in (*STRING_METRICS, "gower")
        tags.input_tags.categorical = self.metric == "gower"
        tags.input_tags.allow_nan |= self._allows_gaps()
        tags.input_tags.sparse &= self.metric not in OWN_METRICS
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "index_" in state and "_is_longitude_first" not in state:
            self._upgrade()

    def _upgrade(self) -> None:
        """Mend a pickle of version 0.1, which may lack an index or have the longitude first."""
        if self._has_built_tree() or self._names_longitude_first() or self._allows_gaps():
            arguments = index_arguments(self.metric, self.p, self.metric_params, self.algorithm)
            if arguments is not None:
                rows = training_rows(self)
                self._build_index(self._faithful(rows, rows), arguments)
        self._use_brute_force()


class Scored(Adapter):
    """`score`, for targets that the parent could not read."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier's predictions, or the R² of a regressor's."""
        return float(super().score(X, from_tensor(y), from_tensor(sample_weight)))


def _warn_caller(message: str) -> None:
    """Warn at the first frame outside both libraries, whose depth differs from fit to fit."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("fastknn.", "sklearn.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
