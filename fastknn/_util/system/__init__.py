"""What Windows does in another way than the other systems. Both modules have the same functions."""

import sys

if sys.platform == "win32":
    from .windows import delete_lock, lock, open_draft, physical_memory, piping, replace, stamp
else:
    from .posix import delete_lock, lock, open_draft, physical_memory, piping, replace, stamp

__all__ = ["delete_lock", "lock", "open_draft", "physical_memory", "piping", "replace", "stamp"]
