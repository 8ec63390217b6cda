"""Run whatever is still undone of a job, here or on an executor."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._util.progress import Report, progress_bar
from .._util.threads import default_workers, run_blocks
from ._grid import formatting_threads
from ._output import Columns, Destination
from ._passes import Job, Pass

log = logging.getLogger(__package__)
_LONGEST_WAIT = 0.2  # seconds; on Windows, Ctrl-C ends no wait


class Answer(NamedTuple):
    """A block's lines of output, some at a time, and the numbers that the verb sums up."""

    lines: Iterable[Columns]
    totals: Sequence[float]


Chain = tuple[int, int]  # a block of queries and a span of the reference
Task = Callable[[], Iterator[int]]  # yields the steps that it has done, for the progress bar


class Verb(NamedTuple):
    """What a job asks about each query. It travels to the workers, so it must pickle.

    The passes share one grid and run in order. After each, `answer` gets the number of a block of
    queries and the number of passes done. It returns None if that block needs the next pass too.
    """

    schema: pa.Schema
    passes: list[Pass]
    answer: Callable[[int, int], Answer | None]


@dataclass(frozen=True)
class Runner:
    """Turns a verb into tasks. They leave one part of the output for each block of queries."""

    job: Job
    verb: Verb
    output: Destination
    executor: Executor | None
    bars: bool

    def run(self, shard: int, shards: int) -> None:
        """Do every `shards`-th chain, and format the blocks of queries that these complete."""
        grid, threads = self.verb.passes[0].grid, self.job.workers or default_workers()
        chains = list(product(range(grid.queries.parts), range(grid.spans.parts)))[shard::shards]
        for passes_done, each in enumerate(self.verb.passes, 1):
            self._run_pass(each, chains)
            if shards > 1 and grid.spans.parts > 1:
                return  # Other shards hold the other spans.
            blocks = sorted({block for block, _ in self._unformatted(chains)})
            tasks = [partial(_format, self.verb, self.output, b, passes_done) for b in blocks]
            with progress_bar(len(tasks), self.bars, "blocks", "format") as advance:
                self._execute(tasks, advance, min(threads, formatting_threads(self.job.memory)))
            chains = self._unformatted(chains)

    def join(self) -> list[list[float]]:
        """Write the output from its parts, and return the totals of each."""
        n_blocks, totals = self.verb.passes[0].grid.queries.parts, []

        def parts(advance: Report) -> Iterator[np.ndarray]:
            for block in range(n_blocks):
                for key, array in self.job.checkpoint.load_each(f"part-{block}"):
                    if key == "totals":
                        totals.append(array.tolist())
                    else:
                        yield array
                advance(1)

        with progress_bar(n_blocks, self.bars, "blocks", "write") as advance:
            self.output.write(self.verb.schema, parts(advance), self.job.checkpoint.folder)
        return totals

    def _unformatted(self, chains: list[Chain]) -> list[Chain]:
        return [each for each in chains if not self.job.checkpoint.has(f"part-{each[0]}")]

    def _run_pass(self, current: Pass, chains: list[Chain]) -> None:
        """Go in rounds, each taking every chain a step further, so that an index serves many."""
        grid, done = current.grid, {each: current.tiles_done(*each) for each in chains}
        lengths = [len(grid.spans[span]) for _, span in chains]
        total, reused = sum(lengths), sum(done.values())
        if reused:
            log.info("continuing: %d of %d blocks are done already", reused, total)
        size = len(chains)
        if self.executor is not None and chains:
            # A task needs enough queries to repay its index: more if a tree makes them quick. A
            # card makes them as quick as a tree on two columns does.
            width = 2 if self.job.device else self.job.reference.width
            enough = len(grid.reference[0]) // (2 * width)
            size = 1 + enough // max(1, len(grid.queries[0]))
        with progress_bar(total, self.bars, "blocks", current.title, reused) as advance:
            for step in range(max(lengths, default=0)):
                due: dict[int, list[int]] = {}
                for block, span in chains:
                    if done[block, span] <= step < len(grid.spans[span]):
                        due.setdefault(span, []).append(block)
                tasks = [
                    partial(current.advance, span, step, blocks[start : start + size])
                    for span, blocks in due.items()
                    for start in range(0, len(blocks), size)
                ]
                self._execute(tasks, advance)

    def _execute(self, tasks: Sequence[Task], advance: Report, threads: int = 1) -> None:
        checkpoint, executor = self.job.checkpoint, self.executor

        def note(steps: int) -> None:
            checkpoint.check_inputs(if_due=True)
            advance(steps)

        if executor is None:
            run_blocks(lambda task: list(map(note, task())), tasks, threads)
            return
        if hasattr(executor, "get_executor"):  # A Dask client's own futures are not Python's.
            executor = executor.get_executor(pure=False)
        futures = {executor.submit(run_task, task, checkpoint.folder) for task in tasks}
        try:
            while futures:
                done, futures = wait(futures, _LONGEST_WAIT, FIRST_COMPLETED)
                for future in done:
                    note(future.result())
        finally:
            for future in futures:
                future.cancel()


def run_task(task: Task, folder: Path) -> int:
    if not os.access(folder, os.W_OK):
        raise FileNotFoundError(
            f"a worker cannot see {folder}: it needs shared storage, and must run as the same user"
        )
    return sum(task())


def _format(verb: Verb, output: Destination, block: int, passes_done: int) -> Iterator[int]:
    if answer := verb.answer(block, passes_done):
        filled = (columns for columns in answer.lines if len(columns[0]))
        parts = ((str(n), output.format(columns, verb.schema)) for n, columns in enumerate(filled))
        arrays = chain([("totals", np.array(answer.totals))], parts)
        verb.passes[0].job.checkpoint.save_each(f"part-{block}", arrays)
    yield 1
