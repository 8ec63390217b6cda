"""The folder in which a job keeps its finished work, so that a rerun can continue."""

import hashlib
import logging
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fastknn.atomic import atomic_write

from .tables import files_of

Arrays = dict[str, np.ndarray]

log = logging.getLogger(__package__)
_DIGITS = 24
_ANY_FINGERPRINT = "[0-9a-f]" * _DIGITS


def fingerprint(inputs: list[Path], settings: object) -> str:
    """Return a name that changes with the input files and with anything that shapes the result."""
    # The change time moves on every write, even one that puts the modification time back.
    stats = [[(file.resolve(), file.stat()) for file in files_of(path)] for path in inputs]
    files = [[(str(f), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in each] for each in stats]
    return hashlib.sha256(ascii((files, settings)).encode()).hexdigest()[:_DIGITS]


@dataclass(frozen=True)
class Workspace:
    """Named sets of arrays. Each is written atomically, and any writer would write the same."""

    folder: Path

    def has(self, name: str) -> bool:
        return self._path(name).exists()

    def save(self, name: str, arrays: Arrays) -> None:
        with atomic_write(self._path(name)) as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]

    def load(self, name: str, *keys: str) -> Arrays:
        """Return the arrays called `keys`, or all of them."""
        path = self._path(name)
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
                return {key: saved[key] for key in keys or saved}
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            raise OSError(f"{path} is damaged; delete it and run the job again") from None

    def remove(self, *, with_leftovers: bool) -> None:
        """Delete this job's folder, and perhaps those of other jobs for the same output."""
        parent = self.folder.parent
        for folder in parent.glob(_ANY_FINGERPRINT if with_leftovers else self.folder.name):
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            parent.rmdir()

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.npz"


@contextmanager
def open_workspace(output: Path | None, name: str) -> Iterator[Workspace]:
    """Yield a job's workspace: beside its output file, or a temporary one if it has none."""
    if output is None:
        with tempfile.TemporaryDirectory(prefix="fastknn-") as temporary:
            workspace = Workspace(Path(temporary, name))
            workspace.folder.mkdir()
            yield workspace
        return
    output = output.resolve()
    workspace = Workspace(output.with_name(f"{output.name}.parts") / name)
    if not workspace.folder.exists() and any(workspace.folder.parent.glob(_ANY_FINGERPRINT)):
        log.info("starting afresh: %s is from other inputs or options", workspace.folder.parent)
    workspace.folder.mkdir(parents=True, exist_ok=True)
    try:
        yield workspace
    except ValueError:
        if not any(workspace.folder.glob("*.npz")):  # bad input, and no search to lose
            workspace.remove(with_leftovers=False)
        raise
