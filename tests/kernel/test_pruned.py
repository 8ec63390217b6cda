"""The pruned scan on enough rows for several cells, rounds and levels."""

import awkward
import numpy as np
import oracle
import pytest
from harness import as_if_large, eager_threads, method_named, radii_on_rows, sign_of, true_keys
from numpy.testing import assert_array_equal

from fastknn import Index
from fastknn._kernel import kernel
from fastknn._search.dataset import Dataset, Settings
from fastknn._search.plan_maker import Workload
from fastknn._util.threads import parallel_for


def fading(rng, n, d):
    """Each axis spreads less than the one before, as in images and embeddings."""
    return awkward.normal(rng, n, d) * 0.85 ** np.arange(d) @ awkward.normal(rng, d, d)


def clustered(rng, n, d):
    return 4 * awkward.normal(rng, 30, d)[rng.integers(30, size=n)] + awkward.normal(rng, n, d)


def nearly_dependent(rng, n, d):
    return awkward.normal(rng, n, 1) + 1e-7 * fading(rng, n, d)


def tied(rng, n, d):
    return awkward.few_values(rng, n, 4) @ awkward.few_values(rng, 4, d)


def exact_index(data, metric="euclidean"):
    return Index(data, metric, algorithm=method_named("exact_scan"))


def pruned_indexes(data, metric="euclidean"):
    method = method_named("pruned_scan")
    return [Index(data, metric, algorithm=each) for each in (method, as_if_large(method))]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("kind", [fading, clustered, nearly_dependent, tied, awkward.outliers])
def test_it_gives_the_bits_of_the_exact_scan(level, rng, kind, metric):
    rows = kind(rng, 7040, int(rng.integers(33, 110)))
    queries, data, sign = rows[:40], rows[40:], sign_of(metric)
    queries[:8] = 3 * awkward.normal(rng, 8, rows.shape[1])  # unlike the rows
    queries[:3, 0] = -9999
    keys, row_ids = exact_index(data, metric).query(queries, len(data))
    table = np.empty_like(keys)
    np.put_along_axis(table, row_ids, sign * keys, axis=1)
    radii = radii_on_rows(rng, table, sign)
    for index in pruned_indexes(data, metric):
        for k in 1, 10, 300:
            assert_array_equal(index.query(queries, k), (keys[:, :k], row_ids[:, :k]))
        oracle.check_within(index.query_radius(queries, radii), table, radii, sign=sign)
        with eager_threads():  # They share the rows of so few queries.
            assert_array_equal(index.query(queries[8], 5, workers=3), (keys[8, :5], row_ids[8, :5]))


def test_many_queries_under_masks_and_groups_that_follow_position(level, rng):
    data = fading(rng, 2600, 40)
    regions, exact = np.digitize(data[:, 0], [-1, 0, 1]), exact_index(data)
    for index in pruned_indexes(data):
        for queries, options in [
            (None, {}),
            (None, {"groups": regions}),
            (data[:1100] + 0.1, {}),
            (data[:50], {"mask": regions > 1}),
        ]:
            expected = exact.query(queries, 4, **options)
            assert_array_equal(index.query(queries, 4, **options), expected)


def test_a_query_with_many_copies_gets_the_first_ones(level, rng):
    data = fading(rng, 6000, 40)
    data[1::3] = data[1]
    for index in pruned_indexes(data):
        assert index.query(data[1], 4)[1].tolist() == [1, 4, 7, 10]


def test_auto_takes_it_only_where_it_repays_its_build(rng):
    def method_for(data, n_queries):
        plan = Dataset(data, Settings(algorithm="brute")).expect(Workload(n_queries))
        return plan.searchers[0].method.name

    data = fading(rng, 40_000, 96)
    assert method_for(data, 50_000) == "pruned_scan"
    assert method_for(data, 300) != "pruned_scan"
    assert method_for(awkward.normal(rng, 40_000, 96), 50_000) != "pruned_scan"


def test_a_box_allows_for_the_errors_of_its_rows_when_the_query_has_none(level, rng):
    """Unit vectors are made in float32, but in float64 for a query too large for that."""
    for _ in range(5):
        data = rng.normal(size=(1000, 3)) @ rng.normal(size=(3, 128))
        data[100:] = data[0]
        queries = 2.0**120 * data[:1]
        table = true_keys(queries, data, "cosine")
        index = Index(data, "cosine", algorithm=as_if_large(method_named("pruned_scan")))
        oracle.check_within(index.query_radius(queries, 0), table, 0)


@pytest.mark.parametrize("skew", [1e-4, 1e-3])
def test_a_projection_allows_for_axes_that_are_not_orthonormal(level, rng, skew):
    """Fitted axes are too good to show this through a search."""
    axes = np.linalg.qr(rng.normal(size=(48, 15)))[0] + skew * rng.normal(size=(48, 15))
    left, _, right = np.linalg.svd(axes, full_matrices=False)
    projection = kernel.Projection(axes, 48, 0, parallel_for)
    assert np.linalg.norm(axes - left @ right, 2) <= projection.relative_error < 50 * skew
