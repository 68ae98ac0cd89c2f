"""Running a frozen Transformer quickly: its precision, its batches, and its pixels."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from groundtell.acceleration.devices import copies_without_waiting
from groundtell.acceleration.kernels import has_bfloat16
from groundtell.acceleration.precision import has_int8, speed_up_linears

Precision = Literal["auto", "int8", "bfloat16", "float32"]


def is_bfloat16_native(device: torch.device) -> bool:
    """Elsewhere it is emulated, and many times slower than float32."""
    if device.type == "cpu":
        has: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
        return bool(has.get("avx512_bf16"))
    return device.type == "cuda" and has_bfloat16()


def precision_on(device: torch.device, precision: Precision) -> Precision:
    """What a setting means there: `auto` is the fastest, and `int8` needs an x86 processor."""
    if precision not in ("auto", "int8"):
        return precision
    if has_int8(device):
        return "int8"
    return "bfloat16" if precision == "auto" and is_bfloat16_native(device) else "float32"


def speed_up(network: nn.Module, encoder: Any, precision: Precision) -> None:
    """Brings the layers of `encoder`, a part of `network`, to a precision of `precision_on`."""
    if precision != "float32" and encoder.config.hidden_act == "quick_gelu":
        for layer in encoder.layers:
            _fold_quick_gelu(layer.mlp)
    if precision == "int8":
        speed_up_linears(encoder, int8=True)
    elif precision == "bfloat16":  # once, where autocast would convert them in every pass
        for layer in encoder.modules():
            if isinstance(layer, nn.Linear):
                layer.bfloat16()
    speed_up_linears(network)


def _fold_quick_gelu(mlp: Any) -> None:
    """x · sigmoid(c x) is silu(c x) / c, which is one pass over the widest states and not three."""
    factor = 1.702
    mlp.fc1.weight.data = mlp.fc1.weight * factor
    mlp.fc1.bias.data = mlp.fc1.bias * factor
    mlp.fc2.weight.data = mlp.fc2.weight / factor
    mlp.activation_fn = nn.SiLU(inplace=True)


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, precision == "bfloat16")


def passes(count: int, device: torch.device) -> list[slice]:
    """Which of a batch's pictures go through a network together. On a CPU, one picture's states
    stay in the cache, and a batch's do not."""
    step = 1 if device.type == "cpu" else max(count, 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def square(picture: Image.Image, side: int, resample: int = Image.Resampling.BICUBIC) -> np.ndarray:
    """The resized picture's bytes [side, side, 3]."""
    return np.asarray(picture.resize((side, side), resample))


def sent(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Stacked on the device, without waiting for it."""
    is_cuda, dtype = device.type == "cuda", getattr(torch, arrays[0].dtype.name)
    stacked = torch.empty(len(arrays), *arrays[0].shape, dtype=dtype, pin_memory=is_cuda)
    np.stack(arrays, out=stacked.numpy())
    return stacked.to(device, non_blocking=copies_without_waiting(device))


def normalised(squares: Tensor, mean: Sequence[float], deviation: Sequence[float]) -> Tensor:
    """Bytes [B, H, W, 3] as a network's input [B, 3, H, W]."""
    centre, spread = sent([np.array(v, np.float32) for v in (mean, deviation)], squares.device)
    return (squares / 255).sub_(centre).div_(spread).permute(0, 3, 1, 2)
