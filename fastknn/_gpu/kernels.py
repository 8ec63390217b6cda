"""The Triton kernels of the GPU's filter. docs/proofs.md derives their bounds.

They work on float32 points from the CPU's normalizer. A pair's *key* here is the distance between
its two true points or, with IS_PRODUCT, their negated dot product. Each query has a *cutoff*, and
the kernels never lose an eligible row whose key is within it. One stage of a search is

    scan          multiplies 8-bit codes on the tensor cores, and notes the rows that pass as bits
    list_rows     turns those bits into each query's list of rows
    bound_keys    bounds the key of each newly listed row from both sides, in float32
    select        lowers the cutoff by those bounds, and drops the rows that are beyond it

A query whose lists overflow gets a cutoff of minus infinity. Each program writes only to memory of
its own, so there are no atomics, and nothing can race that Triton's interpreter would not show.
"""

import triton
import triton.language as tl

TILE = tl.constexpr(128)  # rows, which share one scale and one bound
WORDS = tl.constexpr(4)  # of 32 bits, that hold a bit for each of them
INFINITY = tl.constexpr(float("inf"))

# A share by which each term of the scan's test is loosened, for under 16 float32 roundings.
TEST_SLACK = tl.constexpr(2.0**-19)
# A share of a point's length. It covers making the point, and rounding in its residual.
POINT_SLACK = tl.constexpr(2.0**-21)
UNDERFLOW_SLACK = tl.constexpr(2.0**-40)  # for squares and products that underflow float32
SMALLEST_SCALE = tl.constexpr(2.0**-30)
# No two clamped points of up to 2**14 axes are further apart, and no product exceeds its square.
BEYOND_ALL = tl.constexpr(2.0**44)


@triton.jit
def summing_error(n_axes: tl.tensor) -> tl.tensor:
    """The most that a float32 sum over the axes is off by, as a share of its terms' magnitudes."""
    return (n_axes + 16) * 2.0**-23


