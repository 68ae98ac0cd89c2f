"""Pre-norm Transformer layers. H is the number of heads, and d their width."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32
from groundtell.acceleration.linear import Linear
from groundtell.data.batch import Sentences


class Memory(NamedTuple):
    """What one decoder layer attends to, computed once for all of an image's sentences."""

    keys_values: Tensor  # [B, M, 2, H, d]
    mask: Tensor  # [B, M]


class EncoderLayer(nn.Module):
    """x ← x + attention(LN(x)), then x ← x + feed-forward(LN(x))."""

    def __init__(
        self, width: int, heads: int, inner: int, dropout: float, activation: nn.Module
    ) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.self_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.self_in, self.self_out = Linear(width, 3 * width), Linear(width, width)
        self.feed_in, self.feed_out = Linear(width, inner), Linear(inner, width)
        self.activation = activation

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # [B, M, D], [B, M]
        queries, keys, values = self._in_heads(x).transpose(1, 3).unbind(2)
        seen = self._attend(queries, keys, values, mask[:, None, None])
        return self._feed_forward(x + self.dropout(self.self_out(seen)))

    def _in_heads(self, x: Tensor) -> Tensor:
        """Queries, keys and values: [..., D] → [..., 3, H, d]."""
        projected: Tensor = self.self_in(self.self_norm(x))
        return projected.unflatten(-1, (3, self.heads, -1))

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        """[N, H, T, d] → [N, T, D]."""
        rate = self.dropout.p if self.training else 0.0
        seen = F.scaled_dot_product_attention(q, k, v, mask, rate, is_causal=causal)
        return seen.transpose(1, 2).flatten(2)

    def _feed_forward(self, x: Tensor) -> Tensor:
        inner = self.dropout(self.activation(self.feed_in(self.feed_norm(x))))
        fed: Tensor = x + self.dropout(self.feed_out(inner))
        return fed


class DecoderLayer(EncoderLayer):
    """With causal attention, and attention over the regions before the feed-forward part."""

    def __init__(
        self, width: int, heads: int, inner: int, dropout: float, activation: nn.Module
    ) -> None:
        super().__init__(width, heads, inner, dropout, activation)
        self.cross_norm, self.cross_query = nn.LayerNorm(width), Linear(width, width)
        self.cross_in, self.cross_out = Linear(width, 2 * width), Linear(width, width)

    def keys_and_values(self, regions: Tensor) -> Tensor:
        """[B, M, D] → [B, M, 2, H, d]."""
        projected: Tensor = self.cross_in(regions)
        return projected.unflatten(-1, (2, self.heads, -1))

    def over_sentences(
        self, x: Tensor, sentences: Sentences, memory: Memory
    ) -> tuple[Tensor, Tensor]:
        """On packed words [B, L, D], which only the causal attention needs apart. It also gives
        the queries over regions [B, H, L, d]."""
        apart = sentences.unpack(self._in_heads(x)).flatten(0, 1)
        queries, keys, values = apart.transpose(1, 3).unbind(2)
        seen = self._attend(queries, keys, values, causal=True)
        return self._finish(x, sentences.pack(seen.unflatten(0, sentences.words.shape[:2])), memory)

    def over_next_word(self, x: Tensor, cache: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """[B, K, D], and the earlier words' keys and values [B, K, 2, H, t, d], which it grows."""
        projected = self._in_heads(x)[..., None, :]
        cache = torch.cat([cache.to(projected.dtype), projected[:, :, 1:]], 4)
        keys, values = cache.flatten(0, 1).unbind(1)
        seen = self._attend(projected[:, :, 0].flatten(0, 1), keys, values)
        return self._finish(x, seen.view(x.shape), memory)[0], cache

    def _finish(self, x: Tensor, seen: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        x = x + self.dropout(self.self_out(seen))
        queries = self.cross_query(self.cross_norm(x)).unflatten(-1, (self.heads, -1))
        queries = queries.transpose(1, 2)
        keys, values = memory.keys_values.transpose(1, 3).unbind(2)
        seen = self._attend(queries, keys, values, memory.mask[:, None, None])
        return self._feed_forward(x + self.dropout(self.cross_out(seen))), queries


def mean_attention(queries: Tensor, memory: Memory) -> Tensor:
    """The weights that fused attention keeps to itself, averaged over the heads: [B, L, M]."""
    keys = memory.keys_values[:, :, 0].transpose(1, 2)
    logits = at_least_float32(queries @ keys.mT) / queries.shape[-1] ** 0.5
    return logits.where(memory.mask[:, None, None], -torch.inf).softmax(-1).mean(1)
