"""The link between scikit-learn's estimators and our index.

The mixins here go before a scikit-learn class. They take over `_fit`, `kneighbors` and
`radius_neighbors`, on which the rest of that class is built. When the engine cannot serve the
input, `index_` is None and the parent does the work.

The private names of scikit-learn that this package relies on are the methods `_fit`,
`_check_algorithm_metric` and `_get_param_names`, the attributes `_fit_X`, `_fit_method`, `_tree`
and `_y`, and `_parameter_constraints` with its vocabulary and its check.
"""

from __future__ import annotations

import sys
import warnings
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import sklearn
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import get_tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_consistent_length, validate_data

from .._kernel.tally import rank_integers
from ..crowds import all_voters, voter_runs
from ..index import Index, lazy_index
from ..labels import example_rows, number
from ..threads import default_workers
from .arguments import OWN_METRICS, as_strings, index_arguments
from .parent import (
    adopt_rows,
    are_plain_targets,
    are_valid,
    effective_metric,
    faithful,
    is_dense,
    is_ours,
    is_plain,
    params_getter,
    rank_labels,
    stand_in,
)

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from ..job import Job
    from ..vote import Codes, Floats, Ints, Voters

__all__ = ["Interval", "KEngine", "RadiusEngine", "Searched", "StrOptions", "constraints", "ragged"]

_SIMPLE_TYPES = frozenset({type(None), bool, int, float, str})


def constraints(parent: Any, **more: list[Any]) -> dict[str, list[Any]]:
    """Return the parent's parameter constraints, with our metrics and `more` parameters."""
    inherited = parent._parameter_constraints
    return {**inherited, "metric": [*inherited["metric"], StrOptions(set(OWN_METRICS))], **more}


def ragged(values: NDArray[Any], offsets: Ints) -> NDArray[np.object_]:
    """Cut flat values into scikit-learn's array of arrays."""
    bounds = offsets.tolist()
    slices = map(slice, bounds[:-1], bounds[1:])
    return np.fromiter(map(values.__getitem__, slices), object, len(bounds) - 1)


class Searched(NamedTuple):
    """Stands for `X` once its neighbours are known, so that every smaller k can reuse them."""

    X: Any
    distances: Floats
    indices: Ints
    job: Job | None = None  # set when the search holds the ties at the k-th distance too
    winners: Codes | None = None  # the class numbers at each k, if one pass could find them


