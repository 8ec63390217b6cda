"""A self-search that sweeps each pair once returns the bits of a plain search."""

import awkward
import harness
import numpy as np
import oracle
import pytest

import fastknn
from fastknn._kernel import kernel
from fastknn._search import self_search

INT8 = harness.method_named("int8_scan")
SCANS = [
    ("euclidean", "int8_scan"),
    ("euclidean", "int16_scan"),
    ("cosine", "int8_scan"),
    ("inner_product", "int8_scan"),
    ("manhattan", "byte_scan"),
    ("chebyshev", "byte_scan"),
    ("hamming_packed", "bit_scan"),
    ("jaccard", "bit_scan"),
]


@pytest.fixture
def graphs(monkeypatch):
    """The graph of each search that has swept pairs."""
    made, sweep = [], self_search._sweep_pairs
    monkeypatch.setattr(self_search, "_sweep_pairs", lambda *a: made.append(sweep(*a)) or made[-1])
    return made


@pytest.fixture
def forced(graphs):
    with harness.eager_pairs():
        yield
    assert graphs


def self_keys(rows, metric="euclidean"):
    return oracle.eligible(harness.true_keys(rows, rows, metric), self_search=True)


@pytest.mark.parametrize(("metric", "method"), SCANS)
def test_every_kind_of_rows(level, rng, forced, metric, method):
    sign, method = harness.sign_of(metric), harness.method_named(method)
    for kind in awkward.KINDS:
        rows = awkward.rows_for(rng, metric, kind, rng.integers(70, 330), rng.integers(2, 20))
        index, table = fastknn.Index(rows, metric, algorithm=method), self_keys(rows, metric)
        for k in (1, 9):
            oracle.check_nearest(index.query(k=k), table, k, sign)
        radii = harness.radii_on_rows(rng, table, sign)
        oracle.check_within(index.query_radius(None, radii), table, radii, sign=sign)


@pytest.mark.parametrize("workers", [1, 5])
@pytest.mark.parametrize("n", [1024, 1025, 2100])
def test_every_segment_on_any_threads(rng, forced, n, workers):
    rows = awkward.normal(rng, n, 6)
    with harness.eager_threads():
        found = fastknn.search(rows, k=20, algorithm=INT8, workers=workers)
    oracle.check_nearest(found, self_keys(rows), 20)


@pytest.mark.parametrize(("metric", "method"), SCANS[:5])
def test_the_graph_answers_nearly_every_query_itself(rng, forced, graphs, metric, method):
    rows = awkward.normal(rng, 3000, 16)
    index = fastknn.Index(rows, metric, algorithm=harness.method_named(method))
    expected, plan = index.query(k=14).indices, index._dataset.plan
    graphs[0].fallback = ()
    alone = kernel.Search(kernel.Plan(plan.metric, plan.data, graphs), plan.data, 14)
    found = alone.take(0, len(rows))[2]
    assert (found[:, 0] >= 0).mean() > 0.98
    assert np.isin(expected[:, 0], found).mean() > 0.98


def test_a_list_that_overflows_loses_no_row(rng, forced, monkeypatch):
    monkeypatch.setattr(self_search, "ROOM_FACTOR", 0)
    rows = awkward.normal(rng, 1200, 8)
    for k in (5, 7, 12):
        oracle.check_nearest(fastknn.search(rows, k=k, algorithm=INT8), self_keys(rows), k)


def test_a_copy_of_the_rows_as_queries_keeps_each_row(rng, forced):
    rows = awkward.duplicates(rng, 500, 5)
    found = fastknn.search(rows, rows.copy(), 12, algorithm=INT8)
    oracle.check_nearest(found, harness.true_keys(rows, rows), 12)


def test_queries_that_differ_in_one_cell_are_no_self_search(rng, graphs):
    rows = awkward.normal(rng, 1100, 5)
    queries = rows.copy()
    queries[-1, -1] += 9
    with harness.eager_pairs():
        found = fastknn.search(rows, queries, 3, algorithm=INT8)
    oracle.check_nearest(found, harness.true_keys(queries, rows), 3)
    assert not graphs


def test_an_index_that_has_grown(rng, forced):
    rows = awkward.normal(rng, 700, 5) * np.repeat([[1], [50]], [600, 100], axis=0)
    index = fastknn.Index(rows[:600], algorithm=INT8)
    index.add(rows[600:])
    oracle.check_nearest(index.query(k=6), self_keys(rows), 6)


def test_a_vote_with_ties(rng, graphs):
    rows, labels = rng.integers(6, size=(900, 5)), rng.integers(3, size=900)
    options = {"k": 5, "prob": True, "random_state": 0, "algorithm": INT8}
    plain = fastknn.knn_cv(rows, labels, **options)
    with harness.eager_pairs():
        paired = fastknn.knn_cv(rows, labels, **options)
    assert graphs
    np.testing.assert_equal(paired, plain)


def test_only_a_long_search_sweeps_pairs(rng, graphs):
    rows = rng.standard_normal((25_000, 256), np.float32)
    fastknn.search(rows[:5000, :8], algorithm=INT8)
    assert not graphs
    found = fastknn.search(rows, k=2, algorithm=INT8)
    assert graphs
    oracle.check_nearest(
        (found.distances[:20], found.indices[:20]),
        np.where(np.eye(20, len(rows)), np.inf, harness.true_keys(rows[:20], rows)),
        2,
    )
