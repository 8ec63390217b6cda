"""Files that appear whole or not at all."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

_ACL = "system.posix_acl_access"


@contextmanager
def atomic_write(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` if the block ends without an error.

    Until then it lives in the folder `scratch`, on the same file system, or else beside `path`.
    It is at no moment more readable than a file that it replaces.
    """
    path = path.resolve()  # write through a symbolic link, as open() would
    if (replacing := path.exists()) and not path.is_file():  # renaming would destroy a device
        raise FileExistsError(f"{path} exists and is not a file")
    draft = (scratch or path.parent) / f".{os.urandom(8).hex()}.draft"
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if replacing else 0o666)) as file:
            if replacing:
                _copy_access(path, file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name without the bytes
        draft.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(source: Path, draft: int) -> None:
    """Give an open file the owner, group and permissions of `source`, or else keep it private."""
    status = source.stat()
    with suppress(OSError):  # only a member may give a file to a group, and only root to a user
        os.fchown(draft, -1, status.st_gid)
        os.fchown(draft, status.st_uid, -1)
    if os.fstat(draft).st_gid != status.st_gid:
        # The draft's group and the source's get only what everyone had.
        everyone = status.st_mode & status.st_mode >> 3 & 0o007
        os.fchmod(draft, status.st_mode & 0o700 | everyone << 3 | everyone)
        return
    if sys.platform == "linux":  # under an access control list, the group's bits are only a mask
        with suppress(OSError):
            os.removexattr(draft, _ACL)  # one that the folder handed down
        with suppress(OSError):
            os.setxattr(draft, _ACL, os.getxattr(source, _ACL))
    os.fchmod(draft, status.st_mode & 0o777)
