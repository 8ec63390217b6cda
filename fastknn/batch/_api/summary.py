"""What `search_files` and `classify_files` return."""

from typing import NamedTuple


class Summary(NamedTuple):
    """Counts of queries: all, those with a true label, those given it, and those in doubt."""

    queries: int
    known: int
    correct: int
    doubtful: int


def add_up(totals: list[list[float]] | None) -> Summary | None:
    """Add up the summaries of a job's blocks. A shard has none."""
    if totals is None:
        return None
    return Summary(*(int(sum(counts)) for counts in zip((0, 0, 0, 0), *totals, strict=True)))
