"""`knn`, `knn1` and `knn_cv` against the voting rule, written out plainly."""

import enum
import io
import itertools
import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest
from harness import run_python
from rapidfuzz.distance import Levenshtein
from scipy.spatial.distance import cdist

import fastknn
from fastknn import knn, knn1, knn_cv
from fastknn._vote import driver, rule, ties
from fastknn.demo import load_iris

ALGORITHMS = ["auto", "brute", "kd_tree", "ball_tree"]


def voters_of(squares, k, one=False):
    """The voting rows of one query. Rows that may not vote are at infinity."""
    d = np.append(np.sort(squares[np.isfinite(squares)]), np.full(2 * k, np.inf))
    limit = d[k - 1] * (1 + 1e-4)
    if not one:
        limit = min(limit, d[2 * k - 2] * (1 + 1e-9))
    return np.flatnonzero(np.isfinite(squares) & (squares <= limit))


def assert_follows_rule(result, squares, cl, k, l=0):
    assert len(result.labels) == len(squares)
    for label, prob, line in zip(*result, squares, strict=True):
        votes = Counter(np.asarray(cl)[voters_of(line, k)].tolist())
        most, total = max(votes.values()), votes.total()
        assert prob == most / total
        if l > 0 and total - most > min(k, total) - l:
            assert label is None
        else:
            assert votes[label] == most


def assert_same(left, right):
    assert left.labels.tolist() == right.labels.tolist()
    assert left.prob.tolist() == right.prob.tolist()


def make_problem(seed, levels):
    """Few levels give ties that overflow and repeated queries, and rounding splits tenths."""
    rng = np.random.default_rng(seed)
    train, test = (rng.integers(0, levels, (n, 3)) / 10 for n in (300, 80))
    return train, test, rng.integers(0, rng.choice([2, 5, 100]), len(train))


@pytest.fixture
def tiny_budgets(monkeypatch):
    """Return a switch that sends small inputs down the paths meant for huge ones."""

    def shrink():
        monkeypatch.setattr(ties, "MAX_QUERIES", 50)
        monkeypatch.setattr(driver, "BLOCK_SLOTS", 200)
        monkeypatch.setattr(ties, "MAX_VOTERS", 38)
        monkeypatch.setattr(ties, "MAX_ENTRIES", 300)

    return shrink


@pytest.mark.parametrize("levels", [1, 2, 4, 12, 1000])
@pytest.mark.parametrize(("k", "l"), [(1, 0), (2, 0), (3, 2), (7, 5), (40, 0), (299, 10)])
def test_votes_follow_the_rule(levels, k, l):
    train, test, cl = make_problem(k, levels)
    squares = cdist(test, train, "sqeuclidean")
    assert_follows_rule(knn(train, test, cl, k, l, prob=True), squares, cl, k, l)
    squares = cdist(train, train, "sqeuclidean") + np.diag(np.full(len(train), np.inf))
    assert_follows_rule(knn_cv(train, cl, k, l, prob=True), squares, cl, k, l)


@pytest.mark.parametrize("levels", [1, 2, 12])
@pytest.mark.parametrize("n_groups", [2, 40])
def test_masked_rows_and_own_groups_do_not_vote(levels, n_groups):
    train, test, cl = make_problem(n_groups, levels)
    rng = np.random.default_rng(1)
    groups, own = (rng.integers(0, n_groups, len(rows)).astype(str) for rows in (train, test))
    mask = rng.random(len(train)) < 0.8

    skipped = (own[:, None] == groups) | ~mask
    squares = np.where(skipped, np.inf, cdist(test, train, "sqeuclidean"))
    result = knn(train, test, cl, 4, prob=True, mask=mask, groups=groups, query_groups=own)
    assert_follows_rule(result, squares, cl, 4)

    squares = np.where(groups[:, None] == groups, np.inf, cdist(train, train, "sqeuclidean"))
    assert_follows_rule(knn_cv(train, cl, 4, prob=True, groups=groups), squares, cl, 4)


