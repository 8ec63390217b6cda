"""Pickles written by each release open, and give right answers.

`python tests/package/test_pickles.py` writes them with the installed version, under its name.
Each file holds a dict of objects, pickled one by one so that each fails on its own.
"""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import neighbors as theirs

import fastknn
from fastknn import neighbors as ours

DATA = Path(__file__).parents[1] / "data"
CELLS = np.arange(1, 163).reshape(54, 3) ** 3 % 1009 / 250 - 2  # the same bits on any machine
X, QUERIES, Y = CELLS[:48], CELLS[48:], np.arange(48) % 3
PLACES = pd.DataFrame(X[:, :2] * 0.7, columns=["lon", "lat"])
WORDS = ["kitten", "sitting", "mitten", "fit"]

# The rows, the metric and its parameters.
INDEXES = {
    "floats": (X, "euclidean", {}),
    "float32": (X.astype(np.float32), "cityblock", {}),
    "bytes": ((X * 60 + 125).astype(np.uint8), "euclidean", {}),
    "weighted minkowski": (X, "minkowski", {"p": 3, "w": [1, 2, 3]}),
    "mahalanobis": (X, "mahalanobis", {"VI": np.eye(3) + 0.5}),
    "cosine": (X, "cosine", {}),
    "canberra": (X, "canberra", {}),
    "after add": (X, "euclidean", {}),
}
# The class and its parameters.
ESTIMATORS = {
    "neighbours": ("NearestNeighbors", {"algorithm": "kd_tree"}),
    "braycurtis": ("NearestNeighbors", {"metric": "braycurtis"}),
    "nan_euclidean": ("NearestNeighbors", {"metric": "nan_euclidean"}),
    "k classifier": ("KNeighborsClassifier", {"weights": "distance"}),
    "k regressor": ("KNeighborsRegressor", {"p": 1}),
    "k transformer": ("KNeighborsTransformer", {}),
    "radius classifier": ("RadiusNeighborsClassifier", {"radius": 2.0}),
    "radius regressor": ("RadiusNeighborsRegressor", {"radius": 2.0}),
    "radius transformer": ("RadiusNeighborsTransformer", {"radius": 2.0}),
    "outliers": ("LocalOutlierFactor", {"novelty": True}),
    "tuned classifier": ("KNeighborsClassifierCV", {"n_neighbors": [1, 3, 5]}),
    "tuned regressor": ("KNeighborsRegressorCV", {"n_neighbors": [1, 3, 5], "cv": 3}),
}


def unpickle(version, kind, name):
    return pickle.loads(pickle.loads((DATA / f"{kind}-{version}.pickle").read_bytes())[name])


@pytest.fixture(params=["0.1.0", "0.2.0"])
def released(request):
    return partial(unpickle, request.param)


def indexes_since_0_2():
    frame = pd.DataFrame({"size": X[:, 0], "word": np.resize([*WORDS, None], len(X))})
    fewer = fastknn.Index(X)
    fewer.remove([3, 7])
    return {
        "float16": fastknn.Index(X.astype(np.float16)),
        "sparse": fastknn.Index(csr_array(X * (X > 0)), "cosine"),
        "trigram": fastknn.Index(WORDS, "trigram"),
        "gower": fastknn.Index(frame, "gower"),
        "removed": fewer,
    }


def test_the_kinds_of_index_since_0_2():
    for name, fresh in indexes_since_0_2().items():
        found, expected = (
            each.query_radius(None, np.inf) for each in (unpickle("0.2.0", "indexes", name), fresh)
        )
        assert_array_equal(found.indices, expected.indices)
        assert_array_equal(found.distances, expected.distances)


@pytest.mark.parametrize("name", INDEXES)
def test_an_index_of_numbers(released, name):
    rows, metric, params = INDEXES[name]
    index, table = released("indexes", name), cdist(QUERIES, rows, metric, **params)
    assert_array_equal(index.data, rows, strict=True)
    distances, indices = index.query(QUERIES, 4)
    assert_array_equal(indices, table.argsort(kind="stable")[:, :4])
    assert_allclose(distances, np.sort(table)[:, :4])
    index.add(QUERIES)
    assert index.query(QUERIES[0]).indices.tolist() == [len(rows)]


def test_an_index_of_strings(released):
    distances, indices = released("indexes", "strings").query("bitten", 3)
    assert (distances.tolist(), indices.tolist()) == ([1, 1, 3], [0, 2, 1])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator(released, name):
    model, (kind, params) = released("estimators", name), ESTIMATORS[name]
    assert type(model) is getattr(ours, kind)
    if name == "braycurtis":  # which 0.1.0 saved with a ball tree that misses neighbours
        assert_allclose(model.kneighbors(QUERIES)[0], np.sort(cdist(QUERIES, X, name))[:, :5])
        return
    if kind.endswith("CV"):
        kind, params = kind.removesuffix("CV"), {"n_neighbors": model.n_neighbors_}
    reference = getattr(theirs, kind)(**params).fit(X, Y * 1.0)
    methods = ["kneighbors", "predict", "predict_proba", "score_samples", "transform"]
    shared = [method for method in methods if hasattr(reference, method)]
    assert shared
    for method in shared:
        answers = [getattr(each, method)(QUERIES) for each in (model, reference)]
        assert_allclose(*(each.toarray() if method == "transform" else each for each in answers))


def test_an_estimator_fitted_on_longitude_and_latitude(released):
    expected = theirs.NearestNeighbors(metric="haversine").fit(PLACES.to_numpy()[:, ::-1])
    found = released("estimators", "places").kneighbors(PLACES)
    assert_allclose(found, expected.kneighbors(PLACES.to_numpy()[:, ::-1]))


def write_pickles():
    indexes = {
        name: fastknn.Index(rows[:30] if name == "after add" else rows, metric, **params)
        for name, (rows, metric, params) in INDEXES.items()
    }
    indexes["after add"].add(X[30:])
    indexes |= {"strings": fastknn.Index(WORDS), **indexes_since_0_2()}
    estimators = {
        name: getattr(ours, kind)(**params).fit(X, Y) for name, (kind, params) in ESTIMATORS.items()
    }
    estimators["places"] = ours.NearestNeighbors(metric="haversine").fit(PLACES)
    for kind, objects in [("indexes", indexes), ("estimators", estimators)]:
        pickles = {name: pickle.dumps(each) for name, each in objects.items()}
        (DATA / f"{kind}-{fastknn.__version__}.pickle").write_bytes(pickle.dumps(pickles))


if __name__ == "__main__":
    write_pickles()
