"""How much memory a result may take."""

from functools import cache

from . import cgroups, system

PAIR_BYTES = 16  # a distance and a row number


@cache
def total_memory() -> int:
    """The machine's, or the control group's if that is less.

    Linux grants larger requests and then kills the process, so they must be refused beforehand.
    """
    return int(min(system.physical_memory(), cgroups.memory_limit()))


def check_result_size(n_pairs: float) -> None:
    if n_pairs * PAIR_BYTES > total_memory():
        raise MemoryError(
            f"the result would take {n_pairs * PAIR_BYTES / 1e9:,.0f} GB of the "
            f"{total_memory() / 1e9:,.0f} GB of memory; ask for fewer neighbours, "
            "or pass fewer queries at a time"
        )
