"""Run whatever is still undone of a job, here or on an executor."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from fastknn._util.threads import default_workers, run_blocks

from .grid import BLOCKS_FORMATTED_AT_ONCE
from .output import Output
from .progress import progress_bar
from .questions import Question, Score
from .sweep import Sweep

Chain = tuple[int, int]  # a block of queries and a span of the reference
Task = Callable[[], Iterator[int]]  # yields the steps it has done, for the progress bar

log = logging.getLogger(__package__)


@dataclass(frozen=True)
class Runner:
    question: Question
    output: Output
    executor: Executor | None
    progress: bool

    def run(self, shard: int, shards: int) -> None:
        """Do every `shards`-th chain, and format the blocks of queries that these complete."""
        self._run(shard, shards)
        self.question.work.workspace.check_inputs()

    def _run(self, shard: int, shards: int) -> None:
        grid, threads = self.question.work.grid, self.question.work.workers or default_workers()
        chains = list(product(range(grid.queries.parts), range(grid.spans.parts)))[shard::shards]
        for sweeps_done, sweep in enumerate(self.question.sweeps, 1):
            self._sweep(sweep, chains)
            if shards > 1 and grid.spans.parts > 1:
                return  # other shards hold the other spans
            blocks = sorted({block for block, _ in self._unformatted(chains)})
            tasks = [partial(_format, self.question, self.output, b, sweeps_done) for b in blocks]
            with progress_bar(self.progress, "format", "blocks", len(tasks)) as advance:
                self._execute(tasks, advance, min(threads, BLOCKS_FORMATTED_AT_ONCE))
            chains = self._unformatted(chains)

    def parts(self) -> Iterator[np.ndarray]:
        work = self.question.work
        with progress_bar(self.progress, "write", "blocks", work.grid.queries.parts) as advance:
            for block in range(work.grid.queries.parts):
                yield work.workspace.load(_part(block), "bytes")["bytes"]
                advance(1)

    def score(self) -> Score:
        work = self.question.work
        blocks = range(work.grid.queries.parts)
        scores = [work.workspace.load(_part(block), "score")["score"] for block in blocks]
        return Score(*sum(scores, np.array(Score())).tolist())

    def _unformatted(self, chains: list[Chain]) -> list[Chain]:
        return [chain for chain in chains if not self.question.work.workspace.has(_part(chain[0]))]

    def _sweep(self, sweep: Sweep, chains: list[Chain]) -> None:
        """Go in rounds, each taking every chain a step further, so that an index serves many."""
        spans = sweep.work.grid.spans
        done = {chain: sweep.tiles_done(*chain) for chain in chains}
        lengths = [len(spans[span]) for _, span in chains]
        total, reused = sum(lengths), sum(done.values())
        if reused:
            log.info("continuing: %d of %d blocks are done already", reused, total)
        with progress_bar(self.progress, sweep.title, "blocks", total, reused) as advance:
            for step in range(max(lengths, default=0)):
                due: dict[int, list[int]] = {}
                for block, span in chains:
                    if done[block, span] <= step < len(spans[span]):
                        due.setdefault(span, []).append(block)
                tasks = [
                    partial(sweep.advance, span, step, group)
                    for span, blocks in due.items()
                    for group in self._groups(blocks)
                ]
                self._execute(tasks, advance)

    def _groups(self, query_blocks: list[int]) -> list[list[int]]:
        """Split blocks among tasks, each of which must have enough queries to repay its index."""
        if self.executor is None:
            return [query_blocks]
        work = self.question.work
        # With few columns a query is quick beside the build, since a tree visits few rows.
        enough = len(work.grid.reference[0]) // (2 * work.reference.width)
        size = 1 + enough // max(1, len(work.grid.queries[0]))
        return [query_blocks[start : start + size] for start in range(0, len(query_blocks), size)]

    def _execute(
        self, tasks: Sequence[Task], advance: Callable[[int], object], threads: int = 1
    ) -> None:
        workspace, executor = self.question.work.workspace, self.executor

        def note(steps: int) -> None:
            workspace.check_inputs(if_due=True)
            advance(steps)

        if executor is None:
            run_blocks(lambda task: list(map(note, task())), tasks, threads)
            return
        if hasattr(executor, "get_executor"):  # a Dask client, whose own futures are not Python's
            executor = executor.get_executor(pure=False)
        futures = [executor.submit(run_task, task, workspace.folder) for task in tasks]
        try:
            for future in as_completed(futures):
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


def _format(question: Question, output: Output, block: int, sweeps_done: int) -> Iterator[int]:
    if answer := question.answer(block, sweeps_done):
        part = output.format(pa.record_batch(answer.columns, schema=question.schema))
        question.work.workspace.save(_part(block), {"bytes": part, "score": np.array(answer.score)})
    yield 1


def _part(query_block: int) -> str:
    return f"part-{query_block}"
