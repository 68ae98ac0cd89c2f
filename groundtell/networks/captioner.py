"""The interface of every captioner: a loss (`loss_terms`), teacher forcing on given sentences
(`read`), and one step of generating (`step`)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from groundtell.data.batch import Regions, Sentences
from groundtell.data.word_vectors import WordVectors
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.layers.global_feature import GlobalPresence, Standardised

State = tuple[Tensor, ...]  # each part is [B, K, ...], for K sentences per image
_STANDARDISING_BATCHES = 256  # of 64 images: enough for means and spreads
_PRESENCE_SHARE = 0.45  # of each of two models in a word's presence; chosen on validation data


@dataclass
class Encoded:
    """A batch's images, encoded once for all of their sentences."""

    objects: Tensor  # [B, M, D] the projected regions, before dropout
    mask: Tensor  # [B, M]


class Reading(NamedTuple):
    """The result of teacher forcing on given sentences."""

    log_likelihood: Tensor  # [B, K, T]
    alignments: dict[str, Tensor]  # each [B, K, T, M], log-probabilities over regions


class Mean(NamedTuple):
    """A loss term that is averaged over something else than the batch's sentences."""

    total: Tensor
    items: Tensor


class WordMean(Mean):
    """A `Mean` over all of the batch's words, which several processes need not exchange."""

    __slots__ = ()


Terms = Mapping[str, Tensor | Mean]
E = TypeVar("E", bound=Encoded)


def some_images(images: E, rows: Tensor) -> E:
    """The given rows of an encoding whose every field is indexed by image first."""
    return replace(images, **{name: value[rows] for name, value in vars(images).items()})


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


class Captioner(nn.Module, ABC, Generic[E]):
    """The base of every network that writes captions and aligns their words with regions.

    A subclass takes a `CorpusInfo` and JSON-plain settings, which a checkpoint stores.

    These names mean the same in every captioner that has them.

    Args:
        hidden_size: The width of the decoder's states.
        embedding_size: The width of a word's embedding.
        attention_size: The width within the attention over regions.
        appearance_size: In GVD's encoder, the width of a region's appearance.
        location_size: In GVD's encoder, the width of a region's box.
        dropout: The share of units that training drops.
    """

    kinds: ClassVar[dict[str, type["Captioner[Any]"]]] = {}

    embedding: nn.Embedding
    given_alignment: str  # grounds the words of a given sentence
    generated_alignment: str  # grounds the words that the model generates
    needs_labels = False  # whether it reads the regions' labels in the place of their features
    uses_labels = False  # whether it trains on them beside the features
    reads_labels = False  # whether it also needs the same labels for a new image
    loss_weights: Mapping[str, float] = {}  # of each loss term whose weight is not 1
    needs_extras: tuple[str, ...] = ()  # the per-image inputs that it reads from `regions.extras`
    needs_evidence = False  # whether it is of no use without a source of word evidence
    # Whether a CUDA graph can hold its step: it reads no value back, and `sentences.real` may
    # point at padding.
    replayable = False
    drops_images = False  # whether every field of its encoding is indexed by image first
    # Training sets these two.
    label_smoothing = 0.0
    in_first_stage = False

    def __init_subclass__(cls) -> None:
        # A checkpoint's class is looked up here, never imported.
        super().__init_subclass__()
        Captioner.kinds[full_name(cls)] = cls
        Captioner.kinds.setdefault(cls.__name__, cls)
        # What holds for a class's code need not hold for a subclass's.
        cls.replayable = cls.__dict__.get("replayable", False)
        cls.drops_images = cls.__dict__.get("drops_images", False)

    def region_inputs(self, regions: Regions) -> Tensor:  # [B, M, F]
        """The regions before any projection."""
        return regions.features.to(self.embedding.weight.dtype)

    @abstractmethod
    def encode(self, regions: Regions) -> E: ...

    @abstractmethod
    def loss_terms(self, images: E, sentences: Sentences) -> Terms:
        """Named scalars, each summed over the batch's words. Training divides such a sum by the
        number of sentences, and a `Mean` by its own items."""

    def term_weights(self, beta: float) -> Mapping[str, float]:
        """The weight of each loss term whose weight is not 1, under the current β of a KL term."""
        return self.loss_weights

    @abstractmethod
    def initial_state(self, images: E, per_image: int) -> State: ...

    @abstractmethod
    def step(self, images: E, state: State, previous: Tensor) -> tuple[Tensor, State]:
        """The next word's log-probabilities [B, K, V] after the words `previous` [B, K]."""

    @abstractmethod
    def read(self, images: E, sentences: Sentences) -> Reading:
        """Teacher forcing: each word's log-probability, as `step` gives it, and the alignments."""

    def align_generated(self, images: E, sentences: Sentences) -> Tensor:
        """The `generated_alignment` alone, which may cost less than all of `read`."""
        return self.read(images, sentences).alignments[self.generated_alignment]

    def fit_statistics(self, training: Callable[[], Iterable[Regions]]) -> None:
        """Called before a new run, to fill buffers from the training images' regions."""

    def fit_global_feature(
        self, training: Callable[[], Iterable[Regions]], words: WordVectors | None
    ) -> None:
        """Called before a new run, to fit every `Standardised` that it holds. `words` are the
        image encoder's word vectors, if the corpus has them."""
        parts = [part for part in self.modules() if isinstance(part, Standardised)]
        batches = islice(training(), _STANDARDISING_BATCHES) if parts else ()
        if features := [regions.overview.float().cpu() for regions in batches]:
            for part in parts:
                part.fit(torch.cat(features), words)

    def evidence_parts(self) -> list[WordEvidence]:
        return [part for part in self.modules() if isinstance(part, WordEvidence)]

    def word_presence(self, regions: Regions) -> Tensor | None:  # [B, V]
        """How clearly the detector, with any image encoder, sees each word in an image. None for
        a network that does not hold the detector's logits."""
        evidence = next((part for part in self.evidence_parts() if part.has_logits), None)
        if evidence is None:
            return None
        detected = evidence.presence(regions)
        encoder = next((part for part in self.modules() if isinstance(part, GlobalPresence)), None)
        if encoder is None:
            return detected
        return _PRESENCE_SHARE * (detected + encoder.presence(regions.overview))

    def logit_weights(self) -> Mapping[str, float]:
        """The alignments that add `WordEvidence.for_pointing` of the detector's logit to their own
        logits, with its weight. In them a whole phrase can take its last word's place."""
        return {}

    def take_evidence(self, fitted: WordEvidence) -> None:
        """Fills every `WordEvidence` that it holds, before training."""
        for part in self.evidence_parts():
            part.load_state_dict(fitted.state_dict())

    def select(self, images: E, rows: Tensor) -> E | None:
        """Some of the images, so that search can drop the finished ones; None if it cannot."""
        return some_images(images, rows) if self.drops_images else None

    def views(self, images: E, count: int) -> list[E] | None:
        """Encodings that each give a caption of their own, the best first, as Sub-GC's sub-graphs
        do. None if several captions must come from one search."""
        return None

    def extra_reward(self, images: E, words: Tensor, mask: Tensor) -> Tensor | float:
        """What self-critical training adds to the CIDEr-D of sampled captions [B, S, T]."""
        return 0.0
