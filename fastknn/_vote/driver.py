"""The one vote, which serves `knn`, the estimators and batch jobs."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from .._data.table import Floats, Ints
from .._kernel.tally import Outcome
from .._search.query_batch import QueryBatch
from .._util.threads import default_workers, run_blocks
from .rule import CodesOf, Overflow, Rule, Tally, Weigh, count
from .ties import count_ties

CountTies = Callable[[Overflow, CodesOf, Weigh | None], Iterable[tuple[Ints, Tally]]]

BLOCK_SLOTS = 2**16  # A block of this many neighbours is counted without leaving the cache.


class Found(NamedTuple):
    """The result of a search that is already made, for a rule's k or for a larger one.

    It holds each query's sorted keys and row ids, with row id -1 in the unused slots. If the ties
    of some query may overflow those slots, `count_ties` must count them as `ties.count_ties` does.
    """

    keys: Floats
    row_ids: Ints
    workers: int | None = 1
    count_ties: CountTies | None = None
    first_query: int = 0  # If these queries are part of a longer run, this is where they start.
    is_one_block: bool = False  # The vote must weigh all the queries together.

    @classmethod
    def search(cls, batch: QueryBatch, rule: Rule) -> Self:
        keys, row_ids = batch.nearest(rule.k, rule.capacity, rule.tolerance)
        return cls(keys, row_ids, batch.workers, partial(count_ties, batch))

    def stream(self, consume: Callable[[Ints, Floats, Ints], None]) -> None:
        """Hand `consume` the query ids, keys and row ids of each block, from any thread."""
        query_ids = np.arange(len(self.keys), dtype=np.int64)
        if self.is_one_block or self.keys.size <= BLOCK_SLOTS:
            return consume(query_ids, self.keys, self.row_ids)
        step = max(1, BLOCK_SLOTS // self.keys.shape[1])
        run_blocks(
            lambda block: consume(query_ids[block], self.keys[block], self.row_ids[block]),
            [slice(start, start + step) for start in range(0, len(query_ids), step)],
            self.workers or default_workers(),
        )


def vote(
    neighbors: QueryBatch | Found,
    rule: Rule,
    codes_of: CodesOf,
    weigh: Weigh | None = None,
    class_weights: Floats | None = None,
    totals: Floats | None = None,
) -> Outcome:
    """Decide each query's vote, a block of queries at a time, so that memory stays bounded.

    One search finds the voters of nearly every query. The queries whose ties overflow it are set
    aside, and are counted at the end.

    Args:
        neighbors: The queries to search for, or what a search has found for them.
        codes_of: Gives the label codes of some rows. They need only agree within one call, unless
            the caller uses `class_weights`, `totals` or the outcome's codes.
        weigh: Gives each voter's weight, which is otherwise 1.
        class_weights: A factor on the votes for each code.
        totals: A table of zeros, to be filled with each query's weight for each code.
    """
    if isinstance(neighbors, Found):
        n_queries, first_query = len(neighbors.keys), neighbors.first_query
        stream, count_overflow = neighbors.stream, neighbors.count_ties
    else:
        n_queries, first_query, step = neighbors.n_queries, 0, BLOCK_SLOTS // rule.capacity
        stream = partial(neighbors.stream, rule.k, rule.capacity, rule.tolerance, step)
        count_overflow = partial(count_ties, neighbors)
    least = min(rule.least, rule.k + 1)  # Any more means the same, and may not fit a C integer.
    settings = rule.k, rule.seed, least, rule.use_all, rule.random_ties
    outcome = Outcome(n_queries, first_query, class_weights, *settings)
    overflows: list[Overflow] = []

    def elect(query_ids: Ints, tally: Tally) -> None:
        outcome.elect(*tally, query_ids)
        if totals is not None:
            tally.write_weights(totals, query_ids)

    def count_block(query_ids: Ints, keys: Floats, row_ids: Ints) -> None:
        voters, floor, overflow = rule.cut(query_ids, keys, row_ids)
        if overflow:
            overflows.append(overflow)
        elect(query_ids, count(voters, codes_of(voters.row_ids), floor, weigh))

    stream(count_block)
    if overflows:
        assert count_overflow is not None
        overflows.sort(key=lambda each: each.query_ids[0])  # Threads add them in any order.
        overflow = Overflow(*map(np.concatenate, zip(*overflows, strict=True)))
        for query_ids, tally in count_overflow(overflow, codes_of, weigh):
            elect(query_ids, tally)
    if rule.allows_gaps:
        outcome.doubt[outcome.row_ids < 0] = True
    return outcome
