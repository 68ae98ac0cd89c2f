"""Choosing a device, and not waiting for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from groundtell.errors import InputError

_in_step = ContextVar("in_step", default=False)


def named_device(name: str | torch.device | None, key: str = "device") -> torch.device:
    """`auto` and None take a CUDA GPU if there is one."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0][:100]
        raise InputError(f"{key}={name} cannot be used ({reason}). Try auto or cpu.") from None


def evaluation_batch_images(device: torch.device) -> int:
    """A GPU takes hardly longer for a large batch than for a small one, so its memory decides."""
    if device.type != "cuda":
        return 16
    gigabytes = torch.cuda.get_device_properties(device).total_memory / 1e9
    return next((images for images in (128, 64, 32) if images <= 4.5 * gigabytes), 16)


def copies_without_waiting(device: torch.device) -> bool:
    """A blocking copy would wait for all of a device's queued work. MPS has no safe alternative."""
    return torch.device(device).type not in ("cpu", "mps")


@contextmanager
def training_step() -> Iterator[None]:
    """Marks code that must read no value back, also where it takes no gradient."""
    token = _in_step.set(True)
    try:
        yield
    finally:
        _in_step.reset(token)


def in_training_step() -> bool:
    return _in_step.get()


def may_read(values: Tensor) -> bool:
    """Whether the host may read them without making a training step wait for the device."""
    return values.device.type == "cpu" or not (values.requires_grad or _in_step.get())
