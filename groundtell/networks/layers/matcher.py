"""SCAN (Lee et al.) over a sentence's nouns: how well a sentence fits an image, and where."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32, without_autocast
from groundtell.data.batch import Regions
from groundtell.data.info import CorpusInfo
from groundtell.networks.layers.recurrence import both_ways
from groundtell.text.word_kinds import Kind, word_kinds

SHARPNESS, POOLING, MARGIN = 9.0, 6.0, 0.2
_TINY = 1e-8


class Matcher(nn.Module):
    """SCAN's image-text matcher, which embeds regions and words in one space."""

    is_noun: Tensor

    def __init__(self, info: CorpusInfo, embedding_size: int, size: int) -> None:
        super().__init__()
        self.projection = nn.Linear(info.feature_size, size)
        self.embedding = nn.Embedding(len(info.words), embedding_size)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.forward_gru = nn.GRU(embedding_size, size, batch_first=True)
        self.backward_gru = nn.GRU(embedding_size, size, batch_first=True)
        nouns = torch.tensor([kind == Kind.NOUN for kind in word_kinds(info)])
        self.register_buffer("is_noun", nouns, persistent=False)

    def regions(self, regions: Regions) -> Tensor:  # [B, M, D] unit vectors
        projected = self.projection(regions.features.to(self.projection.weight.dtype))
        return F.normalize(at_least_float32(projected), dim=-1)

    def words(self, words: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Unit vectors [B, K, T, D], and which count: the nouns, or all words if there is none."""
        states = both_ways(self.forward_gru, self.backward_gru, self.embedding(words), mask)
        nouns = self.is_noun[words] & mask
        return F.normalize(states, dim=-1), torch.where(nouns.any(-1, keepdim=True), nouns, mask)


def match(regions: Tensor, mask: Tensor, words: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    """The scores S [B, N] and the attention β [B, N, T, M] of each image for N sentences.

    `words` is [B, N, T, D], or [1, N, T, D] to try the same sentences on every image.
    """
    with without_autocast(regions):
        cosines = (words.flatten(1, 2) @ regions.mT).unflatten(1, words.shape[1:3])
        clipped = F.leaky_relu(cosines, 0.1) * counted[..., None]
        logits = SHARPNESS * F.normalize(clipped, dim=2, eps=_TINY)
        beta = logits.masked_fill(~mask[:, None, None], -torch.inf).softmax(-1)
        # The length of Σ β_i region_i, from the regions' own products: no [B, N, T, D] tensor.
        flat = beta.flatten(1, 2)
        squares = ((flat @ (regions @ regions.mT)) * flat).sum(-1).view(beta.shape[:3])
        relevance = (beta * cosines).sum(-1) / squares.clamp_min(_TINY).sqrt()
        pooled = ((POOLING * relevance).exp() * counted).sum(-1)
        return pooled.clamp_min(_TINY).log() / POOLING, beta


def hinge_loss(scores: Tensor, real: Tensor) -> Tensor:
    """Summed both ways over [B, B·K] scores. Captions of one image are no negatives for it."""
    images, captions = real.shape
    owner = torch.arange(images * captions, device=real.device) // captions
    right = scores.gather(0, owner[None])[0]
    others = (torch.arange(images, device=real.device)[:, None] != owner) & real.flatten()
    wrong_image = (MARGIN + scores - right).relu() * others
    wrong_caption = (MARGIN + scores[:, None] - right.view(images, captions, 1)).relu()
    return wrong_image.sum() + (wrong_caption * others[:, None] * real[..., None]).sum()
