"""`mask` and `groups`."""

import awkward
import numpy as np
import oracle
import pytest
from harness import each_index, radii_on_rows, sign_of, true_keys

from fastknn import Index, search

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
