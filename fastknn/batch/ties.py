"""The votes of crowded queries: those with more tied voters than `NearestSweep` holds."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fastknn._vote.labels import Classes
from fastknn._vote.rule import Cut, Tally
from fastknn._vote.ties import crowd_tallies

from .sweep import Sweep
from .work import ReferenceBlock
from .workspace import Arrays

_RECOUNTING = threading.Lock()  # blocks are answered side by side, but only one index fits


class _TooManyEntries(Exception):
    """The tallies of these queries would not fit the memory."""


@dataclass(frozen=True)
class TieSweep(Sweep):
    """Finds a tally for a block's crowd. If that outgrows the memory, the finding has none."""

    title = "ties"

    def has_crowd(self, query_block: int) -> bool:
        return self.work.workspace.has(_crowd(query_block))

    def save_crowd(self, query_block: int, cut: Cut) -> None:
        lines = np.flatnonzero(cut.crowded)
        crowd = {"lines": lines, "floor": cut.floor[lines], "radius": cut.radius[lines]}
        self.work.workspace.save(_crowd(query_block), crowd)

    def search(self, block: ReferenceBlock, query_block: int) -> Arrays:
        crowd = self.work.workspace.load(_crowd(query_block))
        try:
            return self._count(block, query_block, crowd)._asdict()
        except _TooManyEntries:
            return {}

    def merge(self, earlier: Arrays, later: Arrays) -> Arrays:
        if "entries" not in earlier or "entries" not in later:
            return {}
        try:
            return self._add(_tally(earlier), _tally(later))._asdict()
        except _TooManyEntries:
            return {}

    def tallies(self, query_block: int) -> Iterator[tuple[np.ndarray, Tally]]:
        """After the sweep, yield the crowd's lines in runs, each with its finished tally."""
        crowd = self.work.workspace.load(_crowd(query_block))
        if "entries" in (found := self.result(query_block)):
            yield crowd["lines"], _tally(found)
            return
        start, step = 0, len(crowd["lines"]) // 4 + 1
        while start < len(crowd["lines"]):
            run = {name: values[start : start + step] for name, values in crowd.items()}
            try:
                tally = self._recount(query_block, run)
            except _TooManyEntries:
                step = max(1, step // 4)
                continue
            yield run["lines"], tally
            start += step

    def _recount(self, query_block: int, crowd: Arrays) -> Tally:
        """Take part of a crowd through the whole reference, saving nothing on the way."""

        def count_in(rows: range) -> Tally:
            block = ReferenceBlock(self.work, rows, self.k, len(crowd["lines"]))
            return self._count(block, query_block, crowd)

        with _RECOUNTING:
            return reduce(self._add, map(count_in, self.work.grid.reference))

    def _count(self, block: ReferenceBlock, query_block: int, crowd: Arrays) -> Tally:
        job = block.job(self.work.grid.queries[query_block], skip_own_rows=True)
        classes = Classes(block.label_codes)
        runs, n_entries = [], 0
        for run in crowd_tallies(job, crowd["lines"], crowd["floor"], crowd["radius"], classes):
            runs.append(run)
            n_entries += len(run[1].entries)
            self._check_room(n_entries, len(crowd["lines"]))
        lines, tallies = zip(*runs, strict=True)
        ends = np.concatenate([[0], *(np.diff(tally.offsets) for tally in tallies)]).cumsum()
        joined = Tally(np.concatenate([tally.entries for tally in tallies]), ends)
        entries, offsets = joined.take(np.concatenate(lines).argsort())
        kept = np.flatnonzero(entries["votes"])  # a query's own row leaves an empty entry
        entries = entries[kept]
        entries["row"] += block.rows.start
        return Tally(entries, kept.searchsorted(offsets))

    def _add(self, first: Tally, second: Tally) -> Tally:
        # Every block numbers its labels in its own way, so number them afresh, together.
        rows = np.concatenate((first.entries["row"], second.entries["row"]))
        codes = self.work.reference.label_codes(rows)
        first.entries["code"], second.entries["code"] = np.split(codes, [len(first.entries)])
        total = first.merge(second)
        self._check_room(len(total.entries), len(total.offsets) - 1)
        return total

    def _check_room(self, n_entries: int, n_queries: int) -> None:
        if n_entries > self.work.grid.most_entries and n_queries > 1:
            raise _TooManyEntries


def _crowd(query_block: int) -> str:
    return f"crowd-{query_block}"


def _tally(arrays: Arrays) -> Tally:
    return Tally(arrays["entries"], arrays["offsets"])
