"""Cyclical training (Ma et al.): decode, localise the decoded words, then reconstruct."""

from typing import Any

import torch
from torch import nn

from groundtell.acceleration import at_least_float32
from groundtell.data.batch import Sentences
from groundtell.data.info import CorpusInfo
from groundtell.networks.butd import Butd
from groundtell.networks.captioner import Terms
from groundtell.networks.two_lstm import TwoLstmImages


class Cyclical(Butd):
    """BUTD with a second pass that rebuilds the caption from where its words are localised.

    The first stage trains the decoder alone. Generation never uses the localiser.
    """

    replayable = drops_images = True

    def __init__(self, info: CorpusInfo, **settings: Any) -> None:
        super().__init__(info, **settings)
        self.localiser = nn.Linear(self.embedding.embedding_dim, self.attention.key.out_features)

    def loss_terms(self, images: TwoLstmImages, sentences: Sentences) -> Terms:
        if self.in_first_stage:
            return super().loss_terms(images, sentences)
        logits = self.word_logits(self.unroll(images, sentences)[0], sentences)
        decoded = sentences.from_real(logits.argmax(-1))
        scores = at_least_float32(self.localiser(self.embed(decoded)) @ images.keys.mT[:, None])
        located = scores.masked_fill(~images.mask[:, None, None], -torch.inf).softmax(-1)
        again = self.word_logits(self.unroll_given(images, sentences, located), sentences)
        return {
            "cross_entropy": self.cross_entropy(logits, sentences),
            "reconstruction": self.cross_entropy(again, sentences),
        }
