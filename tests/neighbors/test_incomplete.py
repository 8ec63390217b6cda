"""The estimators on rows with gaps and mixed columns, and the imputer."""

# ruff: noqa: E402
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastknn

pytest.importorskip("sklearn")
pd = pytest.importorskip("pandas")

import sklearn.impute
import sklearn.neighbors
from sklearn.metrics.pairwise import nan_euclidean_distances
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastknn import impute, neighbors

NAN = np.nan
TRAIN = [[NAN, 0, NAN]] * 4 + [[1, NAN, NAN], [5, NAN, NAN]]
TARGETS = [0, 0, 0, 0, 1, 1]
TEST = [[2, NAN, NAN], [NAN, NAN, 7]]


def incomplete(rng, n, d, share):
    """Rows whose first column is whole, so that every pair has a distance."""
    rows = rng.normal(size=(n, d))
    rows[:, 1:][(rng.random((n, d)) < share)[:, 1:]] = NAN
    return rows


@pytest.mark.parametrize("params", [None, {"squared": True}, {"missing_values": -9, "copy": True}])
@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
def test_nan_euclidean_predicts_as_scikit_learn_does(rng, name, params):
    rows, y = incomplete(rng, 230, 5, 0.2), rng.integers(3, size=200)
    rows = np.nan_to_num(rows, nan=(params or {}).get("missing_values", NAN))
    settings = {"metric": "nan_euclidean", "metric_params": params, "weights": "distance"}
    ours, theirs = (
        getattr(module, name)(**settings).fit(rows[:200], y)
        for module in (neighbors, sklearn.neighbors)
    )
    assert ours.index_ is not None
    assert_allclose(ours.kneighbors(rows[200:]), theirs.kneighbors(rows[200:]), 1e-6)
    assert_allclose(ours.predict(rows[200:]), theirs.predict(rows[200:]), 1e-6)


def test_a_large_offset_changes_nothing(rng):
    rows = np.round(1024 * incomplete(rng, 300, 4, 0.2)) / 1024
    near, far = (
        neighbors.NearestNeighbors(metric="nan_euclidean").fit(rows + offset).kneighbors()
        for offset in (0, 1e9)
    )
    assert_array_equal(near, far)
    filled = impute.KNNImputer().fit_transform(rows + 1e9) - 1e9
    assert_allclose(filled, impute.KNNImputer().fit_transform(rows), atol=1e-6)


@pytest.mark.parametrize("metric", ["nan_euclidean", "gower"])
@pytest.mark.parametrize("use_all", [None, True])
@pytest.mark.parametrize("weights", ["uniform", "distance", np.ones_like])
def test_a_row_with_no_shared_column_has_no_vote(metric, use_all, weights):
    settings = {"metric": metric, "weights": weights}
    model = neighbors.KNeighborsClassifier(use_all=use_all, doubt_label=-1, **settings)
    assert model.fit(TRAIN, TARGETS).predict(TEST).tolist() == [1, -1]
    assert model.predict_proba(TEST).tolist() == [[0, 1], [0, 0]]
    assert model.set_params(doubt_label=None).score(TEST, [1, 1]) == 0.5
    with pytest.warns(UserWarning, match="share no column"):
        means = neighbors.KNeighborsRegressor(**settings).fit(TRAIN, TARGETS).predict(TEST)
    assert_array_equal(means, [1, NAN])


