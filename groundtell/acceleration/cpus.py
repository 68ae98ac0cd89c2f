"""The machine's processors, and how many of them are this process's to use."""

import ctypes
import os
import platform
import sys
from functools import cache
from pathlib import Path

import torch


@cache
def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def mkl_has_avx512() -> bool:
    """MKL keeps its AVX-512 kernels for Intel's processors, and torch cannot ask it."""
    listing = Path("/proc/cpuinfo")
    described = listing.read_text() if listing.exists() else platform.processor()
    return has_avx512() and "GenuineIntel" in described


@cache
def flush_subnormals() -> None:
    """Makes this process take numbers below 1e-38 for zero. Softmaxes and Adam's moments make them,
    and some processors then run at an eighth of their speed."""
    if torch.set_flush_denormal(True) and sys.platform == "linux":
        # The mode is each thread's own, and a new thread inherits it. So OpenMP's must start anew.
        soft_pause = 1
        getattr(ctypes.CDLL(None), "omp_pause_resource_all", int)(soft_pause)


def usable_cpus() -> int:
    """Within its affinity, its container's quota and its SLURM task's share."""
    from joblib import cpu_count  # slow to import, and every network needs this module

    # A cluster that binds no task to its cores leaves the share to the job's good will.
    share = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return int(min(cpu_count(), int(share)) if share else cpu_count())


def keep_to_share() -> None:
    """torch starts a thread for each core of the machine, unless the user has said otherwise."""
    if "OMP_NUM_THREADS" not in os.environ and usable_cpus() < torch.get_num_threads():
        torch.set_num_threads(usable_cpus())
