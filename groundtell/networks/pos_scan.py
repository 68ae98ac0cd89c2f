"""POS-SCAN (Zhou et al.): a frozen image-text matcher guides the attention on nouns."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.networks.butd import Butd
from groundtell.networks.captioner import Mean, Terms
from groundtell.networks.layers.matcher import Matcher, hinge_loss, match
from groundtell.networks.two_lstm import TwoLstmImages

_FLOOR = 1e-8


@dataclass
class PosScanImages(TwoLstmImages):
    """Encoded images, with the matcher's view of their regions."""

    matched: Tensor  # [B, M, D] the matcher's regions


class PosScan(Butd):
    """BUTD with an image-text matcher, which the first stage trains alone."""

    replayable = drops_images = True

    def __init__(self, info: CorpusInfo, **settings: Any) -> None:
        super().__init__(info, **settings)
        self.matcher = Matcher(info, self.embedding.embedding_dim, self.classifier.in_features)

    def encode(self, regions: Regions) -> PosScanImages:
        return PosScanImages(**vars(super().encode(regions)), matched=self.matcher.regions(regions))

    def loss_terms(self, images: TwoLstmImages, sentences: Sentences) -> Terms:
        assert isinstance(images, PosScanImages)
        words, mask = sentences.words, sentences.mask
        if self.in_first_stage:
            everyones = (part.flatten(0, 1)[None] for part in self.matcher.words(words, mask))
            scores, _ = match(images.matched, images.mask, *everyones)
            return {"matching": hinge_loss(scores, mask.any(-1))}
        states, log_attention = self.unroll(images, sentences)
        beta = self._match(images, words, mask)[1].clamp_min(_FLOOR)
        kl = (beta * (beta.log() - log_attention.exp().clamp_min(_FLOOR).log())).sum(-1)
        nouns = self.matcher.is_noun[words] & mask
        return {
            "cross_entropy": self.cross_entropy(self.word_logits(states, sentences), sentences),
            "attention": Mean((kl * nouns).sum(), nouns.sum()),
        }

    def extra_reward(self, images: TwoLstmImages, words: Tensor, mask: Tensor) -> Tensor:
        assert isinstance(images, PosScanImages)
        return self._match(images, words, mask)[0]

    @torch.no_grad()
    def _match(self, images: PosScanImages, words: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return match(images.matched, images.mask, *self.matcher.words(words, mask))
