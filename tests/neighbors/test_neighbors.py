"""The estimators against scikit-learn's own, and against the vote of `knn`."""

import pickle
import pickletools
import warnings

import numpy as np
import pandas as pd
import pytest
from harness import SEVEN, eager_threads
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as theirs
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics.pairwise import PAIRWISE_BOOLEAN_FUNCTIONS
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastknn import knn, knn_cv
from fastknn import neighbors as ours

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(120, 4)), RNG.normal(size=(30, 4))
Y = RNG.integers(0, 3, 120)
GRID, GRID_QUERIES = RNG.integers(0, 2, (120, 2)) * 1.0, RNG.integers(0, 3, (60, 2)) / 2
PREDICTORS = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
]
TRANSFORMERS = ["KNeighborsTransformer", "RadiusNeighborsTransformer"]
ESTIMATORS = [*PREDICTORS, *TRANSFORMERS, "NearestNeighbors", "LocalOutlierFactor"]
EXPECTED_FAILURES = {
    ours.KNeighborsClassifierCV: {
        "check_class_weight_classifiers": "under its extreme weights k=1 wins, which ignores them"
    }
}
METRICS = [
    {"metric": name}
    for name in (
        "euclidean",
        "l2",
        "sqeuclidean",
        "cityblock",
        "chebyshev",
        "cosine",
        "correlation",
    )
] + [
    {"p": 1},
    {"p": 3},
    {"p": np.inf},
    {"metric": "infinity"},
    {"p": 3, "metric_params": {"w": np.array([1.0, 2, 3, 4])}},
    {"metric": "seuclidean", "metric_params": {"V": np.array([1.0, 2, 3, 4])}},
    {"metric": "mahalanobis", "metric_params": {"VI": np.eye(4) + 0.3}},
    {"metric": "mahalanobis", "metric_params": {"V": np.eye(4) + 0.3}},
    {"metric": "haversine"},
]


def both(name, **params):
    if name.startswith("Radius"):
        params.setdefault("radius", 2.5)
    return getattr(ours, name)(**params), getattr(theirs, name)(**params)


def assert_same_graph(left, right):
    assert type(left) is type(right)
    assert_array_equal(left.indptr, right.indptr)
    assert_array_equal(left.indices, right.indices)
    assert_allclose(left.data, right.data, atol=1e-7)


@pytest.fixture
def parent_cannot_search(monkeypatch):
    """Return a switch after which only our engine can answer."""

    def switch():
        monkeypatch.delattr(theirs._base.KNeighborsMixin, "kneighbors")
        monkeypatch.delattr(theirs._base.RadiusNeighborsMixin, "radius_neighbors")

    return switch


@parametrize_with_checks(
    [getattr(ours, name)() for name in ESTIMATORS]
    + [
        ours.LocalOutlierFactor(novelty=True),
        ours.KNeighborsClassifier(use_all=True, weights="distance"),
        ours.KNeighborsClassifierCV(),
        ours.KNeighborsRegressorCV(),
    ],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(type(estimator), {}),
)
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_every_name_is_there_and_is_a_subclass():
    assert set(theirs.__all__) <= set(ours.__all__) <= set(vars(ours))
    for name in ESTIMATORS:
        assert getattr(theirs, name) in getattr(ours, name).__bases__


def test_the_seven_rows_through_our_ball_tree():
    model = ours.NearestNeighbors(n_neighbors=4, algorithm="ball_tree").fit(SEVEN)
    assert model.kneighbors([SEVEN[0]])[1].tolist() == [[0, 4, 2, 6]]
    assert model.index_.method == "ball_tree"


@pytest.mark.parametrize("settings", METRICS, ids=str)
@pytest.mark.parametrize("self_search", [False, True])
def test_each_metric_agrees_and_runs_on_our_engine(settings, self_search, parent_cannot_search):
    rows, queries = X, QUERIES
    if settings.get("metric") == "haversine":
        rows, queries = X[:, :2] / 4, QUERIES[:, :2] / 4
    queries = None if self_search else queries
    model, reference = (m.fit(rows) for m in both("NearestNeighbors", **settings))
    distances, indices = reference.kneighbors(queries)
    radius = np.mean(distances[:, -1])
    graph = reference.radius_neighbors_graph(queries, radius, "distance").sorted_indices()

    parent_cannot_search()
    assert_allclose(model.kneighbors(queries)[0], distances, atol=1e-12)
    assert_array_equal(model.kneighbors(queries, return_distance=False), indices)
    assert_same_graph(model.radius_neighbors_graph(queries, radius, "distance"), graph)
    assert model.effective_metric_ == reference.effective_metric_


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
@pytest.mark.parametrize("algorithm", ["auto", "ball_tree"])
def test_metrics_on_bits(metric, algorithm, parent_cannot_search):
    bits = np.random.default_rng(0).random((80, 40)) < 0.4
    parent_cannot_search()
    model = ours.NearestNeighbors(metric=metric, algorithm=algorithm).fit(bits)
    assert_allclose(model.kneighbors(bits[:9])[0], np.sort(cdist(bits[:9], bits, metric))[:, :5])


