"""Faster linear layers for a pretrained network that no longer learns."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration.linear import Linear

Precision = Literal["float32", "bfloat16", "int8"]
# Without VNNI, a processor adds two products of bytes in 16 bits, which 2 · 255 · 64 just fits.
_LARGEST_WEIGHT = 64


def has_int8(device: torch.device) -> bool:
    """Whether `Int8Linear` runs there, and is faster than float32."""
    wide = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and wide and torch.backends.mkldnn.is_available()


class Int8Linear(nn.Module):
    """Dynamic quantisation on oneDNN's integer product. It takes and gives float32.

    Each token has a range of its own, since a few tokens of a Transformer are far larger than the
    rest. A result therefore does not depend on what else is in the batch.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach()
        bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()
        self.steps = weight.abs().amax(1).clamp_min(1e-12) / _LARGEST_WEIGHT
        whole = (weight / self.steps[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), None)
        self.zero_points = torch.zeros(len(weight), dtype=torch.int64)
        self.sums_and_bias = torch.stack([whole.sum(1) * self.steps, bias])

    def forward(self, inputs: Tensor) -> Tensor:
        """A token is `least + step · bytes`, which gives `least · Σw + step · (bytes @ w)`."""
        tokens = inputs.flatten(0, -2)
        least = tokens.amin(1, keepdim=True)
        step = (tokens.amax(1, keepdim=True) - least).clamp_min_(1e-12) / 255
        # The conversion truncates, so the half makes it round.
        whole = torch.addcmul(0.5 - least / step, tokens, 1 / step).to(torch.uint8)
        weight = self.packed, self.steps, self.zero_points
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, 0, *weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        outputs.mul_(step).addmm_(F.pad(least, (0, 1), value=1), self.sums_and_bias)
        return outputs.unflatten(0, inputs.shape[:-1])


def speed_up_linears(network: nn.Module, int8: bool = False) -> None:
    """Replaces torch's layers. `int8` needs `has_int8`, and the network must then stay there."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear and int8:
                setattr(parent, name, Int8Linear(layer))
            elif type(layer) is nn.Linear:
                layer.__class__ = Linear
