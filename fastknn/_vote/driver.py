"""Search for each query's voters and count them, in bounded memory.

One search settles nearly every query. One with more ties than that search holds goes to `crowds`,
or in a small job gets a search with room for every row.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from .._util.threads import default_workers, run_blocks
from .labels import Classes
from .rule import Outcome, Rule, Tally, Voters, count
from .ties import crowd_tallies

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from .._data.factorize import Codes
    from .._data.table import Floats, Ints
    from .._search.query_batch import QueryBatch
    from .rule import Cut

    Crowd: TypeAlias = tuple[Ints, Floats, Floats]  # queries, with their floors and radii
    Found: TypeAlias = tuple[Floats, Ints]  # a search's keys and rows
    Record: TypeAlias = Callable[[Ints, Tally], None]
    Weigh: TypeAlias = Callable[[Voters], Floats]

COUNT_SLOTS = 2**16  # of one count, whose arrays then stay in the cache
MAX_CROWD = 2**17  # queries that are sorted into polls at once


def elect(job: QueryBatch, rule: Rule, classes: Classes) -> Outcome:
    """Decide every query's unweighted vote."""
    if job.n_queries * rule.capacity <= COUNT_SLOTS // 16:  # too few to share among threads
        found = job.nearest(rule.k, capacity=rule.capacity, tolerance=rule.tolerance)
        return elect_found(found, lambda: job, rule, classes)
    outcome = Outcome.blank(job.n_queries)
    crowds: list[Crowd] = []

    def settle(queries: Ints, keys: Floats, rows: Ints) -> None:
        part, n_crowded = rule.decide(keys, rows, classes.for_table(rows), queries)
        outcome.put(queries, part)
        if n_crowded:
            crowds.append(_crowd(queries, keys, rows, part, rule))

    job.stream(rule.k, rule.capacity, rule.tolerance, COUNT_SLOTS // rule.capacity, settle)
    for queries, tally in _count_crowds(job, crowds, classes, None):
        outcome.put(queries, rule.elect(tally, queries))
    return outcome


def elect_found(
    found: Found, get_job: Callable[[], QueryBatch], rule: Rule, classes: Classes
) -> Outcome:
    """Finish `elect` from one small search. Only crowded queries need the job."""
    outcome, n_crowded = rule.decide(*found, classes.for_table(found[1]))
    if not n_crowded:
        return outcome
    job = get_job()
    room = job.n_rows + rule.capacity
    if n_crowded * room <= COUNT_SLOTS:  # a search with room for every row leaves no crowd
        queries = np.flatnonzero(outcome.rows < 0)
        found = job.nearest(rule.k, capacity=room, tolerance=rule.tolerance, query_ids=queries)
        outcome.put(queries, rule.decide(*found, classes.codes, queries)[0])
        return outcome
    crowd = _crowd(np.arange(job.n_queries), *found, outcome, rule)
    for queries, tally in _count_crowds(job, [crowd], classes, None):
        outcome.put(queries, rule.elect(tally, queries))
    return outcome


def elect_table(
    found: Found, weights: Floats | None, workers: int | None, rule: Rule, codes: Codes
) -> Outcome:
    """Like `elect`, when each query's voters are exactly its line of the keys and rows found."""
    keys, rows = found
    if rows.size <= COUNT_SLOTS:
        return rule.decide_table(keys, rows, codes, weights, None)
    outcome = Outcome.blank(len(rows))

    def settle(block: slice, queries: Ints) -> None:
        part = None if weights is None else weights.reshape(rows.shape)[block]
        outcome.put(block, rule.decide_table(keys[block], rows[block], codes, part, queries))

    _in_blocks(settle, rows, workers)
    return outcome


def poll(
    job: QueryBatch,
    rule: Rule,
    classes: Classes,
    record: Record,
    weigh: Weigh | None = None,
    found: Found | None = None,
) -> None:
    """Call `record(queries, tally)`, from any thread, until each query has been recorded once.

    `found` spares the search: its keys and rows, for this rule or for a larger k.
    """
    crowds: list[Crowd] = []

    def settle(queries: Ints, keys: Floats, rows: Ints) -> None:
        cut = rule.cut(keys, rows)
        tally = count_cut(cut, classes, weigh)
        if cut.crowded.any():
            crowds.append((queries[cut.crowded], cut.floor[cut.crowded], cut.radius[cut.crowded]))
            tally = Tally(tally.entries, tally.offsets[np.append(~cut.crowded, True)])
            queries = queries[~cut.crowded]
        record(queries, tally)

    if found is None:
        job.stream(rule.k, rule.capacity, rule.tolerance, COUNT_SLOTS // rule.capacity, settle)
    else:
        keys, rows = found
        _in_blocks(lambda at, queries: settle(queries, keys[at], rows[at]), rows, job.workers)
    for queries, tally in _count_crowds(job, crowds, classes, weigh):
        record(queries, tally)


def poll_table(
    rows: Ints, weights: Floats | None, workers: int | None, classes: Classes, record: Record
) -> None:
    """Like `poll`, when each query's voters are exactly its line of `rows`."""

    def settle(block: slice, queries: Ints) -> None:
        voters = Voters.from_table(np.empty(0), rows[block])  # no keys, as nothing counts as tied
        part = None if weights is None else weights.reshape(rows.shape)[block].ravel()
        record(queries, count(voters, classes.encode(voters.rows), None, part))

    _in_blocks(settle, rows, workers)


def _in_blocks(settle: Callable[[slice, Ints], None], table: Ints, workers: int | None) -> None:
    """Call `settle` on blocks of the table's lines, given as a slice and as numbers."""
    step = max(1, COUNT_SLOTS // table.shape[1])

    def settle_from(start: int) -> None:
        stop = min(start + step, len(table))
        settle(slice(start, stop), np.arange(start, stop, dtype=np.int64))

    starts = range(0, len(table), step)
    run_blocks(settle_from, starts, 1 if len(starts) == 1 else workers or default_workers())


def _crowd(queries: Ints, keys: Floats, rows: Ints, outcome: Outcome, rule: Rule) -> Crowd:
    undecided = outcome.rows < 0
    cut = rule.cut(keys[undecided], rows[undecided])
    return queries[undecided], cut.floor, cut.radius


def _count_crowds(
    job: QueryBatch, crowds: list[Crowd], classes: Classes, weigh: Weigh | None
) -> Iterator[tuple[Ints, Tally]]:
    """Yield runs of the crowded queries' numbers, with their tallies."""
    if not crowds:
        return
    crowds = sorted(crowds, key=lambda crowd: crowd[0][0])  # threads add them in any order
    queries, floor, radius = map(np.concatenate, zip(*crowds, strict=True))
    for start in range(0, len(queries), MAX_CROWD):
        run = slice(start, start + MAX_CROWD)
        for lines, tally in crowd_tallies(
            job, queries[run], floor[run], radius[run], classes, weigh
        ):
            yield queries[run][lines], tally


def count_cut(cut: Cut, classes: Classes, weigh: Weigh | None) -> Tally:
    """Count the lines that are not crowded."""
    weights = weigh(cut.voters) if weigh else None
    return count(cut.voters, classes.encode(cut.voters.rows), cut.floor, weights)
