"""CIDEr-D on word ids, on any device, with document frequencies that are counted once."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.data.batch import Sentences
from groundtell.metrics.text.ngrams import CIDER_SIGMA, ORDERS

_MULTIPLIER = 0x2545F4914F6CDD1D  # odd: n-grams wrap around into distinct 64-bit keys


def _ngrams(words: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The key of the n-gram that starts at each word, and whether it fits: [B, K, 4, T] each."""
    length, keys = words.shape[-1], [torch.zeros_like(words)]
    words, mask = F.pad(words + 1, (0, ORDERS)), F.pad(mask, (0, ORDERS))
    for n in range(ORDERS):
        keys.append(keys[-1] * _MULTIPLIER + words[..., n : n + length])
    fits = [mask[..., n : n + length] for n in range(ORDERS)]
    return torch.stack(keys[1:], 2), torch.stack(fits, 2)


class CiderReward(nn.Module):
    """END counts as a word, so a caption that stops at "with a" loses its last n-grams."""

    keys: Tensor
    idf: Tensor

    def __init__(self, training: Iterable[Sentences]) -> None:
        super().__init__()
        ngrams, images = [], 0
        for sentences in training:
            keys, fits = _ngrams(sentences.words, sentences.mask)
            ngrams += [image[real].unique() for image, real in zip(keys, fits, strict=True)]
            images += len(keys)
        keys, frequency = torch.cat(ngrams).unique(return_counts=True)
        self.unseen_idf = math.log(images)
        self.register_buffer("keys", keys, persistent=False)
        self.register_buffer("idf", self.unseen_idf - frequency.log(), persistent=False)

    def forward(self, words: Tensor, mask: Tensor, references: Sentences) -> Tensor:
        """[B, S, T] captions of B images → [B, S], on the official scale of 0 to 10."""
        keys, _, times, weights = self._weighed(words, mask)
        their_keys, their_fits, their_times, their_weights = self._weighed(*references[:2])
        same = keys[:, :, None, ..., None] == their_keys[:, None, ..., None, :]
        there = (same & their_fits[:, None, ..., None, :]).sum(-1)  # [B, S, K, 4, T]
        # A repeated n-gram stands at several places, which share its part of the sum.
        overlap = (there.minimum(times[:, :, None]) * there * (weights / times)[:, :, None]).sum(-1)
        squares = (times * weights).sum(-1)[:, :, None] * (their_times * their_weights).sum(-1)[
            :, None
        ]
        similarity = (overlap / squares.sqrt().clamp_min(1e-12)).mean(-1)
        delta = mask.sum(-1)[:, :, None] - references.mask.sum(-1)[:, None]
        similarity = similarity * (-delta.square() / (2 * CIDER_SIGMA**2)).exp()
        return 10 * similarity.sum(-1) / references.mask.any(-1).sum(1, keepdim=True).clamp_min(1)

    def _weighed(self, words: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For each n-gram: its key, whether it fits, its count in the sentence, and its idf²."""
        keys, fits = _ngrams(words, mask)
        times = ((keys[..., None] == keys[..., None, :]) & fits[..., None, :]).sum(-1).clamp_min(1)
        places = torch.searchsorted(self.keys, keys).clamp_max(len(self.keys) - 1)
        idf = self.idf[places].where(self.keys[places] == keys, self.unseen_idf)
        return keys, fits, times, idf.square() * fits
