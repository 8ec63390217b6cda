"""The estimators where scikit-learn's own are inexact, or let their input or a failure show."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as theirs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import DistanceMetric
from sklearn.metrics.pairwise import haversine_distances

from fastknn import neighbors as ours

RNG = np.random.default_rng(1)
X, QUERIES, Y = RNG.normal(size=(200, 3)), RNG.normal(size=(25, 3)), RNG.integers(0, 3, 200)
PREDICTORS = [name for name in ours.__all__ if re.search("Classifier|Regressor", name)]
ESTIMATORS = [
    *PREDICTORS,
    "KNeighborsTransformer",
    "RadiusNeighborsTransformer",
    "NearestNeighbors",
    "LocalOutlierFactor",
]


def gap_to_a_power(a, b, copy=4):
    """No metric, as it breaks the triangle inequality. Its keyword is also one of `Index`'s."""
    return np.sum(np.abs(a - b) ** copy)


def assert_nearest(model, queries, table):
    distances, indices = model.kneighbors(queries)
    assert_array_equal(indices, table.argsort(kind="stable")[:, :5])
    assert_allclose(distances, np.sort(table)[:, :5], atol=1e-12)


@pytest.mark.parametrize("algorithm", ["auto", "brute", "ball_tree"])
@pytest.mark.parametrize("params", [{}, {"copy": 6}])
def test_a_callable_needs_no_triangle_inequality(algorithm, params):
    model = ours.NearestNeighbors(metric=gap_to_a_power, metric_params=params, algorithm=algorithm)
    model = pickle.loads(pickle.dumps(model.fit(X)))
    table = cdist(QUERIES, X, gap_to_a_power, **params)
    assert_nearest(model, QUERIES, table)
    assert_array_equal(model.radius_neighbors_graph(QUERIES, 0.3).toarray(), table <= 0.3)


def test_a_callable_under_the_name_pyfunc():
    model = ours.NearestNeighbors(metric="pyfunc", metric_params={"func": gap_to_a_power})
    assert_nearest(model.fit(X), QUERIES, cdist(QUERIES, X, gap_to_a_power))


@pytest.mark.parametrize("metric", ["braycurtis", "canberra", "jensenshannon"])
def test_scipys_metrics_on_numbers(metric):
    rows, queries = (np.abs(X), np.abs(QUERIES)) if metric == "jensenshannon" else (X, QUERIES)
    model = ours.NearestNeighbors(metric=metric).fit(rows)
    assert_nearest(model, queries, cdist(queries, rows, metric))


@pytest.mark.parametrize("metric", ["dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"])
def test_scipys_metrics_on_counts_break_ties_by_row(metric, rng):
    counts = rng.integers(0, 3, (150, 14))
    model = ours.NearestNeighbors(metric=metric).fit(counts)
    assert_nearest(model, counts[:20], cdist(counts[:20] > 0, counts > 0, metric))


def test_what_is_left_to_the_parent_gets_no_tree():
    metric_object = DistanceMetric.get_metric("pyfunc", func=gap_to_a_power)
    model = ours.KNeighborsRegressor(metric=metric_object, algorithm="ball_tree", n_jobs=1).fit(
        X, Y
    )
    assert model.index_ is None
    assert model._tree is None
    assert_nearest(model, QUERIES, cdist(QUERIES, X, gap_to_a_power))


@pytest.mark.parametrize(("giver", "taker"), [(ours, theirs), (theirs, ours), (ours, ours)])
@pytest.mark.parametrize(
    "settings", [{"algorithm": "kd_tree"}, {"algorithm": "ball_tree"}, {"p": 1}], ids=str
)
def test_a_fitted_estimator_stands_for_its_rows(giver, taker, settings):
    model = taker.NearestNeighbors(**settings).fit(giver.NearestNeighbors(**settings).fit(X))
    assert_nearest(model, QUERIES, cdist(QUERIES, X, "minkowski", p=settings.get("p", 2)))


def test_a_fitted_estimator_does_not_pass_on_its_tree():
    given = theirs.NearestNeighbors(metric=gap_to_a_power).fit(X)
    model = ours.NearestNeighbors(metric=gap_to_a_power).fit(given)
    assert_nearest(model, QUERIES, cdist(QUERIES, X, gap_to_a_power))


def test_a_tree_given_to_fit_keeps_its_metric():
    model = ours.NearestNeighbors().fit(ours.BallTree(X, metric="manhattan"))
    assert_nearest(model, QUERIES, cdist(QUERIES, X, "cityblock"))


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i2", "u1"])
def test_rows_and_outlier_scores_have_the_parents_dtype(dtype, rng):
    pixels = rng.integers(0, 256, (70, 16_000)).astype(dtype)  # enough to be stored as bytes
    model, reference = (module.LocalOutlierFactor(4).fit(pixels) for module in (ours, theirs))
    assert model.negative_outlier_factor_.dtype == reference.negative_outlier_factor_.dtype
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_array_equal(each._fit_X, pixels, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "canberra", "nan_euclidean", "precomputed"])
def test_rewriting_a_mapped_file_changes_nothing(metric, tmp_path):
    rows = cdist(X, X) if metric == "precomputed" else X
    np.save(tmp_path / "x.npy", rows)
    np.save(tmp_path / "y.npy", Y * 1.0)
    mapped = [np.load(tmp_path / name, mmap_mode="r") for name in ("x.npy", "y.npy")]
    model = ours.KNeighborsRegressor(1, metric=metric).fit(*mapped)
    for name in ("x.npy", "y.npy"):
        np.load(tmp_path / name, mmap_mode="r+")[:] = 7
    assert_array_equal(model.predict(rows), Y)


