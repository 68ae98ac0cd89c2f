"""Casts a recorded step's weights together, where autocast starts two kernels for each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_current = ContextVar["WeightCasts | None"]("casts", default=None)


def as_autocast_would(weight: Tensor) -> Tensor:
    """For an operand of a matrix product: its cast copy within a recorded step, else itself."""
    casts = _current.get()
    return weight if casts is None else casts.of(weight)


class WeightCasts:
    """It learns in one pass which parameters are wanted, and has them ready in the next."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters, self._kind = list(parameters), parameters[0].device.type
        self._known = {id(p) for p in parameters if p.dtype == torch.float32}
        self._wanted: dict[int, Tensor] = {}  # parameters, by their id
        self._copies: dict[int, Tensor] = {}  # likewise; autograd's leaves in their place

    def _mixed(self) -> bool:
        return torch.amp.is_autocast_available(self._kind) and torch.is_autocast_enabled(self._kind)

    @contextmanager
    def refreshed(self) -> Iterator[None]:
        """Around one forward pass."""
        self._copies = {}
        if self._wanted and self._mixed():
            dtype, weights = torch.get_autocast_dtype(self._kind), list(self._wanted.values())
            copies = [torch.empty_like(weight, dtype=dtype) for weight in weights]
            with torch.no_grad():
                torch._foreach_copy_(copies, weights)
            self._copies = {
                k: c.requires_grad_() for k, c in zip(self._wanted, copies, strict=True)
            }
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def of(self, weight: Tensor) -> Tensor:
        if id(weight) not in self._known or not self._mixed():
            return weight
        self._wanted[id(weight)] = weight
        return self._copies.get(id(weight), weight)

    def gradients(self, loss: Tensor, upstream: Tensor) -> list[Tensor | None]:
        """Each parameter's, through itself and through its copy."""
        copies, self._copies = self._copies, {}
        leaves = [*self._parameters, *copies.values()]
        found = torch.autograd.grad(loss, leaves, upstream.to(loss.dtype), allow_unused=True)
        of_copies = dict(zip(copies, found[len(self._parameters) :], strict=True))
        sums: list[Tensor | None] = []
        for parameter, direct in zip(self._parameters, found, strict=False):
            parts = [g for g in (direct, of_copies.get(id(parameter))) if g is not None]
            sums.append(sum(parts[1:], parts[0]) if parts else None)
        return sums
