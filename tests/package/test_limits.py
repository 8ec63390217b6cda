"""The limits that a scheduler, a container or the program puts on threads and memory."""

import math
import os

import pytest
from harness import run_python

from fastknn._util import cgroups

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows cannot name such folders")

GB = 2**30
NO_V1_MEMORY_LIMIT = 9223372036854771712
V2_MOUNT = "31 24 0:27 / {top} rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate"


def v1_mounts(root):
    return [
        f"3{at} 25 0:3{at} {root} {{top}}/{name} rw,relatime - cgroup cgroup rw,{name}"
        for at, name in enumerate(["cpuset", "cpu,cpuacct", "memory"])
    ]


# The process's groups, the mounts, the files under them, and the right CPUs and bytes.
SYSTEMS = {
    "a container on version 2": (
        ["0::/"],
        [V2_MOUNT],
        {"cpu.max": "150000 100000", "memory.max": 3 * GB},
        (2, 3 * GB),
    ),
    "a Slurm step below its job's limits": (
        ["0::/slurm/job_7/step 0/task:1"],
        [V2_MOUNT],
        {
            "slurm/cpu.max": "6400000 100000",
            "slurm/job_7/cpu.max": "150000 50000",
            "slurm/job_7/memory.max": 5 * GB,
            "slurm/job_7/step 0/memory.max": 8 * GB,
            "slurm/job_7/step 0/task:1/cpu.max": "max 100000",
            "slurm/job_7/step 0/task:1/memory.max": "max",
            "slurm/job_8/memory.max": GB,
        },
        (3, 5 * GB),
    ),
    "version 1 beside an empty version 2": (
        ["5:cpuset:/other", "4:memory:/jobs/7", "3:cpu,cpuacct:/batch/7", "0::/jobs"],
        [*v1_mounts("/"), V2_MOUNT.replace("{top}", "{top}/unified")],
        {
            "cpu,cpuacct/batch/cpu.cfs_quota_us": 400000,
            "cpu,cpuacct/batch/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/batch/7/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/batch/7/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": NO_V1_MEMORY_LIMIT,
            "memory/jobs/7/memory.limit_in_bytes": 2 * GB,
        },
        (4, 2 * GB),
    ),
    "a container that sees its own part of version 1": (
        ["4:memory:/docker/ab/inner", "3:cpu,cpuacct:/docker/ab"],
        v1_mounts("/docker/ab"),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 20000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 4 * GB,
            "memory/inner/memory.limit_in_bytes": GB,
        },
        (1, GB),
    ),
    "no limits": (["0::/user"], [V2_MOUNT], {"user/cpu.max": "max 100000"}, (math.inf, math.inf)),
}


def lay_out(folder, system):
    groups, mounts, files, _ = SYSTEMS[system]
    mounts = ["22 1 8:1 / / rw - ext4 /dev/sda1 rw", *mounts]
    texts = {"cgroup": "\n".join(groups), "mountinfo": "\n".join(mounts).format(top=folder / "fs")}
    for name, text in (texts | {f"fs/{name}": text for name, text in files.items()}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


@posix_only
@pytest.mark.parametrize("system", SYSTEMS)
def test_the_least_limit_on_the_group_or_above_it_holds(system, tmp_path, monkeypatch):
    lay_out(tmp_path, system)
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    assert (cgroups.cpu_limit(), cgroups.memory_limit()) == SYSTEMS[system][-1]


def test_a_system_without_control_groups_has_no_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    assert cgroups.cpu_limit() == cgroups.memory_limit() == math.inf


@posix_only
def test_a_search_obeys_its_control_group(tmp_path):
    lay_out(tmp_path, "a container that sees its own part of version 1")
    printed = run_python(f"""
        import pathlib
        fastknn._util.cgroups.PROCESS = pathlib.Path({str(tmp_path)!r})
        fastknn.show_config()
        try:
            fastknn.search(np.arange(20_000), k=10_000)
        except MemoryError as error:
            print(error)
    """)
    assert "threads: 1\n" in printed
    assert "3 GB of the 1 GB" in printed


@pytest.mark.parametrize(
    ("module", "user_api", "is_limited"),
    [
        ("fastknn", None, True),
        ("fastknn.neighbors", None, True),
        ("fastknn.neighbors", "openmp", True),
        ("fastknn.neighbors", "blas", False),
    ],
)
def test_threadpool_limits_holds_while_it_lasts(module, user_api, is_limited):
    pytest.importorskip("sklearn")
    printed = run_python(
        f"""
        import _thread, threadpoolctl
        from unittest import mock
        rows = np.random.default_rng(0).random((3000, 30))
        def starts_threads():
            with mock.patch("_thread.start_new_thread", wraps=_thread.start_new_thread) as start:
                fastknn.search(rows)
            return start.called
        before = starts_threads()
        import {module}
        with threadpoolctl.threadpool_limits(1, {user_api!r}):
            during = starts_threads()
        print(before and bool(threadpoolctl.threadpool_info()), during, starts_threads())
        """,
        env={name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name},
    )
    can_be_limited, during, after = (word == "True" for word in printed.split())
    if not can_be_limited:
        pytest.skip("this needs two CPUs, and a BLAS that threadpoolctl knows")
    assert (during, after) == (not is_limited, True)
