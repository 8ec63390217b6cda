"""What each proximity means. test_exactness runs the compiled ones through every method."""

import functools
from fractions import Fraction

import awkward
import numpy as np
import oracle
import pytest
from harness import check_every_method, each_index, radii_on_rows, run_python, true_keys
from numpy.testing import assert_allclose, assert_array_equal

from fastknn import Index, knearest, search
from fastknn._metrics import algebra
from fastknn._metrics.covariance import invert_covariance
from fastknn._metrics.registry import METRICS


def test_the_oracle_knows_every_compiled_metric():
    assert METRICS.keys() == oracle.FORMULAS.keys()


@pytest.mark.parametrize(
    ("alias", "metric"),
    [
        ("l2", "euclidean"),
        ("l1", "manhattan"),
        ("cityblock", "manhattan"),
        ("infinity", "chebyshev"),
    ],
)
def test_aliases(rng, alias, metric):
    data = rng.random((30, 4))
    oracle.check_nearest(search(data, data, 3, alias), true_keys(data, data, metric), 3)


@pytest.mark.parametrize("metric", sorted(oracle.FORMULAS.keys() - {"inner_product", "trigram"}))
def test_a_row_is_at_exactly_zero_from_its_copy(level, rng, metric):
    data = awkward.rows_for(rng, metric, "normal", 100, 20)
    for index in each_index(data, metric, **awkward.params_for(rng, metric, 20)):
        assert not index.query(data).distances.any()


@pytest.mark.parametrize(("metric", "flat"), [("cosine", 0), ("correlation", 0.1)])
def test_a_row_with_no_direction_is_at_one_from_everything(level, metric, flat):
    data = np.array([[flat] * 3, [1, 2, 3], [-1, -2, -3]])
    for index in each_index(data, metric):
        assert_array_equal(index.query(data[0], 3), [[1, 1, 1], [0, 1, 2]])
        assert_allclose(index.query(data[1], 3), [[0, 1, 2], [1, 0, 2]])


def test_v_and_vi_are_estimated_from_the_data_alone(rng):
    data, queries = awkward.normal(rng, 80, 4) * [1, 10, 100, 0.1], 1e3 * rng.random((9, 4))
    for metric, params in [
        ("seuclidean", {"V": data.var(axis=0, ddof=1)}),
        ("mahalanobis", {"VI": np.linalg.inv(np.cov(data.T))}),
    ]:
        expected = np.sort(oracle.keys(queries, data, metric, **params))[:, :5]
        assert_allclose(search(data, queries, 5, metric).distances, expected, 1e-10)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_estimates_do_not_depend_on_how_the_rows_are_cut(rng, metric):
    data = awkward.large_offset(rng, 10_000, 3)
    (whole,) = METRICS[metric].estimate(lambda: [data]).values()
    (pieces,) = METRICS[metric].estimate(lambda: np.array_split(data, 7)).values()
    assert_array_equal(whole, pieces)


def test_mahalanobis_has_the_same_bits_whatever_the_blas_does(monkeypatch):
    script = """
        rows = np.random.default_rng(5).random((1500, 130)).cumsum(axis=1)
        print(fastknn.search(rows, rows[:4] / 2, 2, "mahalanobis").distances.tolist())
    """
    found = set()
    for n_threads in "12":
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", n_threads)
        found.add(run_python(script))
    assert len(found) == 1


def test_a_gram_matrix_is_accurate_and_the_same_in_any_order_of_adding(rng):
    rows = rng.uniform(0.9, 1, (algebra.ROWS_PER_PRODUCT, 3)) * [1e-100, 1, -1e100]
    exact = np.frompyfunc(Fraction, 1, 1)(rows)
    assert_allclose(algebra.gram(rows), (exact.T @ exact).astype(float), 2**-52)
    assert_array_equal(algebra.gram(rows), algebra.gram(rng.permutation(rows)))


@pytest.mark.parametrize("noise", [0, 1e-11])
def test_vi_may_have_a_low_rank_and_be_a_little_indefinite(rng, noise):
    data, axes = rng.normal(size=(60, 12)), rng.normal(size=(12, 4))
    VI = axes @ axes.T + noise * rng.normal(size=(12, 12))
    found = search(data[9:], data[:9], 5, "mahalanobis", VI=VI)
    assert_allclose(found.distances, np.sort(true_keys(data[:9] @ axes, data[9:] @ axes))[:, :5])


