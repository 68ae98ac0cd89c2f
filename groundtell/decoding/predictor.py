"""The one path from a network to captions and boxes, for evaluation and for new pictures alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.data.sentence import GroundedSentence, GroundedWord
from groundtell.decoding.detector import Detected, Detector, Phrases, Texts
from groundtell.decoding.drawn_boxes import DrawnBoxes
from groundtell.decoding.instances import with_distinct_mentions
from groundtell.decoding.pointing import VARIANTS, Pointed, PointingOptions
from groundtell.decoding.rarity import RareClasses
from groundtell.decoding.sampling import sample_captions
from groundtell.decoding.search import Candidate, best_captions
from groundtell.errors import InputError
from groundtell.networks.captioner import Captioner, Encoded
from groundtell.networks.evidence import WordEvidence
from groundtell.settings.training import Search
from groundtell.text.word_kinds import is_plural


class Generated(NamedTuple):
    """A batch's generated captions, with their words' alignment."""

    candidates: list[list[Candidate]]  # K or fewer for each image
    sentences: Sentences  # the same, as a batch
    alignment: Tensor  # [B, K, T, M]


@torch.no_grad()
@parametrize.cached()
def _generate(
    network: Captioner[Any],
    images: Encoded,
    regions: Regions,
    beam_size: int,
    max_words: int,
    bonus: Tensor | None,
    search: Search,
    count: int = 1,
) -> list[Generated]:
    """`count` captions of each image: samples, or else one for each of the network's `views` of the
    image, or else the beam's best. There is an entry for each view."""
    views = None if search.sample or count == 1 else network.views(images, count)
    if not (search.sample or views or count <= beam_size):
        raise InputError(
            f"n_best={count} needs a beam_size of at least {count}, or search.sample=true."
        )
    generated = []
    for view in views or [images]:
        if search.sample:
            candidates = sample_captions(network, view, regions, max_words, bonus, search, count)
        else:
            each = 1 if views else count
            candidates = best_captions(network, view, beam_size, max_words, bonus, search, each)
        sentences = Sentences.of([[c.words for c in image] for image in candidates]).to(
            images.mask.device
        )
        generated.append(Generated(candidates, sentences, network.align_generated(view, sentences)))
    return generated


class Protocol(NamedTuple):
    """How a generated caption's words get their boxes. The default is the papers' own."""

    pointing: PointingOptions = PointingOptions()
    alignment: str | None = None  # None is the one that the model's paper scores such words with


class Aligned(NamedTuple):
    """A batch's sentences, with each word's distributions over the regions."""

    regions: Regions
    words: Tensor  # [B, K, T]
    alignments: dict[str, Tensor]  # each [B, K, T, M], with the detector's logit for whole phrases
    detected: Detected | None  # None where the regions have no logits


class Predictor:
    """A network, with the detector behind its regions.

    Args:
        evidence: A corpus's word evidence, which then takes the place of the network's own in
            pointing, so that every model on that corpus gets the same answers.
        asks_for_phrases: False asks the detector for single words, which needs no text encoder.
        trained_on: The corpus whose classes the bonus favours, if it is not that of `info`.
    """

    def __init__(
        self,
        network: Captioner[Any],
        info: CorpusInfo,
        evidence: Iterable[WordEvidence] = (),
        asks_for_phrases: bool = True,
        trained_on: CorpusInfo | None = None,
    ) -> None:
        self._trained_on = trained_on or info
        self.network, self.info, self.asks_for_phrases = network, info, asks_for_phrases
        self.detector = Detector.of(info, [*evidence, *network.evidence_parts()])
        self._plural = torch.tensor([is_plural(word) for word in info.words])

    def best_protocol(self, pointing: PointingOptions, alignment: str | None) -> Protocol:
        """The protocol by which users are shown boxes: every pointing option that the regions
        allow, and the `alignment` that was best on validation data, or else the posterior."""
        options = VARIANTS["refined"] if self.info.has_logits else pointing
        return Protocol(options, alignment or self.network.given_alignment)

    @torch.no_grad()
    def caption(
        self,
        images: Encoded,
        regions: Regions,
        beam_size: int,
        max_words: int,
        search: Search,
        bonus: Tensor | None = None,
        count: int = 1,
    ) -> list["CaptionBatch"]:
        """`count` captions of each image. A network that describes several views of an image
        gives an entry for each view. `bonus` is `RareClasses`'."""
        options = beam_size, max_words, bonus, search, count
        views = _generate(self.network, images, regions, *options)
        return [CaptionBatch(self, images, regions, view, len(views) > 1) for view in views]

    @torch.no_grad()
    def read(
        self,
        images: Encoded,
        regions: Regions,
        sentences: Sentences,
        texts: Texts,
        phrases: Phrases | None = None,
    ) -> tuple[Aligned, Tensor]:
        """Teacher forcing: the alignments, and each word's log-probability. `texts` has the
        sentences' words as written, and `phrases` any whose extent is known."""
        reading = self.network.read(images, sentences)
        detected = self.detect(regions, sentences.words, texts, phrases)
        aligned = self.aligned(reading.alignments, regions, sentences.words, detected)
        return aligned, reading.log_likelihood

    def detect(
        self, regions: Regions, words: Tensor, texts: Texts, phrases: Phrases | None = None
    ) -> Detected | None:
        if self.detector is None:
            return None
        noun_phrases = self.detector.phrases(texts) if self.asks_for_phrases else {}
        return self.detector(regions, words, {**noun_phrases, **(phrases or {})})

    def aligned(
        self,
        alignments: Mapping[str, Tensor],
        regions: Regions,
        words: Tensor,
        detected: Detected | None,
    ) -> Aligned:
        """Puts the detector's logit for each whole phrase in the place of its last word's."""
        weights = {n: w for n, w in self.network.logit_weights().items() if n in alignments}
        rephrased = {}
        if detected is not None and weights:
            evidence = self.network.evidence_parts()[0]
            alone = evidence.for_pointing(regions.features, regions.logit_terms, words)
            for name, weight in weights.items():
                logits = alignments[name] + weight * (detected.evidence - alone)
                rephrased[name] = logits.log_softmax(-1)
        return Aligned(regions, words, {**alignments, **rephrased}, detected)

    def point(
        self, aligned: Aligned, name: str, options: PointingOptions, holds_logit: bool = False
    ) -> Pointed:
        """Each word's box by the alignment `name`. `holds_logit` says that a baseline's alignment
        has the detector's logit in it already."""
        if name not in aligned.alignments:
            raise InputError(
                f"This model has no alignment {name}. Choose from {', '.join(aligned.alignments)}."
            )
        plural = self._plural.to(aligned.words.device)[aligned.words]
        holds_logit = holds_logit or name in self.network.logit_weights()
        logits = aligned.alignments[name]
        return options.choose(logits, aligned.regions, plural, aligned.detected, holds_logit)

    @cached_property
    def _rare_classes(self) -> RareClasses:
        return RareClasses(self._trained_on).to(self.network.embedding.weight.device)

    def bonus(self, weight: float, regions: Regions) -> Tensor | None:
        """The words' logit bonus that favours rare classes in `caption`."""
        return self._rare_classes.bonus(weight, self.network, regions) if weight else None


