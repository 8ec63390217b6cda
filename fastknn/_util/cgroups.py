"""The CPU and memory limits that Linux control groups put on this process.

Containers, Slurm and systemd all set them, in version 1 or 2 of the interface. A limit may be on
the process's own group or on any group above it, and the least one holds.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROCESS = Path("/proc/self")


def cpu_limit() -> float:
    """How many CPUs' worth of time the process may use, or infinity."""
    least = math.inf
    for folder in _folders("cpu"):
        words = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(words) == 2 and words[0].isdecimal():  # "max" and -1 mean no limit
            least = min(least, math.ceil(int(words[0]) / int(words[1])))
    return least


def memory_limit() -> float:
    """How many bytes the process may use, or infinity."""
    limits = (
        int(word)
        for folder in _folders("memory")
        for word in _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if word.isdecimal()
    )
    return min(limits, default=math.inf)


def _folders(controller: str) -> Iterator[Path]:
    """The folders of the process's group and of the groups above it, as far as they are mounted."""
    groups = {}  # by file system type
    for line in _read(PROCESS / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = Path(group)
        elif controller in controllers.split(","):
            groups["cgroup"] = Path(group)
    for line in _read(PROCESS / "mountinfo").split("\n")[:-1]:
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split()
        if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
            root, mount_point = mount.split()[3:5]
            yield Path(mount_point)
            # A container sees only the part of the hierarchy below `root`.
            for group_above in (groups[kind], *groups[kind].parents):
                if Path(root) in group_above.parents:
                    yield mount_point / group_above.relative_to(root)


def _words(path: Path) -> list[str]:
    return _read(path).split()


def _read(path: Path) -> str:
    """The file's text, or none: other systems lack these files, and each version lacks some."""
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""
