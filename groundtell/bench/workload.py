"""Random data of a paper's shape."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.networks.layers.gvd_encoder import GVD_CLASSES
from groundtell.text.vocabulary import SPECIAL_WORDS

_LABELS = 80


@dataclass
class Workload:
    images: int
    """In a batch."""
    captions: int
    """For each image."""
    regions: int
    """For each image."""
    feature_size: int
    """The width of a region's features."""
    vocabulary: int
    """The number of words."""
    mean_words: float
    """A caption's mean length."""
    max_words: int
    """A caption's greatest length."""

    def info(self) -> CorpusInfo:
        words = [*SPECIAL_WORDS, *(f"w{i}" for i in range(self.vocabulary - len(SPECIAL_WORDS)))]
        classes = [f"c{i}" for i in range(GVD_CLASSES)]
        size = self.feature_size
        return CorpusInfo(words, [-1] * len(words), classes, words[2 : 2 + _LABELS], size, size)

    def sentences(self, random: np.random.Generator) -> list[list[list[int]]]:
        """A batch's captions, with lengths spread as real ones are."""
        drawn = random.gamma(7, self.mean_words / 7, (self.images, self.captions))
        lengths: NDArray[np.int64] = drawn.round().clip(1, self.max_words).astype(int)
        return [[random.integers(2, self.vocabulary, n).tolist() for n in row] for row in lengths]

    def batch(self, device: torch.device) -> tuple[Regions, Sentences]:
        words, shape = self.sentences(np.random.default_rng(0)), (self.images, self.regions)
        features = torch.randn(*shape, self.feature_size).relu().half()
        regions = Regions(
            features=features,
            overview=features.mean(1),
            boxes=(torch.rand(*shape, 4) * 500).sort(-1).values,
            labels=torch.randint(min(_LABELS, self.vocabulary - 2), shape),
            scores=torch.rand(shape),
            mask=torch.ones(shape, dtype=torch.bool),
            sizes=torch.full((self.images, 2), 500),
            logit_terms=torch.tensor([-0.5, 8.0]).repeat(*shape, 1),
        )
        return regions.to(device), Sentences.of(words).to(device)
