"""The folder in which a job keeps its finished work, so that a rerun can continue."""

import fcntl
import logging
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._util.atomic import atomic_write
from ._watch import DIGITS, Fingerprint, Watch, short_hash

Arrays = dict[str, np.ndarray]

log = logging.getLogger(__package__)
_ANY_JOB = "[0-9a-f]" * DIGITS
_PRIVATE = 0o700  # the folder holds copies of the inputs
_held_locks: set[BinaryIO] = set()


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
            parts = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fastknn-")))
        else:
            parts = stack.enter_context(_locked_parts(output, alone))
        stamps = job.stamps()
        folder = _job_folder(parts, job, stamps)
        watch = Watch(job, stamps, folder)
        checkpoint = Checkpoint(folder, watch)
        try:
            with watch.running():
                yield checkpoint
        except ValueError:
            # After bad input there is no search to lose.
            if watch.changed or not any(folder.glob("*.npz")):
                checkpoint.remove(with_leftovers=False)
            raise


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
        if not _lock(lock, alone):
            raise BlockingIOError(
                f"another run is working on {output}; wait for it, or name another output"
            )
        _held_locks.add(lock)
        try:
            yield parts
        finally:
            _held_locks.remove(lock)
            if not any(parts.glob(_ANY_JOB)) and _lock(lock, alone=True):
                with suppress(OSError):
                    (parts / "lock").unlink()
                    lock.close()  # NFS keeps an open file under another name
                    parts.rmdir()


def _lock(file: BinaryIO, alone: bool) -> bool:
    """Take a lock that ends with the process, or return False if another run is in the way."""
    try:
        fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # some network file systems have no locks
        return True
    return os.fstat(file.fileno()).st_nlink > 0  # or a run has deleted it since we opened it


def _drop_locks() -> None:
    """An executor's forked workers may outlive a killed job, and must not block its rerun."""
    for lock in _held_locks:
        lock.close()


os.register_at_fork(after_in_child=_drop_locks)
