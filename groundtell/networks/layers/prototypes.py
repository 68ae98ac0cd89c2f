"""What a detector's labels say about the word for a region, without any ground-truth box."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32
from groundtell.data.batch import Regions
from groundtell.data.info import CorpusInfo
from groundtell.text.lemmas import lemma

WEIGHT = 10.0  # chosen on validation data, where learning it did no better


def naming_table(info: CorpusInfo) -> Tensor:
    """[V, labels]: whether a word is a form of the last word of one of a label's names."""
    forms: dict[str, list[int]] = {}
    for index, word in enumerate(info.words):
        forms.setdefault(lemma(word), []).append(index)
    table = torch.zeros(len(info.words), len(info.label_names), dtype=torch.bool)
    for label, names in enumerate(info.label_names):
        for name in names.split(","):
            table[forms.get(lemma(name.strip().rpartition(" ")[2]), []), label] = True
    return table


class WordPrototypes(nn.Module):
    """How much a region looks like the training regions that are labelled with a word.

    WEIGHT · cos(f_i - μ, c_y), for region features f with the training mean μ.

    c_y is the mean direction of the training regions whose label y names, and zero if there is
    none. Unlike a match of labels, it reaches a region that shows the thing under another label.
    """

    has_constant_buffers = True
    mean: Tensor
    directions: Tensor

    def __init__(self, info: CorpusInfo) -> None:
        super().__init__()
        self.info = info
        self.register_buffer("mean", torch.zeros(info.feature_size))
        self.register_buffer("directions", torch.zeros(len(info.words), info.feature_size))

    def fit(self, training: Callable[[], Iterable[Regions]]) -> None:
        """Finds the prototypes. It sums on the CPU, wherever the buffers are."""
        total, count = torch.zeros(len(self.mean), dtype=torch.float64), 0
        for regions in training():
            total += regions.features[regions.mask].double().sum(0)
            count += int(regions.mask.sum())
        self.mean.copy_(mean := (total / count).to(self.mean.dtype))
        sums = mean.new_zeros(len(self.info.label_names), len(mean))
        for regions in training():
            labelled = regions.mask & (regions.labels >= 0)
            units = F.normalize(regions.features[labelled].to(mean) - mean, dim=-1)
            sums.index_add_(0, regions.labels[labelled], units)
        self.directions.copy_(F.normalize(naming_table(self.info).to(sums) @ sums, dim=1))

    def forward(self, features: Tensor) -> Tensor:
        """[B, M, F] → [B, M, V]."""
        return (WEIGHT * self._unit(features)) @ self.directions.T

    def of_words(self, features: Tensor, words: Tensor) -> Tensor:
        """[B, M, F], [B, K, T] → [B, K, T, M]."""
        cosines = self.directions[words.flatten(1)] @ self._unit(features).mT
        return WEIGHT * at_least_float32(cosines).unflatten(1, words.shape[1:])

    def _unit(self, features: Tensor) -> Tensor:
        return F.normalize(features.to(self.mean.dtype) - self.mean, dim=-1)
