"""A search by radius, whose pairs may not fit the memory even for one query.

Each tile writes its pairs to a file, sorted by query, key and row. The output is a merge of a
block's files, of which only a short stretch each is in memory.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._util.atomic import atomic_write
from .._vote.ties import voter_runs, voters_within
from ._checkpoint import Arrays
from ._passes import Pass, ReferenceBlock

_PAIR = np.dtype([("query_id", np.int64), ("key", np.float64), ("row_id", np.int64)])


class Pairs(NamedTuple):
    """Some lines of a search's output, in order."""

    query_ids: np.ndarray
    ranks: np.ndarray
    row_ids: np.ndarray
    keys: np.ndarray


@dataclass(frozen=True)
class RadiusPass(Pass):
    """Finds the `starts` of the reference's blocks, and the `counts` of pairs in their files."""

    title = "radius"
    threshold: float

    def search(self, block: ReferenceBlock, query_block: int) -> Arrays:
        queries, count = self.grid.queries[query_block], 0
        with atomic_write(self._path(query_block, block.rows.start)) as file:
            for pairs in self._runs(block, queries):
                file.write(pairs.data)
                count += len(pairs)
        return {"starts": np.array([block.rows.start]), "counts": np.array([count])}

    def merge(self, earlier: Arrays, later: Arrays) -> Arrays:
        return {name: np.append(earlier[name], later[name]) for name in ("starts", "counts")}

    def pairs(self, query_block: int) -> Iterator[Pairs]:
        """After the pass, yield a block's pairs, some at a time."""
        found = self.result(query_block)
        tiles = zip(found["starts"].tolist(), found["counts"].tolist(), strict=True)
        counts = {self._path(query_block, start): count for start, count in tiles if count}
        last_query, last_rank = -1, 0
        for pairs in _merged(counts, self.grid.most_pairs):
            query_ids = pairs["query_id"]
            firsts = np.flatnonzero(np.diff(query_ids, prepend=-1))
            ranks = np.arange(1, len(pairs) + 1) - firsts.repeat(np.diff(firsts, append=len(pairs)))
            ranks[query_ids == last_query] += last_rank
            last_query, last_rank = query_ids[-1], ranks[-1]
            yield Pairs(query_ids, ranks, pairs["row_id"], pairs["key"])

    def _runs(self, block: ReferenceBlock, queries: range) -> Iterator[np.ndarray]:
        """Yield a tile's pairs, for as many queries at a time as the memory allows."""
        drops_own_rows = block.can_drop_own_rows(queries)
        batch = block.query_batch(queries, skip_own_rows=not drops_own_rows)
        positions, radii = np.arange(len(queries)), np.full(len(queries), self.threshold)
        with block.locating_pairs(queries):
            for run, found in voter_runs(batch, positions, radii, True, self.grid.most_pairs):
                # One query has at most a pair for each row, which is small beside the index.
                found = found or voters_within(batch, positions[run], radii[run], True)
                pairs = np.empty(len(found.keys), _PAIR)
                pairs["query_id"] = (positions[run] + queries.start).repeat(np.diff(found.offsets))
                pairs["key"], pairs["row_id"] = found.keys, found.row_ids + block.rows.start
                yield pairs[pairs["row_id"] != pairs["query_id"]] if drops_own_rows else pairs

    def _path(self, query_block: int, first_row: int) -> Path:
        return self.job.checkpoint.folder / f"pairs-{query_block}-{first_row}"


def _merged(counts: dict[Path, int], most: int) -> Iterator[np.ndarray]:
    """Merge files with these numbers of pairs, holding about `most`. They come in order of rows."""
    for path, count in counts.items():
        if path.stat().st_size != count * _PAIR.itemsize:
            raise OSError(f"{path} is damaged; delete its folder and run the job again")
    step = 1 + most // max(1, len(counts))
    held, n_read = dict.fromkeys(counts, np.empty(0, _PAIR)), dict.fromkeys(counts, 0)
    while held:
        for path, pairs in held.items():
            if 2 * len(pairs) < step and n_read[path] < counts[path]:
                more = np.fromfile(
                    path, _PAIR, step - len(pairs), offset=n_read[path] * _PAIR.itemsize
                )
                held[path], n_read[path] = np.concatenate((pairs, more)), n_read[path] + len(more)
        # No pair that is still on the disk comes before this one.
        unfinished = (
            pairs[-1].item() for path, pairs in held.items() if n_read[path] < counts[path]
        )
        last, ready = min(unfinished, default=(np.inf,)), []
        for path, pairs in list(held.items()):
            stop = bisect_right(pairs, last, key=np.void.item)
            ready.append(pairs[:stop])
            held[path] = pairs[stop:]
            if stop == len(pairs) and n_read[path] == counts[path]:
                del held[path]
        joined = np.concatenate(ready)
        yield joined if len(ready) == 1 else joined[np.lexsort((joined["key"], joined["query_id"]))]
