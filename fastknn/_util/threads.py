"""Plain threads over short blocks of work that release the GIL.

They live for one call, so there is no pool to break in a fork, and none to start for little work.
"""

import _thread
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Protocol, TypeVar

from . import cgroups

Block = TypeVar("Block")
Result = TypeVar("Result")

# Costs are the kernel's rough nanoseconds.
COST_PER_THREAD = 1.5e5  # less work than this does not repay starting one
LONGEST_BLOCK = 4e7  # keeps Ctrl-C and progress bars prompt
BLOCKS_PER_THREAD = 8  # so that threads finish together
SHORTEST_BLOCK = 2e5
WHOLE_TILES = 12  # so many queries fill whole tiles on every instruction set

_cpu_limit = cache(cgroups.cpu_limit)


class _NativePool(Protocol):
    user_api: str
    num_threads: int | None


def default_workers() -> int:
    """The CPUs that this process may use, capped by OMP_NUM_THREADS and by threadpoolctl."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cap = int(outermost) if outermost.isdecimal() else 0
    return int(min(cpus or 1, cap or math.inf, _cpu_limit(), _threadpoolctl_limit()))


def _threadpoolctl_limit() -> float:
    """What `threadpoolctl.threadpool_limits` allows, read from the pools that it has resized.

    It could resize ours too, but only if we imported it to register before the limit was set.
    """
    if not hasattr(sys.modules.get("threadpoolctl"), "ThreadpoolController"):
        return math.inf
    pools = _native_pools("sklearn" in sys.modules)
    return min([pool.num_threads or math.inf for pool in pools], default=math.inf)


@cache
def _native_pools(has_sklearn: bool) -> list[_NativePool]:
    """OpenMP's pools, or else the BLAS's: a limit on the BLAS alone makes room for outer threads.

    Finding them takes milliseconds, so it is repeated only once scikit-learn has brought OpenMP.
    """
    pools = sys.modules["threadpoolctl"].ThreadpoolController().lib_controllers
    return [pool for pool in pools if pool.user_api == "openmp"] or list(pools)


def threads_for(cost: float, workers: int | None) -> int:
    """How many threads work of this cost is worth."""
    worthwhile = int(cost // COST_PER_THREAD)
    return 1 if worthwhile < 2 else min(worthwhile, workers or default_workers())


def cut(count: int, cost: float, n_threads: int, unit: int = 1) -> list[tuple[int, int]]:
    """Equal ranges over `count` items that cost `cost` in all, of about `unit` items or more."""
    wanted = cost / LONGEST_BLOCK
    if n_threads > 1:
        wanted = max(wanted, min(BLOCKS_PER_THREAD * n_threads, cost / SHORTEST_BLOCK))
    elif wanted <= 1:
        return [(0, count)]
    rounds = max(1, math.ceil(min(wanted, count / unit) / n_threads))
    n_blocks = max(1, min(rounds * n_threads, count))
    step = WHOLE_TILES if count >= 8 * WHOLE_TILES * n_blocks else 1
    starts = [count * block // n_blocks // step * step for block in range(n_blocks)]
    return list(pairwise([*starts, count]))


def run_blocks(
    function: Callable[[Block], Result],
    blocks: Sequence[Block],
    workers: int,
    cancel: Callable[[], None] = lambda: None,
) -> list[Result]:
    """Map `function` over the blocks, on the calling thread and `workers - 1` others.

    After an error or Ctrl-C, call `cancel`, wait for the running blocks, and raise the first error.
    """
    if workers <= 1 or len(blocks) <= 1:
        return [function(block) for block in blocks]
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    waiting = deque(range(len(blocks)))

    def fail(error: BaseException) -> None:
        errors.append(error)
        waiting.clear()
        cancel()

    def work(busy: _thread.RLock) -> None:
        with busy:
            try:
                for number in _take_from(waiting):
                    results[number] = function(blocks[number])
            except BaseException as error:
                fail(error)

    # Under Python 3.14, Ctrl-C can leave us holding a lock that we must then wait for again.
    locks = [_thread.RLock() for _ in range(min(workers, len(blocks)))]
    try:
        # `threading.Thread.start` would wait for ever for a thread that has no memory to begin.
        # Here one that comes late, or never, just finds its blocks done by the others.
        with suppress(RuntimeError):  # the system has no more threads
            for lock in locks[1:]:
                _thread.start_new_thread(work, (lock,))
        work(locks[0])
        _wait_for(locks)
    except BaseException as error:
        fail(error)
        _wait_for(locks[1:])
    if errors:
        del errors[1:]
        raise errors.pop()  # leaves no cycle through the traceback to keep the results alive
    if len(results) < len(blocks):
        raise MemoryError("a thread ran out of memory before it could report its error")
    return [results[number] for number in range(len(blocks))]


def _take_from(waiting: deque[int]) -> Iterator[int]:
    """Without the GIL, threads that share an iterator may get one item twice."""
    with suppress(IndexError):
        while True:
            yield waiting.popleft()


def _wait_for(locks: list[_thread.RLock]) -> None:
    for lock in locks:
        with lock:
            pass


def parallel_for(
    function: Callable[[int, int], Result], count: int, item_cost: float, workers: int | None = None
) -> list[Result]:
    """Call `function(start, stop)` on ranges that cover `count` items."""
    cost = count * item_cost
    if cost < 2 * COST_PER_THREAD:
        return [function(0, count)]
    n_threads = threads_for(cost, workers)
    return run_blocks(lambda block: function(*block), cut(count, cost, n_threads), n_threads)
