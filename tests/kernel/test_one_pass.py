"""Searches that read each row once: few queries, float32 arithmetic, and checking on the way."""

import awkward
import numpy as np
import oracle
import pytest
from harness import (
    as_if_large,
    check_every_method,
    eager_threads,
    method_named,
    methods_for,
    radii_on_rows,
    sign_of,
    true_keys,
)

from fastknn import Index, knearest, knn, knn_cv, search

NORMS_AND_PRODUCT = ["euclidean", "manhattan", "chebyshev", "inner_product"]
WITH_PARAMETERS = ["minkowski", "seuclidean", "mahalanobis"]


def as_float32(rows):
    with np.errstate(all="ignore"):
        return np.clip(rows, -3e38, 3e38).astype(np.float32)


def check_a_few_queries(rng, rows, metric):
    queries, data, sign = rows[:4], rows[4:], sign_of(metric)
    table = true_keys(queries, data, metric)
    index = Index(data, metric, algorithm=as_if_large(method_named("float32_scan")))
    for m in range(1, 5):
        oracle.check_nearest(index.query(queries[:m], 9), table[:m], 9, sign)
        radii = radii_on_rows(rng, table[:m], sign)
        oracle.check_within(index.query_radius(queries[:m], radii), table[:m], radii, sign=sign)


@pytest.mark.parametrize("metric", NORMS_AND_PRODUCT)
@pytest.mark.parametrize("narrow", [as_float32, np.asarray])
def test_a_few_queries_on_every_kind_of_data(level, rng, metric, narrow):
    for kind in awkward.KINDS:
        d = rng.choice([1, 3, 8, 9, 16, 17, 40]).item()
        check_a_few_queries(rng, narrow(awkward.rows_for(rng, metric, kind, 1200, d)), metric)


@pytest.mark.parametrize("metric", NORMS_AND_PRODUCT)
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_a_few_queries_at_every_width(level, rng, metric, dtype):
    for d in [*range(1, 20), 31, 32, 33, 48, 49]:
        check_a_few_queries(rng, rng.integers(0, 9, (75, d)).astype(dtype), metric)


@pytest.mark.parametrize("metric", [*NORMS_AND_PRODUCT, "cosine", "correlation"])
def test_float32_rows_of_every_kind_and_scale(level, rng, metric):
    scales = [1e-44, 1e-37, 1e-29, 1e-20, 1e10, 1e27, 1e29, 3e38]
    cases = [(kind, None) for kind in awkward.KINDS] + [("normal", scale) for scale in scales]
    for kind, largest in cases:
        rows = awkward.rows_for(rng, metric, kind, 140, rng.choice([2, 5, 21]).item(), largest)
        check_every_method(rng, as_float32(rows), 6, [5], metric)


def test_a_product_beyond_the_range_of_the_filter(level, rng):
    rows = 1e-100 * awkward.normal(rng, 2600, 3)
    rows[:2] = rows[500:1200:9] = 1e149
    rows[2100::7] = 2e149
    check_every_method(rng, rows, 2, [3], "inner_product")


@pytest.mark.parametrize(
    ("metric", "n", "m", "d"),
    [
        ("euclidean", 90, 2, 3),
        ("euclidean", 9000, 1, 30),
        ("euclidean", 300, 200, 8),
        ("euclidean", 200, 70, 300),
        ("euclidean", 2500, 600, 2),
        ("cosine", 150, 60, 200),
        ("manhattan", 700, 150, 40),
        ("hamming_packed", 900, 80, 16),
    ],
)
def test_small_jobs_whichever_method_suits_them(level, rng, metric, n, m, d):
    rows = awkward.rows_for(rng, metric, "few_values", n + m, d)
    found = search(rows[m:], rows[:m], 3, metric)
    table = true_keys(rows[:m][:9], rows[m:], metric)
    oracle.check_nearest((found.distances[:9], found.indices[:9]), table, 3)


CELLS = [(0, 0), (1, 6), (1500, 3), (2999, 6), (5990, 0), (6002, 6)]


def spoilt(rng, cell, value, dtype):
    """Large enough that its check is left to the search."""
    data = rng.random((6003, 7)).astype(dtype)
    data[cell] = value
    return data, pytest.raises(ValueError, match=" at row {}, column {} has".format(*cell))


@pytest.mark.parametrize(
    "metric", [*NORMS_AND_PRODUCT, "cosine", "correlation", "jaccard", *WITH_PARAMETERS]
)
@pytest.mark.parametrize(("dtype", "value"), [("f4", np.nan), ("f4", -np.inf), ("f8", 1.7e308)])
def test_every_method_refuses_a_bad_cell(level, rng, metric, dtype, value):
    params = awkward.params_for(rng, metric, 7)
    for method in methods_for(np.ones((1, 7)), metric, **params):
        for cell in CELLS:
            data, refusal = spoilt(rng, cell, value, dtype)
            queries = rng.random((rng.choice([1, 2, 9]), 7))
            with eager_threads(), refusal:
                search(
                    data, queries, 2, metric, algorithm=method, workers=rng.integers(1, 4), **params
                )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", *WITH_PARAMETERS])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_every_method_refuses_a_column_of_bad_cells(level, rng, metric, value):
    """Whatever is fitted to a sample of the rows sees them before they have been checked."""
    data, params = rng.random((6003, 7)), awkward.params_for(rng, metric, 7)
    data[:, 2] = value
    for method in methods_for(np.ones((1, 7)), metric, **params):
        with pytest.raises(ValueError, match="row 0, column 2"):
            search(data, np.ones((9, 7)), 2, metric, algorithm=method, **params)


@pytest.mark.parametrize("cell", CELLS)
def test_a_bad_cell_is_refused_though_the_answer_needs_no_look_at_it(level, rng, cell):
    data, refusal = spoilt(rng, cell, np.nan, "f8")
    copies = np.where(np.isnan(data), data, 1)
    good, labels = np.ones((1, 7)), np.arange(len(data)) % 2
    calls = [
        lambda: search(data, good),
        lambda: search(data, good[:0]),
        lambda: search(data, 0 * good, metric="cosine"),
        lambda: search(data, good, mask=np.arange(len(data)) == 9),
        lambda: search(data, rng.random((3000, 7))),
        lambda: search(copies, good),
        lambda: search(copies, good, metric="hamming"),
        lambda: knearest(good[0], data, 3),
        lambda: knearest(good[0], data, 3, mask=np.zeros(len(data), bool)),
        lambda: knn(data, good, labels),
        lambda: knn_cv(data, labels),
    ]
    for call in calls:
        with refusal:
            call()


@pytest.mark.parametrize("m", [1, 9])
def test_a_cell_just_too_large_among_large_ones_is_refused(level, rng, m):
    data = 1e149 * rng.random((6003, 7))
    data[4000, 2] = 2e150
    with pytest.raises(ValueError, match=r"row 4000, column 2 .* overflow"):
        search(data, np.ones((m, 7)), metric="inner_product")
