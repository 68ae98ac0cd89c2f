"""Compilation, precision and memory settings for the device in hand."""

import ctypes
import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, ParamSpec

import torch
from torch import Tensor

log = logging.getLogger(__name__)
P = ParamSpec("P")
_WORTH_COMPILING = 10**7  # parameters


class Kernel(Generic[P]):
    """A small tensor function that `compile_kernels` can hand to torch.compile."""

    compiling = False

    def __init__(self, function: Callable[P, Tensor]) -> None:
        self.plain = function
        self.compiled: Callable[P, Tensor] | None = None
        self.__doc__ = function.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        # Evaluation has many shapes and few steps, so compiling it would not pay.
        if not (Kernel.compiling and torch.is_grad_enabled()):
            return self.plain(*args, **kwargs)
        try:
            self.compiled = self.compiled or torch.compile(self.plain, dynamic=True)
            return self.compiled(*args, **kwargs)
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning("torch.compile failed (%s): going on without it.", type(error).__name__)
            Kernel.compiling = False
            return self.plain(*args, **kwargs)


class GpuTuning:
    """This process's choices for a GPU."""

    on = False  # whether settings left at `auto` take their fast choice
    fused_lstm: bool | str = "auto"
    float64_sums = False

    @classmethod
    def wants(cls, setting: bool | str) -> bool:
        return cls.on if setting == "auto" else bool(setting)


def tune_gpu(
    wanted: bool,
    device: torch.device,
    *,
    tf32: bool | str = "auto",
    fused_lstm: bool | str = "auto",
    float64_sums: bool = False,
) -> None:
    """Sets this process's GPU options, and logs which speed-ups it will not use."""
    GpuTuning.on, GpuTuning.fused_lstm, GpuTuning.float64_sums = wanted, fused_lstm, float64_sums
    allow_tf32(GpuTuning.wants(tf32))
    if device.type == "cuda" and not wanted:
        log.info("The plain GPU path. task=check finds the faster settings that are safe here.")
    elif device.type == "cuda" and not has_bfloat16():
        log.info("This GPU has no bfloat16: going on in float32.")
    elif wanted and device.type != "cuda":
        log.info("gpu_tuning needs CUDA: going on without it on %s.", device.type)


def allow_tf32(allowed: bool) -> None:
    """torch's own default allows it in cuDNN's LSTMs and convolutions, but not in products."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


@contextmanager
def without_tf32() -> Iterator[None]:
    """For code that runs in a user's process, whose own choice comes back afterwards."""
    products, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    try:
        before = products.allow_tf32, cudnn.allow_tf32
    except RuntimeError:  # the user has chosen by torch's newer `fp32_precision`, which stands
        before = None
    if before:
        allow_tf32(False)
    try:
        yield
    finally:
        if before:
            products.allow_tf32, cudnn.allow_tf32 = before


def compile_kernels(enabled: bool) -> None:
    Kernel.compiling = enabled


def compilations() -> int:
    """How many graphs torch.compile has built in this process."""
    return int(torch._dynamo.utils.counters["stats"]["unique_graphs"]) if Kernel.compiling else 0


def choose_compilation(wanted: bool | str, device: torch.device, network: torch.nn.Module) -> None:
    """`auto` compiles on a tuned GPU, for a network large enough to repay the wait."""
    if wanted == "auto":
        large = sum(parameter.numel() for parameter in network.parameters()) > _WORTH_COMPILING
        wanted = device.type == "cuda" and GpuTuning.on and large
    compile_kernels(bool(wanted))


def has_bfloat16() -> bool:
    """Whether there is a CUDA GPU that computes in it natively."""
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def without_autocast(like: Tensor) -> torch.autocast:
    kind = like.device.type
    return torch.autocast(kind if torch.amp.is_autocast_available(kind) else "cpu", enabled=False)


def keep_freed_memory() -> None:
    """Stops glibc from returning each large tensor's pages, only to fault them in next step."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(m_mmap_max, 0)
        libc.mallopt(m_trim_threshold, 2**31 - 1)
