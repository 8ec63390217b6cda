"""Inputs that defeat a plan for typical data: the answers stay right, and the work stays small."""

import tracemalloc
from unittest import mock

import numpy as np
import oracle
import pytest
from harness import eager_threads, method_named, radii_on_rows, sign_of, true_keys

from fastknn import Index, search
from fastknn._kernel import kernel
from fastknn._search import runner
from fastknn._search.query_batch import Options, QueryBatch


@pytest.fixture
def runs():
    """The plan and the Search of each run on the threaded route."""
    with mock.patch.object(runner, "run_search", wraps=runner.run_search) as spy:
        yield lambda: [call.args[:2] for call in spy.call_args_list]


def by_exact_scan(*arguments, **options):
    return search(*arguments, algorithm=method_named("exact_scan"), **options)


def regions(data, side=3):
    return (data[:, :2] * side).astype(int) @ [side, 1]


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
@pytest.mark.parametrize("names", [["mask"], ["groups"], ["mask", "groups"]])
@pytest.mark.parametrize("steps", [6, 10**9])
def test_a_tree_skips_only_the_regions_that_are_left_out(level, rng, algorithm, names, steps):
    data = rng.integers(steps, size=(6000, 2)) / steps
    mask, groups = data[:, 0] > 0.5, regions(data)
    mask[:4], groups[4:8] = True, 0  # a few rows that are unlike their region
    filters = {name: {"mask": mask, "groups": groups}[name] for name in names}
    if "groups" in names:
        filters["query_groups"] = groups[:200]
    table = oracle.eligible(true_keys(data[:200], data), **filters)
    index = Index(data[:5000], algorithm=algorithm)
    index.add(data[5000:])
    radii = radii_on_rows(rng, table)
    oracle.check_nearest(index.query(data[:200], 7, **filters), table, 7)
    oracle.check_within(index.query_radius(data[:200], radii, **filters), table, radii)


@pytest.mark.parametrize("name", ["mask", "groups"])
def test_regions_that_are_left_out_add_little_work_as_the_rows_grow(level, rng, name):
    costs = []
    for n in (10_000, 160_000):
        data = rng.random((n, 2))
        filters = {"mask": data[:, 0] > 0.5}
        if name == "groups":
            filters = {"groups": regions(data), "query_groups": regions(data)}
        plan = Index(data, algorithm="kd_tree")._dataset.plan
        found = kernel.Search(plan, kernel.Matrix(data), 10, **filters)
        found.gather(0, 2000)
        costs.append(found.filter_cost)
    assert costs[1] < 4 * costs[0]


def test_a_self_search_skips_its_own_region(rng, runs):
    data = rng.random((40_000, 2))
    search(data, k=5, groups=regions(data))
    assert runs()[-1][1].filter_cost < 40_000 * 4000


def with_copies(rng, n, d):
    """A third are zeros, and a third are copies of 20 other rows."""
    data = rng.normal(size=(n, d))
    kinds = rng.integers(60, size=n)
    data[kinds < 20] = data[kinds[kinds < 20]]
    data[kinds >= 40] = 0
    return data


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "inner_product"])
def test_copies_that_are_set_aside_still_come_in_order(level, rng, metric):
    data, sign = with_copies(rng, 1500, 24), sign_of(metric)
    index = Index(data[:1400], metric, algorithm="brute")
    assert isinstance(index._dataset.plan.searchers[0], kernel.CopiesSearcher)
    index.add(data[1400:])
    whole = true_keys(data, data, metric)
    some = {"mask": rng.random(1500) < 0.7, "groups": rng.integers(3, size=1500)}
    for filters in ({}, some):
        table = oracle.eligible(whole, self_search=True, **filters)
        for k in (1, 40):
            oracle.check_nearest(index.query(k=k, **filters), table, k, sign)
    radii = radii_on_rows(rng, whole[:50], sign)
    oracle.check_within(index.query_radius(data[:50], radii), whole[:50], radii, sign=sign)


