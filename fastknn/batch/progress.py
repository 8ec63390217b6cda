"""Progress bars for the stages of a job."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastknn._util.extras import require

_DELAY = 0.5  # seconds; a quicker stage shows no bar


@contextmanager
def progress_bar(
    shown: bool, title: str, unit: str, total: int | None = None, done: int = 0
) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar, which appears only on a terminal."""
    if not (shown and sys.stderr and sys.stderr.isatty()):
        yield lambda steps: None
        return
    with require("tqdm", "batch").tqdm(
        desc=title, unit=f" {unit}", total=total, initial=done, delay=_DELAY
    ) as bar:
        yield bar.update
