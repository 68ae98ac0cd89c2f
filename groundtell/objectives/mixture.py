"""Cross-entropy of words whose logits mix the regions': a_t + Σ_i z_i b_i."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import Kernel, at_least_float32
from groundtell.acceleration.linear import in_few_lengths, plain_cpu, product, products

# Logits alive at once. A CPU is fastest when they stay in its cache.
_CPU_CHUNK, _DEVICE_CHUNK = 2**20, 2**28


def mixture_losses(
    states: Tensor,  # [B, L, D]
    classifier: nn.Linear,  # gives a_t from a state
    region_logits: Tensor,  # [B, M, V]
    z: Tensor,  # [B, L, M] one mixture per word
    words: Tensor,  # [B, L]
    mask: Tensor,  # [B, L] with each image's real words first
) -> Tensor:  # [B, L]
    """-log softmax(a_t + z · b)[y_t] for each word, and 0 outside the mask."""
    if not plain_cpu(states):
        logits = at_least_float32(classifier(states) + z.to(region_logits.dtype) @ region_logits)
        return -logits.log_softmax(-1).gather(2, words[..., None])[..., 0] * mask
    rows = mask.flatten().nonzero()[:, 0]
    real = (part.flatten(0, 1).index_select(0, rows) for part in (z, words))
    filled = states.flatten(0, 1).index_select(0, in_few_lengths(rows))
    weights = classifier.weight, classifier.bias, region_logits
    losses = _MixtureLosses.apply(filled, *real, *weights, mask.sum(1).tolist())
    return z.new_zeros(mask.numel()).index_copy(0, rows, losses).view(mask.shape)


def _nll(logits: Tensor, p: Tensor, target: Tensor) -> Tensor:
    # log Z is read at the peak, where the softmax cannot have underflowed.
    log_z = logits.amax(-1, keepdim=True) - p.amax(-1, keepdim=True).log()
    return log_z - logits.gather(-1, target)


class _MixtureLosses(torch.autograd.Function):
    """One [N, V] tensor holds a, and then image by image the softmax's error, which the gradient
    only reads: a pass over it costs a CPU as much as the arithmetic."""

    @staticmethod
    def forward(
        ctx: Any,
        s: Tensor,
        z: Tensor,
        words: Tensor,
        weight: Tensor,
        bias: Tensor,
        b: Tensor,
        counts: list[int],
    ) -> Tensor:
        errors, losses = product(s, weight.T, bias), []
        images = (part.split(counts) for part in (errors[: len(z)], z, words[:, None]))
        for error, mix, target, own in zip(*images, b, strict=True):
            logits = product(mix, own).add_(error)
            losses.append(_nll(logits, torch.softmax(logits, 1, out=error), target))
        errors[torch.arange(len(words)), words] -= 1
        ctx.save_for_backward(errors, s, z, weight, b)
        ctx.counts = counts
        return torch.cat(losses)[:, 0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        errors, s, z, weight, b = ctx.saved_tensors
        scale = F.pad(upstream, (0, len(s) - len(z)))[:, None]
        for_z, for_b = [], torch.empty_like(b)
        images = (part.split(ctx.counts) for part in (errors[: len(z)], z * upstream[:, None]))
        for error, mix, own, own_gradient in zip(*images, b, for_b, strict=True):
            for_z.append(product(error, own.T))
            own_gradient.copy_(product(mix.T, error))
        for_layer = product(torch.cat([s * scale, scale], 1).T, errors)
        for_inputs = product(errors, weight) * scale, torch.cat(for_z) * upstream[:, None]
        return *for_inputs, None, for_layer[:-1].T, for_layer[-1], for_b, None


def mixture_nll(
    word_logits: Tensor,  # [B, L, V]
    region_logits: Tensor,  # [B, M, V]
    z: Tensor,  # [B, L, S, M] S mixtures per word
    words: Tensor,  # [B, L]
    mask: Tensor,  # [B, L]
) -> Tensor:
    """-log softmax(a_t + z · b)[y_t], averaged over the mixtures and summed over the words."""
    if Kernel.compiling and words.numel() * z.shape[2] * word_logits.shape[2] <= _DEVICE_CHUNK:
        mixed = z.flatten(1, 2).to(region_logits.dtype) @ region_logits
        losses = _word_nll(word_logits, mixed.unflatten(1, z.shape[1:3]), words)
        return (losses.mean(2) * mask).sum()
    loss: Tensor = _MixtureNll.apply(word_logits, region_logits, z, words, mask)
    return loss


@Kernel
def _word_nll(word_logits: Tensor, mixed: Tensor, words: Tensor) -> Tensor:
    """[B, L, V], [B, L, S, V], [B, L] → [B, L, S]. Compiled, it stores no logits in float32, and
    a comparison fuses where the gradient of a `gather` would not."""
    logits = at_least_float32(mixed) + word_logits[:, :, None]
    chosen = torch.arange(logits.shape[-1], device=words.device) == words[..., None, None]
    return logits.logsumexp(-1) - logits.where(chosen, 0).sum(-1)


class _MixtureNll(torch.autograd.Function):
    """Takes each chunk's gradient while its logits are at hand, so that none are kept."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, z: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        images, length, samples, _ = z.shape
        budget = _CPU_CHUNK if a.device.type == "cpu" else _DEVICE_CHUNK
        rows = max(1, budget // (samples * a.shape[-1]))
        image_step, word_step = max(1, rows // length), min(rows, length)
        total = at_least_float32(a.new_zeros(()))
        weights = mask.to(total.dtype) / samples
        wanted = any(ctx.needs_input_grad)
        grad_a, grad_z = torch.empty_like(a), torch.empty_like(z)
        grad_b = torch.zeros_like(b, dtype=total.dtype)
        for i in range(0, images, image_step):
            for t in range(0, length, word_step):
                these = slice(i, i + image_step)
                part = (these, slice(t, t + word_step))
                mix = z[part].to(b.dtype)
                logits = products(mix.flatten(1, 2), b[these]).unflatten(1, (-1, samples))
                logits = at_least_float32(logits).add_(a[part][:, :, None])
                target = words[part][..., None, None].expand(-1, -1, samples, 1)
                weight = weights[part][..., None, None]
                p = logits.softmax(-1)
                total += (_nll(logits, p, target) * weight).sum()
                if wanted:
                    error = p.scatter_(3, target, p.gather(3, target) - 1)
                    summed = error[:, :, 0] if samples == 1 else error.sum(2)
                    torch.mul(summed, weight[:, :, 0], out=grad_a[part])
                    error = error.flatten(1, 2).to(b.dtype)
                    grad_z[part] = products(error, b[these].mT).unflatten(1, (-1, samples)) * weight
                    grad_b[these] += products((mix * weight).flatten(1, 2).mT.to(b.dtype), error)
        ctx.save_for_backward(grad_a, grad_b, grad_z)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * upstream for grad in ctx.saved_tensors), None, None