def test_a_given_covariance_gets_the_checks_of_an_estimate(rng):
    columns = rng.normal(size=(4, 50)) * [[1e-9], [1], [1], [1e9]]
    assert_allclose(invert_covariance(np.cov(columns)), np.linalg.inv(np.cov(columns)), 1e-9)
    columns[2] = columns[1] + 1e9 * columns[0]
    with pytest.raises(ValueError, match="singular"):
        invert_covariance(np.cov(columns))


def test_mahalanobis_filters_hold_on_an_ill_conditioned_covariance(level, rng):
    data = np.outer(rng.integers(50, size=400), [1, 2, 3]) + 1e-4 * awkward.few_values(rng, 400, 3)
    whole = Index(data, "mahalanobis")
    distances, indices = whole.query(data[:40], len(data))
    for index in each_index(data, "mahalanobis", **whole.settings["params"]):
        assert_array_equal(index.query(data[:40], 6), (distances[:, :6], indices[:, :6]))


@pytest.mark.parametrize("metric", ["canberra", "braycurtis", "jensenshannon", "dice"])
def test_scipy_metrics_cross_block_edges(rng, metric):
    cdist = pytest.importorskip("scipy.spatial.distance").cdist
    rows = rng.integers(1, 4, (2200, 5)).astype(np.uint8)
    if metric == "dice":
        rows[:, 1:] %= 2
        rows[:, 0] = 1
    queries, data = rows[:70], rows[70:]
    table = cdist(queries.astype(float), data.astype(float), metric)
    oracle.check_nearest(search(data, queries, 8, metric), table, 8)


@pytest.mark.parametrize("metric", ["dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"])
def test_boolean_metrics_see_only_whether_a_cell_is_zero(rng, metric):
    cdist = pytest.importorskip("scipy.spatial.distance").cdist
    rows = rng.choice([0, 0, 0.5, -2, 256], (50, 30))
    oracle.check_nearest(search(rows, rows, 4, metric), cdist(rows != 0, rows != 0, metric), 4)


def test_a_callable_on_vectors_gets_its_keywords_and_the_filters(rng):
    def gap(a, b, column):
        return abs(a[column] - b[column])

    data, mask = rng.integers(0, 200, (300, 2)).astype(np.uint8), rng.random(300) < 0.7
    table = oracle.eligible(oracle.keys(data[:20, 1:], data[:, 1:], "manhattan"), mask=mask)
    index, radii = Index(data, gap, column=1), radii_on_rows(rng, table)
    oracle.check_nearest(index.query(data[:20], 9, mask=mask), table, 9)
    oracle.check_within(index.query_radius(data[:20], radii, mask=mask), table, radii)


def test_a_similarity_on_objects_returns_the_largest_first():
    def shared(a, b):
        return len(a & b)

    sets = [{1}, {1, 2, 3}, set(), {2, 3}, {1, 2}]
    index = Index(sets, shared, similarity=True)
    assert_array_equal(index.query([{1, 2, 3}], 4), [[[3, 2, 2, 1]], [[1, 3, 4, 0]]])
    assert index.query_radius([{1, 2, 3}], 2).indices.tolist() == [1, 3, 4]
    assert index.query().indices.ravel().tolist() == [1, 3, 0, 1, 1]
    assert knearest({3}, sets, 2, shared, similarity=True) == [1, 3]


def test_a_callable_may_give_negative_distances():
    found = Index([1, 5, 3], lambda a, b: b[0] - a[0]).query_radius([4], -1)
    assert_array_equal(found[0], [[-3, -1], [0, 2]])


def test_a_callables_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        search([1, 2], [3], metric=lambda a, b: 1 / 0)


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [(np.nan, ValueError, "NaN"), (None, TypeError, "None"), ("1", TypeError, "'1'")],
)
def test_a_callable_must_return_a_number(value, error, words):
    with pytest.raises(error, match=words):
        search([1, 2, 9], [1], metric=lambda a, b: value if b[0] == 9 else 0)


