"""An LSTM for a CPU that computes nothing for padding, with its gradient written out."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from groundtell.acceleration.linear import in_few_lengths, product


class Packing(NamedTuple):
    """The real words step by step, with the longest sentences first within a step."""

    rows: Tensor  # [N] where each lies in B·K·T
    counts: list[int]  # for each step, the sentences that have not ended

    @classmethod
    def of(cls, mask: Tensor) -> "Packing":
        flat = mask.flatten(0, 1)
        order = flat.sum(1).argsort(descending=True, stable=True)
        steps, ranks = flat[order].T.nonzero().unbind(1)
        return cls(order[ranks] * flat.shape[1] + steps, torch.bincount(steps).tolist())


def packed_lstm(input_gates: Tensor, weight: Tensor, counts: list[int]) -> Tensor:
    """Hidden states [N, D] from a zero start, given what the inputs add to the gates [N, 4D]."""
    states: Tensor = _PackedLstm.apply(input_gates, weight, counts)
    return states


class _PackedLstm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input_gates: Tensor, weight: Tensor, counts: list[int]) -> Tensor:
        width = weight.shape[1]
        # tanh(x) = 2 sigmoid(2x) - 1, so that one sigmoid serves all four gates.
        doubled = weight.new_tensor([1, 1, 2, 1]).repeat_interleave(width)
        gates, recurrent = input_gates * doubled, (weight * doubled[:, None]).T.contiguous()
        hidden, cells, squashed = (gates.new_empty(len(gates), width) for _ in range(3))
        h = c = gates.new_zeros(counts[0], width)
        for g, own_h, own_c, tanh_c in zip(
            *(part.split(counts) for part in (gates, hidden, cells, squashed)), strict=True
        ):
            enter, forget, candidate, leave = (
                g.addmm_(h[: len(g)], recurrent).sigmoid_().chunk(4, 1)
            )
            candidate.mul_(2).sub_(1)
            c = torch.mul(forget, c[: len(g)], out=own_c).addcmul_(enter, candidate)
            h = torch.mul(leave, torch.tanh(c, out=tanh_c), out=own_h)
        ctx.save_for_backward(gates, hidden, cells, squashed, weight)
        ctx.counts = counts
        return hidden

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (gates, hidden, cells, squashed, weight), counts = ctx.saved_tensors, ctx.counts
        first, sizes = counts[0], torch.tensor(counts)
        before = torch.arange(first, len(gates)) - sizes[:-1].repeat_interleave(sizes[1:])
        enter, forget, candidate, leave = gates.chunk(4, 1)
        earlier = torch.cat([torch.zeros_like(cells[:first]), cells.index_select(0, before)])
        # Each gate's derivative, which the loop multiplies by the cell's or the state's error.
        sigmoid, tanh = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward
        slopes = sigmoid(candidate, enter), sigmoid(earlier, forget), tanh(enter, candidate)
        errors = torch.stack([*slopes, sigmoid(squashed, leave)], 1)
        parts = errors, upstream.clone(), tanh(leave, squashed), forget
        steps = list(zip(*(part.split(counts) for part in parts), strict=True))
        later, carried = errors[:0], cells[:0]
        for error, for_h, through_h, kept in reversed(steps):
            for_h[: len(later)].addmm_(later.flatten(1), weight)
            for_c = through_h.mul_(for_h)
            for_c[: len(later)].add_(carried)
            error[:, :3].mul_(for_c[:, None])
            error[:, 3].mul_(for_h)
            later, carried = error, for_c.mul_(kept)
        errors = errors.flatten(1)
        missing = (0, 0, 0, len(in_few_lengths(before)) - len(before))
        inputs, outputs = (
            F.pad(hidden.index_select(0, before), missing),
            F.pad(errors[first:], missing),
        )
        return errors, product(inputs.T, outputs).T, None
