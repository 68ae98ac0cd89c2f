"""LSTM loops in which only the recurrence itself stays inside the loop."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from groundtell.acceleration import (
    GpuTuning,
    Kernel,
    at_least_float32,
    has_bfloat16,
    without_autocast,
)
from groundtell.acceleration.casts import as_autocast_would
from groundtell.acceleration.linear import for_repeated_use, linear, product

Rows = Tensor | None  # the sentences that have not ended, as indices into B·K; None for all
_Seen = dict[int, tuple[Tensor, Tensor]]  # each step's inputs and output gradients
_HAS_WIDE_PRODUCTS = "dtype" in torch.ops.aten.mm.overloads()  # since torch 2.8


def unfinished_rows(mask: Tensor) -> Sequence[Rows]:
    """For each step of [B, K, T]. Only a CPU gains by skipping rows; a GPU would wait for them."""
    if mask.device.type != "cpu":
        return [None] * mask.shape[2]
    return [None if real.all() else real.nonzero()[:, 0] for real in mask.flatten(0, 1).T]


class Recurrent:
    """A weight that one loop applies at every step. Its gradient is one product over all steps,
    where autograd would make a thin product and a full-sized sum at each."""

    def __init__(self, weight: Tensor) -> None:
        weight, kind = as_autocast_would(weight), weight.device.type
        mixed = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        self._weight = weight.detach().to(torch.get_autocast_dtype(kind) if mixed else weight.dtype)
        self._seen: _Seen = {}
        self._for_errors = cache(partial(for_repeated_use, self._weight))
        self._anchor, self._steps = _WeightGradient.apply(weight, self._seen), 0

    def __call__(self, inputs: Tensor, rows: Rows = None) -> Tensor:
        """[B, K, D] → [B, K, D'], zero outside `rows`."""
        flat, self._steps = inputs.flatten(0, 1), self._steps + 1
        chosen = flat if rows is None else flat.index_select(0, rows)
        outputs: Tensor = _Product.apply(
            chosen, self._anchor, self._weight, self._for_errors, self._seen, self._steps
        )
        return (
            outputs.unflatten(0, inputs.shape[:2])
            if rows is None
            else _spread(outputs, rows, inputs)
        )


Repeated = Callable[[Tensor, Rows], Tensor]


def repeated(weight: Tensor) -> Repeated:
    """A `Recurrent`, or plain products where no gradient is taken."""
    if torch.is_grad_enabled():
        return Recurrent(weight)

    def apply(inputs: Tensor, rows: Rows) -> Tensor:
        if rows is None:
            return linear(inputs, weight)
        outputs = linear(inputs.flatten(0, 1).index_select(0, rows), weight)
        return _spread(outputs, rows, inputs)

    return apply


def _spread(outputs: Tensor, rows: Tensor, like: Tensor) -> Tensor:
    whole = outputs.new_zeros(like.shape[0] * like.shape[1], outputs.shape[1])
    return whole.index_copy_(0, rows, outputs).unflatten(0, like.shape[:2])


class _WeightGradient(torch.autograd.Function):
    """Every step depends on its output, so autograd comes here after the last of them."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, seen: _Seen) -> Tensor:
        ctx.seen = seen
        ctx.set_materialize_grads(False)
        return weight.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Any) -> tuple[Tensor, None]:
        inputs, errors = (torch.cat(parts) for parts in zip(*ctx.seen.values(), strict=True))
        ctx.seen.clear()
        return errors.T @ inputs, None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        _: Tensor,
        weight: Tensor,
        for_errors: Callable[[], Tensor],
        seen: _Seen,
        step: int,
    ) -> Tensor:
        ctx.save_for_backward(x := x.to(weight.dtype), weight)
        ctx.for_errors, ctx.seen, ctx.step = for_errors, seen, step
        return _wide_product(x, weight.T)

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        error = error.to(weight.dtype)
        if ctx.needs_input_grad[1]:
            ctx.seen[ctx.step] = (x.detach(), error)
        for_x = _wide_product(error, ctx.for_errors()) if ctx.needs_input_grad[0] else None
        return for_x, *[None] * 5


def _wide_product(left: Tensor, right: Tensor) -> Tensor:
    """For a recurrence, which goes on in float32: a GPU can spare the cast from bfloat16."""
    if left.is_cuda and left.dtype == torch.bfloat16 and _HAS_WIDE_PRODUCTS and has_bfloat16():
        return torch.mm(left, right, out_dtype=torch.float32)
    return product(left, right)


@Kernel
def lstm_update(gates: Tensor, cell: Tensor) -> Tensor:
    """An LSTM's gates [..., 4D] and cell → its next hidden state and cell, stacked."""
    enter, forget, candidate, leave = gates.chunk(4, -1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return torch.stack([leave.sigmoid() * cell.tanh(), cell])


def lstm_step(given: Tensor, recurrent: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The next hidden state and cell [B, K, D], from the two summands of the gates."""
    if not (cell.is_cuda and GpuTuning.fused_lstm):
        hidden, after = lstm_update(given + recurrent, cell)
        return hidden, after
    flat = (at_least_float32(part).flatten(0, 1) for part in (given, recurrent, cell))
    with without_autocast(cell):  # which would round the state to bfloat16 at every word
        hidden, after, _ = torch.ops.aten._thnn_fused_lstm_cell(*flat)  # nn.LSTMCell's own
    return hidden.view_as(cell), after.view_as(cell)


def unroll_lstm(input_gates: Tensor, weight: Tensor, mask: Tensor) -> Tensor:
    """Hidden states [B, K, T, D], from what the inputs add to the gates [B, K, T, 4D]."""
    input_gates, recurrent = at_least_float32(input_gates), Recurrent(weight)
    hidden = cell = input_gates.new_zeros(*mask.shape[:2], weight.shape[1])
    states = []
    for gates, rows in zip(input_gates.unbind(2), unfinished_rows(mask), strict=True):
        hidden, cell = lstm_step(gates, recurrent(hidden, rows), cell)
        states.append(hidden)
    return torch.stack(states, 2)


def run_builtin(rnn: nn.RNNBase, inputs: Tensor, state: Any = None) -> tuple[Tensor, Any]:
    """torch's own LSTM or GRU, outside autocast: many processors have none for bfloat16, and
    cuDNN's would run in float16."""
    with without_autocast(inputs):
        return rnn(at_least_float32(inputs), state)


def both_ways(forward: nn.RNNBase, backward: nn.RNNBase, inputs: Tensor, mask: Tensor) -> Tensor:
    """The mean of two directions over [B, K, T, E]. The backward one starts at the last word."""
    inputs, steps = inputs.flatten(0, 1), torch.arange(mask.shape[2], device=mask.device)
    mirror = (mask.flatten(0, 1).sum(1, keepdim=True) - 1 - steps) % len(steps)

    def mirrored(values: Tensor) -> Tensor:
        return values.gather(1, mirror[..., None].expand_as(values))

    states = run_builtin(forward, inputs)[0] + mirrored(run_builtin(backward, mirrored(inputs))[0])
    return (states / 2).unflatten(0, mask.shape[:2])
