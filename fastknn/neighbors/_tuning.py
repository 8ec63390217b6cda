"""Estimators that choose k by cross-validation, from one search for each fold."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from .._data.arguments import check_integer
from .._data.table import Floats
from .._data.tensors import from_tensor
from .._metrics.definition import MetricLike, Params
from .._metrics.registry import STRING_METRICS
from .._vote.rule import RandomState
from ._classification import KNeighborsClassifier, accuracy
from ._compat import safe_indexing
from ._regression import KNeighborsRegressor
from ._weights import Weights

Model = KNeighborsClassifier | KNeighborsRegressor
Scorer = Callable[[Model, Any, Any], float]

DEFAULT_KS = tuple(range(1, 21))
_COPIED_ATTRIBUTES = ("classes_", "n_features_in_", "feature_names_in_", "n_samples_fit_")


@dataclass(eq=False, repr=False)
class TunedK(BaseEstimator):
    """Scores every k for the estimator `_plain`, and then predicts with the best.

    Each fold is searched once, at the largest k, and every smaller k reuses those neighbours. The
    fields after `scoring` are passed on to the plain estimator.
    """

    _plain: ClassVar[type[Model]]

    n_neighbors: Sequence[int] = DEFAULT_KS
    _: KW_ONLY
    cv: Any = None
    scoring: str | Scorer | None = None
    weights: Weights = "uniform"
    algorithm: str = "auto"
    leaf_size: int = 30
    p: float | None = 2
    metric: MetricLike = "minkowski"
    metric_params: Params | None = None
    n_jobs: int | None = None
    device: str | None = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Score each k in `n_neighbors` and fit the best. `groups` goes to the splitter `cv`."""
        X, y, groups = map(from_tensor, (X, y, groups))
        ks = self._checked_ks()
        model = self._model().fit(X, y)  # This comes first, so that errors refer to the whole of X.
        scorer = self._scorer(model)
        scores = np.column_stack(
            [_score_each(*fold, ks, scorer) for fold in self._folds(model, X, y, groups)]
        )
        means = scores.mean(axis=1)
        unscored = [k for k, mean in zip(ks, means, strict=True) if np.isnan(mean)]
        reason = f"a fold of these n_samples={model.n_samples_fit_} is too small, or scores NaN"
        if len(unscored) == len(ks):
            raise ValueError(f"no n_neighbors could be scored: {reason}")
        if unscored:
            warnings.warn(f"n_neighbors={unscored} could not be scored: {reason}", stacklevel=2)

        best = int(np.nanargmax(means))
        self.n_neighbors_, self.best_score_ = ks[best], float(means[best])
        self.best_estimator_: Model = model.set_params(n_neighbors=ks[best])
        losses = np.where(np.isnan(means), np.inf, -means)
        self.cv_results_ = {
            "param_n_neighbors": np.array(ks),
            "params": [{"n_neighbors": k} for k in ks],
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": np.sort(losses).searchsorted(losses) + 1,
        }
        for name in _COPIED_ATTRIBUTES:
            self.__dict__.pop(name, None)
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
        return self

    def predict(self, X: Any) -> Any:
        """Predict with the best k."""
        return self._best().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy or R² at the best k, whatever `scoring` is."""
        return float(self._best().score(X, y, sample_weight))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the nearest training rows: `n_neighbors_` of them unless told otherwise."""
        return self._best().kneighbors(X, n_neighbors, return_distance)

    def _best(self) -> Model:
        if not hasattr(self, "best_estimator_"):
            check_is_fitted(self, "best_estimator_")
        self.best_estimator_.device = self.device  # It may have been set since the fit.
        return self.best_estimator_

    def _checked_ks(self) -> list[int]:
        if np.ndim(self.n_neighbors) != 1 or len(self.n_neighbors) == 0:
            raise ValueError(f"n_neighbors must be a list or range of k, not {self.n_neighbors!r}")
        return [check_integer(k, "each of n_neighbors") for k in self.n_neighbors]

    def _model(self) -> Model:
        params = self.get_params(deep=False)
        del params["n_neighbors"], params["cv"], params["scoring"]
        return self._plain(**params)

    def _scorer(self, model: Model) -> Scorer:
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError(f"scoring must be one scorer, which chooses k, not {self.scoring!r}")
        scorer: Scorer = check_scoring(model, self.scoring)
        return scorer

    def _folds(self, model: Model, X: Any, y: Any, groups: Any) -> Iterator[tuple[Model, Any, Any]]:
        """Yield a fitted model, test rows and their targets. Leave-one-out is a single fold."""
        X, y, groups = indexable(X, np.asarray(y), groups)
        if self.cv is None or isinstance(self.cv, LeaveOneOut):
            if groups is not None:
                raise ValueError("leave-one-out ignores groups; pass a cv such as GroupKFold()")
            yield model, None, y
            return
        X = X if hasattr(X, "shape") or self.metric in (*STRING_METRICS, "gower") else np.asarray(X)
        for train, test in check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, groups):
            known = safe_indexing(X, train, axis=1) if self.metric == "precomputed" else X
            with config_context(skip_parameter_validation=True):  # `model` has passed it.
                fitted = copy(model).fit(_take(known, train), y[train])
            yield fitted, _take(known, test), y[test]

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self._model())


