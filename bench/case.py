"""One row of a benchmark table: a piece of work, who competes on it, and the ratio to reach."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from .datasets import Sample

OURS = "fastknn"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

# These tasks are one call that builds and queries, so only their total is compared.
ONE_CALL = {"search", "knearest", "knn", "knn_cv", "tune", "command", "regress"}
CLASSIFYING = {"knn", "knn_cv", "classifier", "tune"}
LABELLED = {*CLASSIFYING, "regress"}


@dataclass(frozen=True)
class Work:
    """All that a library's adapter is told."""

    task: str = "query"  # or "radius", "count", "classifier", or one of ONE_CALL
    k: int = 10
    metric: str = "euclidean"
    params: dict = field(default_factory=dict)
    algorithm: str = "auto"
    radius: float | None = None
    keep_every: int | None = None  # A mask keeps one row in so many.
    n_excluded: int = 0  # rows, for each query
    n_groups: int = 0  # of which a query searches only its own
    one_by_one: bool = False
    workers: int = CORES

    def mask(self, n):
        return self.keep_every and np.random.default_rng(0).permutation(n) % self.keep_every == 0

    def excluded(self, n, m):
        return np.random.default_rng(0).integers(n, size=(m, self.n_excluded))

    def groups(self, n):
        return np.random.default_rng(0).permutation(n) % self.n_groups


@dataclass(frozen=True)
class Case:
    name: str
    source: Callable[..., Sample]
    shape: tuple[int, ...]  # rows, queries and, for generated data, columns
    peers: tuple[str, ...]
    target: float | None
    work: Work = field(default_factory=Work)
    dtype: str | None = None
    classes: int = 10  # for a source that has no labels of its own
    judged: str = "query"  # the time that the target is for: "query", "build" or "total"
    target_with_build: float | None = None  # half the target, unless it is given
    level: str | None = None
    seconds: float = 0.4  # to spend on repeated builds, and again on repeated queries

    @property
    def libraries(self):
        return (OURS, *self.peers)

    def sample(self):
        sample = self.source(*self.shape)
        if isinstance(sample.data, np.ndarray):
            data = np.ascontiguousarray(sample.data, self.dtype)
            queries = np.ascontiguousarray(sample.queries, self.dtype)
            sample = replace(sample, data=data, queries=queries)
        if self.work.task == "knn_cv":
            sample = replace(sample, queries=sample.data)
        if self.work.task in LABELLED and sample.labels is None:
            labels = np.random.default_rng(0).integers(self.classes, size=len(sample.data))
            sample = replace(sample, labels=labels)
        return sample


def case(name, source, shape, peers, target, **options):
    """Make a case from one flat list of options, those of `Work` among them."""
    work = Work(**{key: options.pop(key) for key in Work.__annotations__ if key in options})
    if work.task in ONE_CALL:
        options["judged"] = "total"
    return Case(name, source, shape, tuple(peers), target, work, **options)
