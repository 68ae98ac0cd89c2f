"""Favouring rare classes in decoding. It works on any captioner."""

from typing import Any

import torch
from torch import Tensor, nn

from groundtell.data.batch import Regions
from groundtell.data.info import CorpusInfo
from groundtell.networks.captioner import Captioner

STANDARD_BONUS = 0.6  # that of the scores under favoured/
_COMMON_WORDS = 30
_SEEN, _SURE = 1.5, 3.0  # where the bonus begins and stops growing; chosen on validation data


def rarity(info: CorpusInfo) -> Tensor:
    """[V]: log(max(rank / 30, 1)) for a word that can be grounded, where rank is its place among
    all words by frequency, and 0 for any other word."""
    counts = torch.tensor(info.word_counts or [0] * len(info.words))
    ranks = counts.argsort(descending=True, stable=True).argsort() + 1
    return (ranks / _COMMON_WORDS).clamp_min(1).log() * torch.tensor(info.groundable_words())


class RareClasses(nn.Module):
    _rarity: Tensor

    def __init__(self, info: CorpusInfo) -> None:
        super().__init__()
        self.register_buffer("_rarity", rarity(info), persistent=False)

    def bonus(self, weight: float, network: Captioner[Any], regions: Regions) -> Tensor:
        """weight · rarity, [V]. For a network that holds the detector's logits it is [B, 1, V]: it
        grows with `word_presence`, so a rare class is named only where it is seen."""
        if (presence := network.word_presence(regions)) is None:
            return weight * self._rarity
        seen = presence.clamp(_SEEN, _SURE) - _SEEN
        return (weight * self._rarity * seen)[:, None]