@pytest.mark.parametrize("algorithm", ["ball_tree", "kd_tree", "brute"])
def test_every_algorithm_and_metric_that_the_parent_accepts(algorithm):
    rows = np.random.default_rng(0).random((30, 2))
    bits = np.column_stack((rows > 0.3, np.ones(30, bool)))  # dice is NaN for two rows of zeros
    params = {"seuclidean": {"V": np.ones(2)}, "mahalanobis": {"VI": np.eye(2)}}
    for metric in sorted(set(theirs.VALID_METRICS[algorithm]) - {"precomputed", "pyfunc"}):
        data = bits if metric in PAIRWISE_BOOLEAN_FUNCTIONS else rows
        settings = {"algorithm": algorithm, "metric": metric, "metric_params": params.get(metric)}
        model, reference = (m.fit(data) for m in both("NearestNeighbors", **settings))
        assert_allclose(model.kneighbors()[0], reference.kneighbors()[0], atol=1e-7, err_msg=metric)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("p", [0.5, np.float64(0.5)], ids=repr)
def test_p_below_one_warns_at_the_call(name, p):
    with pytest.warns(UserWarning, match="not distance metrics") as caught:
        getattr(ours, name)(p=p).fit(X, Y)
    assert [each.filename for each in caught] == [__file__]


def test_p_below_one_warns_and_runs_on_our_engine(parent_cannot_search):
    parent_cannot_search()
    with pytest.warns(UserWarning, match="not distance metrics"):
        model = ours.NearestNeighbors(p=0.5).fit(X)
    assert_allclose(
        model.kneighbors(QUERIES)[0], np.sort(cdist(QUERIES, X, "minkowski", p=0.5))[:, :5]
    )


