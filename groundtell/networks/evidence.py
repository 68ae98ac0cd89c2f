"""How much a region looks like a word, as the detector behind its features knows it."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32
from groundtell.acceleration.linear import linear
from groundtell.data.batch import Regions
from groundtell.data.info import CorpusInfo
from groundtell.data.word_vectors import WordVectors
from groundtell.networks.layers.prototypes import naming_table

SHARPNESS = 2.5  # turns evidence into logits over regions; chosen on validation data
_SPREAD_REGIONS = 20_000  # enough to measure one number


class WordEvidence(nn.Module):
    """e[i, y] = (f_i - mean f) · w_y / σ, and 0 for a word without a vector w_y.

    σ is the spread of the product over training regions and words, so that one weight suits
    every source of vectors. It learns nothing. A captioner that holds one has it filled before
    training, and its checkpoint keeps it.
    """

    mean: Tensor  # [F]
    vectors: Tensor  # [V, F] w / σ

    def __init__(self, info: CorpusInfo) -> None:
        super().__init__()
        self.info, self.source = info, ""
        self.register_buffer("mean", torch.zeros(info.feature_size))
        self.register_buffer("vectors", torch.zeros(len(info.words), info.feature_size))

    @property
    def known(self) -> Tensor:  # [V] which words have a vector
        return self.vectors.any(1)

    def fit(
        self, training: Callable[[], Iterable[Regions]], given: WordVectors | None = None
    ) -> "WordEvidence":
        """Without `given` vectors, w_y is the direction of the mean feature of the regions whose
        label y names. `source` stays empty if no word gets a vector."""
        labels, width = len(self.info.label_names), len(self.mean)
        # The last row, which NO_LABEL indexes, is of the unlabelled regions.
        sums = torch.zeros(labels + 1, width, dtype=torch.float64)
        counts, sample, sampled = torch.zeros_like(sums[:, 0]), [], 0
        for regions in training():
            features, rows = regions.features[regions.mask], regions.labels[regions.mask]
            sums.index_add_(0, rows % len(sums), features.double())
            counts += torch.bincount(rows % len(sums), minlength=len(sums))
            if sampled < _SPREAD_REGIONS:
                sample.append(features)
                sampled += len(features)
        if not sampled:
            return self
        mean = sums.sum(0) / counts.sum()
        if given is not None:
            vectors = torch.from_numpy(given.table(self.info.words)).double()
        else:
            centred = (sums - counts[:, None] * mean)[:labels]
            vectors = F.normalize(naming_table(self.info).double() @ centred, dim=1)
        known = vectors[vectors.any(1)]
        products = ((part - mean).float() @ known.float().T for part in sample)
        squares = sum(float(part.square().sum()) for part in products)
        if squares > 0:
            self.mean.copy_(mean)
            self.vectors.copy_(vectors / (squares / sampled / len(known)) ** 0.5)
            self.source = "the regions' labels" if given is None else given.source
        return self

    def centred(self, features: Tensor) -> Tensor:
        return features.to(self.mean.dtype) - self.mean

    def forward(self, features: Tensor, weight: float = 1.0) -> Tensor:
        """For every word of the vocabulary: [B, M, F] → [B, M, V]."""
        return linear(weight * self.centred(features), self.vectors)

    def of_words(self, features: Tensor, words: Tensor) -> Tensor:
        """[B, M, F], [B, ...] → [B, ..., M]."""
        products = self.vectors[words.flatten(1)] @ self.centred(features).mT
        return at_least_float32(products).unflatten(1, words.shape[1:])

    def alignment(self, regions: Regions, words: Tensor) -> Tensor:
        """The training-free baseline, as log-probabilities: [B, K, T] → [B, K, T, M]."""
        logits = SHARPNESS * self.of_words(regions.features, words)
        return logits.where(regions.mask[:, None, None], -torch.inf).log_softmax(-1)

    def tempered(
        self, features: Tensor, mask: Tensor, words: Tensor, log_prior: Tensor, share: float
    ) -> Tensor:
        """That baseline times (share · prior + (1 - share) / M), so that the prior [B, K, T, M] can
        favour a region but rule none out."""
        real, evidence = mask[:, None, None], SHARPNESS * self.of_words(features, words)
        even = (1 - share) / real.sum(-1, keepdim=True).to(evidence.dtype)
        logits = evidence + (share * log_prior.exp() + even).log()
        return logits.where(real, -torch.inf).log_softmax(-1)
