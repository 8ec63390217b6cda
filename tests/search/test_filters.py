"""`mask`, `groups`, `same_group` and `exclude`."""

import awkward
import numpy as np
import oracle
import pytest
from harness import each_index, radii_on_rows, sign_of, true_keys

from fastknn import Index, knearest, knn, knn_cv, search

METRICS = ["euclidean", "inner_product", "manhattan", "hamming_packed", "levenshtein"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kept", [0.01, 0.5, 1])
def test_skipped_rows_never_tighten_the_search(level, rng, metric, kept):
    rows, sign = awkward.rows_for(rng, metric, "far_clusters", 1500, 5), sign_of(metric)
    table = true_keys(rows[:12], rows, metric)
    # The nearest rows are the ones to skip.
    filters = {"groups": table.argmin(axis=0), "query_groups": np.arange(12)}
    filters["mask"] = rng.permutation(1500) < kept * 1500
    table = oracle.eligible(table, **filters)
    k, radii = min(5, np.isfinite(table).sum(axis=1).min()), radii_on_rows(rng, table, sign)
    for index in each_index(rows, metric):
        oracle.check_within(
            index.query_radius(rows[:12], radii, **filters), table, radii, sign=sign
        )
        if k:
            oracle.check_nearest(index.query(rows[:12], k, **filters), table, k, sign)


def test_a_self_search_skips_its_own_group_and_still_answers_masked_rows(level, rng):
    data = awkward.duplicates(rng, 150, 3)
    filters = {"groups": rng.integers(4, size=150), "mask": rng.random(150) < 0.8}
    table = oracle.eligible(true_keys(data, data), self_search=True, **filters)
    for index in each_index(data):
        oracle.check_nearest(index.query(k=7, **filters), table, 7)


@pytest.mark.parametrize(
    "names",
    [
        ["x", "y", "z"],
        [-5, 10**12, 0],
        [0.5, 1.5, 2],
        [2**53, 2**53 + 1, 0],
        np.array([1, "1", ()], object),
    ],
    ids=str,
)
def test_groups_are_any_values(names):
    groups = [names[i] for i in (0, 0, 1, 2)] if isinstance(names, list) else names[[0, 0, 1, 2]]
    assert search([0, 1, 2, 4], groups=groups).indices.ravel().tolist() == [2, 2, 1, 2]


def test_a_query_may_be_in_no_group_of_the_data():
    found = search([0, 1], [0, 0], groups=["a", "b"], query_groups=["a", "new"])
    assert found.indices.ravel().tolist() == [1, 0]


def test_a_radius_search_may_have_nothing_eligible():
    found = Index([0, 1]).query_radius([0, 1], np.inf, mask=[False, False])
    assert found.offsets.tolist() == [0, 0, 0]


@pytest.mark.parametrize("metric", METRICS)
def test_each_query_keeps_to_its_own_group(level, rng, metric):
    rows, sign = awkward.rows_for(rng, metric, "normal", 1500, 5), sign_of(metric)
    # One large group, many small ones, and some that only a query has.
    filters = {"groups": rng.integers(-90, 60, 1500).clip(0), "same_group": True}
    filters |= {"query_groups": rng.integers(-20, 70, 30).clip(0), "mask": rng.random(1500) < 0.9}
    table = oracle.eligible(true_keys(rows[:30], rows, metric), **filters)
    for index in each_index(rows, metric):
        found = index.query_radius(rows[:30], sign * np.inf, k=4, **filters)
        oracle.check_within(found, table, sign * np.inf, 4, sign)


@pytest.mark.parametrize("least_cost", [0, np.inf])
@pytest.mark.parametrize("n_queries", [3, 1100])
def test_every_way_to_search_a_group(rng, monkeypatch, least_cost, n_queries):
    monkeypatch.setattr("fastknn._search.grouped.LEAST_COST_TO_PLAN", least_cost)
    data = awkward.duplicates(rng, 1200, 3)
    groups, queries = rng.integers(-4, 6, 1200).clip(0), data[:n_queries]
    filters = {"groups": groups, "query_groups": groups[::-1][:n_queries], "same_group": True}
    table = oracle.eligible(true_keys(queries, data), **filters)
    oracle.check_nearest(search(data, queries, 6, **filters), table, 6)
    for index in each_index(data):
        oracle.check_nearest(index.query(queries, 6, **filters), table, 6)


def test_a_callable_keeps_to_groups():
    found = search(
        [0, 1, 5, 7], None, 1, lambda a, b: abs(a - b)[0], groups=[0, 1, 0, 1], same_group=True
    )
    assert found.indices.ravel().tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize("metric", METRICS)
def test_the_nearest_rows_are_excluded(level, rng, metric):
    rows, sign = awkward.rows_for(rng, metric, "normal", 1500, 5), sign_of(metric)
    table = true_keys(rows[:8], rows, metric)
    lengths = [0, 1, 50, 64, 65, 129, 700, 1495]
    exclude = [rng.permutation(keys.argsort()[:n]) for keys, n in zip(table, lengths, strict=True)]
    table = oracle.eligible(table, exclude=exclude)
    for index in each_index(rows, metric):
        oracle.check_nearest(index.query(rows[:8], 5, exclude=exclude), table, 5, sign)


def test_the_forms_of_exclude():
    sparse, index = pytest.importorskip("scipy.sparse"), Index([0, 1, 2, 3])
    with_a_zero = sparse.coo_array(([1, 1, 0, 5], ([0, 0, 0, 1], [0, 1, 2, 3])), (2, 4))
    forms = [[[1, 0], [3]], [{0, 1}, range(3, 4)], np.array([[1, 0], [3, 3]])]
    for exclude in [*forms, with_a_zero, with_a_zero.tocsr(), sparse.csc_matrix(with_a_zero)]:
        assert index.query([0, 3], exclude=exclude).indices.tolist() == [[2], [2]]
    for exclude in ([0, 1], [[0, 1]], {0, 1}, np.arange(2)):
        assert index.query(0, exclude=exclude).indices.tolist() == [2]
    queries = sparse.csr_array(np.tile([[0], [3], [3]], (50, 1)))
    found = index.query(queries, exclude=[[0, 1], [3], [3]] * 50)
    assert (found.indices == 2).all()
    assert index.query([0, 3], exclude=[[], []]).indices.tolist() == [[0], [3]]
    assert knearest(0, [0, 1, 2, 3], 9, exclude=[1, 1]) == [0, 2, 3]


def test_a_row_that_is_skipped_twice_counts_once():
    options = {"mask": [True, True, True, False], "exclude": [[0, 3, 3], [3], [], [0, 0]]}
    assert search([0, 1, 2, 3], k=2, **options).indices.tolist() == [[1, 2], [0, 2], [1, 0], [2, 1]]
    with pytest.raises(ValueError, match=r"only 2 eligible rows.*query_radius"):
        search([0, 1, 2, 3], k=3, **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"exclude": [[0], [3]]}, ValueError, "row number 3, but the data has 3 rows"),
        ({"exclude": [[0], [-1]]}, ValueError, "row number -1"),
        ({"exclude": [[0], [1], [2]]}, ValueError, "each query, 2 in all, not 3"),
        ({"exclude": [0, 1]}, TypeError, "for each query"),
        ({"exclude": [[0.5], []]}, TypeError, "row numbers, not float64"),
        ({"exclude": np.eye(2, 3, dtype=bool)}, TypeError, "not bool"),
        ({"same_group": True}, ValueError, "same_group needs groups"),
        ({"same_group": [0, 1, 0]}, TypeError, "True or False"),
        (
            {"groups": [0, 0, 1], "query_groups": [0, 2], "same_group": True},
            ValueError,
            "only 0 eligible rows",
        ),
    ],
)
def test_bad_restrictions(options, error, message):
    with pytest.raises(error, match=message):
        Index([0, 1, 2]).query(np.array([[0.0], [1]]), **options)


def test_ties_that_overflow_a_vote_are_restricted_too():
    train, labels = np.zeros((90, 2)), np.repeat(["a", "b", "c"], [20, 30, 40])
    assert knn_cv(train, labels, groups=labels, same_group=True).tolist() == labels.tolist()
    exclude = [[], range(50, 90), range(20, 90)]
    assert knn(train, train[:3], labels, exclude=exclude).tolist() == ["c", "b", "a"]


def test_a_group_whose_keys_tie_in_float32(level, rng):
    data, queries = 1 + 1e-12 * rng.random((600, 1)), np.zeros((2, 1))
    filters = {"groups": np.arange(600) % 2, "query_groups": np.arange(2), "same_group": True}
    filters["exclude"] = [data[:, 0].argsort()[:20], []]
    table = oracle.eligible(true_keys(queries, data), **filters)
    oracle.check_nearest(search(data, queries, 12, **filters), table, 12)
