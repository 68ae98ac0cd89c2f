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


def tune_gpu(*_: object, **__: object) -> None:  # TEMP: until stages.py drops these three
    pass


choose_compilation = compile_kernels = tune_gpu  # TEMP
