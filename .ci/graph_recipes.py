"""Each recipe of docs/graphs.md gives what the package gives with an exact search of its own.

Each also runs while fastknn returns the graph of other rows, and must then give their result. That
fails if the package ignores our graph.
"""

import re
from pathlib import Path

import hdbscan
import numpy as np
import pytest
import scanpy
import umap
from openTSNE.affinity import PerplexityBasedNN
from sklearn.cluster import HDBSCAN, SpectralClustering
from sklearn.metrics import adjusted_rand_score

from fastknn._search.dataset import Dataset, Settings
from fastknn._search.query_batch import Options, QueryBatch

PAGE = (Path(__file__).parents[1] / "docs/graphs.md").read_text("utf-8")


def run_section(heading, names):
    """Run the first block of Python after a heading, and return the names that it leaves."""
    exec(re.search(rf"# {heading}.*?```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    return names


@pytest.fixture
def names():
    return run_section("Graphs", {})


@pytest.fixture(params=["same rows", "other rows"])
def rows(request, names, monkeypatch):
    """The rows whose graph fastknn returns."""
    if request.param == "same rows":
        return names["X"]
    others, nearest = np.random.default_rng(1).permutation(names["X"]), QueryBatch.nearest

    def of_others(batch, k):
        queries = None if batch.selector.skips_own_row else others
        return nearest(QueryBatch(Dataset(others, Settings()), queries, Options()), k)

    monkeypatch.setattr(QueryBatch, "nearest", of_others)
    return others


def difference(ours, theirs):
    return abs(ours - theirs).max() / theirs.max()


def umap_graph(rows, **options):
    return umap.UMAP(n_neighbors=15, transform_mode="graph", **options).fit(rows).graph_


def test_umap(names, rows):
    assert difference(run_section("UMAP", names)["mapper"].graph_, umap_graph(rows)) < 0.01


def test_umap_needs_the_row_itself(names):
    distances, indices = names["fastknn"].search(X := names["X"], k=15)
    without = umap_graph(X, precomputed_knn=(indices, distances.astype(np.float32)))
    assert difference(without, umap_graph(X)) > 0.1


def test_scanpy(names, rows):
    scanpy.pp.neighbors(theirs := scanpy.AnnData(rows), n_neighbors=15)
    ours = run_section("scanpy", names)["adata"]
    assert difference(ours.obsp["connectivities"], theirs.obsp["connectivities"]) < 1e-3


def test_opentsne(names, rows):
    theirs = PerplexityBasedNN(rows, perplexity=30, method="exact")
    assert difference(run_section("openTSNE", names)["embedding"].affinities.P, theirs.P) < 1e-6


def test_hdbscan(names, rows):
    run_section("HDBSCAN", names)
    theirs = HDBSCAN(min_cluster_size=20, min_samples=10, copy=True).fit(rows)
    assert adjusted_rand_score(names["labels"], theirs.labels_) == 1
    assert np.allclose(names["clusterer"].probabilities_, theirs.probabilities_)

    options = {"min_cluster_size": 20, "min_samples": 9, "approx_min_span_tree": False}
    ours = hdbscan.HDBSCAN(metric="precomputed", **options).fit(names["graph"])
    theirs = hdbscan.HDBSCAN(algorithm="generic", **options).fit(rows)
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    assert np.allclose(ours.probabilities_, theirs.probabilities_)


def test_hdbscan_takes_copies_of_a_row(names):
    names["X"][:50] = names["X"][0]
    labels = run_section("HDBSCAN", names)["labels"]
    assert set(labels[:50]) == {labels[0]} != {-1}


def test_spectral_clustering(names, rows):
    theirs = SpectralClustering(3, affinity="nearest_neighbors", n_neighbors=10).fit(rows)
    ours = run_section("Spectral clustering", names)["clusterer"]
    assert difference(ours.affinity_matrix_, theirs.affinity_matrix_) == 0
