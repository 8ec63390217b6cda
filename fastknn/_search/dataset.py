"""The rows to be searched, and the plans that are kept for them."""

import math
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._data.arguments import check_workers
from .._data.mixed import refuse_unranked
from .._data.row_ids import read_row_ids
from .._data.sparse_rows import SparseRows
from .._data.storage import dtype_for, own, with_room
from .._data.table import Array, Table, check_row_count, is_sparse
from .._kernel import kernel
from .._metrics.definition import MetricLike, Params
from .._metrics.domain import validate
from .._metrics.parameters import check_params
from .._metrics.resolve import resolve
from .._metrics.sparse import define_sparse
from .offload import Offload, check_device
from .plan_maker import PlanMaker, Workload, many_queries
from .planner import LEAST_COST_FOR_TRIALS, allowed_methods
from .removal import extended, is_present, unmark, without

LARGE_K = 32  # from here on, a long search may get a second plan
LEAST_COST_FOR_SECOND_PLAN = 6 * LEAST_COST_FOR_TRIALS
REPLAN_FACTOR = 4  # a plan is made again once the queries have multiplied by this
SMALL_SEARCHER = 64  # one with fewer rows is rebuilt by the next `add`
REMOVED_SHARE = 1 / 4  # the searchers are rebuilt once more of their rows are removed


class Settings(NamedTuple):
    """Everything but the rows that is needed to make a dataset."""

    metric: MetricLike = None
    params: Params = {}  # noqa: RUF012 (a Mapping, so nothing writes to it)
    algorithm: str | kernel.Method = "auto"
    similarity: bool = False
    device: object = None


