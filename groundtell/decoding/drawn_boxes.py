"""From where a network points to the sentences that a user sees, with their noun phrases."""

from collections.abc import Sequence

from groundtell.data.batch import Regions
from groundtell.data.info import Box, CorpusInfo
from groundtell.data.sentence import GroundedPhrase, GroundedSentence, GroundedWord
from groundtell.decoding.asked import Asked
from groundtell.decoding.instances import separate_things
from groundtell.decoding.pointing import Pointed
from groundtell.metrics.phrases import DEPTHS
from groundtell.text.things import things_among
from groundtell.text.word_kinds import is_plural

_ENGLISH = ("the", "with", "and", "of", "is")


class DrawnBoxes:
    """The boxes that are drawn for a batch's sentences, under one alignment."""

    def __init__(self, info: CorpusInfo, regions: Regions, pointed: Pointed, alignment: str):
        self.info, self.alignment = info, alignment
        boxes, p = (part.cpu() for part in pointed.ranked(regions, max(DEPTHS)))
        self._ranked, self._ranked_p = boxes.double().round(decimals=2).numpy(), p.numpy()
        self.probabilities, self._real = pointed.probabilities.cpu(), regions.mask.cpu()
        self._boxes, self._sizes = regions.boxes.float().cpu(), regions.sizes.int().tolist()

    def sentence(
        self,
        place: tuple[int, int],
        words: Sequence[str],
        written: str | None = None,
        asked: Sequence[Asked] | None = None,
    ) -> GroundedSentence:
        """One sentence with its boxes. `place` has its image and its number. Its phrases are by
        default the noun phrases, which the punctuation of the `written` text helps to find."""
        info = self.info
        if any(word in info.vocabulary for word in _ENGLISH):
            spans = things_among(words, written, info.tokenizer)
        else:  # the tagger would take every word for a noun
            spans = [(t, t + 1) for t, word in enumerate(words) if info.is_groundable(word)]
        nouns = {t for span in spans for t in range(*span)}
        boxes, p = self._ranked[place][:, 0].tolist(), self._ranked_p[place][:, 0].tolist()
        grounded = [
            GroundedWord(
                word,
                (*boxes[t],) if info.has_boxes else None,
                p[t],
                t in nouns and info.is_groundable(word),
                word in info.vocabulary,
            )
            for t, word in enumerate(words)
        ]
        if asked is None:
            asked = [Asked(" ".join(words[start:stop]), start, stop) for start, stop in spans]
        phrases = [self._phrase(place, one, words[one.stop - 1]) for one in asked if info.has_boxes]
        width, height = self._sizes[place[0]]
        return GroundedSentence(grounded, self.alignment, (width, height), phrases=phrases)

    def _phrase(self, place: tuple[int, int], asked: Asked, head: str) -> GroundedPhrase:
        real, at = self._real[place[0]], (*place, asked.stop - 1)
        count = int(real.sum())
        boxes: list[Box] = [*map(tuple, self._ranked[at][:count].tolist())]
        instances = boxes[:1]
        if is_plural(head):
            regions = self._boxes[place[0]][real]
            things = regions[separate_things(regions, self.probabilities[at][real])]
            instances = [*map(tuple, things.double().round(decimals=2).tolist())]
        p = self._ranked_p[at][:count].tolist()
        return GroundedPhrase(asked.text, boxes, p, instances, (asked.start, asked.stop))