@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "cosine", "hamming", "canberra"])
def test_tolerances_apply_to_the_square_of_any_distance(metric):
    train, test, cl = make_problem(0, 9)
    train, test = train + 1, test + np.array([1, 2, 3]) ** 0.5
    result = knn(train, test, cl, 5, prob=True, metric=metric)
    assert_follows_rule(result, cdist(test, train, metric) ** 2, cl, 5)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_the_tolerance_ends_at_one_part_in_ten_thousand(metric):
    near = [[0, 0, 0], [100, 0, 0]]
    assert knn([*near, [100, 1, 0]], [0, 0, 0], list("aab"), 2, prob=True, metric=metric).prob < 1
    assert knn([*near, [100, 1, 1]], [0, 0, 0], list("aab"), 2, prob=True, metric=metric).prob == 1


def test_only_knn1_has_a_tolerance_at_one_neighbour():
    train, cl = [1.0, 1.00001, 1.00002], ["a", "b", "b"]
    assert knn(train, 0, cl).tolist() == ["a"]
    assert knn1(train, 0, cl).tolist() == ["b"]


def test_only_equal_similarities_and_callables_tie():
    train, cl = [[3.0], [2.0], [2.0], [2.0 - 1e-12], [1.0]], list("abbaa")
    expected = fastknn.classify.Prediction(np.array(["b"]), np.array([2 / 3]))
    assert_same(knn(train, [[1.0]], cl, 2, prob=True, metric="inner_product"), expected)
    assert_same(knn(train, [[1.0]], cl, 2, prob=True, metric=np.dot, similarity=True), expected)
    assert_same(knn(train, [[4.0]], cl, 2, prob=True, metric=lambda a, b: abs(a - b)[0]), expected)


def test_overflowing_ties_of_unhashable_objects():
    sets, cl = [{1}] * 30 + [{2}] * 10, ["a"] * 10 + ["b"] * 20 + ["c"] * 10
    result = knn(sets, [{1}, {2}], cl, prob=True, metric=lambda a, b: len(a ^ b))
    assert (result.labels.tolist(), result.prob.tolist()) == (["b", "c"], [2 / 3, 1])


@pytest.mark.parametrize(("k", "l"), [(1, 0), (3, 2), (10, 0)])
def test_strings_vote_like_numbers(k, l):
    rng = np.random.default_rng(k)
    words = ["".join(rng.choice(list("aé😀"), rng.integers(0, 5))) for _ in range(380)]
    words, typos, cl = words[:300], words[300:], rng.integers(0, 3, 300)
    squares = np.array([[Levenshtein.distance(t, w) ** 2.0 for w in words] for t in typos])
    assert_follows_rule(knn(words, typos, cl, k, l, prob=True), squares, cl, k, l)


def test_iris_as_in_r():
    """`knn(train, test, cl, k = 3, prob = TRUE)` of the example on R's help page."""
    flowers, species = load_iris()
    trains = np.arange(150) % 50 < 25
    labels, prob = knn(flowers[trains], flowers[~trains], species[trains], k=3, prob=True)
    assert set(np.flatnonzero(labels != species[~trains])) - {58} == {27, 33, 51, 52, 63}
    assert np.flatnonzero(prob < 1).tolist() == [27, 33, 51, 52, 58, 63, 71, 74]
    assert prob[58] == 0.5  # four voters, and a draw


# Draws


@pytest.mark.parametrize("use_all", [True, False])
@pytest.mark.parametrize("levels", [2, 3, 8])
@pytest.mark.parametrize("leave_out", ["nothing", "self", "group"])
def test_draws_depend_on_the_seed_alone(tiny_budgets, monkeypatch, use_all, levels, leave_out):
    train, test, cl = make_problem(levels, levels)
    groups = np.arange(len(train)) % 7 if leave_out == "group" else None

    def classify(cl=cl, random_state=5, **options):
        options.update(k=4, prob=True, use_all=use_all, random_state=random_state)
        if leave_out == "nothing":
            return knn(train, test, cl, **options)
        return knn_cv(train, cl, groups=groups, **options)

    expected = classify()
    for algorithm, workers in itertools.product(ALGORITHMS, [1, 3]):
        assert_same(classify(algorithm=algorithm, workers=workers), expected)
    assert (-classify(-cl).labels).tolist() == expected.labels.tolist()
    with monkeypatch.context() as patch:
        patch.setattr(rule, "SPARE_SLOTS", len(train))  # no query overflows
        assert_same(classify(), expected)
    tiny_budgets()
    assert_same(classify(), expected)


