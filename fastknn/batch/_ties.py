"""The votes of queries whose ties overflow: they have more voters than `NearestPass` holds."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce

import numpy as np

from .._vote.rule import Overflow, Tally
from .._vote.ties import count_ties
from ._checkpoint import Arrays
from ._passes import Pass, ReferenceBlock

_RECOUNTING = threading.Lock()  # blocks are answered side by side, but only one index fits


class _TooManyEntries(Exception):
    """The tallies of these queries would not fit the memory."""


class TiePass(Pass):
    """Finds a tally for a block's overflowing queries.

    If the tally outgrows the memory, the pass finds nothing, and `tallies` counts in smaller runs.
    """

    title = "ties"

    def has_overflow(self, query_block: int) -> bool:
        return self.job.checkpoint.has(f"overflow-{query_block}")

    def save_overflow(self, query_block: int, overflow: Overflow) -> None:
        self.job.checkpoint.save(f"overflow-{query_block}", overflow._asdict())

    def _load(self, query_block: int) -> Overflow:
        return Overflow(**self.job.checkpoint.load(f"overflow-{query_block}"))

    def search(self, block: ReferenceBlock, query_block: int) -> Arrays:
        try:
            return self._count(block, query_block, self._load(query_block))._asdict()
        except _TooManyEntries:
            return {}

    def merge(self, earlier: Arrays, later: Arrays) -> Arrays:
        if "entries" in earlier and "entries" in later:
            with suppress(_TooManyEntries):
                return self._add(_tally(earlier), _tally(later))._asdict()
        return {}

    def tallies(self, query_block: int) -> Iterator[tuple[np.ndarray, Tally]]:
        """After the pass, yield the ids of some overflowing queries at a time, and their tally."""
        overflow = self._load(query_block)
        if "entries" in (found := self.result(query_block)):
            yield overflow.query_ids, _tally(found)
            return
        start, step = 0, len(overflow.query_ids) // 4 + 1
        while start < len(overflow.query_ids):
            run = overflow.take(slice(start, start + step))
            try:
                tally = self._recount(query_block, run)
            except _TooManyEntries:
                step = max(1, step // 4)
                continue
            yield run.query_ids, tally
            start += step

    def _recount(self, query_block: int, overflow: Overflow) -> Tally:
        """Take some overflowing queries through the whole reference, saving nothing on the way."""

        def count_in(rows: range) -> Tally:
            block = ReferenceBlock(self.job, rows, self.k, len(overflow.query_ids))
            return self._count(block, query_block, overflow)

        with _RECOUNTING:
            return reduce(self._add, map(count_in, self.grid.reference))

    def _count(self, block: ReferenceBlock, query_block: int, overflow: Overflow) -> Tally:
        batch = block.query_batch(self.grid.queries[query_block])
        runs, n_entries = [], 0
        for run in count_ties(batch, overflow, block.label_codes.take):
            runs.append(run)
            n_entries += len(run[1].entries)
            self._check_room(n_entries, len(overflow.query_ids))
        query_ids, tallies = zip(*runs, strict=True)
        ends = np.concatenate([[0], *(np.diff(tally.offsets) for tally in tallies)]).cumsum()
        joined = Tally(np.concatenate([tally.entries for tally in tallies]), ends)
        entries, offsets = joined.take(np.concatenate(query_ids).argsort())
        kept = np.flatnonzero(entries["votes"])  # a query's own row leaves an empty entry
        entries = entries[kept]
        entries["row_id"] += block.rows.start
        return Tally(entries, kept.searchsorted(offsets))

    def _add(self, first: Tally, second: Tally) -> Tally:
        # Every block factorizes its labels in its own way, so factorize them afresh, together.
        rows = np.concatenate((first.entries["row_id"], second.entries["row_id"]))
        codes = self.job.reference.label_codes(rows)
        first.entries["code"], second.entries["code"] = np.split(codes, [len(first.entries)])
        total = first.merge(second)
        self._check_room(len(total.entries), len(total.offsets) - 1)
        return total

    def _check_room(self, n_entries: int, n_queries: int) -> None:
        if n_entries > self.grid.most_entries and n_queries > 1:
            raise _TooManyEntries


def _tally(arrays: Arrays) -> Tally:
    return Tally(arrays["entries"], arrays["offsets"])
