"""Tell whether a job's inputs still hold the bytes from which its finished work came.

A file's stamp (its size and times) is cheap to read and moves on every write, but also on `chmod`
or `touch`. When it has moved, a digest of the bytes decides. The first digest is taken slowly,
beside the running job, since hashing takes longer than a search for a few queries.
"""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._util import system
from ._readers.folders import files_of

DIGITS = 24
_CHUNK = 1 << 20
_HEAD_START = 0.02  # seconds that a job waits for the first digest, enough for small inputs
_POLL = 0.05  # seconds
_REST_PER_HASHING, _REST_PER_LOOK = 9, 50  # The watch rests this many times as long as it worked.


def short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:DIGITS]


class Fingerprint:
    """What makes two runs the same job: these settings, and the bytes of these inputs."""

    def __init__(self, inputs: list[Path], settings: object) -> None:
        self.inputs, self.settings = [path.absolute() for path in inputs], short_hash(settings)

    def stamps(self) -> str:
        return short_hash([(str(file.resolve()), system.stamp(file)) for _, file in self._files()])

    def digest(self, pause: Callable[[float], object] = lambda seconds: None) -> str:
        """Hash the files' names and bytes, telling `pause` how long each chunk took."""
        digests = []
        for name, path in self._files():
            digest, started = hashlib.sha256(), time.monotonic()
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    digest.update(chunk)
                    pause(time.monotonic() - started)
                    started = time.monotonic()
            digests.append((name, digest.digest()))
        return short_hash(digests)

    def _files(self) -> Iterator[tuple[str, Path]]:
        for number, path in enumerate(self.inputs):
            for file in files_of(path):
                yield f"{number}/{file.relative_to(path.parent)}", file


class _Stopped(Exception):
    """The job has ended, and needs no digest."""


class Watch:
    """Keeps a seal in a job's folder for as long as the work there is known to match a digest.

    The seal is an empty file named `SETTINGS.DIGEST`, by which a later run finds the folder.
    """

    def __init__(self, job: Fingerprint, stamps: str, folder: Path) -> None:
        self._job, self._stamps, self._folder = job, stamps, folder
        seal = next(folder.glob(f"{job.settings}.*"), None)
        self._digest = seal.suffix[1:] if seal else None
        self.changed = False
        self._next_look = 0.0
        self._lock = threading.Lock()
        self._hashed = threading.Event()  # the first digest is taken, or has failed
        self._awaited = threading.Event()  # the job stands still, so hashing need not rest
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Take the first digest, and then keep looking, also while the job is in a long step."""
        self._awaited.set()
        self._thread.start()
        try:
            self._hashed.wait(_HEAD_START)
            self._awaited.clear()
            yield
            self._await_digest()  # a later run may continue from here
        finally:
            self.stop()

    def stop(self) -> None:
        self._ended.set()
        self._awaited.set()
        self._thread.join()

    def check(self, *, if_due: bool = False) -> None:
        """Raise if the inputs may have other bytes than at the start."""
        if not if_due or time.monotonic() >= self._next_look:
            self._look()
        if self.changed:
            doubt = "" if self._digest else " (or was touched before its checksum was taken)"
            raise ValueError(f"an input file changed while the job ran{doubt}")

    def _run(self) -> None:
        try:
            # The job itself reports a missing input or a full disk.
            with suppress(OSError, _Stopped):
                if self._digest is None:
                    digest = self._job.digest(self._pause)
                    if self._job.stamps() == self._stamps:
                        self._digest = digest
                        self._seal.touch()
        finally:
            self._hashed.set()
        while not self._ended.wait(max(_POLL, self._next_look - time.monotonic())):
            with suppress(OSError, _Stopped):
                self._look()

    def _look(self) -> None:
        started = time.monotonic()
        stamps = self._job.stamps()
        self._next_look = started + _REST_PER_LOOK * (time.monotonic() - started)
        if stamps == self._stamps:
            return
        self._await_digest()
        with self._lock:
            if self.changed or stamps == self._stamps:  # another thread has looked
                return
            self._seal.unlink(missing_ok=True)  # in case the job is killed before it knows
            if self._job.digest(self._pause) == self._digest:
                self._stamps = stamps
                self._seal.touch()
            else:
                self.changed = True

    def _await_digest(self) -> None:
        self._awaited.set()
        while not self._hashed.wait(_POLL):  # On Windows, Ctrl-C ends no wait.
            pass

    def _pause(self, seconds: float) -> None:
        self._awaited.wait(_REST_PER_HASHING * seconds)
        if self._ended.is_set():
            raise _Stopped

    @property
    def _seal(self) -> Path:
        return self._folder / f"{self._job.settings}.{self._digest}"