def test_rapidfuzz_scorers_run_in_its_batch_code(rng, monkeypatch):
    rapidfuzz = pytest.importorskip("rapidfuzz")
    words, cdist, calls = awkward.strings(rng, 60), rapidfuzz.process.cdist, []
    monkeypatch.setattr(
        rapidfuzz.process, "cdist", lambda *a, **k: calls.append(a) or cdist(*a, **k)
    )
    for scorer, sign in [(rapidfuzz.distance.OSA.distance, 1), (rapidfuzz.fuzz.ratio, -1)]:
        table = sign * np.array([[scorer(a, b) for b in words] for a in words], float)
        oracle.check_nearest(search(words, words, 5, scorer, similarity=sign < 0), table, 5, sign)
    assert 2 <= len(calls) < len(words)


def test_a_scorer_with_bound_keywords_is_a_scorer_and_a_wrapped_one_is_not():
    ratio = pytest.importorskip("rapidfuzz.fuzz").ratio
    words, bound = ["wxyz", "ABCD", "abzz"], functools.partial(ratio, processor=str.lower)
    assert search(words, "abcd", 3, bound).distances.tolist() == [100, 50, 0]
    assert search(words, "abcd", 3, bound, processor=None).distances.tolist() == [50, 0, 0]
    wrapped = functools.wraps(ratio)(lambda a, b: 1 - ratio(a, b) / 100)
    assert search(words, "abcd", 3, wrapped).distances.tolist() == [0.5, 1, 1]


def test_scorers_in_pure_python_say_their_direction(monkeypatch):
    pytest.importorskip("rapidfuzz")
    monkeypatch.setenv("RAPIDFUZZ_IMPLEMENTATION", "python")
    run_python("""
        from rapidfuzz.distance import Indel
        for scorer in (Indel.similarity, Indel.distance):
            assert fastknn.knearest("oak", ["elm", "oak", "oat"], 3, scorer) == [1, 2, 0]
    """)


@pytest.mark.parametrize("container", [tuple, np.array, lambda words: np.array(words, object)])
def test_strings_come_in_any_sequence(container):
    found = search(container(["kitten", "sitting", "mitten"]), container(["sitten"]), 3)
    assert_array_equal(found, [[[1, 1, 2]], [[0, 2, 1]]])


def test_rows_with_no_column_in_common_tie_at_cosine_distance_1(level, rng):
    rows = rng.random((300, 40)) * (rng.random((300, 40)) < 0.3)
    rows[:, :20], query = 0, np.append(rng.random(20), np.zeros(20))
    for index in each_index(rows, "cosine"):
        distances, indices = index.query(query, 50)
        assert (distances == 1).all()
        assert indices.tolist() == list(range(50))


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_an_angle_does_not_depend_on_what_was_measured_before(level, rng, metric):
    """Over more rows than a thread remembers, with runs of near and of far ones, and a zero."""
    rows = rng.normal(size=(9000, 21)) + 3 * rng.normal(size=(9, 21)).repeat(1000, axis=0)
    rows[4500] = 0
    queries = rows[::1100]
    table = np.vstack([true_keys(query[None], rows[::-1], metric)[:, ::-1] for query in queries])
    for index in each_index(rows, metric):
        for k in (5, 4000):
            oracle.check_nearest(index.query(queries, k, workers=1), table, k)


@pytest.mark.parametrize("n_bytes", [1, 7, 8, 9, 15, 16, 20, 32, 33, 64, 65, 300])
def test_packed_rows_of_any_size(level, rng, n_bytes):
    rows = rng.integers(256, size=(150, n_bytes), dtype=np.uint8)
    rows[-1] = ~rows[0]  # the largest count of all
    check_every_method(rng, rows, 9, [1, 20, 141], "hamming_packed")


@pytest.mark.parametrize("alphabet", awkward.ALPHABETS)
def test_rows_are_scanned_in_pairs_of_one_length_and_skipped_by_length(level, rng, alphabet):
    lengths = [*rng.integers(33, size=40), *rng.integers(70, size=400)]
    rows = ["".join(alphabet[i] for i in rng.integers(len(alphabet), size=n)) for n in lengths]
    for n_queries in (1, 40):
        check_every_method(rng, rows, n_queries, [1, 20], "levenshtein")


def test_whole_weights_on_whole_numbers_are_not_rounded():
    assert search([[1, 1]], [0, 0], 1, "minkowski", w=[2, 7]).distances[0] == 3
