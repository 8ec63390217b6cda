"""Moving a plan's work to a GPU, for the jobs where that is faster."""

import re
import threading
from functools import partial

from .._kernel import kernel
from .._util.extras import require
from .._util.threads import default_workers

CALL_COST = 4.5e6  # of launching a batch and waiting for it, in rough nanoseconds
LARGEST_K = 4096  # Beyond it, refining on the CPU is nearly all of a search.


def check_device(device: object) -> str | None:
    """The name of a CUDA device, or None for the CPU. A `torch.device` will do too."""
    if device is None or str(device) == "cpu":
        return None
    if not re.fullmatch(r"cuda(:\d+)?", str(device)):
        raise ValueError(f"device must be 'cpu', 'cuda' or one such as 'cuda:1', not {device!r}")
    return str(device)


class Offload:
    """Stands a searcher on the card in front of each of a plan's searchers on the CPU.

    The one on the CPU stays, for small jobs and for any query that the card cannot resolve.
    """

    def __init__(self, device: str, metric: kernel.Metric) -> None:
        require("torch", "gpu")
        require("triton", "gpu")
        from .._gpu.card import Card
        from .._gpu.uploads import Uploads

        self.card = Card(device)
        methods = (each for each in kernel.METHODS if not each.algorithms and each.supports(metric))
        self.method = next(methods, None)
        self._new_uploads = partial(Uploads, self.card)
        self.uploads = self._new_uploads()
        self._lock = threading.Lock()

    @property
    def takes_every_job(self) -> bool:
        """The interpreter is for testing the kernels, so it gets even the smallest."""
        return self.card.is_interpreted

    @property
    def holds_rows(self) -> bool:
        return bool(self.uploads.searchers)

    def plan_for(
        self, plan: kernel.Plan, problem: kernel.Problem, workers: int | None
    ) -> kernel.Plan:
        """The same plan, with the card in front of its first few searchers, or of none."""
        if not self.method or problem.k > LARGEST_K:
            return plan
        searchers, n_present = list(plan.searchers), len(plan.data.array) - plan.data.n_removed
        # A plan for some rows only, as under a mask, is used once, so its rows are not kept.
        is_whole = sum(each.n_rows for each in searchers) >= n_present
        uploads = self.uploads if is_whole else self._new_uploads()
        with self._lock:
            uploads.follow(plan)
            for number, on_cpu in enumerate(plan.searchers):
                cost = self.method.estimate(problem, on_cpu.n_rows, min(problem.k, on_cpu.n_rows))
                is_there = uploads.is_resident(on_cpu)
                if not self._is_faster(cost, is_there, on_cpu, problem.n_queries, workers):
                    break
                searchers[number] = uploads.searcher_for(on_cpu, self.method, problem, workers)
                searchers[number].query_cost = cost.fixed + cost.variable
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