def test_runs_in_the_order_of_a_tree_keep_each_querys_draw(monkeypatch):
    rng = np.random.default_rng(0)
    train, cl = rng.integers(0, 30, (5000, 2)), rng.integers(0, 4, 5000)
    options = {"k": 4, "prob": True, "use_all": False, "random_state": 0, "algorithm": "kd_tree"}
    expected = knn(train, train + 0.5, cl, **options), knn_cv(train, cl, **options)
    monkeypatch.setattr(driver, "BLOCK_SLOTS", 5000)
    assert_same(knn(train, train + 0.5, cl, **options), expected[0])
    assert_same(knn_cv(train, cl, **options), expected[1])


@pytest.mark.parametrize("metric", [None, "sqeuclidean", "inner_product", "hamming_packed"])
@pytest.mark.parametrize("levels", [2, 5, 250])
@pytest.mark.parametrize("use_all", [True, False])
def test_small_arrays_vote_as_lists_do(level, rng, metric, levels, use_all):
    train, test = (rng.integers(0, levels, (n, 3), np.uint8) for n in (60, 9))
    cl, options = rng.integers(-2, 3, 60), {"metric": metric, "random_state": 5}
    for k, queries in itertools.product([1, 4, 59], [test, test[0], test[:0]]):
        vote = (cl, k, k // 2, True, use_all)
        expected = knn(train.tolist(), queries, *vote, **options)
        assert_same(knn(train, queries, *vote, **options), expected)
        assert_same(knn_cv(train, *vote, **options), knn_cv(train.tolist(), *vote, **options))
    expected = knn1(train.tolist(), test, cl, **options)
    assert knn1(train, test, cl, **options).tolist() == expected.tolist()


def test_many_winners_from_a_list_keep_their_narrowest_dtype(rng):
    train, cl = np.arange(3.0), ["a", "bc", "never wins"]
    test = rng.integers(0, 2, 2000)
    labels = knn(train, test, cl)
    assert labels.dtype == "U2"
    assert labels.tolist() == [cl[row] for row in test]


def test_seeds_and_generators():
    def draw(random_state):
        return knn([0, 0], np.zeros(200), [0, 1], random_state=random_state).tolist()

    generator = np.random.default_rng(3)
    assert draw(generator) == draw(np.random.default_rng(3)) != draw(generator)
    assert draw(2**70) == draw(2**70) != draw(0) != draw(1)
    assert draw(None) != draw(None)
    assert draw(9)[:50] == knn([0, 0], np.zeros(50), [0, 1], random_state=9).tolist()


@pytest.mark.parametrize("n_labels", [2, 3, 30])
def test_a_tied_vote_is_a_fair_draw(n_labels):
    labels = knn(range(n_labels), np.zeros(30_000), range(n_labels), n_labels, random_state=0)
    expected = 30_000 / n_labels
    assert np.abs(np.bincount(labels) - expected).max() < 4.5 * expected**0.5


@pytest.mark.parametrize("copies", [1, 50], ids=["few ties", "overflow"])
def test_exactly_k_samples_the_ties_uniformly(copies):
    """One nearer "a" always votes, and two of the tied rows join it."""
    tied = list("aabbb") * copies
    train, cl = [0.5] + [1.0] * len(tied), ["a", *tied]
    labels, prob = knn(train, np.zeros(40_000), cl, 3, prob=True, use_all=False, random_state=1)
    a, b, n = 2 * copies, 3 * copies, 5 * copies
    assert set(prob) == {2 / 3, 1}
    assert np.mean(prob == 1) == pytest.approx(a * (a - 1) / (n * (n - 1)), abs=0.01)
    assert np.mean(labels == "b") == pytest.approx(b * (b - 1) / (n * (n - 1)), abs=0.01)


# Labels

NAMES = np.array(["pear", "fig", "", "épi"])
KINDS = {
    "integers": lambda codes: codes.astype(np.int16) - 2,
    "big-endian": lambda codes: codes.astype(">i4"),
    "bools": lambda codes: codes > 1,
    "floats": lambda codes: codes / 2,
    "dates": lambda codes: codes.astype("M8[ns]"),
    "strings": lambda codes: NAMES[codes],
    "strided": lambda codes: np.repeat(NAMES[codes], 2)[::2],
    "objects": lambda codes: NAMES.astype(object)[codes],
    "list of strings": lambda codes: NAMES[codes].tolist(),
    "list of integers": lambda codes: codes.tolist(),
    "series": lambda codes: pd.Series(NAMES[codes], dtype="string")[::-1].set_axis(codes)[::-1],
    "categorical": lambda codes: pd.Categorical(NAMES[codes]),
    "categorical series": lambda codes: pd.Series(codes, index=codes, dtype="category"),
    "polars": lambda codes: pytest.importorskip("polars").Series(NAMES[codes]),
    "polars enum": lambda codes: (pl := pytest.importorskip("polars")).Series(
        NAMES[codes], dtype=pl.Enum(NAMES)
    ),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n_rows", "n_queries"), [(50, 50), (5000, 50), (5000, 2000), (5000, 0)])
def test_the_result_holds_the_labels_given(kind, n_rows, n_queries):
    rng = np.random.default_rng(0)
    train, test = rng.random((n_rows, 2)), rng.random((n_queries, 2))
    cl = KINDS[kind](rng.integers(0, 4, n_rows))
    plain = np.asarray(cl)
    values, codes = np.unique(plain, return_inverse=True)
    expected = values[knn(train, test, codes, 4, random_state=0)]
    labels = knn(train, test, cl, 4, random_state=0)
    assert labels.dtype.kind == plain.dtype.kind
    assert labels.tolist() == expected.tolist()
    sure = knn(train, test, cl, 4, l=1, random_state=0)
    assert sure.dtype == object
    assert all(ours == theirs for ours, theirs in zip(sure, expected, strict=True))


@pytest.mark.parametrize("cl", [[1, "1"], [(1, 2), (3, 4)], [-1, 2**63 + 1], ["a", "a\0"]])
def test_a_list_of_labels_is_not_coerced(cl):
    assert knn([0, 1], [0, 1], cl).tolist() == cl


@pytest.mark.parametrize("base", [enum.Enum, enum.IntEnum, enum.StrEnum])
@pytest.mark.parametrize("container", [list, pd.Series])
def test_enum_members_are_labels(base, container):
    small, large = base("Size", ["small", "large"])
    cl = [small, large] if container is list else container([small, large], dtype=object)
    first, second = knn([0, 1], [1, 0], cl)
    assert first is large
    assert second is small


def test_both_zeros_are_one_label():
    assert knn([0, 1, 2], 0, np.array([0.0, -0.0, 1.0]), 3, prob=True).prob == 2 / 3


@pytest.mark.parametrize("n", [3, 5000])
@pytest.mark.parametrize(
    "make",
    [
        lambda rest: ["a", None, *rest],
        lambda rest: ["a", float("nan"), *rest],
        lambda rest: np.array([1, np.nan] + [1] * len(rest)),
        lambda rest: np.array(["2020", "NaT"] + ["2020"] * len(rest), "M8[Y]"),
        lambda rest: np.ma.masked_equal(["a", "b", *rest], "b"),
        lambda rest: pd.Series(["a", None, *rest], dtype="string"),
        lambda rest: pd.Series([1, None] + [1] * len(rest), dtype="Int64"),
        lambda rest: pd.Categorical(["a", None, *rest]),
        lambda rest: pytest.importorskip("polars").Series(["a", None, *rest]),
    ],
)
def test_a_missing_label_is_refused_even_if_it_would_not_vote(make, n):
    with pytest.raises(ValueError, match="cl has a missing label in row 1"):
        knn(np.arange(n), 0, make(["a"] * (n - 2)))


# Edges


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"k": 0}, ValueError, "^k must be at least 1, not 0"),
        ({"k": 1.5}, TypeError, "^k must be an integer, not 1.5"),
        ({"l": -1}, ValueError, "^l must be at least 0, not -1"),
        ({"random_state": "1"}, TypeError, "random_state"),
        ({"cl": [0]}, ValueError, "cl has 1 labels, but train has 2 rows"),
        ({"cl": "ab"}, ValueError, "one label for each row"),
        ({"cl": np.eye(2)}, ValueError, "one label for each row"),
        ({"cl": [[0], [1]]}, TypeError, "hashable"),
        ({"train": [[0, 0], [1, np.nan]]}, ValueError, "train.*row 1.*column 1"),
        ({"test": [[np.inf, 0]]}, ValueError, "test.*row 0.*column 0"),
        ({"test": [[0, 0, 0]]}, ValueError, "columns"),
        ({"test": None}, TypeError, "knn_cv"),
        ({"mask": [False, False]}, ValueError, "no training row"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        knn(**{"train": [[0, 0], [1, 1]], "test": [[0, 0]], "cl": [0, 1], **change})


@pytest.mark.parametrize("k", [4, 10**30])
def test_k_above_the_rows_warns_and_keeps_l(k):
    with pytest.warns(UserWarning, match="exceeds the 3 rows") as caught:
        assert knn([0, 1, 2], 0, list("abb"), k, l=2).tolist() == ["b"]
        assert knn([0, 1, 2], 0, list("abb"), k, l=3).tolist() == [None]
    assert caught[0].filename == __file__


def test_only_the_queries_that_are_short_of_rows_get_a_smaller_k():
    with pytest.warns(UserWarning, match="exceeds the 1 rows"):
        result = knn_cv([0, 1, 2, 3, 4], list("abbbc"), 3, prob=True, groups=[0, 1, 1, 1, 1])
    assert (result.labels.tolist(), result.prob.tolist()) == (list("baaaa"), [1] * 5)


def test_many_ties_and_large_k():
    cl = np.arange(2000) % 3 == 0
    assert knn(np.zeros((999, 1)), 0, cl[:999], prob=True).prob == 2 / 3
    assert knn(np.arange(2000), 0, cl, 1000, prob=True).prob == 0.666


def test_identical_rows_share_one_search():
    n = 100_000  # a search for each would count 10**10 votes
    cl = np.arange(n) % 2
    labels, prob = knn_cv(np.zeros((n, 2)), cl, 5, prob=True)
    assert np.array_equal(labels, 1 - cl)
    assert set(prob) == {n / 2 / (n - 1)}


def test_memory_does_not_grow_with_queries_times_ties():
    train, cl = np.zeros((20_000, 1)), np.arange(20_000) % 5000
    tracemalloc.start()
    try:
        prob = knn(train, np.arange(600.0), cl, prob=True, workers=1).prob
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert set(prob) == {4 / 20_000}
    assert peak < 64e6  # the voters alone would take 192 MB


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("copies", [1, 20])
def test_negative_distances_vote(k, copies):
    rows = np.random.default_rng(0).uniform(2, 9, (30, 4)).repeat(copies, axis=0)
    cl, test = np.random.default_rng(1).integers(0, 3, len(rows)), rows[::7] + 0.1
    distances = cdist(test, rows, "cityblock") - 99
    assert distances.max() < 0
    labels, prob = knn(rows, test, cl, k, prob=True, metric=lambda a, b: abs(a - b).sum() - 99)
    for label, share, line in zip(labels, prob, distances, strict=True):
        votes = np.bincount(cl[line <= np.sort(line)[k - 1]])
        assert (votes[label], share) == (votes.max(), votes.max() / votes.sum())


def test_names_that_load_on_first_use_behave_like_the_others():
    found = run_python("""
        import sys
        print("fastknn._vote" in sys.modules, "knn" in dir(fastknn), hasattr(fastknn, "knn2"))
        print(all(callable(getattr(fastknn, name)) for name in fastknn.__all__ if name[0] != "_"))
    """)
    assert found.split() == ["False", "True", "False", "True"]


def test_an_overflowing_row_is_not_compared_with_itself():
    rows, cl = np.arange(30.0)[:, None], np.arange(30) < 11
    labels, prob = knn_cv(rows, cl, prob=True, metric=lambda a, b: np.nan if a[0] == b[0] else 1)
    assert (labels[0], prob[0]) == (False, 19 / 29)


@pytest.mark.parametrize("n_queries", [1, 80])
@pytest.mark.parametrize("levels", [2, 1000], ids=["ties overflow", "no ties"])
def test_progress_counts_each_query_once(monkeypatch, n_queries, levels):
    tqdm, bars = pytest.importorskip("tqdm"), []
    draw = partial(tqdm.tqdm, file=io.StringIO())

    def visible_bar(**options):
        bars.append(draw(**{**options, "disable": False}))
        return bars[-1]

    monkeypatch.setattr(tqdm, "tqdm", visible_bar)
    train, test, cl = make_problem(0, levels)
    knn(train, test[:n_queries], cl, 3)
    assert not bars
    knn(train, test[:n_queries], cl, 3, progress=True)
    assert [(bar.n, bar.total) for bar in bars] == [(n_queries, n_queries)]