@dataclass
class CaptionBatch:
    """A batch's generated captions, which any protocol can then give boxes."""

    predictor: Predictor
    images: Encoded
    regions: Regions
    generated: Generated
    is_of_a_view: bool  # each caption is of a part of its image, and points within that

    @cached_property
    def texts(self) -> list[list[list[str]]]:
        decode = self.predictor.info.vocabulary.decode
        return [[decode(each.words) for each in image] for image in self.generated.candidates]

    @cached_property
    def _as_published(self) -> Aligned:
        predictor, words = self.predictor, self.generated.sentences.words
        alignments = {predictor.network.generated_alignment: self.generated.alignment}
        detected = None if self.is_of_a_view else predictor.detect(self.regions, words, self.texts)
        return predictor.aligned(alignments, self.regions, words, detected)

    @cached_property
    @torch.no_grad()
    def _as_read(self) -> Aligned:
        predictor, (regions, words, _, detected) = self.predictor, self._as_published
        reading = predictor.network.read(self.images, self.generated.sentences)
        return predictor.aligned(reading.alignments, regions, words, detected)

    def point(self, protocol: Protocol) -> Pointed:
        if protocol.alignment is None or self.is_of_a_view:
            name = self.predictor.network.generated_alignment
            return self.predictor.point(self._as_published, name, protocol.pointing)
        return self.predictor.point(self._as_read, protocol.alignment, protocol.pointing)

    def sentences(self, protocol: Protocol) -> Iterator[list[GroundedSentence]]:
        """Each image's captions with their noun phrases, as a user is shown them."""
        name = protocol.alignment or self.predictor.network.generated_alignment
        drawn = DrawnBoxes(self.predictor.info, self.regions, self.point(protocol), name)
        for b, candidates in enumerate(self.generated.candidates):
            sentences = [drawn.sentence((b, k), words) for k, words in enumerate(self.texts[b])]
            for sentence, (_, log_p, score) in zip(sentences, candidates, strict=True):
                sentence.log_probability, sentence.score = log_p, score
            yield [*map(with_distinct_mentions, sentences)]

    def scored_sentences(self, protocol: Protocol, ids: Sequence[str]) -> list[GroundedSentence]:
        """Each image's first caption as the scorers read it: words with exact boxes, no phrases."""
        pointed, info = self.point(protocol), self.predictor.info
        p = pointed.probabilities.gather(-1, pointed.regions[..., None])[:, 0, :, 0].tolist()
        boxes, sizes = pointed.boxes[:, 0].tolist(), self.regions.sizes.int().tolist()
        name, sentences = protocol.alignment or self.predictor.network.generated_alignment, []
        for b, (texts, *_) in enumerate(self.texts):
            words = [
                GroundedWord(word, (*boxes[b][t],) if info.has_boxes else None, p[b][t])
                for t, word in enumerate(texts)
            ]
            sentences.append(GroundedSentence(words, name, (*sizes[b],), image=ids[b]))
        return sentences
