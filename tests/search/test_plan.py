"""Which method runs, and that no data makes it do far too much work."""

import os

import awkward
import numpy as np
import pytest
from harness import method_named, run_python, watched

from fastknn import Index, knearest
from fastknn._kernel import available_levels, kernel
from fastknn._search.dataset import Dataset, Settings
from fastknn._search.plan_maker import Workload
from fastknn._search.query_batch import Options, QueryBatch
from fastknn._util.threads import default_workers


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
def test_a_tree_that_is_asked_for_runs(rng, algorithm):
    index = Index(rng.random((5, 100)), algorithm=algorithm)
    assert index.method == algorithm
    assert f"method={algorithm!r}" in repr(index)


def test_auto_goes_by_the_data_and_not_by_the_column_count(level, rng):
    dense = awkward.normal(rng, 50_000, 24)
    assert Index(dense).method in ("int8_scan", "int16_scan")
    assert Index(dense * np.where(np.arange(24) < 2, 1000, 1)).method == "kd_tree"
    assert not Index(dense[:, :2], algorithm="brute").method.endswith("tree")


def test_tight_clusters_far_apart_get_more_than_8_bits(level, rng):
    rows = (
        awkward.normal(rng, 20_000, 64) + 100 * awkward.normal(rng, 12, 64)[np.arange(20_000) % 12]
    )
    assert Index(rows, algorithm="brute").method not in ("int8_scan", "exact_scan")


def test_knearest_builds_nothing(rng, monkeypatch):
    built = set()
    spies = [watched(each, lambda *_, name=each.name: built.add(name)) for each in kernel.METHODS]
    monkeypatch.setattr(kernel, "METHODS", spies)
    for d in (2, 64):
        data = rng.random((100_000, d))
        assert knearest(data[7], data, 1, mask=np.ones(len(data), bool)) == [7]
    assert built == {"float32_scan"}


def test_repr_builds_nothing(rng):
    dataset = Dataset(rng.random((50, 2)), Settings())
    assert "50 x 2 float64" in repr(Index._holding(dataset))
    assert not dataset.plan.searchers


def test_a_build_is_final_however_many_queries_came_before(rng):
    dataset = Dataset(rng.random((50, 2)), Settings())
    dataset.expect(Workload(2000))
    dataset.build()
    assert dataset.plan is dataset.expect(Workload(10**9))


def test_the_environment_forces_a_level_or_is_refused():
    for level in available_levels():
        shown = run_python("fastknn.show_config()", env=os.environ | {"FASTKNN_SIMD": level})
        assert f"instruction set: {level}" in shown
    absent = "avx2" if "neon" in available_levels() else "neon"
    with pytest.raises(AssertionError, match=f"FASTKNN_SIMD.*{absent}"):
        run_python("", env=os.environ | {"FASTKNN_SIMD": absent})


def test_omp_num_threads_caps_the_default_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    uncapped = default_workers()
    for setting, expected in [("1", 1), ("1,4", 1), ("9999", uncapped), ("", uncapped)]:
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert default_workers() == expected


def test_a_second_plan_for_a_large_k_answers_alike_and_follows_add(rng):
    data, queries = rng.normal(size=(60_000, 6)), rng.normal(size=(6000, 6))
    index = Index(data)
    expected = Index(data, algorithm="brute").query(queries, 40)
    np.testing.assert_equal(index.query(queries, 40), expected)
    assert index._dataset._large_k_plan is not None
    index.add(queries[0])
    assert index.query(queries, 40).indices[0, 0] == len(data)


def method_for(data, queries, k):
    dataset = Dataset(data, Settings())
    QueryBatch(dataset, queries, Options()).nearest(k)
    return dataset.plan.searchers[0].method.name


def test_a_short_job_notices_that_a_filter_is_blind(level, rng):
    rows = rng.normal(size=(21_000, 10)) + 1000 * rng.normal(size=(5, 10))[np.arange(21_000) % 5]
    assert method_for(rows[500:], rows[:500], 5) != "int8_scan"
    assert Index(np.eye(4)[rng.integers(4, size=1000)])._dataset.plan.query_cost < 500


def test_an_index_does_not_embed_its_rows_again_for_each_query(level, rng):
    rows = rng.normal(size=(20_000, 30)) + 1e4 * rng.normal(size=(20, 30))[np.arange(20_000) % 20]
    assert Index(rows, "mahalanobis", VI=np.eye(30), algorithm="brute").method != "float32_scan"


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("factor", [1e3, 1e30])
def test_an_outlying_row_does_not_make_a_query_refine_the_rest(level, rng, metric, factor):
    rows = rng.normal(size=(1020, 30))
    rows[700] *= factor
    plan = Index(rows[20:], metric, algorithm=method_named("int16_scan"))._dataset.plan
    search = kernel.Search(plan, kernel.Matrix(rows[:20]), 50)
    search.gather(0, 20)
    assert search.n_measured < 20 * 200