@triton.jit
def quantize(
    points: tl.tensor,
    notes: tl.tensor,
    order: tl.tensor,
    widest: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    squares: tl.tensor,
    errors: tl.tensor,
    n_axes: tl.tensor,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Round `points[order]` to `scales` times int8 `codes`, padded with zeros to WIDTH.

    Also write each rounded point's squared length, and a bound on its distance from the true one.
    """
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    source = tl.load(order + row).to(tl.int64)
    scale = tl.maximum(tl.load(widest + row) / 127, SMALLEST_SCALE)
    square, residual = tl.zeros((BLOCK, STEP), tl.int32), tl.zeros((BLOCK, STEP), tl.float32)
    for first in range(0, WIDTH, STEP):
        axis = first + tl.arange(0, STEP)[None, :]
        point = tl.load(points + source[:, None] * n_axes + axis, axis < n_axes, 0.0)
        code = tl.floor(point / scale[:, None] + 0.5)
        gap = point - code * scale[:, None]
        tl.store(codes + row[:, None] * WIDTH + axis, code.to(tl.int8))
        square += code.to(tl.int32) * code.to(tl.int32)
        residual += gap * gap
    squared_length = tl.sum(square, 1).to(tl.float32) * scale * scale
    error = tl.sqrt(tl.sum(residual, 1)) * (1 + summing_error(n_axes))
    error += tl.sqrt(squared_length) * POINT_SLACK + UNDERFLOW_SLACK
    tl.store(scales + row, scale)
    tl.store(squares + row, squared_length)
    tl.store(errors + row, error + tl.load(notes + 2 * source + 1))


@triton.jit
def least_product(
    cutoff: tl.tensor,
    square: tl.tensor,
    error: tl.tensor,
    tile_term: tl.tensor,
    tile_error: tl.tensor,
    IS_PRODUCT: tl.constexpr,
) -> tl.tensor:
    """The least that the rounded points' product can be, for a row of the tile within the cutoff.

    `tile_term` is the least squared length in the tile or, for products, the greatest length.
    """
    if IS_PRODUCT:
        blur = tl.sqrt(square) * tile_error + error * (tile_term + tile_error)
        return -cutoff - blur - (tl.abs(cutoff) + blur) * TEST_SLACK
    apart = cutoff + error + tile_error
    return ((square + tile_term) * (1 - TEST_SLACK) - apart * apart * (1 + TEST_SLACK)) * 0.5


@triton.jit(do_not_specialize=["first_tile", "last_tile", "room"])
def scan(
    query_codes: tl.tensor,
    query_scales: tl.tensor,
    query_squares: tl.tensor,
    query_errors: tl.tensor,
    cutoffs: tl.tensor,
    row_codes: tl.tensor,
    tile_terms: tl.tensor,
    eligible: tl.tensor,
    hits: tl.tensor,
    counts: tl.tensor,
    first_tile: tl.tensor,
    last_tile: tl.tensor,
    room: tl.tensor,
    IS_PRODUCT: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The grid is (blocks of queries, shares of the tiles).

    Each query has a list in `hits` for each share and word, with `room` entries: a tile's number
    in the upper half, and a word of its bits in the lower. `counts` gets the lists' lengths.
    """
    query = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    share, n_shares = tl.program_id(1), tl.num_programs(1)
    inverse_scale = 1 / tl.load(query_scales + query)
    square, error = tl.load(query_squares + query), tl.load(query_errors + query)
    if IS_PRODUCT:
        cutoff = tl.clamp(tl.load(cutoffs + query), -(BEYOND_ALL**2), BEYOND_ALL**2)
    else:
        cutoff = tl.clamp(tl.load(cutoffs + query), 0.0, BEYOND_ALL)
    axis, lane, word = tl.arange(0, STEP), tl.arange(0, TILE), tl.arange(0, WORDS)[None, :]
    # A thread's accumulators hold every fourth pair of rows, so a word of those needs no shuffle.
    bits = 1 << 2 * tl.arange(0, 16)[None, :, None, None] + tl.arange(0, 2)[None, None, None, :]
    lists = (query[:, None] * n_shares + share) * WORDS + word
    count = tl.zeros((BLOCK, WORDS), tl.int32)
    left = query_codes + query[:, None] * WIDTH + axis[None, :]
    held = tl.load(left)
    for tile in range(first_tile + share, last_tile, n_shares):
        # The tile has one bound, so that a pair costs only a comparison of integers.
        terms = tile_terms + 3 * tile
        least = least_product(cutoff, square, error, tl.load(terms), tl.load(terms + 1), IS_PRODUCT)
        least = tl.clamp(least * inverse_scale * tl.load(terms + 2), -(2.0**30), 2.0**30)
        kept = tl.load(eligible + tile * WORDS + word)
        right = row_codes + tl.cast(tile, tl.int64) * TILE * WIDTH
        right += lane[None, :] * WIDTH + axis[:, None]
        if WIDTH == STEP:
            dots = tl.dot(held, tl.load(right), out_dtype=tl.int32)
        else:
            dots = tl.zeros((BLOCK, TILE), tl.int32)
            for first in range(0, WIDTH, STEP):
                dots = tl.dot(
                    tl.load(left + first), tl.load(right + first), dots, out_dtype=tl.int32
                )
        passes = tl.reshape(dots >= least.to(tl.int32)[:, None], (BLOCK, 16, WORDS, 2))
        found = tl.sum(tl.sum(tl.where(passes, bits, 0), 3), 1)
        found &= kept
        entry = tl.cast(tile, tl.int64) << 32 | found.to(tl.uint32, bitcast=True).to(tl.int64)
        tl.store(hits + lists * room + count, entry, (found != 0) & (count < room))
        count += (found != 0).to(tl.int32)
    tl.store(counts + lists, count)


@triton.jit
def count_bits(word: tl.tensor) -> tl.tensor:
    word -= word >> 1 & 0x55555555
    word = (word & 0x33333333) + (word >> 2 & 0x33333333)
    return (word + (word >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24


@triton.jit(do_not_specialize=["n_lists", "room", "capacity"])
def list_rows(
    hits: tl.tensor,
    counts: tl.tensor,
    rows: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    n_lists: tl.tensor,
    room: tl.tensor,
    capacity: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Append a query's hits to its `rows`, from its start. A stop past `capacity` overflows."""
    query = tl.program_id(0).to(tl.int64)
    stop = tl.load(starts + query)
    for first in range(0, n_lists, BLOCK):
        which = first + tl.arange(0, BLOCK)
        count = tl.load(counts + query * n_lists + which, which < n_lists, 0)
        stop += tl.where(tl.max(count) > room, capacity + 1, 0)
        for depth in range(tl.minimum(tl.max(count), room)):
            entry = tl.load(hits + (query * n_lists + which) * room + depth, depth < count, 0)
            word, base = entry.to(tl.int32), (entry >> 32).to(tl.int32) * TILE + which % WORDS * 2
            n_bits = count_bits(word)
            slot = stop + tl.cumsum(n_bits) - n_bits
            for step in range(tl.max(n_bits)):
                lowest = word & -word
                bit = count_bits(lowest - 1)
                is_stored = (word != 0) & (slot + step < capacity)
                tl.store(
                    rows + query * capacity + slot + step, base + bit // 2 * 8 + bit % 2, is_stored
                )
                word ^= lowest
            stop += tl.sum(n_bits)
    tl.store(stops + query, stop)


@triton.jit(do_not_specialize=["capacity"])
def bound_keys(
    queries: tl.tensor,
    query_notes: tl.tensor,
    own_rows: tl.tensor,
    query_groups: tl.tensor,
    points: tl.tensor,
    notes: tl.tensor,
    order: tl.tensor,
    row_ids: tl.tensor,
    groups: tl.tensor,
    rows: tl.tensor,
    lows: tl.tensor,
    highs: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    capacity: tl.tensor,
    n_axes: tl.tensor,
    IS_PRODUCT: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The grid is (queries, shares of their new rows). A row to be skipped gets infinity."""
    query = tl.program_id(0).to(tl.int64)
    start, stop = tl.load(starts + query), tl.load(stops + query)
    stop = tl.where(stop > capacity, 0, stop)
    for first in range(start + tl.program_id(1) * BLOCK, stop, tl.num_programs(1) * BLOCK):
        slot = first + tl.arange(0, BLOCK)
        source = tl.load(order + tl.load(rows + query * capacity + slot, slot < stop, 0)).to(
            tl.int64
        )
        total, magnitude = tl.zeros((BLOCK, STEP), tl.float32), tl.zeros((BLOCK, STEP), tl.float32)
        for first_axis in range(0, n_axes, STEP):
            axis = first_axis + tl.arange(0, STEP)[None, :]
            ours = tl.load(queries + query * n_axes + axis, axis < n_axes, 0.0)
            theirs = tl.load(points + source[:, None] * n_axes + axis, axis < n_axes, 0.0)
            if IS_PRODUCT:
                total -= ours * theirs
                magnitude += tl.abs(ours * theirs)
            else:
                total += (ours - theirs) * (ours - theirs)
        key = tl.sum(total, 1) if IS_PRODUCT else tl.sqrt(tl.sum(total, 1))
        slack = (tl.sum(magnitude, 1) if IS_PRODUCT else key) * summing_error(n_axes)
        slack += (
            tl.load(query_notes + 2 * query + 1) + tl.load(notes + 2 * source + 1) + UNDERFLOW_SLACK
        )
        row_id = tl.load(row_ids + source)
        is_skipped = row_id == tl.load(own_rows + query)
        if groups is not None:
            is_skipped |= tl.load(groups + row_id) == tl.load(query_groups + query)
        key = tl.where(is_skipped, INFINITY, key)
        tl.store(lows + query * capacity + slot, key - slack, slot < stop)
        tl.store(highs + query * capacity + slot, key + slack, slot < stop)


@triton.jit
def in_float_order(bits: tl.tensor) -> tl.tensor:
    """From a float's bits to its rank among all floats, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@triton.jit
def key_of_rank(
    keys: tl.tensor, size: tl.tensor, rank: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """The `rank`-th lowest, by bisection. Each step moves one end of the range on to a key."""
    low, high = tl.full((), -(2**31), tl.int32), tl.full((), 2**31 - 1, tl.int32)
    while low < high:
        middle, n_below, below, above = (low & high) + ((low ^ high) >> 1), 0, low, high
        for first in range(0, size, BLOCK):
            slot = first + tl.arange(0, BLOCK)
            key = in_float_order(
                tl.load(keys + slot, slot < size, INFINITY).to(tl.int32, bitcast=True)
            )
            n_below += tl.sum((key <= middle).to(tl.int32))
            below = tl.maximum(below, tl.max(tl.where(key <= middle, key, low)))
            above = tl.minimum(above, tl.min(tl.where(key <= middle, high, key)))
        low, high = tl.where(n_below < rank, above, low), tl.where(n_below < rank, high, below)
    return in_float_order(low).to(tl.float32, bitcast=True)


@triton.jit(do_not_specialize=["rank", "capacity"])
def select(
    rows: tl.tensor,
    lows: tl.tensor,
    highs: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    cutoffs: tl.tensor,
    rank: tl.tensor,
    stretch: tl.tensor,
    capacity: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Speculate that no key beyond the `rank`-th lowest is wanted, and compact the query's list.

    That key is raised by `stretch` of itself. `starts` gets the length.
    """
    query = tl.program_id(0).to(tl.int64)
    rows, lows, highs = rows + query * capacity, lows + query * capacity, highs + query * capacity
    cutoff, size = tl.load(cutoffs + query), tl.load(stops + query)
    cutoff, size = tl.where(size > capacity, -INFINITY, cutoff), tl.where(size > capacity, 0, size)
    if size >= rank:
        key = key_of_rank(highs, size, rank, BLOCK)
        cutoff = tl.minimum(cutoff, key + tl.abs(key) * stretch)
    n_kept = 0
    for first in range(0, size, BLOCK):
        slot = first + tl.arange(0, BLOCK)
        low = tl.load(lows + slot, slot < size, INFINITY)
        row, high = tl.load(rows + slot, slot < size), tl.load(highs + slot, slot < size)
        is_kept = (low <= cutoff) & (low < INFINITY)
        target = n_kept + tl.cumsum(is_kept.to(tl.int32)) - 1
        tl.debug_barrier()  # All threads have read this block before any writes over it.
        tl.store(rows + target, row, is_kept)
        tl.store(lows + target, low, is_kept)
        tl.store(highs + target, high, is_kept)
        n_kept += tl.sum(is_kept.to(tl.int32))
    tl.debug_barrier()
    tl.store(starts + query, n_kept)
    tl.store(cutoffs + query, cutoff)
