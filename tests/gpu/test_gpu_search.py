"""Searches with device="cuda", against the oracle."""

import io
import pickle
import sys
from types import SimpleNamespace

import awkward
import numpy as np
import oracle
import pytest
import torch
import triton
from harness import eager_threads, radii_on_rows, run_python, sign_of, true_keys
from stress import run_cases

import fastknn
from fastknn import Index
from fastknn._gpu import filter as gpu_filter
from fastknn._gpu import stages
from fastknn._gpu.card import Card

SERVED = ["euclidean", "sqeuclidean", "cosine", "correlation", "inner_product", "seuclidean"]
SERVED += ["mahalanobis", "haversine", "minkowski"]


def check(rng, rows, m, k, metric="euclidean", **params):
    queries, data, sign = rows[:m], rows[m:], sign_of(metric)
    table = true_keys(queries, data, metric, **params)
    index = Index(data, metric, device="cuda", **params)
    assert "cuda" in index.method
    oracle.check_nearest(index.query(queries, k), table, k, sign)
    radii = radii_on_rows(rng, table, sign)
    oracle.check_within(index.query_radius(queries, radii), table, radii, sign=sign)


@pytest.mark.parametrize("metric", SERVED)
def test_the_card_alone_resolves_every_metric_that_it_serves(no_fallback, rng, metric):
    rows = awkward.rows_for(rng, metric, "normal", 203, 5)
    params = {"p": 2.5} if metric == "minkowski" else awkward.params_for(rng, metric, 5)
    check(rng, rows, 3, 4, metric, **params)


@pytest.mark.parametrize(("d", "k"), [(1, 1), (33, 300), (128, 10), (300, 10)])
def test_any_width_and_k(no_fallback, short_stages, rng, d, k):
    check(rng, awkward.normal(rng, 1302, d).astype(np.float32), 2, k)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("kind", awkward.KINDS)
def test_every_kind_of_data(rng, kind, metric):
    check(rng, awkward.rows_for(rng, metric, kind, 302, 6), 2, 5, metric)


@pytest.mark.parametrize("largest", [1e-322, 1e-160, 1e-45, 1e39, 1e140])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "inner_product"])
def test_extreme_scales(rng, metric, largest):
    check(rng, awkward.rows_for(rng, metric, "normal", 102, 3, largest), 2, 5, metric)


def test_a_large_offset_costs_the_card_nothing(no_fallback, rng):
    check(rng, 1.7e9 + awkward.normal(rng, 603, 9), 3, 5)


@pytest.mark.parametrize("huge", [[0], [50, 70]])
def test_products_beyond_the_range_of_the_filter(rng, huge):
    rows = awkward.normal(rng, 200, 3)
    rows[huge] = np.array([[1e30, -1e20, 0], [1e20, -1e30, 0]])[: len(huge)]
    check(rng, rows, 5, 1, "inner_product")


@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
def test_rows_and_queries_of_zeros_cost_the_card_nothing(no_fallback, rng, metric):
    rows = awkward.normal(rng, 404, 40)
    rows[::3] = 0
    check(rng, rows, 4, 150, metric)
    rows[4:] = 0
    check(rng, rows, 4, 3, metric)


def test_masks_groups_and_own_rows(no_fallback, short_stages, rng):
    data = awkward.normal(rng, 600, 4)
    index, table = Index(data, device="cuda"), true_keys(data[:4], data)
    mask, groups = rng.random(600) < 0.1, (data[:, 0] > 0).astype(int)
    for options in {"mask": mask}, {"mask": ~mask, "groups": groups, "query_groups": groups[:4]}:
        found = index.query(data[:4], 5, **options)
        oracle.check_nearest(found, oracle.eligible(table, **options), 5)
    table = oracle.eligible(true_keys(data[:9], data[:9]), self_search=True, mask=~mask[:9])
    oracle.check_nearest(fastknn.search(data[:9], k=3, mask=~mask[:9], device="cuda"), table, 3)


