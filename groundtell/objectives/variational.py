"""Terms of the evidence lower bound over a discrete choice of region."""

import torch
from torch import Tensor


def alignment_kl(log_q: Tensor, log_p: Tensor, region_mask: Tensor) -> Tensor:
    """KL(q ‖ p) = Σ_i q_i (log q_i - log p_i) per word: [B, L, M] twice, [B, M] → [B, L]."""
    padding = ~region_mask[:, None]
    # -inf minus -inf would poison the gradient, even behind a mask.
    log_q, log_p = log_q.masked_fill(padding, 0.0), log_p.masked_fill(padding, 0.0)
    return (log_q.exp() * (log_q - log_p)).sum(-1)


def expected_nll(log_q: Tensor, log_likelihood: Tensor) -> Tensor:
    """E_q[-log p(y | z)] in closed form, per word: [B, L, M] twice → [B, L]."""
    return -(log_q.exp() * log_likelihood).sum(-1)


def gumbel_noise(like: Tensor, samples: int) -> Tensor:
    """Standard Gumbel draws: [B, L, M] → [B, L, S, M]."""
    uniform = like.new_empty(*like.shape[:2], samples, like.shape[2]).uniform_()
    return -(-uniform.clamp_min(torch.finfo(like.dtype).tiny).log()).log()


def relaxed_samples(log_q: Tensor, noise: Tensor, temperature: float) -> Tensor:
    """Gumbel-softmax samples of q: [B, L, M], [B, L, S, M] → [B, L, S, M]."""
    return ((log_q[:, :, None] + noise) / temperature).softmax(-1)