class Dataset:
    """Checked rows under one metric. Every front end holds one, and gets its plans from it.

    It starts with nothing built. It plans for the queries that it has been given so far, and plans
    again each time that they have multiplied. Once they are so many that the cost of a build no
    longer matters, the plan is final. Any number of threads may search it: `plan` is replaced
    whole, under a lock, so a search sees all of a change or none of it.

    Args:
        names: What errors call the rows and the queries.
        copy: Keep the rows in memory that the caller cannot change.
        defers_check: Let the first search check the cells as it reads them. One must follow.
        saved_as: For rows that were converted before, as a saved index's were, their description.
        may_be_empty: Rows can be added later.
    """

    def __init__(
        self,
        data: Any,
        settings: Settings,
        names: tuple[str, str] = ("data", "queries"),
        workers: int | None = None,
        *,
        copy: bool = False,
        defers_check: bool = False,
        saved_as: Table | None = None,
        may_be_empty: bool = False,
    ) -> None:
        (name, self.query_name), workers = names, check_workers(workers)
        given, definition = resolve(settings.metric, settings.params, settings.similarity, data)
        table = definition.convert(data, name, None)
        if not (len(table.array) or may_be_empty):
            raise ValueError(f"{name} is empty: it has no rows")
        if saved_as:
            table = saved_as._replace(array=table.array)
        if copy:
            table = table._replace(array=own(table.array, data, workers))
        params = check_params(definition, settings.params, table, name)
        self.definition, self.metric = definition, definition.build(table, **params)
        self.settings = Settings(given, params, settings.algorithm, definition.is_similarity)
        methods = allowed_methods(settings.algorithm, self.metric, given)
        self.maker = PlanMaker(self.metric, methods, definition.is_compiled)

        # An index that version 0.1 saved may hold any longitude.
        allows_any_longitude = saved_as and given == "haversine"
        domain = kernel.Metric(self.metric.n_columns) if allows_any_longitude else self.metric
        defers_check = defers_check and definition.is_compiled
        self.table, matrix = validate(domain, table, name, workers, defers_check)
        self._storage = self.table.array  # longer than the rows once `add` has made room
        self.plan = kernel.Plan(self.metric, matrix, ())
        self._large_k_plan: kernel.Plan | None = None
        self._spare_plan: kernel.Plan | None = None  # that last took over from a failing one
        self.n_queries = 0.0  # so far
        self.most_queries = 0.0  # that the plan is good for; infinite once it is final
        self._locks: dict[int, threading.Lock] = {}
        self.offload: Offload | None = None
        self.allows_direct = table.schema is None  # or the kernel would take values for codes
        if settings.device is not None:
            self.use_device(settings.device)

    def __len__(self) -> int:
        return len(self.plan.data.array)

    @property
    def _lock(self) -> threading.Lock:
        """Each process has its own, since a fork may copy a lock that another thread holds."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def read(self, rows: Any, name: str, workers: int | None) -> tuple[Table, kernel.Matrix]:
        """Convert and check queries or new rows. A Table has been converted already."""
        table = rows if type(rows) is Table else self.definition.convert(rows, name, self.table)
        return validate(self.metric, table, name, workers)

    def read_queries(self, queries: Any, workers: int | None) -> tuple[Table, kernel.Matrix]:
        """Like `read`, but sparse queries stay sparse even if the rows are dense."""
        name, is_converted = self.query_name, type(queries) is Table
        are_sparse = type(queries.array) is SparseRows if is_converted else is_sparse(queries)
        if not are_sparse or self.table.array.ndim == 1:
            return self.read(queries, name, workers)
        twin = define_sparse(self.settings.metric, self.definition)
        table = queries if is_converted else twin.convert(queries, name, self.table)
        return validate(twin.build(table, **self.settings.params), table, name, workers)

    @property
    def method(self) -> kernel.Method:
        """The one that searches most of the rows on the CPU."""
        if not self.plan.searchers:
            self.build()
        return self.plan.searchers[0].method if self.plan.searchers else self.maker.methods[0]

    def use_device(self, device: object) -> None:
        """From now on, give this GPU the jobs that suit it. None is the CPU alone."""
        name = check_device(device)
        if name != (self.offload and self.offload.card.name):
            self.offload = Offload(name, self.metric) if name else None
            is_on_card = self.offload and self.offload.takes_every_job
            self.allows_direct = not (is_on_card or self.table.schema)

    def build(self) -> None:
        """Make the final plan, if that has not been done."""
        with self._lock:
            if self.most_queries < math.inf:
                load = Workload(many_queries(len(self)))
                self.plan = self.maker.replan(self.plan, load)
                self._offloaded(self.plan, load)
                self.most_queries = math.inf

    def expect(self, load: Workload) -> kernel.Plan:
        """Count these queries, and return the plan for all the rows, made anew if that is due."""
        if self.most_queries == math.inf:
            return self.plan if load.k < LARGE_K else self._plan_for_large_k(load)
        with self._lock:
            self.n_queries += load.n_queries
            if (total := self.n_queries) > self.most_queries:
                # These queries are a fair sample for trials only if they are most of all so far.
                queries = load.queries if load.n_queries >= total / 2 else None
                so_far = Workload(total, load.k, queries, load.workers)
                self.plan = self.maker.replan(self.plan, so_far)
                is_final = total >= many_queries(len(self))
                self.most_queries = math.inf if is_final else REPLAN_FACTOR * total
            return self.plan

    def plan_for(self, seen: kernel.Plan, load: Workload, mask: Array | None) -> kernel.Plan:
        """A plan for the rows of `seen`, an earlier `plan`. Rows added since then are left out."""
        # The card skips masked rows for nothing, while a plan for the rest would have to be sent.
        is_on_card = mask is not None and self.offload and self.offload.holds_rows
        if is_on_card and (plan := self._offloaded(seen, load)) is not seen:
            return plan
        return self._offloaded(self.plan_on_cpu(seen, load, mask), load)

    def better_plan(
        self,
        failing: kernel.Plan,
        load: Workload,
        mask: Array | None,
        costs_under: Callable[[float], bool],
    ) -> kernel.Plan | None:
        """`PlanMaker.better_plan`. One for all the rows is kept for the next review."""
        spare = self._spare_plan
        built = spare.searchers if mask is None and spare and spare.data is failing.data else ()
        plan = self.maker.better_plan(failing, load, mask, costs_under, built)
        if plan and mask is None:
            self._spare_plan = plan
        return plan

    @property
    def has_choice(self) -> bool:
        """Whether one method could take over from another. A GPU has a fallback of its own."""
        return len(self.maker.methods) > 1 and not self.offload

    def _offloaded(self, plan: kernel.Plan, load: Workload) -> kernel.Plan:
        if not (self.offload and plan.searchers):
            return plan
        if load.queries and type(load.queries.array) is SparseRows:
            return plan
        problem = self.maker.problem(plan.data, plan.searchers[0].rows, load)
        return self.offload.plan_for(plan, problem, load.workers)

    def plan_on_cpu(self, seen: kernel.Plan, load: Workload, mask: Array | None) -> kernel.Plan:
        """Like `plan_for`, but with no GPU."""
        if mask is not None and not (
            seen.searchers and self.maker.serves_some(seen, load, int(np.count_nonzero(mask)))
        ):
            kept = np.flatnonzero(mask).astype(np.int32)
            searcher = self.maker.best_searcher(seen.data, kept, load)
            return kernel.Plan(self.metric, seen.data, [searcher])
        if (latest := self.expect(load)).data is seen.data:
            return latest
        return seen if seen.searchers else self.maker.replan(seen, load)

    def add(self, rows: Any) -> None:
        """Append rows. If it fails, nothing changes."""
        self.build()
        with self._lock:
            new = self.read(rows, "rows", None)[0]  # under the lock, as it numbers new categories
            if not len(new.array):
                return
            refuse_unranked(new, "rows")
            storage, start, stop = self._storage, len(self), len(self) + len(new.array)
            check_row_count(stop, "the index")
            dtype = dtype_for(storage.dtype, new.array)
            if stop > len(storage) or dtype != storage.dtype:
                storage = with_room(storage[:start], stop + stop // 2, dtype)
            storage[start:stop] = new.array
            # Each searcher has at most half the rows of the one before, so a row is rebuilt only
            # O(log n) times.
            searchers, parts = list(self.plan.searchers), [np.arange(start, stop, dtype=np.int32)]
            n_rows = stop - start
            while searchers and searchers[-1].n_rows < max(2 * n_rows, SMALL_SEARCHER):
                n_rows += searchers[-1].n_rows
                parts.append(searchers.pop().rows)
            matrix = extended(self.plan.data, storage[:stop])
            searchers += self.maker.covering(matrix, parts)
            dtype = dtype_for(self.table.dtype, new.array, new.dtype)
            self.table = self.table._replace(array=matrix.array, dtype=dtype, schema=new.schema)
            self._storage, self._large_k_plan, self._spare_plan = storage, None, None
            self.plan = kernel.Plan(self.metric, matrix, searchers)

    def remove(self, rows: Any) -> None:
        """Remove rows for good. If it fails, nothing changes."""
        with self._lock:
            seen, row_ids = self.plan, np.unique(read_row_ids(rows, "rows", len(self)))
            if not len(row_ids := row_ids[is_present(seen.data, row_ids)]):
                return
            try:
                matrix, searchers = without(seen.data, row_ids), list(seen.searchers)
                n_held = sum(each.n_rows for each in searchers)
                if len(self) - matrix.n_removed < (1 - REMOVED_SHARE) * n_held:
                    searchers = self.maker.covering(matrix, [each.rows for each in searchers])
                self.plan = kernel.Plan(self.metric, matrix, searchers)
            finally:
                if self.plan is seen:
                    unmark(seen.data, row_ids)

    def _plan_for_large_k(self, load: Workload) -> kernel.Plan:
        """A second plan, for a long search. Where it replaces a tree, it is 1.7 times as fast."""
        plan, known = self.plan, self._large_k_plan
        if known is not None and known.data is plan.data:
            return known
        may_slow = len(plan.searchers) == 1 and plan.searchers[0].method.slows_with_k
        if may_slow and load.n_queries * plan.query_cost > LEAST_COST_FOR_SECOND_PLAN:
            load = Workload(REPLAN_FACTOR * load.n_queries, load.k, None, load.workers)
            self._large_k_plan = plan = self.maker.replan(plan, load)
        return plan
