"""A progress bar that many threads can move."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from .extras import require

Report = Callable[[int], None]  # takes the number of further queries that are done


def progress_bar(n_queries: int, is_wanted: bool) -> AbstractContextManager[Report]:
    """It is shown only on a terminal."""
    return _bar(n_queries) if is_wanted else nullcontext(lambda count: None)


@contextmanager
def _bar(n_queries: int) -> Iterator[Report]:
    with require("tqdm", "batch").tqdm(total=n_queries, unit=" queries", disable=None) as bar:

        def report(count: int) -> None:
            with bar.get_lock():
                bar.update(count)

        yield report