@pytest.mark.parametrize("name", PREDICTORS)
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d**2)])
@pytest.mark.parametrize("y", [Y, np.column_stack((Y, Y[::-1] * 5))], ids=["one", "two outputs"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy")  # from the reference's integer NaN
def test_predictions_agree(name, weights, y, parent_cannot_search):
    model, reference = (m.fit(X, y) for m in both(name, weights=weights, algorithm="kd_tree"))
    queries = np.vstack((QUERIES, X[:5]))  # the copies take all the weight
    methods = [m for m in ("predict", "predict_proba") if hasattr(reference, m)]
    expected = [getattr(reference, m)(rows) for m in methods for rows in (queries, None)]
    parent_cannot_search()
    found = [getattr(model, m)(rows) for m in methods for rows in (queries, None)]
    for left, right in zip(found, expected, strict=True):
        assert_allclose(left, right, atol=1e-12)
        assert np.shape(left) == np.shape(right)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers_agree(name):
    model, reference = both(name, algorithm="kd_tree")
    assert_same_graph(model.fit_transform(X), reference.fit_transform(X))
    assert_array_equal(model.get_feature_names_out(), reference.get_feature_names_out())


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("include_self", [True, False, "auto"])
@pytest.mark.parametrize(
    ("name", "size"), [("kneighbors_graph", 3), ("radius_neighbors_graph", 1.0)]
)
def test_graph_functions_agree(mode, include_self, name, size, parent_cannot_search):
    expected = getattr(theirs, name)(X, size, mode=mode, include_self=include_self)
    parent_cannot_search()
    graph = getattr(ours, name)(X, size, mode=mode, include_self=include_self)
    assert_same_graph(graph.sorted_indices(), expected.sorted_indices())


def test_local_outlier_factor_agrees():
    model, reference = (m.fit(X) for m in both("LocalOutlierFactor", novelty=True))
    assert_allclose(model.negative_outlier_factor_, reference.negative_outlier_factor_)
    assert_allclose(model.score_samples(QUERIES), reference.score_samples(QUERIES))


def test_radius_neighbors_come_in_row_order_unless_sorted():
    model = ours.NearestNeighbors(radius=2).fit([[3.0], [1.0], [9.0], [2.0]])
    distances, indices = model.radius_neighbors([[1.0], [20.0]])
    assert [a.tolist() for a in (*distances, *indices)] == [[2, 0, 1], [], [0, 1, 3], []]
    assert model.radius_neighbors([[1.0]], sort_results=True)[1][0].tolist() == [1, 3, 0]


@pytest.mark.parametrize(
    ("settings", "train", "test"),
    [
        ({"metric": lambda a, b: abs(a - b).sum()}, sparse.csr_array(X), sparse.csr_array(X[:2])),
        ({"metric": "precomputed"}, cdist(X, X), cdist(QUERIES, X)),
        ({"metric": "nan_euclidean"}, np.where(X > 2, np.nan, X), QUERIES),
        (
            {"metric": "precomputed"},
            sparse.lil_array(cdist(X, X) + 1),
            sparse.lil_array(cdist(QUERIES, X)),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Precomputed sparse input was not sorted")
def test_other_input_goes_to_the_parent(settings, train, test):
    models = both("KNeighborsClassifier", algorithm="brute", **settings)
    assert_allclose(*(m.fit(train, Y).predict_proba(test) for m in models))


def test_a_tree_refuses_sparse_queries_as_the_parents_does():
    with pytest.raises(ValueError, match="kd_tree does not work with sparse"):
        ours.NearestNeighbors(algorithm="kd_tree").fit(X).kneighbors(sparse.csr_array(QUERIES))


def test_sparse_rows_get_no_tree():
    with pytest.warns(UserWarning, match="cannot use tree with sparse input"):
        model = ours.NearestNeighbors(algorithm="kd_tree").fit(X).fit(sparse.csr_array(QUERIES))
    assert model.kneighbors(QUERIES)[1][:, 0].tolist() == list(range(len(QUERIES)))


def test_feature_names_are_checked():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = ours.KNeighborsClassifier().fit(frame, Y)
    assert_array_equal(model.predict(frame), clone(model).fit(X, Y).predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)


# Hard inputs


def test_a_large_offset_costs_no_accuracy():
    model = ours.NearestNeighbors(algorithm="brute").fit(1.7e9 + np.array([[0], [3], [7], [12]]))
    assert [a.item() for a in model.kneighbors([[1.7e9 + 8]], 1)] == [1, 2]


def test_ties_go_to_the_lowest_rows_and_the_first_class_on_any_threads():
    rng = np.random.default_rng(0)
    bits, y = rng.integers(0, 2, (3000, 16)), rng.integers(0, 3, 3000)
    nearest = np.argsort(cdist(bits[:300], bits), kind="stable")[:, :5]
    expected = [np.bincount(votes).argmax() for votes in y[nearest]]
    for n_jobs in (None, 1, 2, -1):
        assert_array_equal(
            ours.KNeighborsClassifier(n_jobs=n_jobs).fit(bits, y).predict(bits[:300]), expected
        )


@pytest.mark.parametrize("name", PREDICTORS)
def test_changing_the_data_after_fit_changes_nothing(name):
    rows, y = X.copy(), Y * 1.0
    model = both(name)[0].fit(rows, y)
    expected = model.predict(QUERIES)
    rows *= 2
    y += 1
    assert_array_equal(model.predict(QUERIES), expected)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_an_empty_radius_gives_nan_for_integer_targets(container):
    model = ours.RadiusNeighborsRegressor().fit(container([[0.0], [1.0]]), [1, 2])
    with pytest.warns(UserWarning, match="no neighbors"):
        assert_array_equal(model.predict([[0.5], [9.0]]), [1.5, np.nan])


def test_outliers_of_the_radius_classifier():
    def fit(label):
        return ours.RadiusNeighborsClassifier(outlier_label=label).fit([[0], [1], [2]], [4, 5, 5])

    with pytest.raises(ValueError, match=r"No neighbors found for test samples \[1\]"):
        fit(None).predict([[0], [9]])
    assert fit("most_frequent").predict([[-1], [9]]).tolist() == [4, 5]
    with pytest.warns(UserWarning, match="not in training classes"):
        assert fit(-1).predict([[-1], [9]]).tolist() == [4, -1]


@pytest.mark.parametrize(
    "spoil", [lambda a: np.where(a == X[2, 1], np.nan, a), lambda a: np.ma.masked_equal(a, X[2, 1])]
)
def test_a_missing_cell_is_named(spoil):
    with pytest.raises(ValueError, match=r"row 2.*column 1"):
        ours.NearestNeighbors().fit(spoil(X))
    with pytest.raises(ValueError, match=r"row 2.*column 1"):
        ours.NearestNeighbors().fit(X).kneighbors(spoil(X))


def test_integers_past_float64_are_refused_beside_floats():
    frame = pd.DataFrame({"time": 1_800_000_000_000_000_000 + np.arange(6), "x": np.ones(6)})
    with pytest.raises(ValueError, match="offset"):
        ours.NearestNeighbors().fit(frame)
    with pytest.raises(ValueError, match="offset"):
        ours.NearestNeighbors().fit(frame * 0).kneighbors(frame)


@pytest.mark.parametrize("name", PREDICTORS)
def test_many_queries_agree_and_a_callable_sees_them_all_at_once(name):
    queries = np.random.default_rng(0).uniform(-1, 1, (30_000, 4))
    for weights in ("distance", lambda d: 1 / (d + len(d) / 30_000)):
        settings = {"radius": 1.6} if name.startswith("Radius") else {}
        models = both(name, weights=weights, **settings)
        rows = queries[:5000] if settings else queries
        assert_allclose(*(model.fit(X, Y * 1.0).predict(rows) for model in models))


@pytest.mark.parametrize("name", [*ESTIMATORS, "KNeighborsClassifierCV"])
def test_pickles_name_nothing_private_and_hold_the_rows_once(name):
    rows = np.random.default_rng(0).normal(size=(120, 200))
    model = getattr(ours, name)().fit(rows, Y)
    data = pickle.dumps(model)
    texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    modules = {text for text in texts if text.startswith("fastknn")}
    assert modules <= {"fastknn", "fastknn.index", "fastknn.neighbors"}
    assert len(data) < 1.5 * rows.nbytes
    copy = pickle.loads(data)
    if hasattr(model, "kneighbors"):
        assert_array_equal(copy.kneighbors(), model.kneighbors())
    else:
        assert_same_graph(*(m.radius_neighbors_graph(radius=20) for m in (copy, model)))


# More ways to vote


@pytest.mark.parametrize("use_all", [True, False])
@pytest.mark.parametrize("min_votes", [0, 2])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_the_vote_is_that_of_knn(use_all, min_votes, container):
    model = ours.KNeighborsClassifier(
        4, use_all=use_all, tie_break="random", min_votes=min_votes, random_state=3
    ).fit(container(GRID), Y)
    options = {"k": 4, "l": min_votes, "prob": True, "use_all": use_all, "random_state": 3}
    for queries, (labels, prob) in [
        (GRID_QUERIES, knn(GRID, GRID_QUERIES, Y, **options)),
        (None, knn_cv(GRID, Y, **options)),
    ]:
        assert model.predict(queries).tolist() == labels.tolist()
        assert_array_equal(model.predict_proba(queries).max(axis=1), prob)


@pytest.mark.parametrize("queries", [GRID_QUERIES, None], ids=["queries", "self"])
@pytest.mark.parametrize("weights", ["distance", lambda d: np.exp(d[:, :1] - d)])
def test_all_ties_vote_with_their_weights(queries, weights):
    model = ours.KNeighborsClassifier(35, use_all=True, weights=weights, class_weight={0: 3})
    distances = cdist(GRID if queries is None else queries, GRID)
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    for shares, line in zip(model.fit(GRID, Y).predict_proba(queries), distances, strict=True):
        votes = line <= np.sort(line)[34]
        d = line[votes]
        weight = np.exp(-d) if callable(weights) else 1 / d if d.all() else d == 0
        totals = np.bincount(Y[votes], weight, 3) * [3, 1, 1]
        assert_allclose(shares, totals / totals.sum())


def test_balanced_class_weights():
    rows, y = [[0], [1], [2], [3], [4], [5]], np.array(list("baaaaa"))
    model = ours.KNeighborsClassifier(3, class_weight="balanced").fit(rows, y)
    assert model.predict([[0], [5]]).tolist() == ["b", "a"]
    assert_allclose(model.predict_proba([[0]]), [[2 / 7, 5 / 7]])
    model.set_params(class_weight=[{"b": 9}, {"a": 9}]).fit(rows, np.column_stack((y, y)))
    assert model.predict([[0]]).tolist() == [["b", "a"]]


def test_random_tie_breaks_are_fair_and_fixed_by_fit():
    model = ours.KNeighborsClassifier(2, tie_break="random").fit([[0], [1]], [0, 1])
    labels = model.predict(np.zeros((10_000, 1)))
    assert labels.mean() == pytest.approx(0.5, abs=0.04)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(np.zeros((10_000, 1))), labels)


@pytest.mark.parametrize(
    ("y", "doubt_label", "kind"),
    [([0, 0, 1], -1, "i"), ([0, 0, 1], None, "O"), ([0, 0, 1], "?", "O"), ("aab", "unsure", "U")],
)
def test_doubt_keeps_its_label_and_scores_as_wrong(y, doubt_label, kind):
    model = ours.KNeighborsClassifier(2, min_votes=2, doubt_label=doubt_label)
    labels = model.fit([[0], [1], [2]], list(y)).predict([[0], [2]])
    assert (labels.tolist(), labels.dtype.kind) == ([y[0], doubt_label], kind)
    assert model.score([[0], [2]], [y[0], y[2]], sample_weight=[3, 1]) == 0.75


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tie_break": "last"}, "tie_break"),
        ({"min_votes": -1}, "min_votes"),
        ({"doubt_label": [1]}, "doubt_label"),
        ({"class_weight": {0: -1}}, "class_weight"),
        ({"class_weight": [{}, {}]}, "class_weight"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "class_weight"),
        ({"weights": lambda d: d * np.nan}, "NaN"),
        ({"n_neighbors": 121, "use_all": True}, "n_neighbors"),
        ({"metric": "inner_product"}, "metric"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        ours.KNeighborsClassifier(**settings).fit(X, Y).predict(QUERIES)


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.DataFrame])
def test_strings(container):
    words, typos = container(["cat", "cart", "dog", "dig"]), container(["cut", "doge"])
    model = ours.KNeighborsClassifier(1, metric="levenshtein").fit(words, list("ccdd"))
    assert pickle.loads(pickle.dumps(model)).predict(typos).tolist() == ["c", "d"]
    graph = ours.radius_neighbors_graph(words, 1, metric="levenshtein", include_self=True)
    assert graph.indices.tolist() == [0, 1, 0, 1, 2, 3, 2, 3]
    with pytest.raises(ValueError, match="from 1 to 4"):
        model.kneighbors(typos, 5)
    with pytest.raises((TypeError, ValueError), match="string"):
        clone(model).fit(X[:4, :1], Y[:4])


# With the rest of the ecosystem


def test_a_pipeline_in_a_parallel_grid_search():
    def scores(module, n_jobs):
        pipeline = make_pipeline(StandardScaler(), module.KNeighborsClassifier())
        grid = {"kneighborsclassifier__n_neighbors": [1, 4, 9]}
        return GridSearchCV(pipeline, grid, n_jobs=n_jobs).fit(X, Y).cv_results_["mean_test_score"]

    assert_array_equal(scores(ours, 2), scores(theirs, 1))


@pytest.mark.parametrize(
    ("name", "settings", "consumer"),
    [
        ("RadiusNeighborsTransformer", {"radius": 0.9}, DBSCAN(0.9, metric="precomputed")),
        (
            "KNeighborsTransformer",
            {"n_neighbors": 8},
            Isomap(n_neighbors=7, metric="precomputed", eigen_solver="dense"),
        ),
        (
            "KNeighborsTransformer",
            {"n_neighbors": 17},
            TSNE(perplexity=5, metric="precomputed", init="random", random_state=0, max_iter=250),
        ),
    ],
    ids=["DBSCAN", "Isomap", "TSNE"],
)
def test_our_graphs_feed_other_estimators(name, settings, consumer):
    method = "fit_predict" if isinstance(consumer, DBSCAN) else "fit_transform"
    pipelines = (make_pipeline(m, clone(consumer)) for m in both(name, **settings))
    assert_allclose(*(getattr(pipeline, method)(X) for pipeline in pipelines), atol=1e-6)


def test_smote_takes_our_nearest_neighbors():
    smote = pytest.importorskip("imblearn.over_sampling").SMOTE
    samplers = (smote(k_neighbors=m, random_state=0) for m in both("NearestNeighbors"))
    assert_array_equal(*(sampler.fit_resample(X, Y == 0)[0] for sampler in samplers))


def test_a_sparse_frame_is_indexed_as_sparse():
    frame = pd.DataFrame(X).astype(pd.SparseDtype(float, 0))
    assert_array_equal(*(m.fit(frame, Y).predict(QUERIES) for m in both("KNeighborsClassifier")))
    assert sparse.issparse(ours.NearestNeighbors().fit(frame).index_.data)
    dense = pd.DataFrame(X, columns=["sparse", "b", "c", "d"])
    assert ours.NearestNeighbors(metric="canberra").fit(dense).index_ is not None


def test_a_refit_on_an_array_forgets_the_frame():
    model = ours.KNeighborsClassifier().fit(pd.DataFrame(X, columns=list("abcd")), Y)
    model.fit(X[:, :2], Y)
    assert model.n_features_in_ == 2
    assert not hasattr(model, "feature_names_in_")


def test_a_vote_that_cannot_be_reached_is_doubt():
    model = ours.KNeighborsClassifier(min_votes=2**70).fit(X, Y)
    assert model.predict(QUERIES).tolist() == [None] * len(QUERIES)


LABELS = np.arange(40) % 3


@pytest.mark.parametrize(
    "name", ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"p": 1},
        {"p": 3.0},
        {"p": 3},
        {"p": np.inf},
        {"metric": "l2", "algorithm": "kd_tree"},
        {"metric": "cosine"},
        {"metric": "cosine", "algorithm": "kd_tree"},
        {"n_neighbors": 0},
        {"n_neighbors": 5.0},
        {"n_jobs": "all"},
    ],
    ids=str,
)
def test_a_fit_on_arrays_leaves_what_the_parent_does(rng, name, settings):
    def outcome(model, y):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                fitted = vars(model.fit(X, y))
            except ValueError as error:
                return {"error": type(error) if "algorithm" in settings else repr(error)}
        public = {key: repr(value) for key, value in fitted.items() if key.endswith("_")}
        targets = np.asarray(fitted.get("_y")).tolist()
        return {**public, "y": targets, "warnings": [str(each.message) for each in caught]}

    X = rng.random((40, 3))
    plain = [LABELS, 1 - LABELS, LABELS * 10**9, LABELS > 0, LABELS.astype("u1"), LABELS * 1.0]
    odd = [LABELS / 2, np.where(LABELS, 1, np.nan), np.arange(40), LABELS[1:], LABELS[:, None]]
    for y in [*plain, *odd, np.array(["c", "ab", "b"])[LABELS]]:
        mine, parent = (getattr(module, name)(**settings) for module in (ours, theirs))
        assert outcome(parent, y).items() <= outcome(mine, y).items()


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("n_queries", [3, 20_000])
def test_the_prediction_is_the_first_likeliest_class(rng, weights, n_queries):
    X, test = rng.integers(0, 9, (40, 2)) * 1.0, rng.integers(0, 9, (n_queries, 2)) * 1.0
    model = ours.KNeighborsClassifier(4, weights=weights).fit(X, LABELS)
    assert_array_equal(model.predict(test), model.predict_proba(test).argmax(axis=1))


def test_many_small_predictions_get_a_plan(rng):
    X = rng.random((5000, 2))
    model = ours.NearestNeighbors(n_neighbors=1).fit(X)
    for row in range(2000):
        assert model.kneighbors(X[row : row + 1])[1] == row
    assert model.index_._dataset.plan.searchers[0].method.name == "kd_tree"


def test_rows_added_to_the_index_cannot_make_the_vote_read_past_the_labels():
    model = ours.KNeighborsClassifier().fit(X[:20], Y[:20])
    model.index_.add(QUERIES)
    with pytest.raises(IndexError, match="not among the 20"):
        model.predict(QUERIES)


def test_a_mixin_does_not_change_what_fit_takes():
    class Finder(ours.NearestNeighbors, ClassifierMixin):
        pass

    class Ordinal(ours.KNeighborsClassifier, RegressorMixin):
        pass

    assert_array_equal(Finder().fit(X).kneighbors(), ours.NearestNeighbors().fit(X).kneighbors())
    expected = ours.KNeighborsClassifier().fit(X, Y).predict(QUERIES)
    assert_array_equal(Ordinal().fit(X, Y).predict(QUERIES), expected)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_subclass_checks_its_own_parameters(name):
    class Strict(getattr(ours, name)):
        def _validate_params(self):
            raise ValueError("refused")

    with pytest.raises(ValueError, match="refused"):
        Strict().fit(X, Y)


def test_weights_that_look_across_queries_do_not_depend_on_threads():
    def shares(n_jobs):
        model = ours.KNeighborsClassifier(
            weights=lambda d: np.exp(-d / d.mean()), use_all=True, n_jobs=n_jobs
        )
        return model.fit(X, Y).predict_proba(np.tile(QUERIES, (40, 1)))

    with eager_threads():
        assert_array_equal(shares(3), shares(1))
