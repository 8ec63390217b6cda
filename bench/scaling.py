"""How much of a large job could not be shared among many cores. Run: python -m bench.scaling

The job is cut up as it would be for that many, but its blocks are run one by one and timed, so any
machine can tell. Waiting for memory or for the GIL is not counted.
"""

import heapq
import sys
import time
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple
from unittest import mock

from . import datasets as ds
from . import ours, tables
from .case import case

MANY_CORES = 32
ROUNDS = 3

large = partial(case, source=ds.normal, peers=(), target=None, dtype="float32", workers=MANY_CORES)
dense = partial(large, shape=(500_000, 10_000, 128))
narrow = partial(large, shape=(4_000_000, 1_000_000, 3))
CASES = [
    *(dense(f"{task}-128", task=task) for task in ("query", "search", "knn", "classifier")),
    dense("radius-128", task="radius", radius=12.3),
    *(narrow(f"{task}-3", task=task) for task in ("query", "search", "knn", "classifier")),
    narrow("radius-3", task="radius", radius=0.03),
]


class Times(NamedTuple):
    total: float
    serial: float  # outside the parallel sections
    on_many: float


class OneByOne:
    """Stands in for `run_blocks`, and gives each block to whichever core would be free first."""

    def __init__(self):
        self.shared = self.on_many = 0
        self.is_running = False

    def __call__(self, function, blocks, workers, cancel=None):
        if self.is_running or min(workers, len(blocks)) <= 1:
            return [function(block) for block in blocks]
        self.is_running, results, cores = True, [], [0] * workers
        for block in blocks:
            start = time.perf_counter()
            results.append(function(block))
            heapq.heapreplace(cores, cores[0] + time.perf_counter() - start)
        self.is_running = False
        self.shared += sum(cores)
        self.on_many += max(cores)
        return results


def time_once(sample, work):
    """A build and its first query."""
    import fastknn.neighbors  # noqa: F401  (so that it is there to patch)

    runner = OneByOne()
    stand_ins = {"run_blocks": runner, "default_workers": lambda: MANY_CORES}
    with ExitStack() as patches:
        for module in [each for name, each in sys.modules.items() if name.startswith("fastknn")]:
            for name in stand_ins.keys() & vars(module):
                patches.enter_context(mock.patch.object(module, name, stand_ins[name]))
        start = time.perf_counter()
        ours.adapter(sample, work)(sample.queries)
        total = time.perf_counter() - start
    return Times(total, total - runner.shared, total - runner.shared + runner.on_many)


def record(each):
    sample = each.sample()
    times = min((time_once(sample, each.work) for _ in range(ROUNDS)), key=lambda t: t.on_many)
    speed_up = times.total / times.on_many
    return {
        "Case": each.name,
        "Rows × columns, queries": "{0:,} × {2}, {1:,}".format(*each.shape),
        "One core, ms": f"{1000 * times.total:,.0f}",
        "Serial": f"{times.serial / times.total:.1%}",
        # Amdahl's law, solved for the share
        "With idle cores": f"{(MANY_CORES / speed_up - 1) / (MANY_CORES - 1):.1%}",
        f"At best on {MANY_CORES}": f"{speed_up:.0f}x",
    }


def table():
    return tables.markdown([record(each) for each in CASES])


if __name__ == "__main__":
    print(table())
