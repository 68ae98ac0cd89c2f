"""A network's boxes for sentences: its alignments, the detector's answers and pointing options."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from groundtell.data.batch import Regions, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.decoding.detector import Detected, Detector, Phrases, Texts
from groundtell.decoding.pointing import Pointed, PointingOptions
from groundtell.decoding.prediction import Answers
from groundtell.errors import InputError
from groundtell.networks.captioner import Captioner, Encoded
from groundtell.networks.evidence import WordEvidence
from groundtell.text.word_kinds import is_plural


class Grounder:
    """`evidence` is a corpus's, which then takes the place of the network's own in pointing."""

    def __init__(
        self, network: Captioner[Any], info: CorpusInfo, evidence: Iterable[WordEvidence] = ()
    ) -> None:
        self.network, self.info = network, info
        self.detector = Detector.of(info, [*evidence, *network.evidence_parts()])
        self._plural = torch.tensor([is_plural(word) for word in info.words])

    def __call__(
        self,
        options: PointingOptions,
        images: Encoded,
        regions: Regions,
        sentences: Sentences,
        texts: Texts,
        alignment: str | None = None,
        phrases: Phrases | None = None,
    ) -> Pointed:
        """By default with the best alignment that the network has, the one that has read the word,
        whoever wrote the sentences. `texts` has their words as written, and `phrases` any whose
        extent is known."""
        name = alignment or self.network.given_alignment
        alignments = self.network.read(images, sentences).alignments
        if name not in alignments:
            raise InputError(
                f"This model has no alignment {name}. Choose from {', '.join(alignments)}."
            )
        detected = self.detect(regions, sentences.words, texts, phrases)
        own = self.rephrased({name: alignments[name]}, regions, sentences.words, detected)[name]
        return self.point(options, own, regions, sentences.words, detected, self.holds_logit(name))

    def detect(
        self, regions: Regions, words: Tensor, texts: Texts, phrases: Phrases | None = None
    ) -> Detected | None:
        """None where the regions have no logits."""
        if self.detector is None:
            return None
        return self.detector(regions, words, {**self.detector.phrases(texts), **(phrases or {})})

    def holds_logit(self, alignment: str) -> bool:
        return alignment in self.network.logit_weights()

    def rephrased(
        self,
        alignments: Mapping[str, Tensor],
        regions: Regions,
        words: Tensor,
        detected: Detected | None,
    ) -> dict[str, Tensor]:
        """A network reads each word's logit. This puts the whole phrase's in its place."""
        weights = {n: w for n, w in self.network.logit_weights().items() if n in alignments}
        if detected is None or not weights:
            return dict(alignments)
        evidence = self.network.evidence_parts()[0]
        own = evidence.for_pointing(regions.features, regions.logit_terms, words)
        changes = {name: weight * (detected.evidence - own) for name, weight in weights.items()}
        return {**alignments, **{n: (alignments[n] + changes[n]).log_softmax(-1) for n in changes}}

    def point(
        self,
        options: PointingOptions,
        log_alignment: Tensor,
        regions: Regions,
        words: Tensor,
        detected: Detected | None = None,
        holds_logit: bool = False,
    ) -> Pointed:
        plural = self._plural.to(words.device)[words]
        return options.choose(log_alignment, regions, plural, detected, holds_logit)

    def point_generated(self, options: PointingOptions, said: Answers, regions: Regions) -> Pointed:
        """By the alignment that the model's paper scores generated words with."""
        holds_logit, words = (
            self.holds_logit(self.network.generated_alignment),
            said.sentences.words,
        )
        return self.point(
            options, said.generated, regions, words, said.detected_generated, holds_logit
        )
