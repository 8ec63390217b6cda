"""The index."""

import math
import os
import threading
from typing import Any

import numpy as np

from . import inputs, plan
from .inputs import Array, Table, check_integer
from .job import Job
from .methods import Site, check_algorithm
from .metrics import coordinate_positions
from .results import Neighbors, RadiusNeighbors, negate
from .space import MetricLike, Space
from .storage import dtype_for, with_room

PICKLE_FORMAT = 1
LARGE_K = 32


class Index:
    """Rows, prepared for exact nearest-neighbour search.

    Args:
        data: A table of numbers, a sequence of strings, or any objects for a callable metric.
        metric: A name or a callable `f(a, b)`. None is Euclidean, or Levenshtein for strings.
        algorithm: "auto", "brute", "kd_tree" or "ball_tree". It changes only the time.
        copy: False uses a suitable array or memory map in place; it must then not change.
        similarity: True if a callable gives larger values for nearer rows.
        **metric_params: `p` and `w`, `V` or `VI`; or keywords for the callable.
    """

    __module__ = "fastknn"  # the name that pickles hold

    def __init__(
        self,
        data: Any,
        metric: MetricLike = None,
        *,
        algorithm: str = "auto",
        copy: bool = True,
        similarity: bool = False,
        **metric_params: Any,
    ) -> None:
        self._hold(Space(data, metric, similarity, metric_params, copy=copy), algorithm)
        self.expect(math.inf, plan.TYPICAL_K, None)

    def _hold(self, space: Space, algorithm: str) -> None:
        check_algorithm(space, algorithm)
        self._space, self._algorithm = space, algorithm
        self._storage = space.table.array  # longer than the data once `add` has made room
        # Replaced whole, under the lock, so that a query sees all of a change or none of it.
        self._engine = space.kernel.Engine(space.metric, space.data, ())
        self._large_k_engine: Any = None
        self._locks: dict[int, threading.Lock] = {}
        self._n_expected = self._n_planned = 0.0  # queries
        # The engine's rows, and their copy in the user's dtype once that has been asked for.
        self._dtype = space.table.array.dtype if space.table.dtype is None else space.table.dtype
        self._converted: tuple[Array, Array] | None = None

    @property
    def _changing(self) -> threading.Lock:
        """Each process has its own lock, as a fork may copy one that another thread holds."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def expect(self, n_queries: float, k: int, workers: int | None, queries: Any = None) -> Any:
        """For fastknn's own front ends: plan again if so many more queries multiply the total."""
        if self._n_planned == math.inf:
            return self._engine if k < LARGE_K else self._for_large_k(n_queries, k, workers)
        with self._changing:
            self._n_expected += n_queries
            if self._n_expected > 4 * self._n_planned:
                many = _many_queries(len(self))
                load = plan.Load(many if n_queries == math.inf else self._n_expected, k)
                if n_queries >= self._n_expected / 2:  # then they speak for most
                    load = load._replace(queries=queries)
                self._engine = self._planned(self._engine, load, workers)
                self._n_planned = math.inf if load.n_queries >= many else load.n_queries
            return self._engine

    def _for_large_k(self, n_queries: float, k: int, workers: int | None) -> Any:
        """A tree or 8 bits can slow far faster than the rest as k grows, so plan again for it."""
        engine, known = self._engine, self._large_k_engine
        if known is not None and known.data is engine.data:
            return known
        may_slow = [finder.name for finder in engine.finders] in (["kd_tree"], ["screen8"])
        if may_slow and n_queries * engine.query_cost > 6 * plan.TRIAL_WORTHY:
            engine = self._planned(engine, plan.Load(4 * n_queries, k), workers)
            self._large_k_engine = engine
        return engine

    def _planned(self, engine: Any, load: plan.Load, workers: int | None) -> Any:
        """The best engine for the same rows, with what is already built if that is it."""
        space = self._space
        rows = space.kernel.first_numbers(len(engine.data.array))
        site = Site(space, engine.data, rows, workers)
        site.finders = {each.name: each for each in engine.finders if each.n_rows == len(rows)}
        return space.kernel.Engine(
            space.metric, site.data, [plan.build(site, self._algorithm, load)]
        )

    def __len__(self) -> int:
        return len(self._engine.data.array)

    def __repr__(self) -> str:
        columns = f" x {self.stored.shape[1]:,} {self._dtype}" if self._space.numbers else " rows"
        metric = getattr(self._space.given, "__name__", self._space.given)
        return (
            f"<fastknn.Index of {len(self):,}{columns}, metric={metric!r}, "
            f"algorithm={self._algorithm!r}, method={self.method!r}>"
        )

    @property
    def data(self) -> Array:
        """The rows, read-only, in the dtype that they came in or that added rows have needed.

        If they are stored in another, the first use makes a copy, which is kept.
        """
        rows, converted = self._engine.data.array, self._converted
        if converted is None or converted[0] is not rows:
            self._converted = converted = rows, rows.astype(self._dtype, copy=False)
        return _read_only(converted[1])

    @property
    def stored(self) -> Array:
        """For fastknn's own front ends: the values of `data`, in the kernel's dtype."""
        return _read_only(self._engine.data.array)

    @property
    def method(self) -> str:
        """The method that searches most of the rows."""
        if not self._engine.finders:
            self.expect(math.inf, plan.TYPICAL_K, None)
        return str(self._engine.finders[0].name)

    @property
    def settings(self) -> dict[str, Any]:
        """With `data`, all that it takes to build this index again."""
        space = self._space
        return {
            "metric": space.given,
            "algorithm": self._algorithm,
            "similarity": space.sign < 0,
            "params": dict(space.params),
            "columns": space.table.columns and list(space.table.columns),
        }

    def query(
        self,
        queries: Any = None,
        k: int = 1,
        *,
        mask: Any = None,
        groups: Any = None,
        query_groups: Any = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> Neighbors:
        """The k rows that are smallest by (distance, row number), for each query.

        Args:
            queries: Rows like the data's, or one bare row. None searches the data against
                itself, leaving out each row by its number.
            k: How many neighbours; at most the number of eligible rows.
            mask: One bool for each row; only rows marked True are eligible.
            groups: One value for each row; a query skips the rows of its own group.
            query_groups: Each query's group; in a self-search, `groups` by default.
            workers: The most threads to use. None or -1 is every CPU that the process may use.
            progress: Show a progress bar on a terminal.

        Returns:
            `distances` and `indices`, each of shape (queries, k), or (k,) for one bare row.
        """
        found = self.quick(queries, k, workers) if mask is groups is query_groups is None else None
        if found is None:
            k = check_integer(k, "k")
            job = self.job(
                queries,
                mask=mask,
                groups=groups,
                query_groups=query_groups,
                workers=workers,
                progress=progress,
            )
            if k > job.n_eligible:
                raise ValueError(f"k is {k}, but a query has only {job.n_eligible} eligible rows")
            found = job.nearest(k)
            if job.single:
                found = found[0][0], found[1][0]
        if self._space.sign < 0:
            negate(found[0])
        return tuple.__new__(Neighbors, found)

    def quick(self, queries: Any, k: Any, workers: Any) -> tuple[Array, Array] | None:
        """For fastknn's own front ends: keys and rows, if the job is small and needs no `Job`."""
        engine, is_lazy = self._engine, self._n_planned < math.inf
        if is_lazy and (
            self._n_expected > 4 * self._n_planned
            or not (engine.finders or self._algorithm == "auto")
        ):
            return None
        found: tuple[Array, Array] | None = engine.quick(queries, k, workers, self._space.largest)
        if is_lazy and found:
            self._n_expected += found[1].size // k
        return found

    def query_radius(
        self,
        queries: Any,
        radius: Any,
        *,
        k: int | None = None,
        mask: Any = None,
        groups: Any = None,
        query_groups: Any = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> RadiusNeighbors:
        """Every row within `radius` of each query, inclusive, or at most the nearest k of them.

        `radius` is one number, or one for each query. For a similarity it is the least value.
        The other arguments are those of `query`.
        """
        k = None if k is None else check_integer(k, "k")
        job = self.job(
            queries,
            mask=mask,
            groups=groups,
            query_groups=query_groups,
            workers=workers,
            progress=progress,
        )
        radii = inputs.check_radius(radius, job.n_queries)
        if self._space.definition and job.sign > 0 and (radii < 0).any():
            raise ValueError(f"radius must not be negative, but is {radii.min()}")
        found = job.within(job.sign * radii, k=k)
        if job.sign < 0:
            negate(found.distances)
        return found

    def job(
        self,
        queries: Any,
        *,
        mask: Any = None,
        groups: Any = None,
        query_groups: Any = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> Job:
        """Check a batch of queries once, for fastknn's own front ends to search as they need."""
        return Job(self, queries, (mask, groups, query_groups), workers, progress)

    def add(self, rows: Any) -> None:
        """Append rows, which take the next row numbers. If it fails, nothing changes."""
        space = self._space
        table = space.rows(rows, None, "rows")[1]
        new = table.array
        if not len(new):
            return
        self.expect(math.inf, plan.TYPICAL_K, None)
        with self._changing:
            storage, start, stop = self._storage, len(self), len(self) + len(new)
            inputs.check_row_count(stop, "the index")
            dtype = dtype_for(storage.dtype, new)
            if stop > len(storage) or dtype != storage.dtype:
                storage = with_room(storage[:start], stop + stop // 2, dtype)
            storage[start:stop] = new
            # Finders at least halve in size along the list, so each row is rebuilt O(log n) times.
            finders = list(self._engine.finders)
            while finders and finders[-1].n_rows < max(2 * (stop - start), 64):
                start -= finders.pop().n_rows
            data = space.kernel.Rows(storage[:stop])
            numbers = np.arange(start, stop, dtype=np.int32)
            site = Site(space, data, numbers, None)
            load = plan.Load(_many_queries(len(numbers)), plan.TYPICAL_K)
            finders.append(plan.build(site, self._algorithm, load))
            engine = space.kernel.Engine(space.metric, data, finders)
            space.table, space.data = space.table._replace(array=data.array), data
            # Widened first, so that `data` never casts the new rows to the old dtype.
            self._dtype, self._converted = dtype_for(self._dtype, new, table.dtype), None
            self._storage, self._engine, self._large_k_engine = storage, engine, None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows and settings to one file, which `fastknn.load` opens on any machine."""
        from . import store

        store.write(path, self.stored, self._saved_settings())

    def __getstate__(self) -> dict[str, Any]:
        return {"format": PICKLE_FORMAT, "data": self.stored, **self._saved_settings()}

    def _saved_settings(self) -> dict[str, Any]:
        return self.settings | {"dtype": self._dtype.name if self._space.numbers else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > PICKLE_FORMAT:
            raise ValueError("this Index was pickled by a newer fastknn; upgrade to open it")
        self._restore(state["data"], state)

    def _restore(self, data: Array, settings: dict[str, Any]) -> None:
        metric, columns = settings["metric"], settings["columns"]
        if metric == "haversine" and coordinate_positions(columns or ()) == (1, 0):
            data, columns = data[:, ::-1], columns[::-1]  # version 0.1 saved them as they came
        space = Space(data, metric, settings["similarity"], settings["params"], is_saved=True)
        dtype = np.dtype(settings.get("dtype") or space.table.array.dtype)
        space.table = Table(space.table.array, columns, dtype=dtype)
        self._hold(space, settings["algorithm"])
        self.expect(math.inf, plan.TYPICAL_K, None)


def load(path: str | os.PathLike[str], *, mmap: bool = False) -> Index:
    """Open a file written by `Index.save`.

    `mmap=True` maps the rows in place of reading them, so that processes share one copy. The file
    must then not be written over, except by `save`.
    """
    from . import store

    index = Index.__new__(Index)
    index._restore(*store.read(path, mmap))
    return index


def lazy_index(
    data: Any,
    metric: MetricLike = None,
    *,
    algorithm: str = "auto",
    copy: bool = False,
    similarity: bool = False,
    workers: int | None = None,
    names: tuple[str, str] = ("data", "queries"),
    **metric_params: Any,
) -> Index:
    """An index that builds only what its queries so far repay. `names` are used in errors."""
    workers = inputs.check_workers(workers)
    index = Index.__new__(Index)
    index._hold(Space(data, metric, similarity, metric_params, copy, names, workers), algorithm)
    return index


def one_job_index(
    data: Any,
    metric: MetricLike,
    names: tuple[str, str],
    workers: int | None,
    /,
    algorithm: str = "auto",
    similarity: bool = False,
    **metric_params: Any,
) -> Index:
    """Like `lazy_index`, but a bad cell may go unnoticed until the job reads it.

    Its own arguments are positional, so that a user's keywords can never be taken for them.
    """
    workers = inputs.check_workers(workers)
    index = Index.__new__(Index)
    space = Space(data, metric, similarity, metric_params, False, names, workers, defers_check=True)
    index._hold(space, algorithm)
    return index


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _many_queries(n_rows: int) -> int:
    """So many that building hardly counts beside them: what an Index is planned for."""
    return max(4 * n_rows, 4096)
