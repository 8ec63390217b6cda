"""Counting the votes of queries whose ties overflow, by searching again by radius."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from .._data.factorize import Codes, factorize
from .._data.table import Floats, Ints, Table
from .._kernel.tally import withdraw
from .._search.query_batch import Options, QueryBatch
from .rule import CodesOf, Overflow, Tally, Voters, Weigh, count

# These bound the memory: the queries that are compared at once, the voters of one search, and the
# entries of one tally.
MAX_QUERIES = 2**17
MAX_VOTERS = 2**19
MAX_ENTRIES = 2**17


def count_ties(
    batch: QueryBatch, overflow: Overflow, codes_of: CodesOf, weigh: Weigh | None = None
) -> Iterator[tuple[Ints, Tally]]:
    """Yield the ids of some overflowing queries at a time, with their finished tally."""
    for start in range(0, len(overflow.query_ids), MAX_QUERIES):
        part = overflow.take(slice(start, start + MAX_QUERIES))
        yield from SharedSearches(batch, part, codes_of, weigh).tallies()


def voters_within(
    batch: QueryBatch, query_ids: Ints, radius: Floats, ordered: bool, most: int | None = None
) -> Voters:
    found = batch.within(radius, query_ids=query_ids, max_total=most, ordered=ordered)
    return Voters(found.distances, found.indices, found.offsets)


def voter_runs(
    batch: QueryBatch, query_ids: Ints, radius: Floats, ordered: bool, most: int | None = None
) -> Iterator[tuple[slice, Voters | None]]:
    """Yield runs of the queries, with their voters. One with too many comes alone, with None."""
    start, step, most = 0, 4096, most or MAX_VOTERS
    while start < len(query_ids):
        length = min(step, len(query_ids) - start)
        run = slice(start, start + length)
        try:
            voters = voters_within(batch, query_ids[run], radius[run], ordered, most)
            # The next run aims to fill two thirds of the room.
            step = max(1, length * most // (3 * max(len(voters.keys), length) // 2))
        except MemoryError:
            voters, step = None, max(1, length // 16)
        if voters or length == 1:
            yield run, voters
            start += length


def _batch_of(batch: QueryBatch, query_ids: Ints, options: Options) -> QueryBatch:
    """Some of a batch's queries. They go as a Table, or codes would be taken for categories."""
    return QueryBatch(batch.dataset, Table(batch.queries[query_ids]), options)


class SharedSearches:
    """Overflowing queries, sorted so that equal ones share one search and one count.

    Large ties come from discrete data, where the queries repeat too. A shared search skips no row.
    Each of its *members* takes a copy of the count, and withdraws the votes of its own row or
    group. That cannot be done if a weight may depend on all of a query's voters, if a foreign
    metric may give NaN for a skipped pair, or under `same_group` or `exclude`. Each query then has
    a search to itself.
    """

    def __init__(
        self, batch: QueryBatch, overflow: Overflow, codes_of: CodesOf, weigh: Weigh | None
    ) -> None:
        self.batch, self.codes_of, self.weigh = batch, codes_of, weigh
        query_ids, floor, radius = overflow
        selector, is_compiled = batch.selector, batch.dataset.definition.is_compiled
        skips = selector.skips_own_row or selector.groups is not None or not selector.is_plain
        self.withdraws = skips and selector.is_plain and weigh is None and is_compiled
        self.can_count_in_parts = self.withdraws or not (skips or weigh)
        # A callable's objects may be unhashable, or may be equal and yet differ in distance.
        is_opaque = batch.queries.dtype == object and callable(batch.dataset.settings.metric)
        is_alone = is_opaque or (skips and not self.withdraws)
        kinds = query_ids if is_alone else factorize(batch.queries[query_ids])
        searches = factorize(np.column_stack((kinds, floor, radius)))
        order = np.argsort(searches, kind="stable")
        # The first two have a value for each member, and the rest have one for each search.
        self.query_ids, self.searches = query_ids[order], searches[order].astype(np.int64)
        self.starts = np.searchsorted(self.searches, np.arange(self.searches[-1] + 2))
        self.leaders, self.floor, self.radius = overflow.take(order[self.starts[:-1]])

    def tallies(self) -> Iterator[tuple[Ints, Tally]]:
        batch, ids = self.batch, self.leaders
        if self.withdraws:
            options = Options(batch.selector.mask, workers=batch.workers)
            batch, ids = _batch_of(batch, ids, options), np.arange(len(ids))
        # Weights need the order. It also spares each member of a large search a sort when it draws.
        ordered = self.weigh is not None or len(self.query_ids) > 8 * len(ids)
        for run, voters in voter_runs(batch, ids, self.radius, ordered):
            if voters is None and self.can_count_in_parts:
                yield from self._count_in_parts(run)
                continue
            voters = voters or voters_within(batch, ids[run], self.radius[run], ordered)
            codes = self.codes_of(voters.row_ids)
            shared = count(voters, codes, self.floor[run], self.weigh)
            for members in self._members(run, np.diff(shared.offsets).max()):
                yield self.query_ids[members], self._copy_for(members, run, voters, codes, shared)

    def _members(self, run: slice, n_entries: int) -> list[slice]:
        """Cut the members of a run of searches into slices whose tallies fit in MAX_ENTRIES."""
        start, stop = self.starts[run.start], self.starts[run.stop]
        step = max(1, MAX_ENTRIES // max(1, n_entries))
        return [slice(at, min(at + step, stop)) for at in range(start, stop, step)]

    def _copy_for(
        self, members: slice, run: slice, voters: Voters, codes: Codes, shared: Tally
    ) -> Tally:
        """Give each member the count of its search, less the votes of the rows that it skips."""
        searches, selector = self.searches[members] - run.start, self.batch.selector
        tally = shared.take(searches)
        if not self.withdraws:
            return tally
        first, offsets = searches[0], voters.offsets[searches[0] : searches[-1] + 2]
        span = slice(offsets[0], offsets[-1])
        own, others = self.query_ids[members], voters.row_ids[span]  # Each row is its own group.
        if selector.groups is not None and selector.query_groups is not None:
            own, others = selector.query_groups[own], selector.groups[others]
        own_groups, groups = np.split(factorize(np.concatenate((own, others))), [len(own)])
        keys, row_ids, floor = voters.keys[span], voters.row_ids[span], self.floor[run][first:]
        searches, offsets, codes = searches - first, offsets - offsets[0], codes[span].astype("i4")
        withdraw(*tally, searches, own_groups, keys, row_ids, offsets, codes, floor, groups)
        return tally

    def _count_in_parts(self, run: slice) -> Iterator[tuple[Ints, Tally]]:
        """Count one search whose voters are too many to hold, MAX_VOTERS rows at a time."""
        batch, kept = self.batch, self.batch.selector.mask
        all_codes = self.codes_of(np.arange(batch.n_rows))

        def count_part(start: int, members: slice) -> Tally:
            part, mask = slice(start, start + MAX_VOTERS), np.zeros(batch.n_rows, bool)
            mask[part] = True if kept is None else kept[part]
            masked = _batch_of(batch, self.leaders[run], Options(mask, workers=batch.workers))
            voters = voters_within(masked, np.arange(1), self.radius[run], ordered=False)
            codes = all_codes[voters.row_ids]
            shared = count(voters, codes, self.floor[run], None)
            return self._copy_for(members, run, voters, codes, shared)

        for members in self._members(run, int(all_codes.max()) + 1):
            parts = (count_part(start, members) for start in range(0, batch.n_rows, MAX_VOTERS))
            yield self.query_ids[members], reduce(Tally.merge, parts)