def test_threads_that_divide_the_rows_add_each_copy_once(rng):
    data = with_copies(rng, 20_000, 24)
    index, mask = Index(data, algorithm="brute"), np.arange(20_000) >= 100
    for row in data[:6, None]:
        with eager_threads():
            found = index.query(row, 500, mask=mask, workers=3)
        oracle.check_nearest(found, oracle.eligible(true_keys(row, data), mask=mask), 500)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_queries", [300, 6000])  # With many, the pruned scan looks cheapest.
def test_copies_are_not_measured(level, rng, runs, metric, n_queries):
    search(with_copies(rng, 30_000, 64), rng.normal(size=(n_queries, 64)), 10, metric)
    assert runs()[-1][1].n_measured < n_queries * 200


def test_a_bad_cell_among_copies_is_refused(rng):
    data = with_copies(rng, 30_000, 24)
    data[20_000:25_000, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        search(data, rng.normal(size=(500, 24)), 5)


def flat_rows(rng, n=40_000, d=24):
    return rng.normal(size=(n, 2)) @ rng.normal(size=(2, d))


def unlike_queries(rng, rows, n):
    """Far away, and at right angles to every flat row."""
    queries = 30 * rng.normal(size=(n, rows.shape[1]))
    return queries - queries @ np.linalg.pinv(rows[:2]) @ rows[:2]


@pytest.mark.parametrize("n_queries", [200, 1500])
@pytest.mark.parametrize("workers", [1, 3])
def test_a_plan_that_fails_on_unlike_queries_gives_way(level, rng, runs, n_queries, workers):
    data = flat_rows(rng)
    queries = unlike_queries(rng, data, n_queries)
    index = Index(data)
    found = index.query(queries, 5, workers=workers)
    assert [plan.searchers[0].method.is_sublinear for plan, _ in runs()] == [True, False]
    np.testing.assert_equal(found, by_exact_scan(data, queries, 5))
    assert index.method == "kd_tree"


def test_a_cell_far_from_every_row_does_not_blind_8_bits(level, rng, runs):
    data, queries = rng.normal(size=(30_000, 64)), rng.normal(size=(300, 64))
    queries[np.arange(300), rng.integers(64, size=300)] = -9999
    found = search(data, queries, 10, algorithm=method_named("int8_scan"))
    assert runs()[0][1].n_measured < 300 * 100
    np.testing.assert_equal(found, by_exact_scan(data, queries, 10))


def test_a_plan_that_works_is_not_reviewed(level, rng):
    rows = flat_rows(rng)
    index = Index(rows[3000:])
    with mock.patch.object(index._dataset, "better_plan") as better_plan:
        index.query(rows[:3000], 10)
    better_plan.assert_not_called()


def test_a_search_that_starts_again_streams_each_query_once(level, rng, runs):
    rows = flat_rows(rng)
    queries = np.concatenate([rows[:100], unlike_queries(rng, rows, 900)])
    batch, blocks = QueryBatch(Index(rows)._dataset, queries, Options(workers=1)), []
    batch.stream(3, 3, 0, 50, lambda *block: blocks.append(block))
    ids, keys, row_ids = map(np.concatenate, zip(*blocks, strict=True))
    assert len(runs()) == 2
    assert sorted(ids) == list(range(1000))
    np.testing.assert_equal((keys, row_ids), by_exact_scan(rows, queries[ids], 3))


def test_very_wide_rows_take_little_work_and_memory(rng, runs):
    rows = rng.random((408, 150_000), np.float32)
    tracemalloc.start()
    index = Index(rows[8:], copy=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    found = index.query(rows[:8], 3, workers=1)
    assert peak < 2.2 * rows.size
    assert runs()[0][1].n_measured < 8 * 15
    np.testing.assert_equal(found, by_exact_scan(rows[8:], rows[:8], 3))
