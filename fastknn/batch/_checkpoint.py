"""The folder in which a job keeps its finished work, so that a rerun can continue."""

import logging
import shutil
import tempfile
import traceback
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._util import system
from .._util.atomic import atomic_write
from ._watch import DIGITS, Fingerprint, Watch, short_hash

Arrays = dict[str, np.ndarray]

log = logging.getLogger(__package__)
_ANY_JOB = "[0-9a-f]" * DIGITS
_PRIVATE = 0o700  # the folder holds copies of the inputs


@dataclass(frozen=True)
class Checkpoint:
    """A job's finished work, as named sets of arrays.

    Each is written atomically, and any writer would write the same, so workers need no locks.
    """

    folder: Path
    watch: Watch | None = None

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Checkpoint, (self.folder,)  # the process that runs the job watches, not its workers

    def check_inputs(self, *, if_due: bool = False) -> None:
        if self.watch:
            self.watch.check(if_due=if_due)

    def has(self, name: str) -> bool:
        return self._path(name).exists()

    def save(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        self.save_each(name, arrays.items())

    def save_each(self, name: str, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        """Save arrays under their keys as they come, since together they may not fit the memory."""
        with atomic_write(self._path(name)) as file, zipfile.ZipFile(file, "w") as archive:
            for key, array in arrays:
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)

    def load(self, name: str, *keys: str) -> Arrays:
        """Return the arrays called `keys`, or all of them."""
        return dict(self.load_each(name, *keys))

    def load_each(self, name: str, *keys: str) -> Iterator[tuple[str, np.ndarray]]:
        path = self._path(name)
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
                for key in keys or saved:
                    yield key, saved[key]
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            raise OSError(f"{path} is damaged; delete it and run the job again") from None

    def remove(self, *, with_leftovers: bool) -> None:
        """Delete this job's folder, and perhaps those of other jobs for the same output."""
        if self.watch:
            self.watch.stop()
        for folder in self.folder.parent.glob(_ANY_JOB if with_leftovers else self.folder.name):
            shutil.rmtree(folder, ignore_errors=True)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.npz"


@contextmanager
def open_checkpoint(output: Path | None, job: Fingerprint, alone: bool) -> Iterator[Checkpoint]:
    """Yield a job's checkpoint: beside its output file, or a temporary one if it has none.

    While a run is `alone`, as all but shards are, no other run on the same output can start.
    """
    with ExitStack() as stack:
        if output is None:
            temporary = tempfile.TemporaryDirectory(prefix="fastknn-", ignore_cleanup_errors=True)
            parts = Path(stack.enter_context(temporary))
        else:
            parts = stack.enter_context(_locked_parts(output, alone))
        stamps = job.stamps()
        folder = _job_folder(parts, job, stamps)
        watch = Watch(job, stamps, folder)
        checkpoint = Checkpoint(folder, watch)
        try:
            with watch.running():
                yield checkpoint
        except BaseException as error:
            _let_go_of_files(error)
            # After bad input there is no search to lose.
            if isinstance(error, ValueError) and (watch.changed or not any(folder.glob("*.npz"))):
                checkpoint.remove(with_leftovers=False)
            raise


def _let_go_of_files(error: BaseException | None) -> None:
    """A traceback's variables keep files open or mapped, and Windows cannot delete those."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _job_folder(parts: Path, job: Fingerprint, stamps: str) -> Path:
    """Find the folder of an earlier run with the same settings and bytes, or make one."""
    folder = parts / short_hash((job.settings, stamps))
    if not folder.exists():
        if any(parts.glob(f"{_ANY_JOB}/{job.settings}.*")):
            for seal in sorted(parts.glob(f"{_ANY_JOB}/{job.settings}.{job.digest()}")):
                return seal.parent
        if any(parts.glob(_ANY_JOB)):
            log.info("starting afresh: %s is from other inputs or options", parts)
    folder.mkdir(_PRIVATE, exist_ok=True)
    return folder


@contextmanager
def _locked_parts(output: Path, alone: bool) -> Iterator[Path]:
    """Yield the folder OUT.parts, and delete it afterwards if no job has work there."""
    parts = Path(f"{output.resolve()}.parts")
    parts.mkdir(_PRIVATE, exist_ok=True)
    with (parts / "lock").open("a+b", buffering=0) as lock:
        if not system.lock(lock, alone):
            raise BlockingIOError(
                f"another run is working on {output}; wait for it, or name another output"
            )
        try:
            yield parts
        finally:
            if not any(parts.glob(_ANY_JOB)):
                with suppress(OSError):
                    system.delete_lock(lock)
                    parts.rmdir()
