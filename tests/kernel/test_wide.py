"""The wide scan, which serves only rows of thousands of columns."""

import awkward
import numpy as np
import oracle
import pytest
from harness import eager_threads, method_named, radii_on_rows, sign_of, true_keys

from fastknn import Index, search

D = 4099
NAMES = ["wide_scan", "wide_stream"]
METRICS = ["euclidean", "inner_product", "cosine", "correlation"]


def check_wide_scan(rng, queries, data, metric):
    table, sign = true_keys(queries, data, metric), sign_of(metric)
    radii = radii_on_rows(rng, table, sign)
    for name in NAMES:
        index = Index(data, metric, algorithm=method_named(name))
        oracle.check_nearest(index.query(queries, 5), table, 5, sign)
        oracle.check_within(index.query_radius(queries, radii), table, radii, sign=sign)
        with eager_threads():
            oracle.check_nearest(index.query(queries[:1], 5, workers=3), table[:1], 5, sign)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8"])
def test_each_metric_and_dtype(level, rng, metric, dtype):
    rows = (255 * rng.random((82, D))).astype(dtype)
    check_wide_scan(rng, rows[:7], rows[7:], metric)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_rounding_that_all_falls_one_way(level, rng, metric):
    """One large cell in every slice sets the scale, and all the others of a row round alike."""
    rows = np.repeat(rng.uniform(-1, 1, (70, 1)), D, axis=1)
    rows[:, ::100] = 1000 * rng.choice([-1, 1], (70, 1))
    rows[:10, ::100] = 0
    check_wide_scan(rng, rows[:20], rows[20:], metric)


@pytest.mark.variants
@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_codes_that_are_exact_and_all_the_largest(level, rng, metric):
    rows = np.outer(rng.uniform(-1, 1, 90), rng.choice([-1, 1], D))
    check_wide_scan(rng, rows[:30], rows[30:], metric)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("factor", [1e-25, 1e30])
def test_rows_far_outside_the_usual_scale(level, rng, metric, factor):
    rows = awkward.normal(rng, 60, D)
    rows[[0, 1, 2, 13, 14, 16, 17, 19, 20, 22]] *= factor
    check_wide_scan(rng, rows[:6], rows[6:], metric)


@pytest.mark.parametrize("name", NAMES)
def test_several_blocks_with_a_mask_and_groups(rng, name):
    data = rng.integers(256, size=(2101, D), dtype=np.uint8)
    filters = {"mask": rng.random(2101) < 0.9, "groups": np.arange(2101) % 5}
    filters["query_groups"] = np.arange(3)
    table = oracle.eligible(true_keys(data[-3:], data), **filters)
    found = Index(data, algorithm=method_named(name)).query(data[-3:], 9, **filters)
    oracle.check_nearest(found, table, 9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("name", NAMES)
def test_a_bad_cell_is_refused(level, rng, metric, name):
    data = awkward.normal(rng, 50, D)
    data[31, D - 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        search(data, data[:2], 1, metric, algorithm=method_named(name))