@pytest.mark.parametrize("weights", [(1, 1), (0.3, -7), (1e6, 1e-3), (0, 0)], ids=str)
def test_a_singular_covariance_is_refused(weights):
    rows = np.column_stack((X, X[:, :2] @ weights))
    model = ours.NearestNeighbors(metric="mahalanobis", metric_params={"V": np.cov(rows.T)})
    with pytest.raises(ValueError, match="covariance is singular"):
        model.fit(rows)


def test_a_covariance_in_very_different_units_is_not_singular():
    units = [1e-9, 1, 1e9]
    params = {"V": np.cov((X * units).T)}
    model = ours.NearestNeighbors(metric="mahalanobis", metric_params=params).fit(X * units)
    table = cdist(QUERIES, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T)))
    assert_nearest(model, QUERIES * units, table)


@pytest.mark.parametrize("columns", [["lat", "lon"], ["Longitude", "Latitude"]], ids=str)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_coordinates_are_taken_by_name(columns, rng):
    places = rng.uniform([0.7, -3], [1.3, 3], (60, 2))
    table = haversine_distances(places)
    frame = pd.DataFrame(places if columns[0] == "lat" else places[:, ::-1], columns=columns)
    model = pickle.loads(pickle.dumps(ours.NearestNeighbors(metric="haversine").fit(frame)))
    assert_nearest(model, frame, table)
    assert_nearest(model, frame.to_numpy(), table)
    assert_nearest(ours.NearestNeighbors(metric="haversine").fit(places), frame, table)
    assert_nearest(ours.NearestNeighbors(metric="haversine").fit(model), frame, table)
    graph = ours.radius_neighbors_graph(frame, 0.2, metric="haversine", include_self=True)
    assert_array_equal(graph.toarray(), table <= 0.2)
    assert_nearest(model.fit(places), places, table)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fit_that_fails_changes_nothing(name):
    model, spoiled = getattr(ours, name)(), np.where(X[:50, :2] > 1, np.nan, X[:50, :2])
    with pytest.raises(ValueError, match="NaN"):
        model.fit(spoiled, Y[:50])
    with pytest.raises(NotFittedError):
        (getattr(model, "kneighbors", None) or model.radius_neighbors)(QUERIES)
    before = pickle.dumps(model.fit(pd.DataFrame(X, columns=list("abc")), Y))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(spoiled, Y[:50])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (ours.KNeighborsClassifier(class_weight={0: 2, 1: 1, 2: 1}), ["a", "b"] * 10),
        (ours.RadiusNeighborsClassifier(outlier_label=0), ["a", "b"] * 10),
        (ours.KNeighborsClassifierCV([30, 40]), Y[:20]),
    ],
    ids=["class weights", "outlier label", "every k too large"],
)
def test_a_fit_that_fails_at_its_last_step_changes_nothing(model, y):
    expected = model.fit(X, Y).predict_proba(X)
    with pytest.raises((ValueError, TypeError), match=r"class_weight|outlier_label|n_neighbors"):
        model.fit(QUERIES[:20], y)
    assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize("name", PREDICTORS)
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_sparse_y_is_named(name, container):
    with pytest.raises(TypeError, match=r"y is a sparse matrix; pass y\.toarray"):
        getattr(ours, name)().fit(container(X), sparse.csr_array(np.eye(3)[Y]))


def test_one_module_holds_the_private_names_of_scikit_learn():
    names = "_fit|_fit_X|_fit_method|_tree|_y|_parameter_constraints|_check_algorithm_metric"
    private = re.compile(rf"(\.|def |    )({names})\b|from sklearn.*[. ]_")
    files = Path(ours.__file__).parent.glob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["_compat.py"]


@pytest.mark.parametrize("metric", ["braycurtis", "dice"])
@pytest.mark.parametrize("use_all", [None, True])
def test_two_rows_of_zeros_are_at_zero(metric, use_all):
    rows, zeros = np.array([[1.0, 0], [0, 0], [1, 1], [0, 0]]), np.zeros((1, 2))
    model = ours.KNeighborsClassifier(1, metric=metric, use_all=use_all).fit(rows, list("abab"))
    assert_array_equal(model.kneighbors(zeros, 3), [[[0, 0, 1]], [[1, 3, 0]]])
    assert model.predict(zeros).tolist() == ["b"]
    assert model.predict(None).tolist() == list("abab")
    found = ours.NearestNeighbors(metric=metric).fit(rows).radius_neighbors(zeros, 0)
    assert found[1][0].tolist() == [1, 3]
