"""How much a region looks like a word, as the detector behind its features knows it."""

from collections.abc import Callable, Iterable
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundtell.acceleration import at_least_float32, without_autocast
from groundtell.acceleration.linear import linear
from groundtell.data.batch import Regions
from groundtell.data.info import CorpusInfo
from groundtell.data.word_vectors import WordVectors
from groundtell.networks.layers.prototypes import naming_table

SHARPNESS = 2.5  # turns evidence into logits over regions; chosen on validation data
LOGIT_UNIT = 0.8  # a detector's logit counts for so much evidence; chosen likewise
_SPREAD_REGIONS = 20_000  # enough to measure one number
_PEAK_BATCHES = 24  # and two numbers for each word


def detector_logits(features: Tensor, logit_terms: Tensor, queries: Tensor) -> Tensor:
    """An open-vocabulary detector's logit for each query in each region.

    (f_i · w + offset + shift_i) · scale_i: [B, M, F], [B, M, 2], [B, N, F + 1] → [B, N, M].
    """
    with without_autocast(queries):
        shift, scale = logit_terms.to(queries.dtype).mT[:, :, None].unbind(1)
        return (queries @ F.pad(features.to(queries.dtype), (0, 1), value=1).mT + shift) * scale


def tempered(evidence: Tensor, mask: Tensor, log_prior: Tensor, share: float) -> Tensor:
    """An alignment by the evidence and a share of the prior, as log-probabilities.

    The softmax of the evidence [B, K, T, M] times (share · prior + (1 - share) / M), so that the
    prior can favour a region but rule none out.
    """
    real = mask[:, None, None]
    even = (1 - share) / real.sum(-1, keepdim=True).to(evidence.dtype)
    logits = SHARPNESS * evidence + (share * log_prior.exp() + even).log()
    return logits.where(real, -torch.inf).log_softmax(-1)


def likeliest_by(evidence: Tensor, mask: Tensor) -> Tensor:
    """The training-free baseline, as log-probabilities [B, K, T, M]."""
    return (SHARPNESS * evidence).where(mask[:, None, None], -torch.inf).log_softmax(-1)


class WordEvidence(nn.Module):
    """How much each region looks like each word, by the detector's word vectors.

    e[i, y] = (f_i - mean f) · w_y / σ, and 0 for a word without a vector w_y.

    σ is the spread of the product over training regions and words, so that one weight suits
    every source of vectors. It learns nothing. A captioner that holds one has it filled before
    training, and its checkpoint keeps it.
    """

    has_constant_buffers = True
    mean: Tensor  # [F]
    vectors: Tensor  # [V, F] w / σ
    LOGIT_BUFFERS = "detector_queries", "usual_peaks"  # None unless the corpus has logits
    detector_queries: Tensor | None  # [V, F + 1] w and its offset
    usual_peaks: Tensor | None  # [V, 2] the mean and deviation of an image's highest logit

    def __init__(self, info: CorpusInfo) -> None:
        super().__init__()
        self.info, self.source = info, ""
        self.register_buffer("mean", torch.zeros(info.feature_size))
        self.register_buffer("vectors", torch.zeros(len(info.words), info.feature_size))
        for name, width in zip(self.LOGIT_BUFFERS, (info.feature_size + 1, 2), strict=True):
            values = torch.zeros(len(info.words), width)
            self.register_buffer(name, values if info.has_logits else None)

    @property
    def has_logits(self) -> bool:
        return self.detector_queries is not None

    @property
    def known(self) -> Tensor:  # [V] which words have a vector
        return self.vectors.any(1)

    def fit(
        self, training: Callable[[], Iterable[Regions]], given: WordVectors | None = None
    ) -> "WordEvidence":
        """Measures the evidence's statistics on the training regions.

        Without `given` vectors, w_y is the direction of the mean feature of the regions whose
        label y names. `source` stays empty if no word gets a vector.
        """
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
        if self.has_logits and given is not None and given.offsets is not None:
            offsets = F.pad(torch.from_numpy(given.offsets), (0, 1))[given.rows(self.info.words)]
            self._fit_logits(torch.cat([vectors, offsets[:, None]], 1), training())
        return self

    def _fit_logits(self, queries: Tensor, training: Iterable[Regions]) -> None:
        assert self.detector_queries is not None and self.usual_peaks is not None
        self.detector_queries.copy_(queries)
        peaks = torch.cat([self._peaks(regions) for regions in islice(training, _PEAK_BATCHES)])
        self.usual_peaks.copy_(torch.stack([peaks.mean(0), peaks.std(0, correction=0)], 1))

    def _peaks(self, regions: Regions) -> Tensor:  # [B, V]
        """`detector_logits` of every word, as one product, at each image's best region."""
        assert self.detector_queries is not None
        with without_autocast(self.mean):
            shift, scale = regions.logit_terms.to(self.mean.dtype).split(1, -1)
            inputs = torch.cat([regions.features.to(shift), torch.ones_like(shift), shift], -1)
            queries = F.pad(self.detector_queries, (0, 1), value=1)
            logits = linear(inputs * scale, queries)
        return logits.masked_fill_(~regions.mask[..., None], -torch.inf).amax(1)

    def presence(self, regions: Regions) -> Tensor:  # [B, V]
        """How clearly the detector sees each word in an image: its highest logit there, in standard
        deviations above that of the training images. It is 0 for a word without a vector, and
        for all words of a corpus without logits."""
        if self.usual_peaks is None:
            return self.mean.new_zeros(len(regions.mask), len(self.vectors))
        mean, deviation = self.usual_peaks.unbind(1)
        return ((self._peaks(regions) - mean) / deviation).where(self.known & (deviation > 0), 0)

    def centred(self, features: Tensor) -> Tensor:
        return features.to(self.mean.dtype) - self.mean

    def forward(self, features: Tensor, weight: float = 1.0) -> Tensor:
        """For every word of the vocabulary: [B, M, F] → [B, M, V]."""
        return linear(weight * self.centred(features), self.vectors)

    def of_words(self, features: Tensor, words: Tensor) -> Tensor:
        """The evidence for the given words alone: [B, M, F], [B, ...] → [B, ..., M]."""
        products = self.vectors[words.flatten(1)] @ self.centred(features).mT
        return at_least_float32(products).unflatten(1, words.shape[1:])

    def for_pointing(self, features: Tensor, logit_terms: Tensor, words: Tensor) -> Tensor:
        """The detector's logit where the corpus has one, and else e: [B, M, F], [B, M, 2], [B, ...]
        → [B, ..., M]. The logit also says how much a region is an object at all."""
        if self.detector_queries is None:
            return self.of_words(features, words)
        logits = detector_logits(features, logit_terms, self.detector_queries[words.flatten(1)])
        return LOGIT_UNIT * logits.unflatten(1, words.shape[1:]) * self.known[words][..., None]

    def alignment(self, regions: Regions, words: Tensor) -> Tensor:
        """The training-free baseline, as log-probabilities: [B, K, T] → [B, K, T, M]."""
        evidence = self.for_pointing(regions.features, regions.logit_terms, words)
        return likeliest_by(evidence, regions.mask)
