"""Objectives on which classes a sentence names. None reads a ground-truth box."""

import torch
from torch import Tensor, nn

from groundtell.data.batch import Sentences
from groundtell.data.info import CorpusInfo
from groundtell.decoding.rarity import rarity


class ClassReward(nn.Module):
    """Rewards a sampled caption for the rare classes that it rightly names.

    Σ of a class's rarity over the classes that a caption and any of its references name.

    A class counts once, and has the rarity of its commonest word.
    """

    classes: Tensor  # [V] counted from 1; 0 for a word that names none
    worth: Tensor  # [C + 1]

    def __init__(self, info: CorpusInfo) -> None:
        super().__init__()
        classes = torch.tensor(info.word_classes) + 1
        worth = torch.zeros(len(info.classes) + 1)
        worth.scatter_reduce_(0, classes, rarity(info), "amin", include_self=False)
        self.register_buffer("classes", classes, persistent=False)
        self.register_buffer("worth", worth, persistent=False)

    def forward(self, words: Tensor, mask: Tensor, references: Sentences) -> Tensor:
        """[B, S, T] captions of B images → [B, S]."""
        wanted = self._named(references.words.flatten(1), references.mask.flatten(1))
        return (self._named(words, mask) * (wanted * self.worth)[:, None]).sum(-1)

    def _named(self, words: Tensor, mask: Tensor) -> Tensor:
        named = self.worth.new_zeros(*words.shape[:-1], len(self.worth))
        return named.scatter_(-1, self.classes[words] * mask, 1.0)
