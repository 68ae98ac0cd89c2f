"""Speed-ups that leave the mathematics alone."""

from groundtell.acceleration.kernels import (
    GpuTuning,
    Kernel,
    at_least_float32,
    has_bfloat16,
    keep_freed_memory,
    without_autocast,
)

__all__ = [
    "GpuTuning",
    "Kernel",
    "at_least_float32",
    "has_bfloat16",
    "keep_freed_memory",
    "without_autocast",
]
