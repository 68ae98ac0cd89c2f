"""Quantises a pretrained network's linear layers, for inference."""

import logging
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration.linear import linear

log = logging.getLogger(__name__)
Precision = Literal["float32", "bfloat16", "int8"]
_X86_INSTRUCTIONS = {"bfloat16": "avx512_bf16", "int8": "avx512_vnni"}


def warn_if_emulated(precision: Precision) -> None:
    """An older torch does not tell what the processor has, and then nothing is said."""
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    if (needed := _X86_INSTRUCTIONS.get(precision)) and not capabilities.get(needed, True):
        log.warning(
            "This processor has no %s, so %s may be far slower than float32. Leave "
            "extractor.precision out.",
            needed,
            precision,
        )


def _quantised(rows: Tensor) -> tuple[Tensor, Tensor]:
    """int8 values and their scales. Each row has a scale of its own, since a few tokens of a
    Transformer are far larger."""
    scales = rows.abs().amax(1, keepdim=True).clamp_min(1e-12) / 127
    return (rows / scales).round_().to(torch.int8), scales


class QuantisedLinear(nn.Module):
    """Takes and gives float32, so that sums and normalisations between layers stay exact."""

    weight: Tensor
    scales: Tensor

    def __init__(self, layer: nn.Linear, precision: Precision) -> None:
        super().__init__()
        self.precision, self.bias, weight = precision, layer.bias, layer.weight.detach()
        if precision == "int8":
            weight, scales = _quantised(weight)
            self.register_buffer("scales", scales.T)
        self.register_buffer("weight", weight.to(getattr(torch, precision)))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.precision == "float32":
            return linear(inputs, self.weight, self.bias)
        if self.precision == "bfloat16":
            outputs = F.linear(inputs.bfloat16(), self.weight).float()
        else:
            rows, scales = _quantised(inputs.flatten(0, -2))
            outputs = (torch._int_mm(rows, self.weight.T) * scales).mul_(self.scales)
            outputs = outputs.unflatten(0, inputs.shape[:-1])
        return outputs if self.bias is None else outputs.add_(self.bias)


def quantise_linears(network: nn.Module, precision: Precision) -> None:
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, QuantisedLinear(layer, precision))
