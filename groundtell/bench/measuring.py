"""Clocks, memory and the device's peak rate."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch

from groundtell.acceleration.linear import product
from groundtell.acceleration.memory import return_freed_memory


def now(device: torch.device) -> float:
    """The time once the device has finished its work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


@contextmanager
def peak_megabytes(device: torch.device) -> Iterator[Callable[[], float]]:
    """Yields a reading of the most memory taken since, beyond what was held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        held = torch.cuda.memory_allocated(device)
        yield lambda: (torch.cuda.max_memory_allocated(device) - held) / 1e6
        return
    return_freed_memory()  # or the blocks that glibc has kept would hide the need
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            seen.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield lambda: (max(*seen, process.memory_info().rss) - seen[0]) / 1e6
    finally:
        done.set()
        watcher.join()


def matrix_product_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second in the fastest of a few large square products."""
    side = 8192 if device.type == "cuda" else 1536
    matrix, times = torch.randn(side, side, device=device, dtype=dtype), []
    for _ in range(4):
        start = now(device)
        product(matrix, matrix)
        times.append(now(device) - start)
    return 2 * side**3 / min(times)
