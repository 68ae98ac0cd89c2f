"""How much memory this process may still take, and returning what it has freed."""

import ctypes
import os
import platform
from pathlib import Path

import psutil

_CGROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def free_memory() -> int:
    """In bytes. A container's or a scheduler's limit is often far below the machine's memory."""
    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available, *(limit - used.rss for limit in _cgroup_limits())]
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):  # enforced or not
        free.append(megabytes * 2**20 - used.rss)
    if hasattr(process, "rlimit") and hasattr(used, "data"):
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - taken)
    return int(max(0, min(free)))


def return_freed_memory() -> None:
    """Gives the heap's free pages back to the system, also those between blocks that are in use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _cgroup_limits() -> list[int]:
    """Of this process's control group and those above it, in either version of the interface."""
    limits = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controller, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        place = Path(group.lstrip("/"))
        for folder in (place, *place.parents) if name else ():
            path = _CGROUPS / controller / folder / str(name)
            if path.is_file() and (text := path.read_text().strip()).isdigit():
                limits.append(int(text))
    return limits
