"""Time one library on one case, and check what it answered."""

import numpy as np
import pytest

from . import results, worker
from .case import OURS
from .libraries import OTHER_WORK, OWN_LEVELS
from .worker import Worker

MOST_ROUNDS = 15
HOPELESS = 1.7  # A peer that starts out this much slower than another gets the fewest rounds.


def in_contention(case, library, stored, query, total):
    rivals = [stored[case.name, peer] for peer in case.peers if (case.name, peer) in stored]
    return library == OURS or not any(
        query > HOPELESS * rival.query and total > HOPELESS * rival.total for rival in rivals
    )


def shape_of(sample):
    rows = " × ".join(f"{size:,}" for size in getattr(sample.data, "shape", [len(sample.data)]))
    return f"{rows}, {len(sample.queries):,}"


@pytest.mark.benchmark(timer=Worker.clock)
def test_speed(benchmark, workers, inputs, case, library):
    path, judge = inputs(case)
    level = OWN_LEVELS.get(library, case.level)
    try:
        process = workers(library.partition(":")[0], level, case.work.workers)
    except ModuleNotFoundError as error:
        pytest.skip(str(error))
    process.run(worker.enter, library, path, case.work)

    cold = [(process.build(), process.query())]
    query, total = cold[0][1], sum(cold[0])
    seconds = case.seconds * in_contention(case, library, results.load(), query, total)
    # A second build tells the cost of the work from that of memory touched for the first time.
    repeats = int(np.clip(seconds / total, total < 5 * seconds, MOST_ROUNDS))
    cold += [(process.build(), process.query()) for _ in range(repeats)]
    builds, firsts = np.transpose(cold)
    benchmark.group = case.name
    benchmark.pedantic(process.query, rounds=int(np.clip(seconds / firsts.min(), 1, MOST_ROUNDS)))

    sample = judge.sample
    right, accuracy = library in OTHER_WORK or judge.accepts(process.answer(judge.query_ids)), None
    if case.work.task == "knn" and sample.query_labels is not None:
        answers = np.array(process.answer(range(len(sample.queries))))
        accuracy = np.mean(answers == sample.query_labels) if answers.ndim == 1 else None
    process.run(worker.leave)

    build, total = builds.min(), (builds + firsts).min()
    query = min(benchmark.stats["min"], firsts.min())
    benchmark.extra_info.update(build=build, total=total)
    results.store(
        results.Result(case.name, library, build, query, total, right, shape_of(sample), accuracy)
    )
    assert right or not library.startswith(OURS), "our answer is wrong"