class Engine(BaseEstimator):
    """Fits an `Index`, and validates queries for it."""

    index_: Index | None
    _y: NDArray[Any]

    def _has_valid_params(self) -> bool:
        """Whether `fit` may skip to `_fit`. If not, it is for the parent to find what is wrong."""
        kind: Any = type(self)
        if not is_ours(kind):
            return False
        values = params_getter(kind)(self)
        return _SIMPLE_TYPES.issuperset(map(type, values)) and are_valid(kind, *values)

    def _fit(self, X: Any, y: Any = None) -> Any:
        if isinstance(X, Engine) and getattr(X, "index_", None) is not None:
            X = X._fit_X
        arguments = index_arguments(self.metric, self.p, self.metric_params, self.algorithm)
        if arguments is None or not is_dense(X):
            return self._fit_parent(X, y)
        rows, y = self._validate_training(X, y)
        if self.metric == "haversine" and rows.shape[1] != 2:
            return self._fit_parent(X, y)  # which objects in its own way
        if arguments.get("p", 1) < 1:
            _warn_caller("for 0 < p < 1, Minkowski metrics are not distance metrics")
        index = lazy_index(rows, copy=True, workers=self._workers(), **arguments)
        if is_ours(type(self)) and self.metric_params is None and self._keep_targets(y):
            self.effective_metric_, params = effective_metric(self.metric, self.p, self.algorithm)
            self.effective_metric_params_ = params.copy()
            adopt_rows(self, index)
        elif y is not None and y.ndim == 1 and is_classifier(self):
            self._fit_classes(stand_in(index), y)
        else:
            super()._fit(stand_in(index), None if y is None else y.copy())
        self.index_ = index
        return self

    def _keep_targets(self, y: Any) -> bool:
        """Keep checked targets as the parent would, unless it may have something to say."""
        if isinstance(self, RegressorMixin):
            self._y = y.copy()
        elif isinstance(self, ClassifierMixin):
            if y.ndim != 1 or y.dtype.kind not in "biuU":
                return False
            classes, codes = (y.dtype.kind != "U" and rank_integers(y)) or rank_labels(y)
            if 2 * len(classes) > len(y):
                return False
            self.outputs_2d_, self.classes_, self._y = False, classes, codes
        return True

    def _fit_parent(self, X: Any, y: Any) -> Any:
        if self.metric in OWN_METRICS:
            raise ValueError(f"metric={self.metric!r} takes dense input and no metric_params")
        super()._fit(X, y)
        self.index_ = None
        return self

    def _fit_classes(self, fitted: NearestNeighbors, y: NDArray[Any]) -> None:
        """Show the parent only the distinct labels, as it sorts what it gets three times."""
        codes = number(y)
        examples = example_rows(codes)
        if 2 * len(examples) > len(y):
            super()._fit(fitted, y)  # and let it warn that this looks like regression
        else:
            super()._fit(fitted, np.tile(y[examples], 2))
            self._y = self._y.astype(np.int32).take(codes)

    def _check_algorithm_metric(self) -> None:
        if self.metric not in OWN_METRICS:
            super()._check_algorithm_metric()

    def _validate_training(self, X: Any, y: Any) -> tuple[Any, Any]:
        if is_ours(type(self)):
            supervised = isinstance(self, (ClassifierMixin, RegressorMixin))
        else:
            supervised = get_tags(self).target_tags.required
        self.__dict__.pop("feature_names_in_", None)
        if self.metric == "levenshtein":
            rows = as_strings(X)
            self.__dict__.pop("n_features_in_", None)
            if supervised and not are_plain_targets(y, len(rows)):
                y = validate_data(self, y=y, multi_output=True)
                check_consistent_length(rows, y)
            return rows, y
        # The index looks for NaN and infinity itself, in a pass that it makes anyway.
        if is_plain(X, 2, "fiub") and (not supervised or are_plain_targets(y, len(X))):
            self.n_features_in_ = X.shape[1]
            return X, y
        if supervised:
            rows, y = validate_data(self, X, y, multi_output=True, ensure_all_finite=False)
        else:
            rows = validate_data(self, X, ensure_all_finite=False)
        return faithful(X, rows), y

    def _validate_queries(self, X: Any) -> Any:
        if self.effective_metric_ == "levenshtein":
            return as_strings(X)
        # `validate_data` takes several times as long as a small search, so plain input skips it.
        if list(getattr(X, "columns", ())) == list(getattr(self, "feature_names_in_", ())):
            rows = np.asarray(X)
            if rows.dtype.kind in "fiub" and rows.shape[1:] == (self.n_features_in_,) and len(rows):
                return faithful(X, rows)
        return faithful(X, validate_data(self, X, reset=False, ensure_all_finite=False))

    def _job(self, X: Any) -> Job | None:
        """Return the search for the rows of X, or None when it is the parent's."""
        index: Index | None = getattr(self, "index_", None)
        if index is None or sparse.issparse(X):
            return None
        return index.job(None if X is None else self._validate_queries(X), workers=self._workers())

    def _workers(self) -> int | None:
        n_jobs: int | None = self.n_jobs
        return max(1, default_workers() + 1 + n_jobs) if n_jobs and n_jobs < 0 else n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = self.metric == "levenshtein"
        tags.input_tags.sparse &= self.metric not in OWN_METRICS
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.get("index_") is not None:
            del state["_fit_X"], state["_fit_method"], state["_tree"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("index_") is not None:
            adopt_rows(self, state["index_"])


class KEngine(Engine):
    """`kneighbors` on the index."""

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and row numbers of each row's nearest training rows.

        Equal distances come in row order. With `X=None` each training row is a query, and is
        left out of its own answer.
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if isinstance(X, Searched):
            distances, indices = X.distances[:, :k].copy(), X.indices[:, :k].copy()
        elif found := self._quick(X, k):
            distances, indices = found
        elif (job := self._k_job(X, k)) is not None:
            distances, indices = job.nearest(int(k))
        else:
            return super().kneighbors(X, n_neighbors, return_distance)
        return (distances, indices) if return_distance else indices

    def _quick(self, X: Any, k: Any) -> tuple[Floats, Ints] | None:
        index: Index | None = getattr(self, "index_", None)
        if index is None or not is_plain(X, 2, "fu") or hasattr(self, "feature_names_in_"):
            return None
        return index.quick(X, k, self._workers())

    def _k_job(self, X: Any, k: Any) -> Job | None:
        """Like `_job`, but a bad k is also the parent's, whose messages callers may match."""
        job = self._job(X)
        if job is None or (isinstance(k, Integral) and 0 < int(k) <= job.n_eligible):
            return job
        if self.effective_metric_ in OWN_METRICS:
            raise ValueError(
                f"n_neighbors must be an integer from 1 to {job.n_eligible}, not {k!r}"
            )
        return None

    def _search(self, X: Any) -> Searched:
        """Search once, for predictions at any `n_neighbors` up to the present one."""
        return Searched(X, *self.kneighbors(X))


class RadiusEngine(Engine):
    """`radius_neighbors` and its graph on the index."""

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return the distances and row numbers of the training rows within `radius` of each row.

        They come in row order, or with `sort_results` nearest first. With `X=None` each training
        row is a query, and is left out of its own answer.
        """
        job = self._job(X) if return_distance or not sort_results else None
        if job is None:
            return super().radius_neighbors(X, radius, return_distance, sort_results)
        graph = self._distance_graph(job, radius, sort_results)
        indices = ragged(graph.indices.astype(np.intp, copy=False), graph.indptr)
        return (ragged(graph.data, graph.indptr), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix of ones, or of distances with zeros kept."""
        job = self._job(X) if mode in ("connectivity", "distance") else None
        if job is None:
            return super().radius_neighbors_graph(X, radius, mode, sort_results)
        graph = self._distance_graph(job, radius, sort_results and mode == "distance")
        if mode == "connectivity":
            graph.data[:] = 1
        wants_array = sklearn.get_config().get("sparse_interface") == "sparray"
        return sparse.csr_array(graph) if wants_array else graph

    def _distance_graph(self, job: Job, radius: Any, nearest_first: bool) -> Any:
        radii = _radii(self.radius if radius is None else radius, job)
        found = job.within(radii, ordered=nearest_first)
        shape = (job.n_queries, self.n_samples_fit_)
        graph = sparse.csr_matrix((found.distances, found.indices, found.offsets), shape=shape)
        if not nearest_first:
            graph.sort_indices()
        return graph

    def _voter_runs(self, job: Job, ordered: bool = True) -> Iterator[tuple[Ints, Voters]]:
        """Yield the neighbours of some queries at a time, to predict in little memory."""
        queries, radii = np.arange(job.n_queries), _radii(self.radius, job)
        if callable(self.weights):  # which may look across queries, so it gets them all
            yield queries, all_voters(job, queries, radii)
        else:
            yield from voter_runs(job, queries, radii, ordered)


def _radii(radius: Any, job: Job) -> Floats:
    radii = np.asarray(radius, dtype=np.float64)
    if radii.shape not in ((), (job.n_queries,)) or not (radii >= 0).all():
        raise ValueError("radius must be one number of 0 or more, or one such for each row of X")
    return np.full(job.n_queries, radii)


def _warn_caller(message: str) -> None:
    """Warn at the first frame outside both libraries, whose depth differs from fit to fit."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("fastknn.", "sklearn.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
