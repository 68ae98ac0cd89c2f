"""Asks the detector behind the regions for whole phrases, whatever a model's vocabulary holds."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import torch
from torch import Tensor

from groundtell.data.batch import Regions
from groundtell.data.info import CorpusInfo
from groundtell.extraction.text_encoder import TextEncoder
from groundtell.networks.evidence import LOGIT_UNIT, WordEvidence, detector_logits
from groundtell.text.noun_phrases import noun_phrases
from groundtell.text.word_kinds import is_plural

Texts = Sequence[Sequence[Sequence[str]]]  # the words of each sentence of each image
Phrases = Mapping[tuple[int, int, int], str]  # by the image, sentence and place of the last word


class Detected(NamedTuple):
    """The detector's answer for the phrase that ends at each word, or else for the word alone."""

    evidence: Tensor  # [B, K, T, M] its logit, in the unit of word evidence
    plural: Tensor  # [B, K, T] whether a phrase ends there in a plural


class Detector:
    """Gives the detector's logit for a sentence's phrases in each region. Without a text encoder
    it knows only the vocabulary's words, each alone."""

    def __init__(
        self, info: CorpusInfo, evidence: WordEvidence | None, encoder: TextEncoder | None
    ) -> None:
        self.info, self.evidence, self.encoder = info, evidence, encoder
        self._phrases_of = lru_cache(maxsize=100_000)(self._find_phrases)

    @classmethod
    def of(cls, info: CorpusInfo, offered: Iterable[WordEvidence]) -> Self | None:
        """Builds it on the first `offered` evidence that has logits. None if there are none."""
        evidence = next((part for part in offered if part.has_logits), None)
        encoder = TextEncoder.of(info)
        return cls(info, evidence, encoder) if info.has_logits and (evidence or encoder) else None

    def phrases(self, texts: Texts) -> Phrases:
        """Each noun phrase, and each word that names a class, with its modifiers."""
        if self.encoder is None:
            return {}
        return {
            (b, k, t): phrase
            for b, sentences in enumerate(texts)
            for k, words in enumerate(sentences)
            for t, phrase in self._phrases_of(tuple(words)).items()
        }

    def _find_phrases(self, words: tuple[str, ...]) -> dict[int, str]:
        phrases = noun_phrases(words)
        starts = {t: start for start, stop, _ in phrases for t in range(start, stop)}
        named = (t for t, word in enumerate(words) if self.info.is_groundable(word))
        ends = sorted({*named, *(phrase.stop - 1 for phrase in phrases)})
        return {t: " ".join(words[starts.get(t, t) : t + 1]) for t in ends}

    def expect(self, phrases: Iterable[str]) -> None:
        """Encodes many phrases at once, and keeps them for any later command that has the same."""
        if self.encoder is not None and (distinct := sorted(set(phrases))):
            self.encoder(distinct, keep=True)

    def __call__(self, regions: Regions, words: Tensor, phrases: Phrases) -> Detected:
        """The answer for each of `words` [B, K, T], or for the phrase that ends there."""
        features, terms = regions.features, regions.logit_terms
        if self.evidence is None:
            evidence = torch.zeros(*words.shape, features.shape[1], device=words.device)
        else:
            evidence = self.evidence.to(words.device).for_pointing(features, terms, words).float()
        plural = torch.zeros_like(words, dtype=torch.bool)
        if self.encoder is not None and phrases:
            phrases = dict(sorted(phrases.items()))
            places = torch.tensor(list(phrases), device=words.device).unbind(1)
            vectors, offsets = self.encoder(list(phrases.values()))
            queries = torch.cat([vectors, offsets[:, None]], 1).to(words.device)
            slots = _slots(places[0])  # each image's phrases are asked of its own regions alone
            padded = queries.new_zeros(len(words), int(slots.max()) + 1, queries.shape[1])
            padded[places[0], slots] = queries
            evidence[places] = (
                LOGIT_UNIT * detector_logits(features, terms, padded)[places[0], slots]
            )
            heads = (phrase.rpartition(" ")[2] for phrase in phrases.values())
            plural[places] = torch.tensor([*map(is_plural, heads)], device=words.device)
        return Detected(evidence, plural)


def _slots(images: Tensor) -> Tensor:
    """Each entry's place among those of its image, for sorted images."""
    images = images.contiguous()
    return torch.arange(len(images), device=images.device) - torch.searchsorted(images, images)
