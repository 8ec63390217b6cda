"""A progress bar that many threads can move."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .extras import require

Report = Callable[[int], None]  # takes the number of further queries that are done


@contextmanager
def progress_bar(n_queries: int, is_wanted: bool) -> Iterator[Report]:
    """It is shown only on a terminal."""
    if not is_wanted:
        yield lambda count: None
        return
    with require("tqdm", "batch").tqdm(total=n_queries, unit=" queries", disable=None) as bar:

        def report(count: int) -> None:
            with bar.get_lock():
                bar.update(count)

        yield report
