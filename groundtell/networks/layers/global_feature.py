"""The parts of a network that read the global feature, the one vector for a whole picture."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import without_autocast
from groundtell.data.info import CorpusInfo
from groundtell.data.word_vectors import WordVectors
from groundtell.networks.layers.rare_words import PresenceTerm


class Standardised(nn.Module):
    """Centres and scales the global feature.

    (g - mean g) / σ, where σ is one spread for all of g's values, over the training images.

    An image encoder's embeddings are short and much alike, so that a layer would learn little
    from them as they are. Until it is fitted, this changes nothing.
    """

    has_constant_buffers = True
    mean: Tensor  # [G]
    spread: Tensor  # []

    def __init__(self, info: CorpusInfo) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(info.overview_size))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, training: Tensor, words: WordVectors | None) -> None:
        """From the training images' global features [N, G]."""
        self.mean.copy_(mean := training.mean(0))
        self.spread.fill_(float((training - mean).square().mean().sqrt()) or 1.0)

    def forward(self, global_feature: Tensor) -> Tensor:  # [B, G] → [B, G]
        return (global_feature.to(self.mean.dtype) - self.mean) / self.spread


def standardiser(info: CorpusInfo) -> nn.Module:
    """A global feature that is only the regions' mean is on their scale, and stays as it is."""
    return Standardised(info) if info.has_global_features else nn.Identity()


class GlobalTokens(nn.Module):
    """The global feature as a few vectors that a decoder can attend to: LN(W dropout(g))."""

    def __init__(self, info: CorpusInfo, count: int, width: int, dropout: float) -> None:
        super().__init__()
        self.standardised, self.dropout = Standardised(info), nn.Dropout(dropout)
        self.projection = nn.Linear(info.overview_size, count * width)
        self.norm, self.count = nn.LayerNorm(width), count

    def forward(self, global_feature: Tensor) -> Tensor:  # [B, G] → [B, count, D]
        projected = self.projection(self.dropout(self.standardised(global_feature)))
        tokens: Tensor = self.norm(projected.unflatten(-1, (self.count, -1)))
        return tokens


class GlobalPresence(Standardised):
    """A `PresenceTerm` of how well each word names the picture, as its image encoder knows it.

    z_y = (g - mean g) · (t_y - mean t) / σ_y, for the encoder's text embedding t_y of word y. σ_y
    is that product's spread over the training images. A word without an embedding has z = 0.
    """

    vectors: Tensor  # [V, G] whose product with the standardised g is z

    def __init__(self, info: CorpusInfo) -> None:
        super().__init__(info)
        self.words, self.term = info.words, PresenceTerm(info)
        self.register_buffer("vectors", torch.zeros(len(info.words), info.overview_size))

    def fit(self, training: Tensor, words: WordVectors | None) -> None:
        super().fit(training, words)
        if words is None:
            return
        table = torch.from_numpy(words.table(self.words))
        known = table.any(1, keepdim=True)
        centred = (table - table.sum(0) / known.sum().clamp_min(1)) * known
        standardised = super().forward(training.to(self.mean)).cpu().float()
        covariance = standardised.T @ standardised / len(standardised)
        variance = (centred @ covariance * centred).sum(1, keepdim=True)
        self.vectors.copy_((centred * variance.rsqrt()).where(variance > 0, 0))

    def presence(self, global_feature: Tensor) -> Tensor:  # [B, G] → [B, V]
        with without_autocast(self.vectors):
            return F.linear(super().forward(global_feature), self.vectors)

    def forward(self, global_feature: Tensor) -> Tensor:  # [B, G] → [B, V]
        logits: Tensor = self.term(self.presence(global_feature))
        return logits
