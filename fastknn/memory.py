"""How much memory a result may take."""

import os
from contextlib import suppress
from functools import cache

PAIR_BYTES = 16  # a distance and a row number


@cache
def total_memory() -> int:
    """The machine's, or the container's if that is less.

    Linux grants larger requests and then kills the process, so they must be refused beforehand.
    """
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as file:  # noqa: PTH123
        return min(physical, int(file.read()))
    return physical


def check_result_size(n_pairs: float) -> None:
    if n_pairs * PAIR_BYTES > total_memory():
        raise MemoryError(
            f"the result would take {n_pairs * PAIR_BYTES / 1e9:,.0f} GB of the "
            f"{total_memory() / 1e9:,.0f} GB of memory; ask for fewer neighbours, "
            "or pass fewer queries at a time"
        )
