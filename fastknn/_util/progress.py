"""A progress bar that many threads can move."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from .extras import require

Report = Callable[[int], None]  # takes the number of further steps that are done

STAGE_DELAY = 0.5  # seconds; a quicker stage shows no bar


def progress_bar(
    total: int | None, is_wanted: bool, unit: str = "queries", stage: str = "", done: int = 0
) -> AbstractContextManager[Report]:
    """It is shown only on a terminal. A `stage` is a named part of a batch job."""
    return _bar(total, unit, stage, done) if is_wanted else nullcontext(lambda count: None)


@contextmanager
def _bar(total: int | None, unit: str, stage: str, done: int) -> Iterator[Report]:
    style = {"desc": stage, "unit": f" {unit}", "delay": STAGE_DELAY if stage else 0}
    with require("tqdm", "batch").tqdm(total=total, initial=done, disable=None, **style) as bar:

        def report(count: int) -> None:
            with bar.get_lock():
                bar.update(count)

        yield report
