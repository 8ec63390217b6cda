"""Noticing that a plan is failing.

A plan is made for some queries, or for none, and the next may be quite unlike them. So a search
counts its work against what the plan expects, and the plan is reviewed once it is far over.
"""

import math
import threading
from functools import partial

import numpy as np

from .._data.table import Array
from .._kernel import kernel
from .dataset import Dataset
from .plan_maker import Workload
from .planner import LEAST_COST_FOR_TRIALS, n_trial_queries, scattered


class Replanned(Exception):
    """Ends a search, which is to start again under `plan`."""

    def __init__(self, plan: kernel.Plan) -> None:
        self.plan = plan


class PlanReview:
    """Decides once for a search, in the first thread that overruns, while the others wait."""

    def __init__(
        self, dataset: Dataset, plan: kernel.Plan, load: Workload, mask: Array | None
    ) -> None:
        self._find_better = partial(dataset.better_plan, plan, load, mask)
        self._data, self._n_queries = plan.data, int(load.n_queries)
        self._lock, self._is_decided = threading.Lock(), False
        self._better: kernel.Plan | None = None

    def watch(self, search: kernel.Search) -> None:
        search.watch(LEAST_COST_FOR_TRIALS, partial(self._review, search))

    def _review(self, search: kernel.Search) -> None:
        with self._lock:
            if not self._is_decided:
                self._is_decided = True
                self._better = self._find_better(partial(self._costs_under, search))
        if self._better:
            raise Replanned(self._better)

    def _costs_under(self, search: kernel.Search, cost: float) -> bool:
        """A trial of the search itself, with its mask and groups, that ends once it has lost."""
        count = self._n_queries
        turns = np.arange(count)[scattered(count, n_trial_queries(count, self._data))]
        return search.cost_of(turns, cost * len(turns) / count) < math.inf