def test_nor_has_it_one_within_an_infinite_radius_or_in_tuning():
    model = neighbors.RadiusNeighborsClassifier(np.inf, metric="gower", outlier_label=0)
    assert model.fit(TRAIN, TARGETS).predict_proba(TEST).tolist() == [[0, 1], [1, 0]]
    tuned = neighbors.KNeighborsClassifierCV([1, 5], metric="nan_euclidean").fit(TRAIN, TARGETS)
    assert tuned.cv_results_["mean_test_score"].tolist() == [1, 1]
    with pytest.raises(ValueError, match="row 4 shares a column with fewer than 2"):
        neighbors.LocalOutlierFactor(2, metric="nan_euclidean").fit(TRAIN)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # as in scikit-learn
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "lists"])
def test_gower_takes_mixed_tables(rng, library):
    columns = {
        "age": [None if age < 9 else age for age in rng.uniform(0, 90, 60).tolist()],
        "city": rng.choice(np.array(["Oslo", "Lima", None]), 60).tolist(),
        "score": rng.random(60).tolist(),
    }
    if library == "lists":
        X = [list(row) for row in zip(*columns.values(), strict=True)]
    else:
        module = pytest.importorskip(library)
        X = module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
    y, settings = rng.integers(2, size=60), {"metric": "gower", "metric_params": {"w": [1, 2, 3]}}
    expected = fastknn.search(X, X, 5, "gower", w=[1, 2, 3])
    model = pickle.loads(pickle.dumps(neighbors.KNeighborsRegressor(**settings).fit(X, y)))
    assert model.n_features_in_ == 3
    assert_array_equal(model.kneighbors(X), expected)
    assert_allclose(model.predict(X), y[expected.indices].mean(axis=1))
    graph = neighbors.kneighbors_graph(X, 5, include_self=True, **settings)
    assert_array_equal(graph.indices, expected.indices.ravel())
    tuned = neighbors.KNeighborsClassifierCV([1], cv=3, **settings).fit(X, y)
    assert_array_equal(tuned.predict(X), y)
    assert neighbors.LocalOutlierFactor(5, **settings).fit_predict(X).shape == (60,)
    assert neighbors.LocalOutlierFactor(5, novelty=True, **settings).fit(X).predict(X).shape == (
        60,
    )


def test_outlier_scores_are_those_of_the_precomputed_distances(rng):
    rows = incomplete(rng, 100, 4, 0.2)
    table = nan_euclidean_distances(rows, rows[:80])
    ours = neighbors.LocalOutlierFactor(metric="nan_euclidean", novelty=True).fit(rows[:80])
    theirs = sklearn.neighbors.LocalOutlierFactor(metric="precomputed", novelty=True)
    assert_allclose(ours.score_samples(rows[80:]), theirs.fit(table[:80]).score_samples(table[80:]))


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
@pytest.mark.parametrize("k", [1, 5, 400])
@pytest.mark.parametrize("slab_cells", [impute._SLAB_CELLS, 200])
def test_the_imputer_gives_scikit_learns_values(monkeypatch, rng, weights, k, slab_cells):
    monkeypatch.setattr(impute, "_SLAB_CELLS", slab_cells)
    rows = incomplete(rng, 340, 7, np.array([0, 0.1, 0.1, 0.5, 0.95, 1, 0.3]))
    rows[-1] = NAN
    ours, theirs = (
        module.KNNImputer(n_neighbors=k, weights=weights, add_indicator=True).fit(rows[:300])
        for module in (impute, sklearn.impute)
    )
    assert_allclose(ours.transform(rows[280:]), theirs.transform(rows[280:]), 1e-6)


def test_the_imputer_takes_the_earliest_of_equal_donors():
    rows = [[0, NAN]] + [[0, value] for value in range(50)]
    assert impute.KNNImputer(n_neighbors=3).fit_transform(rows)[0, 1] == 1


@pytest.mark.parametrize("marker", [NAN, -9])
def test_filling_in_place_uses_no_filled_value(monkeypatch, rng, marker):
    rows = incomplete(rng, 200, 5, 0.4)
    expected = impute.KNNImputer().fit_transform(rows)
    monkeypatch.setattr(impute, "_MOST_DONORS", 500)
    rows = np.nan_to_num(rows, nan=marker)
    assert impute.KNNImputer(missing_values=marker, copy=False).fit_transform(rows) is rows
    assert_array_equal(rows, expected)


def test_the_imputers_memory_does_not_grow_with_the_training_rows(rng):
    rows = incomplete(rng, 600_000, 16, 0.1)
    imputer = impute.KNNImputer().fit(rows)
    tracemalloc.start()
    imputer.transform(rows[:50])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6 < rows.nbytes


@parametrize_with_checks([impute.KNNImputer()])
def test_the_imputer_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)
