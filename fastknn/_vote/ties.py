"""Count the votes of *crowded* queries, which have more ties than one search holds.

They get a radius search, in bounded memory. Crowds come from discrete data, where queries repeat
too, so equal queries share one *poll*: a single search and count, from which each takes out its own
row or group.
"""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from .._data.factorize import number
from .._kernel import tally as kernel
from .._search.query_batch import Options, QueryBatch
from .labels import Classes
from .rule import Tally, Voters, count

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._data.table import Floats, Ints
    from .driver import Weigh

MAX_VOTERS = 2**19  # of one radius search
MAX_ENTRIES = 2**17  # of one tally of crowded queries


def voters_within(
    job: QueryBatch, queries: Ints, radius: Floats, ordered: bool
) -> Iterator[tuple[int, Voters | None]]:
    """Yield the voters of runs of `queries`, each with its first line.

    A query that has more than MAX_VOTERS comes alone, with None.
    """
    start, step = 0, 4096
    while start < len(queries):
        run = slice(start, start + step)
        length = len(queries[run])
        try:
            found = job.within(
                radius[run], query_ids=queries[run], max_total=MAX_VOTERS, ordered=ordered
            )
        except MemoryError:
            step = max(1, length // 16)
            if length == 1:
                yield start, None
                start += 1
            continue
        yield start, Voters(found.distances, found.indices, found.offsets)
        start += length
        step = max(1, length * MAX_VOTERS // (3 * max(len(found.indices), length) // 2))


def all_voters(job: QueryBatch, queries: Ints, radius: Floats, ordered: bool = True) -> Voters:
    """Return the voters of some queries, however many they are."""
    found = job.within(radius, query_ids=queries, ordered=ordered)
    return Voters(found.distances, found.indices, found.offsets)


def voter_runs(
    job: QueryBatch, queries: Ints, radius: Floats, ordered: bool = True
) -> Iterator[tuple[Ints, Voters]]:
    """Yield positions in `queries` and their voters. Only a single query exceeds MAX_VOTERS."""
    for start, voters in voters_within(job, queries, radius, ordered):
        voters = voters or all_voters(job, queries[start : start + 1], radius[start : start + 1])
        yield np.arange(start, start + len(voters.offsets) - 1), voters


def crowd_tallies(
    job: QueryBatch,
    queries: Ints,
    floor: Floats,
    radius: Floats,
    classes: Classes,
    weigh: Weigh | None = None,
) -> Iterator[tuple[Ints, Tally]]:
    """Count every row within `radius` of the queries. Yield positions in `queries`, and tallies."""
    # A shared poll counts the skipped rows and withdraws them. But a weight may depend on all of a
    # query's voters, and a foreign metric may give NaN for a pair that is skipped.
    if not _skips_rows(job) or (weigh is None and job.dataset.definition.is_compiled):
        yield from SharedPolls(job, queries, floor, radius, classes, weigh)
        return
    for lines, voters in voter_runs(job, queries, radius):
        weights = weigh(voters) if weigh else None
        yield lines, count(voters, classes.codes.take(voters.rows), floor[lines], weights)


class SharedPolls:
    """Crowded queries, sorted into polls of those with equal values, floors and radii."""

    def __init__(
        self,
        job: QueryBatch,
        queries: Ints,
        floor: Floats,
        radius: Floats,
        classes: Classes,
        weigh: Weigh | None,
    ) -> None:
        self.job, self.queries, self.codes, self.weigh = job, queries, classes.codes, weigh
        polls = number(np.column_stack((_number_queries(job, queries), floor, radius)))
        self.lines = np.argsort(polls, kind="stable")
        self.polls = polls[self.lines].astype(np.int64)
        self.starts = np.searchsorted(self.polls, np.arange(self.polls[-1] + 2))
        leaders = self.lines[self.starts[:-1]]
        self.values = job.queries[queries[leaders]]
        self.floor, self.radius = floor[leaders], radius[leaders]

    def __iter__(self) -> Iterator[tuple[Ints, Tally]]:
        ungrouped = QueryBatch(
            self.job.dataset, self.values, Options(self.job.selector.mask, workers=self.job.workers)
        )
        # Weights need the order. It also spares `trim` a sort for each member of a large poll.
        ordered = self.weigh is not None or len(self.queries) > 8 * len(self.values)
        polls = np.arange(len(self.values))
        for first, voters in voters_within(ungrouped, polls, self.radius, ordered):
            if voters is None and self.weigh is None:
                yield from self._count_in_parts(first)
                continue
            voters = voters or all_voters(ungrouped, np.array([first]), self.radius[[first]])
            shared = self._count(first, voters)
            for members in self._split(first, np.diff(shared.offsets)):
                yield self.lines[members], self._deal(first, voters, shared, members)

    def _count(self, first: int, voters: Voters) -> Tally:
        weights = self.weigh(voters) if self.weigh else None
        return count(voters, self.codes.take(voters.rows), self.floor[first:], weights)

    def _split(self, first: int, sizes: Ints) -> list[slice]:
        """Cut the members of some polls, whose tallies have these sizes, into runs that fit."""
        start, stop = self.starts[first], self.starts[first + len(sizes)]
        step = max(1, MAX_ENTRIES // int(sizes.max(initial=1)))
        return [slice(at, min(at + step, stop)) for at in range(start, stop, step)]

    def _deal(self, first: int, voters: Voters, shared: Tally, members: slice) -> Tally:
        """Give each member its poll's tally, less the votes of the rows that it must skip."""
        polls, queries = self.polls[members] - first, self.queries[self.lines[members]]
        tally = shared.take(polls)
        if not _skips_rows(self.job):
            return tally
        offsets = voters.offsets[polls[0] : polls[-1] + 2]
        keys, rows = voters.keys[offsets[0] : offsets[-1]], voters.rows[offsets[0] : offsets[-1]]
        if self.job.selector.groups is None or self.job.selector.query_groups is None:
            groups = number(np.concatenate((queries, rows)))
        else:
            groups = number(
                np.concatenate(
                    (self.job.selector.query_groups[queries], self.job.selector.groups[rows])
                )
            )
        kernel.withdraw(
            *tally,
            polls - polls[0],
            groups[: len(queries)],
            keys,
            rows,
            offsets - offsets[0],
            self.codes.take(rows).astype(np.int32, copy=False),
            self.floor[first + polls[0] :],
            groups[len(queries) :],
        )
        return tally

    def _count_in_parts(self, poll: int) -> Iterator[tuple[Ints, Tally]]:
        """Count a poll that is too large to hold, MAX_VOTERS reference rows at a time."""
        job, line = self.job, slice(poll, poll + 1)

        def count_part(start: int, members: slice) -> Tally:
            part = slice(start, start + MAX_VOTERS)
            mask = np.zeros(job.n_rows, bool)
            mask[part] = True if job.selector.mask is None else job.selector.mask[part]
            masked = QueryBatch(job.dataset, self.values[line], Options(mask, workers=job.workers))
            voters = all_voters(masked, np.zeros(1, np.int64), self.radius[line], ordered=False)
            return self._deal(poll, voters, self._count(poll, voters), members)

        for members in self._split(poll, np.array([self.codes.max() + 1])):
            parts = (count_part(start, members) for start in range(0, job.n_rows, MAX_VOTERS))
            yield self.lines[members], reduce(Tally.merge, parts)


def _skips_rows(job: QueryBatch) -> bool:
    return job.selector.skips_own_row or job.selector.groups is not None


def _number_queries(job: QueryBatch, queries: Ints) -> Ints:
    """Give one number to the queries that are sure to have the same neighbours."""
    if job.queries.dtype == object and callable(job.dataset.settings.metric):
        return queries  # arbitrary objects may be unhashable, or equal and yet unlike
    return number(job.queries[queries]).astype(np.int64)
