"""From where a network points to the sentences that a user sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from groundtell.data.batch import Regions
from groundtell.data.info import Box, CorpusInfo
from groundtell.decoding.grounded import Asked, GroundedPhrase, GroundedSentence, GroundedWord
from groundtell.decoding.instances import separate_things
from groundtell.decoding.pointing import VARIANTS, Pointed, PointingOptions
from groundtell.metrics.phrases import DEPTHS
from groundtell.text.things import things_among
from groundtell.text.word_kinds import is_plural

_ENGLISH = ("the", "with", "and", "of", "is")


def best_options(own: PointingOptions, info: CorpusInfo) -> PointingOptions:
    """Those by which users are shown boxes. Tables keep to a run's `own`, as its paper does."""
    return VARIANTS["refined"] if info.has_logits else own


@dataclass
class Showing:
    """Of a batch's sentences, under one alignment."""

    info: CorpusInfo
    regions: Regions
    pointed: Pointed
    alignment: str

    def __post_init__(self) -> None:
        self._ranked = [part.cpu() for part in self.pointed.ranked(self.regions, max(DEPTHS))]

    def sentence(
        self,
        place: tuple[int, int],
        words: Sequence[str],
        written: str | None = None,
        asked: Sequence[Asked] | None = None,
    ) -> GroundedSentence:
        """`place` has its image and its number. Its phrases are by default the noun phrases, which
        the punctuation of the `written` text helps to find."""
        info, (width, height) = self.info, self.regions.sizes[place[0]].int().tolist()
        if any(word in info.vocabulary for word in _ENGLISH):
            spans = things_among(words, written, info.tokenizer)
        else:  # the tagger would take every word for a noun
            spans = [(t, t + 1) for t, word in enumerate(words) if info.is_groundable(word)]
        nouns = {t for span in spans for t in range(*span)}
        boxes, p = (part[place] for part in self._ranked)  # [T, N, 4], [T, N]
        grounded = [
            GroundedWord(
                word,
                _rounded(boxes[t, :1])[0] if info.has_boxes else None,
                float(p[t, 0]),
                t in nouns and info.is_groundable(word),
                word in info.vocabulary,
            )
            for t, word in enumerate(words)
        ]
        if asked is None:
            asked = [Asked(" ".join(words[start:stop]), start, stop) for start, stop in spans]
        phrases = [self._phrase(place, own, words[own.stop - 1]) for own in asked if info.has_boxes]
        return GroundedSentence(grounded, self.alignment, (width, height), phrases=phrases)

    def _phrase(self, place: tuple[int, int], asked: Asked, head: str) -> GroundedPhrase:
        real, at = self.regions.mask[place[0]].cpu(), (*place, asked.stop - 1)
        boxes, p = (part[at][: int(real.sum())] for part in self._ranked)
        instances = boxes[:1]
        if is_plural(head):
            own = self.regions.boxes[place[0]].float().cpu()[real]
            instances = own[separate_things(own, self.pointed.probabilities[at].cpu()[real])]
        span = asked.start, asked.stop
        return GroundedPhrase(asked.text, _rounded(boxes), p.tolist(), _rounded(instances), span)


def gallery_words(sentence: GroundedSentence) -> list[dict[str, Any]]:
    """As `details/gallery_*.json` has them. A page draws the `groundable` ones."""
    return [
        {"word": word.word, "box": word.box, "probability": word.probability}
        | {"groundable": bool(boxes), "instances": boxes, "regions": [], "weights": []}
        for word, (_, boxes) in zip(sentence.words, sentence.shown("nouns"), strict=True)
    ]


def _rounded(boxes: Tensor) -> list[Box]:
    return [*map(tuple, boxes.double().round(decimals=2).tolist())]
