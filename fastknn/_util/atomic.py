"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from . import system


@contextmanager
def atomic_write(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` if the block ends without an error.

    Until then it lives in the folder `scratch`, on the same file system, or else beside `path`.
    It is at no moment more readable than a file that it replaces.
    """
    path = path.resolve()  # write through a symbolic link, as open() would
    if path.exists() and not path.is_file():  # renaming would destroy a device
        raise FileExistsError(f"{path} exists and is not a file")
    draft = (scratch or path.parent) / f".{os.urandom(8).hex()}.draft"
    try:
        with system.open_draft(draft, path) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name without the bytes
        system.replace(draft, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def write_once(path: Path) -> Iterator[BinaryIO]:
    """Like `atomic_write`, for a file that several processes may write alike. Any one's will do."""
    try:
        with atomic_write(path) as file:
            yield file
    except PermissionError:  # Windows cannot replace the file while another process reads it
        if not path.exists():
            raise
