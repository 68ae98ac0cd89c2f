"""Exact sums over regions for a classifier whose logits are a_t + b_i.

The normaliser of every word and region is one product, Z = exp(a) · exp(b)ᵀ, so no [L, M, V]
tensor exists.
"""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from groundtell.acceleration import GpuTuning, Kernel, at_least_float32, without_autocast
from groundtell.acceleration.devices import may_read
from groundtell.acceleration.linear import plain_cpu, products

# With each row's maximum taken off, Z ≥ exp(-spread of b). float32 ends near exp(-87).
_FLOAT32_SPREAD = 60.0
_LEAST_FLOAT32_SUM = 1e-30  # below it, the terms that underflowed would show


def _guarded(z: Tensor) -> Tensor:
    """A GPU step takes float32 without checking. If Z underflowed, NaN then stops the run."""
    if z.dtype == torch.float32 and z.device.type not in ("cpu", "mps"):
        return z.where(z >= _LEAST_FLOAT32_SUM, torch.nan)
    return z.clamp_min(torch.finfo(z.dtype).tiny)


@Kernel
def _exp_below(logits: Tensor, peak: Tensor, dtype: torch.dtype) -> Tensor:
    return (logits.to(dtype) - peak).exp_()


class _LogLikelihood(torch.autograd.Function):
    """Each half's gradient is one product, where autograd would make four passes over it."""

    @staticmethod
    def forward(
        ctx: Any, a: Tensor, words: Tensor, b: Tensor, b_peak: Tensor, exp_b: Tensor
    ) -> Tensor:
        a_peak, target = at_least_float32(a.amax(-1, keepdim=True)), words[..., None]
        exp_a = _exp_below(a, a_peak, exp_b.dtype)
        with without_autocast(a):
            z = _guarded(products(exp_a, exp_b.mT))
        ctx.save_for_backward(exp_a, exp_b, z, target)
        from_region = b.gather(2, target.mT.expand(-1, b.shape[1], -1)) - b_peak
        return a.gather(2, target) - a_peak + from_region.mT - z.log().to(a_peak.dtype)

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> tuple[Tensor | None, ...]:
        exp_a, exp_b, z, target = ctx.saved_tensors
        error = error.to(z.dtype)
        with without_autocast(z):
            for_a = products(-error / z, exp_b).mul_(exp_a)
            for_b = products((-error / z).mT, exp_a).mul_(exp_b)
        for_a.scatter_add_(2, target, error.sum(2, keepdim=True))
        for_b.scatter_add_(2, target.mT.expand(-1, for_b.shape[1], -1), error.mT)
        return for_a, None, for_b, None, None


class _Gathering(torch.autograd.Function):
    """Stands between b and its mixtures, and sums their gradients in one product. Word by word,
    autograd would write a whole [B, M, V] gradient for each."""

    @staticmethod
    def forward(ctx: Any, b: Tensor, waiting: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.waiting = waiting
        return b.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        z, errors = (torch.cat(parts, 1) for parts in zip(*ctx.waiting, strict=True))
        ctx.waiting.clear()
        return products(z.mT, errors), None


class _Mixture(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, b: Tensor, gathering: Tensor, waiting: list[Any]) -> Tensor:
        ctx.save_for_backward(z, b)
        ctx.waiting = waiting
        return z @ b

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> tuple[Tensor | None, ...]:
        z, b = ctx.saved_tensors
        ctx.waiting.append((z.detach(), error))
        return error @ b.mT, None, error.new_zeros(()), None


class RegionLogits:
    """b, the regions' half of the logits, with what all of their words share."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits  # [B, M, V]

    def __getitem__(self, images: Tensor) -> "RegionLogits":
        chosen = RegionLogits(self.logits[images])
        kept = vars(self).keys() - {"logits", "_gathering"}
        vars(chosen).update({name: vars(self)[name][images] for name in kept})
        return chosen

    def mixed(self, z: Tensor) -> Tensor:
        """Σ_i z_i b_i, for one word after another: [B, K, M] → [B, K, V]."""
        if not (torch.is_grad_enabled() and self.logits.requires_grad and plain_cpu(z)):
            return z @ self.logits
        mixture: Tensor = _Mixture.apply(z, self.logits.detach(), *self._gathering)
        return mixture

    @cached_property
    def _gathering(self) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        waiting: list[tuple[Tensor, Tensor]] = []
        return _Gathering.apply(self.logits, waiting), waiting

    @cached_property
    def _peak(self) -> Tensor:  # [B, M, 1]
        return at_least_float32(self.logits.detach().amax(-1, keepdim=True))

    @property
    def _exp(self) -> Tensor:  # [B, M, V]
        # One that was made without a gradient must not serve a pass that needs it.
        if (key := f"_exp_{torch.is_grad_enabled()}") not in vars(self):
            vars(self)[key] = _exp_below(self.logits, self._peak, self._safe_dtype())
        kept: Tensor = vars(self)[key]
        return kept

    def _safe_dtype(self) -> torch.dtype:
        """float32 where Z cannot underflow in it, else float64, which holds spreads to 700."""
        if self.logits.device.type == "mps":  # has no float64
            return torch.float32
        if not may_read(self.logits):  # and float64 is slow on most GPUs
            return torch.float64 if GpuTuning.float64_sums else self._peak.dtype
        spread = self._peak - self.logits.detach().amin(-1, keepdim=True)
        return self._peak.dtype if spread.max() < _FLOAT32_SPREAD else torch.float64

    def _normalisers(self, word_logits: Tensor) -> tuple[Tensor, Tensor]:
        """The words' peaks [B, L, 1], and Z [B, L, M] with both peaks taken off."""
        peak = at_least_float32(word_logits.detach().amax(-1, keepdim=True))
        z = _exp_below(word_logits, peak, self._exp.dtype) @ self._exp.mT
        return peak, _guarded(z)

    def log_likelihood(self, word_logits: Tensor, words: Tensor) -> Tensor:
        """log p(y_t | z_t = i) = a_t[y] + b_i[y] - log Z[t, i]: [B, L, V], [B, L] → [B, L, M]."""
        with torch.no_grad():
            regions = self.logits, self._peak, self._exp
        values: Tensor = _LogLikelihood.apply(word_logits, words, *regions)
        return values

    def lead(self, word_logits: Tensor, words: Tensor) -> Tensor:
        """How far y's logit lies above the mean logit, for each region: [B, L, M]. Label smoothing
        adds ε times this to a cross-entropy, and it is linear in the mixture of regions."""
        a, b = at_least_float32(word_logits), at_least_float32(self.logits)
        chosen = words[:, None].expand(-1, b.shape[1], -1)
        from_region = b.gather(2, chosen) - b.mean(-1, keepdim=True)
        return a.gather(2, words[..., None]) - a.mean(-1, keepdim=True) + from_region.mT

    def log_marginal(self, word_logits: Tensor, log_prior: Tensor) -> Tensor:
        """log Σ_i p(z = i) p(y | z = i) for every y: [B, L, V], [B, L, M] → [B, L, V]."""
        with without_autocast(log_prior):
            peak, z = self._normalisers(word_logits)
            mixed = (log_prior.to(z.dtype).exp() / z) @ self._exp
        log_mixed = mixed.clamp_min(torch.finfo(z.dtype).tiny).log().to(peak.dtype)
        return word_logits - peak + log_mixed
