"""Moving a plan's work to a GPU, for the jobs where that is faster."""

import re
import threading
from collections.abc import Callable

import numpy as np

from .._kernel import kernel
from .._util.extras import require
from .._util.threads import default_workers

CALL_COST = 1.5e6  # of launching a batch and waiting for it, in rough nanoseconds
LARGEST_K = 4096  # Beyond it, refining on the CPU is nearly all of a search.


def check_device(device: object) -> str | None:
    """The name of a CUDA device, or None for the CPU. A `torch.device` will do too."""
    if device is None or str(device) == "cpu":
        return None
    if not re.fullmatch(r"cuda(:\d+)?", str(device)):
        raise ValueError(f"device must be 'cpu', 'cuda' or one such as 'cuda:1', not {device!r}")
    return str(device)


def _span(searcher: kernel.Searcher) -> range:
    """It holds all the rows in this range, but for those that were removed before its build."""
    return range(searcher.rows.min(), searcher.rows.max() + 1)


class Offload:
    """Stands a searcher on the card in front of each of a plan's searchers on the CPU.

    The one on the CPU stays, for small jobs and for any query that the card cannot resolve.
    """

    def __init__(self, device: str, metric: kernel.Metric) -> None:
        require("torch", "gpu")
        require("triton", "gpu")
        from .._gpu.card import Card

        self.card = Card(device)
        methods = (each for each in kernel.METHODS if not each.algorithms and each.supports(metric))
        self.method = next(methods, None)
        self._searchers: dict[range, kernel.CudaSearcher] = {}  # by the span of their ids
        self._n_rows: dict[range, int] = {}  # of each, which removals make fewer than its span
        self._spans: dict[kernel.Searcher, range] = {}  # of the latest plan's searchers
        self._lock = threading.Lock()

    @property
    def takes_every_job(self) -> bool:
        """The interpreter is for testing the kernels, so it gets even the smallest."""
        return self.card.is_interpreted

    @property
    def holds_rows(self) -> bool:
        return bool(self._searchers)

    def plan_for(
        self, plan: kernel.Plan, problem: kernel.Problem, workers: int | None
    ) -> kernel.Plan:
        """The same plan, with the card in front of its first few searchers, or of none."""
        if not self.method or problem.k > LARGEST_K:
            return plan
        searchers, n_present = list(plan.searchers), len(plan.data.array) - plan.data.n_removed
        # A plan for some rows only, as under a mask, is used once, so its rows are not kept.
        is_whole = sum(each.n_rows for each in searchers) >= n_present
        with self._lock:
            known, sizes = (self._searchers, self._n_rows) if is_whole else ({}, {})
            self._spans = {each: self._spans.get(each) or _span(each) for each in searchers}
            for number, on_cpu in enumerate(plan.searchers):
                ids, n_rows = self._spans[on_cpu], on_cpu.n_rows
                for span in list(known):
                    overlaps = span.start < ids.stop and ids.start < span.stop
                    if overlaps and (span != ids or sizes[span] != n_rows):
                        del known[span], sizes[span]
                cost = self.method.estimate(problem, n_rows, min(problem.k, n_rows))
                is_there = ids in known and known[ids].filter.is_resident
                if not self._is_faster(cost, is_there, on_cpu, problem.n_queries, workers):
                    break
                if ids not in known:
                    known[ids] = self._build(self.method.build, problem, on_cpu, workers)
                    sizes[ids] = n_rows
                searchers[number] = searcher = known[ids]
                searcher.fallback, searcher.query_cost = on_cpu, cost.fixed + cost.variable
        is_changed = searchers[0] is not plan.searchers[0]
        return kernel.Plan(plan.metric, plan.data, searchers) if is_changed else plan

    def _is_faster(
        self,
        cost: kernel.Cost,
        is_there: bool,
        on_cpu: kernel.Searcher,
        n_queries: float,
        workers: int | None,
    ) -> bool:
        n_threads = workers or default_workers()
        with_card = CALL_COST + (0 if is_there else cost.build)
        with_card += n_queries * max(cost.fixed, cost.variable / n_threads)
        without = (on_cpu.batch_cost + n_queries * on_cpu.query_cost) / n_threads
        return with_card < without or self.takes_every_job

    def _build(
        self,
        build: Callable[..., kernel.Searcher],
        problem: kernel.Problem,
        on_cpu: kernel.Searcher,
        workers: int | None,
    ) -> kernel.CudaSearcher:
        from .._gpu.filter import Filter

        searcher = build(problem, np.sort(on_cpu.rows))
        assert isinstance(searcher, kernel.CudaSearcher)
        searcher.filter = Filter(self.card, searcher, problem.data, workers)
        return searcher
