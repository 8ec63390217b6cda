"""Cut a job into tiles: a block of queries against a block of the reference.

The cut depends on the inputs, the metric, k and the memory, but not on who does the work, so
shards, clusters and reruns all agree on it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from .._data.table import KERNEL_DTYPES
from ._rows import Rows

# Shares of the memory. The rest is for the search for tied voters and the allocator's slack.
_REFERENCE_SHARE, _QUERY_SHARE = 0.6, 0.25
_BLOCKS_FORMATTED_AT_ONCE = (
    3  # Blocks of queries use the reference's share too, as it is free then.
)
_MEMORY_PER_THREAD = 20_000_000  # Arrow's allocator was measured to keep half of this for each.
_INDEX_BYTES_PER_CELL, _INDEX_BYTES_PER_ROW = 16, 128  # at the peak of a build
_BYTES_PER_SPARSE_CELL = 80  # with its copies on the way to the index
_BYTES_PER_NEIGHBOR = 300  # while it is merged, and then while it is formatted
_BYTES_PER_ENTRY, _FEWEST_ENTRIES = 300, 1 << 16  # of a tally, with the copies that a merge makes

# A kill loses a tile and the index under it. So tiles are cut to a fraction of a second each,
# until there are _ENOUGH_TILES. A long job gets up to _MOST_CHAINS, which a cluster runs at once.
_ENOUGH_TILES, _MOST_CHAINS = 32, 256
_CELLS_PER_TILE, _CELLS_PER_QUANTIZED_TILE, _CELLS_PER_CHAIN = 5e7, 1e10, 1e12
_QUANTIZED = ("euclidean", "sqeuclidean", "cosine", "correlation", "inner_product")
_ROWS_PER_NEIGHBOR = 256  # A tree is taken to visit this many, times 4 for each column.
_QUICK_BUILD_CELLS, _QUICK_BUILD_ROWS = 1 << 26, 1 << 22
_FEWEST_QUERIES, _FEWEST_NEIGHBORS = 1 << 8, 1 << 15  # in a block; fewer would starve the kernel
_MOST_QUERIES = 1 << 17
_FEWEST_PAIRS, _MOST_PAIRS = 1 << 8, 1 << 19
_SPARE_DISK = 1 << 25


@dataclass(frozen=True)
class Split:
    """`total` things in `parts` runs of nearly equal length."""

    total: int
    parts: int

    def __getitem__(self, part: int) -> range:
        return range(part * self.total // self.parts, (part + 1) * self.total // self.parts)

    def __iter__(self) -> Iterator[range]:
        return map(self.__getitem__, range(self.parts))


@dataclass(frozen=True)
class Grid:
    """A chain is one block of queries against one span of consecutive reference blocks.

    Its tiles run in order and update one saved result, so the disk needed does not grow with the
    reference. Chains are independent. There are several spans only when queries are few.
    """

    queries: Split  # rows into blocks
    reference: Split  # rows into blocks
    spans: Split  # reference blocks into spans
    most_entries: int  # of the tally for one block of queries
    most_pairs: int  # that a search by radius holds at once


def plan_grid(
    reference: Rows, queries: Rows, metric: str, capacity: int | None, memory: int
) -> Grid:
    """Cut the job finely enough to fit the memory, and to lose little to a kill.

    `capacity` is the number of neighbours held for each query, or None if that has no bound.
    """
    is_unbounded, capacity = capacity is None, capacity or 1
    n, m, width = reference.count, queries.count, reference.width
    neighbor_size = _BYTES_PER_NEIGHBOR + 4 * (reference.tag_size + queries.tag_size)
    query_size = _row_size(queries) + capacity * neighbor_size
    blocks = split_reference(reference, memory).parts

    # The work, counted in cells compared, decides how many chains are wanted.
    in_trees = blocks * capacity * _ROWS_PER_NEIGHBOR * 4 ** min(width, 32)
    cells = (min(n, in_trees) if metric == "euclidean" else n) * m * width
    per_tile = _CELLS_PER_QUANTIZED_TILE if metric in _QUANTIZED else _CELLS_PER_TILE
    chains = max(min(cells / per_tile, _ENOUGH_TILES), min(cells / _CELLS_PER_CHAIN, _MOST_CHAINS))
    if is_unbounded:  # The output may then be most of the work, however quick the search.
        chains = max(chains, min(m // _FEWEST_QUERIES, _ENOUGH_TILES))
    chains = max(1, int(chains))

    # Cut the queries first. If they give too few chains, cut the reference too.
    most = min(_rows_in(memory, _QUERY_SHARE, query_size), _MOST_QUERIES)
    # If one index can serve the whole job, small blocks of queries are cheaper than more indexes.
    fewest = max(_FEWEST_QUERIES, 0 if blocks == 1 else _FEWEST_NEIGHBORS // max(capacity, 16))
    query_blocks = max(_ceil(m, most), min(chains, m // fewest))
    cuts = min(n, _ceil(chains, max(1, query_blocks)))
    blocks = max(blocks, cuts)
    # Each span saves a result for every query, so the disk limits their number.
    disk = max(n * width * reference.dtype.itemsize, _SPARE_DISK)
    spans = max(1, min(cuts, disk // max(1, 16 * m * capacity)))

    entry_size = _BYTES_PER_ENTRY + 4 * reference.tag_size
    entries = max(int(_QUERY_SHARE * memory // entry_size), _FEWEST_ENTRIES)
    pairs = int(_QUERY_SHARE * memory // (_BLOCKS_FORMATTED_AT_ONCE * neighbor_size))
    pairs = min(max(pairs, _FEWEST_PAIRS), _MOST_PAIRS)
    return Grid(Split(m, query_blocks), Split(n, blocks), Split(blocks, spans), entries, pairs)


def split_reference(reference: Rows, memory: int) -> Split:
    """Return the fewest blocks that fit the memory and are cheap to index again after a kill."""
    n = reference.count
    quick = min(_QUICK_BUILD_CELLS // reference.width, _QUICK_BUILD_ROWS)
    fitting = _rows_in(memory, _REFERENCE_SHARE, _row_size(reference))
    return Split(n, _ceil(n, min(fitting, max(quick, _ceil(n, _ENOUGH_TILES)))))


def formatting_threads(memory: int) -> int:
    return max(1, min(_BLOCKS_FORMATTED_AT_ONCE, memory // _MEMORY_PER_THREAD))


def piece_size(memory: int) -> int:
    """Return how many bytes of an input to convert at once. Parsers hold many times as much."""
    return max(1 << 10, min(memory // 64, 1 << 24))


def _rows_in(memory: int, share: float, row_size: int) -> int:
    if (rows := int(share * memory // row_size)) < 1:
        raise ValueError(f"memory is {memory} bytes, but one row needs {row_size / share:.0f}")
    return rows


def _row_size(rows: Rows) -> int:
    if rows.is_sparse:
        return rows.width * _BYTES_PER_SPARSE_CELL + _INDEX_BYTES_PER_ROW
    converted = 0 if rows.dtype in (*KERNEL_DTYPES, object) else 8
    cell_size = rows.dtype.itemsize + converted + _INDEX_BYTES_PER_CELL
    return rows.width * cell_size + _INDEX_BYTES_PER_ROW


def _ceil(total: int, size: int) -> int:
    return -(-total // size)