@pytest.mark.parametrize("limit", ["capacity", "width", "room"])
def test_queries_whose_lists_overflow_go_to_the_cpu(rng, monkeypatch, limit):
    """A third of the rows are a cluster that 8 bits cannot see into, or not even float32."""
    monkeypatch.setattr(stages.Wanted, "width", 6)
    monkeypatch.setattr(stages.Wanted, "capacity", 16 if limit == "capacity" else 128)
    if limit == "room":
        monkeypatch.setattr(stages, "SCREENS_PER_PROCESSOR", 0)
        monkeypatch.setattr(stages, "SPARE_HITS", 1 - 128)
    rows = awkward.normal(rng, 300, 3)
    rows[:100] = 5 + (1e-9 if limit == "width" else 1e-3) * rows[:100]
    table = true_keys(rows[:2], rows[2:])
    oracle.check_nearest(Index(rows[2:], device="cuda").query(rows[:2], 5), table, 5)


def test_ties_that_overflow_an_early_stage_cost_the_card_nothing(no_fallback, short_stages, rng):
    rows = np.ones((1000, 2))
    rows[rng.choice(1000, 3, replace=False)] = 0.5
    queries = np.zeros((1, 2))
    found = Index(rows, algorithm="brute", device="cuda").query(queries, 3)
    oracle.check_nearest(found, true_keys(queries, rows), 3)


def test_a_cutoff_that_is_too_low_goes_to_the_cpu_and_keeps_earlier_rows(rng, monkeypatch):
    monkeypatch.setattr(stages.Lists, "_guess", lambda lists, k: lists._cutoffs.fill_(0.3))
    rows = awkward.normal(rng, 905, 3)
    index = Index(rows[5:700], device="cuda")
    index.add(rows[700:])
    assert len(index._dataset.plan.searchers) == 2
    oracle.check_nearest(index.query(rows[:5], 40), true_keys(rows[:5], rows[5:]), 40)


def test_added_rows_reach_the_card(no_fallback, rng):
    rows = awkward.normal(rng, 702, 3)
    index = Index(rows[2:400], device="cuda")
    for start, stop in (400, 500), (500, 702):
        index.add(rows[start:stop])
        oracle.check_nearest(index.query(rows[:2], 9), true_keys(rows[:2], rows[2:stop]), 9)
        assert sum(n_rows for *_, n_rows in index._dataset.offload.uploads.searchers) == len(index)


def test_the_card_skips_removed_rows(no_fallback, rng):
    rows = awkward.normal(rng, 702, 3)
    index, table = Index(rows[2:], device="cuda"), true_keys(rows[:2], rows[2:])
    for count in (100, 300):  # The second makes the searchers anew.
        index.remove(removed := table[0].argsort()[:count])
        oracle.check_nearest(index.query(rows[:2], 9), oracle.eligible(table, removed=removed), 9)


def test_jobs_that_the_card_cannot_restrict_stay_on_the_cpu(rng, monkeypatch):
    index = Index([0.0, 1, 2, 3], device="cuda")
    monkeypatch.delattr(gpu_filter.Filter, "candidates")
    assert index.query(0, exclude=[0]).indices == 1
    assert index.query(0, groups=[0, 0, 1, 1], query_groups=1, same_group=True).indices == 2
    assert index.count_radius(0, 2) == 3


def test_batches_and_threads(no_fallback, rng, monkeypatch):
    monkeypatch.setattr(gpu_filter, "MOST_QUERIES", 3)
    rows = awkward.normal(rng, 114, 3)
    with eager_threads():
        found = fastknn.search(rows[14:], rows[:14], 2, device="cuda", workers=3)
    oracle.check_nearest(found, true_keys(rows[:14], rows[14:]), 2)


def test_rows_that_do_not_fit_stream_through_the_card(no_fallback, rng, monkeypatch):
    rows, mask = awkward.normal(rng, 404, 128), rng.random(400) < 0.7
    rows[4:] = rows[4:][np.argsort(-np.linalg.norm(rows[4:], axis=1))]  # the nearest come last
    table = oracle.eligible(true_keys(rows[:4], rows[4:]), mask=mask)
    with monkeypatch.context() as patch:
        patch.setattr(Card, "free_bytes", lambda card: 10**8)
        patch.setattr(gpu_filter, "RESIDENT_SHARE", 0.002)
        patch.setattr(gpu_filter, "SHARD_SHARE", 0.001)  # four shards
        index = Index(rows[4:], device="cuda")
        oracle.check_nearest(index.query(rows[:4], 5, mask=mask), table, 5)
    (searcher,) = index._dataset.offload.uploads.searchers.values()
    assert not searcher.filter.is_resident
    oracle.check_nearest(index.query(rows[:4], 5, mask=mask), table, 5)
    assert searcher.filter.is_resident