def _take(X: Any, row_ids: Any) -> Any:
    if hasattr(X, "num_rows"):  # an Arrow table, which scikit-learn 1.6 cannot index
        return X.take(row_ids)
    return X[row_ids] if type(X) is np.ndarray else safe_indexing(X, row_ids)


def _score_each(model: Model, X: Any, y: Any, ks: list[int], scorer: Scorer) -> Floats:
    """Score a fitted model at each k, or give NaN where it has too few rows."""
    available, scores = model.n_samples_fit_ - (X is None), np.full(len(ks), np.nan)
    if feasible := [(at, k) for at, k in enumerate(ks) if k <= available]:
        model.n_neighbors = max(k for _, k in feasible)
        searched = model._search(X)
        for at, k in feasible:
            model.n_neighbors = k
            scores[at] = scorer(model, searched, y)
    return scores


@dataclass(eq=False, repr=False, kw_only=True)
class KNeighborsClassifierCV(TunedK, ClassifierMixin, BaseEstimator):
    """A `KNeighborsClassifier` that chooses its k.

    Args:
        n_neighbors: The values of k to score.
        cv: None or `LeaveOneOut()` is leave-one-out, whose predictions are scored together as one
            fold. It fits once, so balanced class weights and a metric's estimated parameters come
            from all rows. Any other value means what it does in `GridSearchCV`.
        scoring: None is accuracy.

    The other parameters are those of `KNeighborsClassifier`.

    Attributes:
        n_neighbors_: the first k with the best mean score, which is `best_score_`
        best_estimator_: the plain estimator at that k, fitted on all rows
        cv_results_: the scores of each k, under the keys that `GridSearchCV` uses
    """

    _plain = KNeighborsClassifier

    class_weight: Any = None
    use_all: bool | None = None
    tie_break: str = "first"
    min_votes: int = 0
    doubt_label: Any = None
    random_state: RandomState = None

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the votes at the best k."""
        return self._best().predict_proba(X)

    def _scorer(self, model: Model) -> Scorer:
        if self.scoring is None or self.scoring == "accuracy":
            # scikit-learn's checks of its input take many times as long as the vote.
            return lambda model, X, y: accuracy(y, model.predict(X))
        return super()._scorer(model)


class KNeighborsRegressorCV(TunedK, RegressorMixin, BaseEstimator):
    """A `KNeighborsRegressor` that chooses its k, by R² unless `scoring` says otherwise.

    `n_neighbors`, `cv`, `scoring` and the attributes are as in `KNeighborsClassifierCV`.
    """

    _plain = KNeighborsRegressor
