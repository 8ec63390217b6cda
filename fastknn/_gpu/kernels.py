"""The Triton kernels of the GPU's filter. One stage of a search is

    screen      multiplies 8-bit codes on the tensor cores, and notes the rows that pass as bits
    expand      turns those bits into each query's list of rows
    estimate    computes the key of each newly listed row in float32

They know nothing of bounds, masks or k: all that is in the terms that they are given. Each program
writes only to memory of its own, so nothing can race that Triton's interpreter would not show.
"""

import triton
import triton.language as tl

TILE = tl.constexpr(128)  # queries, rows and axes
WORDS = tl.constexpr(4)  # of 32 bits, that hold a bit for each row of a tile
EXPANDED_WORDS, ESTIMATED_ROWS = tl.constexpr(512), tl.constexpr(8)  # at a time

# How each is launched. The bounds hold with or without fusion, whose default Triton warns of.
SCREEN_OPTIONS = {"num_warps": 4, "num_stages": 3, "enable_fp_fusion": True}
EXPAND_OPTIONS = {"num_warps": 2, "enable_fp_fusion": True}
ESTIMATE_OPTIONS = {"num_warps": 1, "enable_fp_fusion": True}


@triton.jit(do_not_specialize=["first_tile", "last_tile", "room"])
def screen(
    query_codes: tl.tensor,
    weights: tl.tensor,
    least_scores: tl.tensor,
    reaches: tl.tensor,
    row_codes: tl.tensor,
    scales: tl.tensor,
    offsets: tl.tensor,
    spreads: tl.tensor,
    hit_words: tl.tensor,
    hit_tiles: tl.tensor,
    hit_counts: tl.tensor,
    first_tile: tl.tensor,
    last_tile: tl.tensor,
    room: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """The grid is (tiles of queries, shares of the tiles of rows). A pair passes if

        product of codes * scale + (offset + 2 * reach * spread) * weight >= least score

    for the greatest reach in the query's tile. A *hit* is a tile of rows of which any pass. Each
    query has a list of hits for each share, and a count above `room` shows that it overflowed.
    """
    query = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    weight, least = tl.load(weights + query), tl.load(least_scores + query)
    allowance = 2 * tl.max(tl.load(reaches + query))
    axis, lane, word = tl.arange(0, TILE), tl.arange(0, TILE), tl.arange(0, WORDS)
    bit = tl.full((TILE,), 1, tl.int32) << (lane % 32)
    own_list = query * tl.num_programs(1) + tl.program_id(1)
    count = tl.zeros((TILE,), tl.int32)
    if WIDTH == TILE:
        held = tl.load(query_codes + query[:, None] * WIDTH + axis[None, :])
    for tile in range(first_tile + tl.program_id(1), last_tile, tl.num_programs(1)):
        row = tl.cast(tile, tl.int64) * TILE + lane
        if WIDTH == TILE:
            theirs = tl.load(row_codes + row[None, :] * WIDTH + axis[:, None])
            dots = tl.dot(held, theirs, out_dtype=tl.int32)
        else:
            dots = tl.zeros((TILE, TILE), tl.int32)
            for first in range(0, WIDTH, TILE):
                ours = tl.load(query_codes + query[:, None] * WIDTH + first + axis[None, :])
                theirs = tl.load(row_codes + row[None, :] * WIDTH + first + axis[:, None])
                dots = tl.dot(ours, theirs, dots, out_dtype=tl.int32)
        rest = tl.load(offsets + row) + allowance * tl.load(spreads + row)
        score = dots.to(tl.float32) * tl.load(scales + row)[None, :]
        score += rest[None, :] * weight[:, None]
        bits = tl.where(score >= least[:, None], bit[None, :], 0)
        words = tl.sum(tl.reshape(bits, (TILE, WORDS, 32)), 2)
        is_hit = tl.max((words != 0).to(tl.int32), 1)
        slot, is_stored = own_list * room + count, (is_hit > 0) & (count < room)
        tl.store(hit_words + slot[:, None] * WORDS + word[None, :], words, is_stored[:, None])
        tl.store(hit_tiles + slot, tile, is_stored)
        count += is_hit
    tl.store(hit_counts + own_list, count)


@triton.jit
def count_bits(word: tl.tensor) -> tl.tensor:
    word -= word >> 1 & 0x55555555
    word = (word & 0x33333333) + (word >> 2 & 0x33333333)
    return (word + (word >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24


@triton.jit(do_not_specialize=["n_shares", "room"])
def expand(
    hit_words: tl.tensor,
    hit_tiles: tl.tensor,
    hit_counts: tl.tensor,
    rows: tl.tensor,
    sizes: tl.tensor,
    n_shares: tl.tensor,
    room: tl.tensor,
    capacity: tl.tensor,
) -> None:
    """Append a query's hits to its `rows`. Any overflow leaves a size above `capacity`."""
    query = tl.program_id(0).to(tl.int64)
    size = tl.load(sizes + query)
    for first in range(0, n_shares * room * WORDS, EXPANDED_WORDS):
        at = first + tl.arange(0, EXPANDED_WORDS)
        share, hit = at // WORDS // room, at // WORDS % room
        count = tl.load(hit_counts + query * n_shares + share, share < n_shares, 0)
        word = tl.load(hit_words + query * n_shares * room * WORDS + at, hit < count, 0)
        tile = tl.load(hit_tiles + query * n_shares * room + at // WORDS, hit < count, 0)
        base = tile * TILE + at % WORDS * 32
        n_bits = count_bits(word)
        slot = size + tl.cumsum(n_bits) - n_bits
        for _ in range(tl.max(n_bits)):
            lowest = word & -word
            target = rows + query * capacity + slot
            tl.store(target, base + count_bits(lowest - 1), (word != 0) & (slot < capacity))
            slot += 1
            word ^= lowest
        size = tl.where(tl.max(count) > room, capacity + 1, size + tl.sum(n_bits))
    tl.store(sizes + query, size)


@triton.jit
def estimate(
    queries: tl.tensor,
    points: tl.tensor,
    rows: tl.tensor,
    starts: tl.tensor,
    sizes: tl.tensor,
    keys: tl.tensor,
    n_axes: tl.tensor,
    capacity: tl.tensor,
    IS_PRODUCT: tl.constexpr,
) -> None:
    """The grid is (queries, shares of the rows that each has listed from its start on)."""
    query = tl.program_id(0).to(tl.int64)
    size = tl.minimum(tl.load(sizes + query), capacity)
    start = tl.load(starts + query) + tl.program_id(1) * ESTIMATED_ROWS
    for first in range(start, size, tl.num_programs(1) * ESTIMATED_ROWS):
        slot = first + tl.arange(0, ESTIMATED_ROWS)
        row = tl.load(rows + query * capacity + slot, slot < size, 0).to(tl.int64)
        sums = tl.zeros((ESTIMATED_ROWS, TILE), tl.float32)
        for first_axis in range(0, n_axes, TILE):
            axis = first_axis + tl.arange(0, TILE)
            cells = points + row[:, None] * n_axes + axis[None, :]
            theirs = tl.load(cells, (axis < n_axes)[None, :], 0.0)
            ours = tl.load(queries + query * n_axes + axis, axis < n_axes, 0.0)[None, :]
            sums += ours * theirs if IS_PRODUCT else (theirs - ours) * (theirs - ours)
        target, total = keys + query * capacity + slot, tl.sum(sums, 1)
        tl.store(target, -total if IS_PRODUCT else tl.sqrt_rn(total), slot < size)
