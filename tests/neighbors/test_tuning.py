"""The estimators that choose k, against `GridSearchCV` over the plain ones."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    ShuffleSplit,
    cross_val_predict,
)

from fastknn.neighbors import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
)

RNG = np.random.default_rng(0)
X = RNG.integers(0, 3, (90, 2)) * 1.0  # full of ties
Y = (X.sum(axis=1) + RNG.integers(0, 3, 90)).astype(int) // 3
KS = [7, 1, 2, 20]
KEYS = ["mean_test_score", "std_test_score", "rank_test_score", "split2_test_score", "params"]


def assert_tunes_like_grid_search(tuned, plain, rows, y, groups=None):
    grid = GridSearchCV(plain, {"n_neighbors": KS}, cv=tuned.cv, scoring=tuned.scoring)
    grid.fit(rows, y, groups=groups)
    tuned.fit(rows, y, groups=groups)
    for key in KEYS:
        assert_array_equal(tuned.cv_results_[key], grid.cv_results_[key], err_msg=key)
    assert tuned.n_neighbors_ == grid.best_params_["n_neighbors"]
    assert tuned.best_score_ == grid.best_score_
    assert_array_equal(tuned.predict(rows), grid.predict(rows))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weights": "distance"},
        {"weights": "distance", "class_weight": "balanced"},
        {"weights": lambda d: 2 + d[:, -1:] - d},
        {"use_all": True},
        {"use_all": False, "tie_break": "random", "random_state": 1},
        {"min_votes": 1, "doubt_label": -1},
        {"metric": "seuclidean"},
        {"metric": "canberra", "use_all": True},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_classifier_settings(settings):
    tuned = KNeighborsClassifierCV(KS, cv=3, **settings)
    assert_tunes_like_grid_search(tuned, KNeighborsClassifier(**settings), X, Y)


@pytest.mark.parametrize("scoring", ["f1_macro", "neg_log_loss", "roc_auc_ovr"])
def test_scoring(scoring):
    tuned = KNeighborsClassifierCV(
        KS, cv=ShuffleSplit(3, test_size=0.5, random_state=0), scoring=scoring
    )
    assert_tunes_like_grid_search(tuned, KNeighborsClassifier(), X, Y)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("y", [Y, np.column_stack((Y, Y[::-1]))], ids=["one", "two outputs"])
def test_regressor_with_groups(weights, y):
    tuned = KNeighborsRegressorCV(KS, cv=GroupKFold(3), weights=weights)
    plain = KNeighborsRegressor(weights=weights)
    assert_tunes_like_grid_search(tuned, plain, X, y, groups=np.arange(90) % 9)


NOISY = X + RNG.normal(size=X.shape)


@pytest.mark.parametrize(
    ("rows", "metric"),
    [
        (pd.DataFrame(X, columns=["a", "b"]), "euclidean"),
        (X.tolist(), "euclidean"),
        (sparse.coo_array(NOISY), "euclidean"),
        (cdist(NOISY, NOISY), "precomputed"),
        (["a" * int(a) + "b" * int(b) for a, b in X], "levenshtein"),
    ],
    ids=["frame", "list", "sparse", "precomputed", "strings"],
)
def test_kinds_of_input(rows, metric):
    tuned = KNeighborsClassifierCV(KS, cv=3, metric=metric)
    assert_tunes_like_grid_search(tuned, KNeighborsClassifier(metric=metric), rows, Y.astype(str))


@pytest.mark.parametrize("cv", [None, LeaveOneOut()])
def test_leave_one_out(cv):
    rows, y = X[:30], Y[:30]

    def left_out(plain):
        return np.array([cross_val_predict(plain(k), rows, y, cv=LeaveOneOut()) for k in (1, 6)])

    scores = KNeighborsRegressorCV([1, 6], cv=cv).fit(rows, y).cv_results_["mean_test_score"]
    assert_allclose(scores, 1 - ((left_out(KNeighborsRegressor) - y) ** 2).mean(axis=1) / y.var())
    scores = KNeighborsClassifierCV([1, 6], cv=cv).fit(rows, y).cv_results_["mean_test_score"]
    assert_allclose(scores, (left_out(KNeighborsClassifier) == y).mean(axis=1))


def test_the_first_of_equally_good_ks_wins():
    rows, y = np.repeat([[0], [9]], 10, axis=0), np.repeat([0, 1], 10)
    assert KNeighborsClassifierCV([5, 1, 3]).fit(rows, y).n_neighbors_ == 5


def test_a_k_above_the_rows_scores_nan():
    with pytest.warns(UserWarning, match=r"n_neighbors=\[90\] could not be scored"):
        model = KNeighborsClassifierCV([90, 89]).fit(X, Y)
    assert model.n_neighbors_ == 89
    assert model.cv_results_["rank_test_score"].tolist() == [2, 1]


@pytest.mark.parametrize("ks", [5, [], [0], [1.5], [90]])
def test_bad_candidates(ks):
    model = KNeighborsClassifierCV(ks)
    with pytest.raises((ValueError, TypeError), match="n_neighbors"):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_groups_are_not_silently_ignored():
    with pytest.raises(ValueError, match="GroupKFold"):
        KNeighborsClassifierCV().fit(X, Y, groups=Y)


def test_several_scorers_are_refused():
    with pytest.raises(ValueError, match="one scorer"):
        KNeighborsClassifierCV(scoring=["accuracy", "f1_macro"]).fit(X, Y)
