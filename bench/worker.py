"""A process for each library, so that no thread pool or BLAS setting disturbs another."""

import os
import pickle
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

from . import ours, programs
from .case import OURS
from .libraries import ADAPTERS

HELD_TO_AVX2 = {
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def cpu_info():
    with suppress(FileNotFoundError):
        return Path("/proc/cpuinfo").read_text()
    return ""


def environment(package, level, workers):
    """The settings under which a package is at its best."""
    settings = {key: value for key, value in os.environ.items() if "OPENBLAS" not in key}
    settings["OMP_NUM_THREADS"] = "1" if package == "faiss" else str(workers)
    if level:
        return settings | HELD_TO_AVX2 | {"FASTKNN_SIMD": level}
    if "avx512f" in cpu_info():  # The OpenBLAS inside FAISS does not recognise recent CPUs.
        settings["OPENBLAS_CORETYPE"] = "SkylakeX"
    return settings


def set_up(library, sample, work, folder):
    """Do the untimed work, and return the function that builds."""
    if work.task in ("command", "regress"):
        return programs.command(library, sample, work, folder)
    if library == "r-class":
        return programs.r_class(sample, work, folder)
    if library in ADAPTERS:
        return partial(ADAPTERS[library], sample, work)
    return partial(ours.forced, library.removeprefix(f"{OURS}:"), sample, work)


class Session:
    """What a worker process holds: one library, one piece of work and its latest answer."""

    def __init__(self, library, path, work):
        with path.open("rb") as file:
            sample = pickle.load(file)
        self.work, self.builder = work, set_up(library, sample, work, path.parent)
        queries = sample.queries
        singles = (queries[i : i + 1] for i in range(len(queries)))
        self.batches = list(singles) if work.one_by_one else [queries]
        self.search = self.answers = None

    def build(self):
        self.search = None  # Freeing the last index is no part of a build.
        start = time.perf_counter()
        self.search = self.builder()
        return time.perf_counter() - start

    def query(self):
        self.answers = None
        start = time.perf_counter()
        self.answers = list(map(self.search, self.batches))
        return time.perf_counter() - start

    def answer(self, query_ids):
        if self.work.one_by_one:
            return [self.answers[i][0] for i in query_ids]
        (batch,) = self.answers
        batch = batch() if callable(batch) else batch  # A program's answer is still in its file.
        return [batch[i] for i in query_ids]


sessions = []


def enter(*arguments):
    sessions[:] = [Session(*arguments)]


def perform(method, *arguments):
    return getattr(sessions[0], method)(*arguments)


def leave():
    """Free the data, then wait until the library's threads have stopped spinning."""
    sessions.clear()
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            break


class Worker:
    """The parent's handle on one process."""

    seconds_queried = 0.0

    def __init__(self, package, level, workers):
        self.pool = ProcessPoolExecutor(1, get_context("spawn"))
        with mock.patch.dict(os.environ, environment(package, level, workers), clear=True):
            self.run(preload, package)

    def run(self, function, *arguments):
        return self.pool.submit(function, *arguments).result()

    def build(self):
        return self.run(perform, "build")

    def query(self):
        seconds = self.run(perform, "query")
        Worker.seconds_queried += seconds
        return seconds

    def answer(self, query_ids):
        return self.run(perform, "answer", query_ids)

    @staticmethod
    def clock():
        """A timer for pytest-benchmark that leaves out the messages between the processes."""
        return Worker.seconds_queried


def preload(package):
    """Import ahead, so that the first build is not charged for it."""
    for module in MODULES.get(package, [package]):
        __import__(module)


MODULES = {
    "fastknn": ["fastknn.neighbors"],
    "scikit-learn": ["sklearn.neighbors", "sklearn.model_selection"],
    "intelex": ["sklearnex.neighbors"],
    "faiss-default": ["faiss"],
    "scipy": ["scipy.spatial"],
    "sparse_dot_topn": ["sparse_dot_topn", "sklearn.feature_extraction.text"],
    "r-class": [],
    "pykdtree": ["pykdtree.kdtree"],
    "rapidfuzz": ["rapidfuzz.process"],
}
