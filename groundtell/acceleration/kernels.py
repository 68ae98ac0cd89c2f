"""Compilation, precision and memory settings for the device in hand."""

import ctypes
import logging
import platform
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from groundtell.acceleration.devices import in_training_step

log = logging.getLogger(__name__)
P = ParamSpec("P")
R = TypeVar("R")
_WORTH_COMPILING = 10**7  # parameters


class Kernel(Generic[P, R]):
    """A small tensor function that a `tuned` process hands to torch.compile. Only the first two
    dimensions of its arguments may change from step to step."""

    compiling = False

    def __init__(self, function: Callable[P, R]) -> None:
        self.plain = function
        self.compiled: Callable[P, R] | None = None
        self.__doc__ = function.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # Evaluation has many shapes and few steps, so compiling it would not pay.
        if not (Kernel.compiling and in_training_step()):
            return self.plain(*args, **kwargs)
        try:
            for part in args:  # the others are widths, and a kernel is quicker for knowing them
                if isinstance(part, Tensor):
                    torch._dynamo.mark_static(part, list(range(2, part.ndim)))
            if self.compiled is None:
                warnings.filterwarnings("ignore", r"\s*Online softmax is disabled")
                self.compiled = torch.compile(self.plain, dynamic=True)
            return self.compiled(*args, **kwargs)
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning("torch.compile failed (%s): going on without it.", type(error).__name__)
            Kernel.compiling = False
            return self.plain(*args, **kwargs)


class GpuTuning:
    """This process's choices for a GPU."""

    fused_lstm = False
    float64_sums = False
    decoding_graphs = True  # they change no number, so scoring has them too


@contextmanager
def tuned(
    *, tf32: bool = False, fused_lstm: bool = False, compile: bool = False, float64: bool = False
) -> Iterator[None]:
    """Sets this process's options for training, and leaves it computing in plain float32."""
    allow_tf32(tf32)
    # cuDNN's attention makes a plan for each new shape, and is no faster on short sentences.
    by_cudnn = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    GpuTuning.fused_lstm, GpuTuning.float64_sums, Kernel.compiling = fused_lstm, float64, compile
    try:
        yield
    finally:
        allow_tf32(False)
        torch.backends.cuda.enable_cudnn_sdp(by_cudnn)
        GpuTuning.fused_lstm = GpuTuning.float64_sums = Kernel.compiling = False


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


def compilations() -> int:
    """How many graphs torch.compile has built in this process."""
    return int(torch._dynamo.utils.counters["stats"]["unique_graphs"]) if Kernel.compiling else 0


def worth_compiling(network: torch.nn.Module) -> bool:
    """Whether it is large enough for compiled kernels to repay the wait."""
    return sum(parameter.numel() for parameter in network.parameters()) > _WORTH_COMPILING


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
