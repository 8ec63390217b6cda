"""The quantized micro-kernel and each quantizer, on one query and one row at a time."""

from collections import namedtuple

import awkward
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastknn._kernel import kernel

# Between them, these have every geometry and every way to make a point.
METRICS = {
    "euclidean": "Euclidean",
    "cosine": "Cosine",
    "correlation": "Correlation",
    "inner_product": "InnerProduct",
    "manhattan": "Manhattan",
    "chebyshev": "Chebyshev",
    "hamming_packed": "PackedHamming",
    "jaccard": "Jaccard",
}
# Where the instruction wants a row's codes unsigned.
ROW_OFFSETS = {"avx512": 128, "avx512_nopopcnt": 128, "avx2_vnni": 128, "avx2": 64}
N_QUERIES, N_ROWS = 4, 70  # The rows fill more than one panel, and leave the last one short.

Pairs = namedtuple("Pairs", "query_words row_words totals bounds cutoffs passes")


def in_one_call(function, count, cost):
    return [function(0, count)]


def exact_keys(problem, queries):
    """For each query, the key of each row."""
    scan = next(method for method in kernel.METHODS if method.supports(problem.metric))
    plan = kernel.Plan(problem.metric, problem.data, [scan.build(problem, problem.row_ids)])
    shape = len(queries.array), len(problem.row_ids)
    keys, row_ids = np.empty(shape), np.empty(shape, np.int64)
    kernel.Search(plan, queries, shape[1]).fill(keys, row_ids, 0, shape[0])
    return np.take_along_axis(keys, row_ids.argsort(axis=1), axis=1)


def inspect_each_quantizer(metric, rows, threshold_of=lambda keys: keys):
    """Each quantized method's name and its Pairs, which are arrays by query and by position.

    The first rows are the queries. By default, each pair's threshold is its own exact key.
    """
    queries, data = kernel.Matrix(rows[:N_QUERIES]), kernel.Matrix(rows[N_QUERIES:])
    compiled = getattr(kernel, METRICS[metric])(rows.shape[1])
    row_ids = np.arange(len(rows) - N_QUERIES, dtype=np.int32)
    problem = kernel.Problem(compiled, data, row_ids, N_QUERIES, 1, in_one_call)
    problem.allows_one_block = False
    keys = exact_keys(problem, queries)
    thresholds = np.broadcast_to(threshold_of(keys), keys.shape)
    methods = [each for each in kernel.METHODS if each.algorithms and each.supports(compiled)]
    searchers = {method.name: method.build(problem, row_ids) for method in methods}
    quantized = [
        (name, searcher, panels)
        for name, searcher in searchers.items()
        if hasattr(searcher, "panels")
        for panels in getattr(searcher, "levels", [searcher.panels])
    ]
    assert quantized
    for name, searcher, panels in quantized:
        found = [  # Odd queries take the micro-kernel's loop for one query, the rest a whole tile.
            panels.inspect(queries, query, position, thresholds[query, row_id], query % 2)
            for query in range(N_QUERIES)
            for position, row_id in enumerate(searcher.rows)
        ]
        yield name, Pairs(*map(np.array, zip(*found, strict=True)))


def numpy_totals(method, metric, level, query_words, row_words):
    a, b = query_words.view(np.uint8).astype(int), row_words.view(np.uint8).astype(int)
    match method:
        case "int8_scan" | "pruned_scan":
            codes = (b - ROW_OFFSETS.get(level, 0)).astype(np.int8)
            return (a.astype(np.int8).astype(int) * codes).sum(axis=1)
        case "int16_scan":
            return (query_words.view(np.int16).astype(int) * row_words.view(np.int16)).sum(axis=1)
        case "byte_scan" if metric == "manhattan":
            return np.maximum(a, b).sum(axis=1)
        case "byte_scan":
            return np.abs(a - b).max(axis=1)
        case "bit_scan":
            return np.unpackbits((a ^ b).astype(np.uint8), axis=1).sum(axis=1)
    pytest.fail(f"say here what the totals of {method} should be")


def draw(rng, metric, kind, d, n=N_ROWS):
    return np.ascontiguousarray(awkward.rows_for(rng, metric, kind, N_QUERIES + n, d))


@pytest.mark.variants
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("d", [3, 37, 1100])  # The last overflows any sum that is kept too narrow.
def test_the_totals_are_numpys(rng, level, metric, d):
    for kind in ("normal", "exact_codes"):
        for method, pairs in inspect_each_quantizer(metric, draw(rng, metric, kind, d)):
            expected = numpy_totals(method, metric, level, pairs.query_words, pairs.row_words)
            assert_array_equal(pairs.totals, expected, err_msg=f"{method} on {kind}")


@pytest.mark.parametrize("metric", METRICS)
def test_no_row_is_ruled_out_at_its_own_distance(rng, level, metric):
    for kind in awkward.KINDS:
        for d in (rng.integers(1, 20), 130):  # Only the second leaves much off a projection.
            rows = draw(rng, metric, kind, d)
            if rows.dtype == float and np.abs(rows).max() < 1e30 and rng.random() < 0.5:
                rows = rows.astype(np.float32)
            for method, pairs in inspect_each_quantizer(metric, rows):
                case = f"{method} on {kind}, {d} columns of {rows.dtype}"
                with np.errstate(over="ignore"):  # A search compares them in float32 too.
                    assert (pairs.bounds <= pairs.cutoffs.astype(np.float32)).all(), case
                assert pairs.passes.all(), case


@pytest.mark.parametrize("metric", METRICS)
def test_most_rows_are_ruled_out_at_the_nearest_ones_distance(rng, level, metric):
    rows = awkward.normal(rng, N_QUERIES + 300, 6) @ awkward.normal(rng, 6, 130)
    if metric in ("hamming_packed", "jaccard"):
        rows = (rows > 0).astype(np.uint8)
    for method, pairs in inspect_each_quantizer(metric, rows, lambda keys: keys.min(1)[:, None]):
        assert (pairs.bounds <= pairs.cutoffs).mean() < 0.03, method
        assert pairs.passes.mean() < 0.03, method