def test_random_cases(request):
    option = request.config.option
    n_cases = option.cases // 100 if Card("cuda").is_interpreted else option.cases
    run_cases(range(option.seed, option.seed + max(n_cases, 1)), "cuda")


def test_a_metric_that_the_card_does_not_serve_runs_on_the_cpu(rng):
    rows = awkward.normal(rng, 50, 3)
    index = Index(rows, "manhattan", device="cuda")
    assert "cuda" not in index.method
    oracle.check_nearest(index.query(rows, 3), true_keys(rows, rows, "manhattan"), 3)


def test_a_saved_index_holds_no_device(rng, tmp_path):
    rows = awkward.normal(rng, 50, 3)
    index = Index(rows, device=torch.device("cuda"))
    index.save(tmp_path / "rows.fastknn")
    assert "cuda" not in pickle.loads(pickle.dumps(index)).method
    assert "cuda" not in fastknn.load(tmp_path / "rows.fastknn").method
    loaded = fastknn.load(tmp_path / "rows.fastknn", device="cuda")
    assert "cuda" in loaded.method
    oracle.check_nearest(loaded.query(rows[:2], 3), true_keys(rows[:2], rows), 3)


def test_a_progress_bar_counts_every_query(rng, monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    fastknn.search(rng.random((50, 3)), rng.random((3, 3)), device="cuda", progress=True)
    assert "3/3" in terminal.getvalue()


@pytest.mark.parametrize(
    ("failure", "error", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), MemoryError, "too little free memory"),
        (RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"), MemoryError, "too little free memory"),
        (KeyboardInterrupt("pressed"), KeyboardInterrupt, "pressed"),
        (None, MemoryError, "too little free memory"),
    ],
)
def test_an_index_is_usable_after_a_failure(rng, monkeypatch, failure, error, message):
    def fail(*_):
        raise failure

    rows = awkward.normal(rng, 50, 3)
    index = Index(rows, device="cuda")
    with monkeypatch.context() as patch, eager_threads():
        patch.setattr(
            *((stages.Lists, "fill", fail) if failure else (Card, "free_bytes", lambda _: 9))
        )
        with pytest.raises(error, match=message):
            index.query(rows[:4], 3, workers=2)
    oracle.check_nearest(index.query(rows[:2], 3), true_keys(rows[:2], rows), 3)


@pytest.mark.parametrize(
    ("device", "cuda", "n_cards", "major", "message"),
    [
        ("cuda", None, 0, 9, "built without CUDA"),
        ("cuda", "13.0", 0, 9, "finds no NVIDIA card"),
        ("cuda:1", "13.0", 1, 9, "no device 'cuda:1'"),
        ("cuda:0", "13.0", 1, 7, r"Tesla T4.* 7\.5.*Ampere"),
    ],
)
def test_a_missing_or_old_card_is_named(monkeypatch, device, cuda, n_cards, major, message):
    found = SimpleNamespace(name="Tesla T4", major=major, minor=5)
    monkeypatch.setattr(triton.knobs.runtime, "interpret", False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_cards)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: n_cards > 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: found)
    with pytest.raises(RuntimeError, match=message):
        Index([[1.0]], device=device)


def test_an_unknown_device_or_a_missing_extra_is_named():
    with pytest.raises(ValueError, match=r"device must be .* not 'gpu'"):
        Index([[1.0]], device="gpu")
    with pytest.raises(AssertionError, match=r"needs triton.*\[gpu\]"):
        run_python("import sys; sys.modules['triton'] = None; fastknn.Index([1], device='cuda')")


def test_ctrl_c_stops_a_long_search_on_a_card():
    if Card("cuda").is_interpreted:
        pytest.skip("needs a card")
    printed = run_python("""
        import os, signal, threading
        rows = np.random.default_rng(0).random((2_000_000, 128), np.float32)
        index = fastknn.Index(rows, copy=False, device="cuda")
        index.query(rows[:1000], 2)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            index.query(None, 2)
        except KeyboardInterrupt:
            print(index.query(rows[:1000], 1).indices.ravel().tolist() == list(range(1000)))
    """)
    assert printed.split() == ["True"]
