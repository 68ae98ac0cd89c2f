"""Additive attention over regions."""

from typing import Any

import torch
from torch import Tensor, nn

from groundtell.acceleration import Kernel, at_least_float32

_CACHED = 2**18  # values that the gradient handles at once


class _OnCpu(torch.autograd.Function):
    """Few passes over the [B, L, M, A] tensor. tanh(x) = 2 sigmoid(2x) - 1, and a CPU's sigmoid
    is three times as fast."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, u: Tensor) -> Tensor:
        squashed = torch.add(2 * queries[:, :, None], keys[:, None], alpha=2).sigmoid_()
        ctx.save_for_backward(squashed, u)
        return squashed @ (2 * u) - u.sum()

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> tuple[Tensor, ...]:
        squashed, u = ctx.saved_tensors
        step, sums = max(1, _CACHED // squashed[0].numel()), []
        for part, own in zip(squashed.split(step), error.split(step), strict=True):
            inner = torch.ops.aten.sigmoid_backward(own[..., None].expand_as(part), part)
            sums.append((inner.sum(2), inner.sum(1), own.reshape(1, -1) @ part.flatten(0, 2)))
        for_queries, for_keys, for_u = map(torch.cat, zip(*sums, strict=True))
        return for_queries * (4 * u), for_keys * (4 * u), 2 * for_u.sum(0) - error.sum()


@Kernel
def attention_logits(queries: Tensor, keys: Tensor, u: Tensor) -> Tensor:
    """uᵀ tanh(query + key): [B, L, A], [B, M, A], [A] → [B, L, M]."""
    if torch.compiler.is_compiling():  # one kernel, whose sigmoid is quicker than its tanh
        sums = at_least_float32(queries)[:, :, None] + keys[:, None]
        return ((2 * (2 * sums).sigmoid() - 1) * u).sum(-1)
    if queries.device.type == "cpu" and queries.dtype == u.dtype and not Kernel.compiling:
        logits: Tensor = _OnCpu.apply(queries, keys, u)
        return logits
    return (queries[:, :, None] + keys[:, None]).tanh_() @ u


@Kernel
def _log_attention(queries: Tensor, keys: Tensor, u: Tensor, mask: Tensor) -> Tensor:
    logits = at_least_float32(attention_logits.plain(queries, keys, u))
    return logits.where(mask if mask.dim() == 3 else mask[:, None], -torch.inf).log_softmax(-1)


class Attention(nn.Module):
    """softmax_i(uᵀ tanh(W [state; x_i])), with W in two halves so that keys are made once."""

    def __init__(self, state_size: int, region_size: int, size: int) -> None:
        super().__init__()
        self.query = nn.Linear(state_size, size, bias=False)
        self.key = nn.Linear(region_size, size)
        self.u = nn.Parameter(torch.empty(size).uniform_(-(size**-0.5), size**-0.5))

    def forward(self, states: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        """[B, L, D], `self.key(x)`, [B, M] → log-probabilities [B, L, M], -inf at padding."""
        return self.compare(self.query(states), keys, mask)

    def compare(self, queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        """The same, from `self.query(states)`. The mask may also be [B, L, M]."""
        return _log_attention(queries, keys, self.u, mask)
