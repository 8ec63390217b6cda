"""`KDTree` and `BallTree`, against scikit-learn's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

theirs = pytest.importorskip("sklearn.neighbors")
ours = pytest.importorskip("fastknn.neighbors")

from fastknn import search  # noqa: E402

RNG = np.random.default_rng(5)
X, QUERIES = RNG.random((300, 2)), RNG.random((20, 2))
CASES = [
    ("KDTree", {}),
    ("KDTree", {"metric": "l1"}),
    ("KDTree", {"p": 3}),
    ("BallTree", {"metric": "haversine"}),
    ("BallTree", {"metric": "mahalanobis", "V": np.array([[2, 1.0], [1, 3]])}),
    ("BallTree", {"metric": "canberra"}),
    ("BallTree", {"metric": "pyfunc", "func": lambda a, b: abs(a - b).sum()}),
]


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_the_answers_are_scikit_learns(name, settings):
    tree, reference = (getattr(each, name)(X, 5, **settings) for each in (ours, theirs))
    assert_allclose(tree.query(QUERIES, 4), reference.query(QUERIES, 4))
    assert_array_equal(tree.query(QUERIES, 4, False), reference.query(QUERIES, 4, False))
    for r in (0.1, [0.1], RNG.random(20) / 4):
        options = {"return_distance": True, "sort_results": True}
        found, expected = (each.query_radius(QUERIES, r, **options) for each in (tree, reference))
        for a, b in zip(found, expected, strict=True):
            assert_allclose(np.concatenate(a), np.concatenate(b))
        counts = tree.query_radius(QUERIES, r, count_only=True)
        assert_array_equal(counts, list(map(len, expected[0])))
        assert_array_equal(counts, list(map(len, tree.query_radius(QUERIES, r))))


@pytest.mark.parametrize("name", ["KDTree", "BallTree"])
def test_the_other_methods_build_scikit_learns_tree_on_first_use(name):
    rows = X.copy()
    tree, reference = (getattr(each, name)(rows, sample_weight=X[:, 0]) for each in (ours, theirs))
    expected = reference.kernel_density(QUERIES, 0.2), reference.two_point_correlation(X, [0.1])
    rows[:] = 0
    tree = pickle.loads(pickle.dumps(tree))
    assert type(tree) is getattr(ours, name)
    tree.query(QUERIES)
    assert "_their_tree" not in vars(tree)
    assert_array_equal(tree.kernel_density(QUERIES, 0.2), expected[0])
    assert_array_equal(tree.two_point_correlation(X, [0.1]), expected[1])
    assert_array_equal(tree.get_arrays()[0], X)
    assert_array_equal(tree.data, X)


@pytest.mark.parametrize("package", [ours, theirs])
@pytest.mark.parametrize("name", ["KDTree", "BallTree"])
def test_estimators_take_a_tree(package, name):
    model = package.NearestNeighbors(radius=0.1).fit(getattr(ours, name)(X))
    assert_array_equal(model.kneighbors(QUERIES), search(X, QUERIES, 5))
    assert_array_equal(model.kneighbors(), search(X, k=5))
    reference = theirs.NearestNeighbors(radius=0.1).fit(X)
    graphs = (each.radius_neighbors_graph(QUERIES).toarray() for each in (model, reference))
    assert_array_equal(*graphs)


def test_metrics_that_only_fastknn_has():
    for metric in ("geo", "cosine", "inner_product"):
        assert_array_equal(ours.KDTree(X, metric=metric).query(X, 3), search(X, X, 3, metric))
    assert ours.BallTree(["tea", "milk"], metric="levenshtein").query(["silk"], 1, False) == 1
    with pytest.raises(ValueError, match="swapped"):
        ours.BallTree([[139.7, 35.7]], metric="geo")


def test_places_are_taken_by_name():
    frame = pytest.importorskip("pandas").DataFrame(X[:, ::-1], columns=["lon", "lat"])
    tree = ours.BallTree(frame, metric="haversine")
    assert_array_equal(tree.query(frame[["lat", "lon"]], 3), search(X, X, 3, "haversine"))


def test_latitudes_beyond_the_pole_are_left_to_scikit_learn():
    for data, queries in [(6 * X, QUERIES), (X, 6 * QUERIES)]:
        trees = (each.BallTree(data, metric="haversine") for each in (ours, theirs))
        assert_array_equal(*(tree.query(queries, 3) for tree in trees))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ours.KDTree(X).query(QUERIES, 301), "k must be less than or equal"),
        (lambda: ours.KDTree(X).query(QUERIES[0]), "Expected 2D array"),
        (lambda: ours.KDTree(X).query(np.ones((1, 3))), "dimension must match"),
        (lambda: ours.KDTree(X).query_radius(QUERIES, [1, 2]), "broadcastable"),
        (lambda: ours.KDTree(X).query_radius(QUERIES, 1, True, True), "cannot both"),
        (lambda: ours.KDTree(X * np.nan), "NaN"),
        (lambda: ours.KDTree(X, leaf_size=0), "leaf_size"),
    ],
)
def test_errors_have_scikit_learns_words(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", ["KDTree", "BallTree"])
def test_ties_and_unsorted_answers_come_by_distance_and_then_row(name):
    tree = getattr(ours, name)([[2.0], [1], [0], [1], [2], [1]], leaf_size=1)
    assert tree.query([[0]], 3, return_distance=False).tolist() == [[2, 1, 3]]
    assert tree.query_radius([[0]], 2)[0].tolist() == [2, 1, 3, 5, 0, 4]
