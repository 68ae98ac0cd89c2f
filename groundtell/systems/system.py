"""What every system offers, from the two methods that each one writes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from groundtell.data.info import Box
from groundtell.data.pictures import PictureSource
from groundtell.decoding.grounded import (
    Asked,
    GroundedPhrase,
    GroundedSentence,
    GroundedWord,
    asked_of,
    picture_of,
    require_text,
    things_of,
)
from groundtell.errors import InputError
from groundtell.extraction.extractor import LazyModels
from groundtell.text.words import checked_words, composed, require_spaced, split_words

Half = Literal["write", "detect"]


class Detection(NamedTuple):
    """A system's answer for one phrase, in pixels of the picture."""

    boxes: Sequence[Box]  # the best first; a plural's first is around all of its instances
    scores: Sequence[float]  # one for each, from 0 to 1
    instances: Sequence[Box] = ()  # a plural's several boxes
    found: bool = True  # False if even the best box is unlikely to show the phrase


class System(LazyModels):
    """A subclass has `write`, `detect` or both, and loads its models on first use, on
    `self.device`. A picture is a path, a PIL image or a picture file's bytes."""

    def write(self, pictures: Sequence[Image.Image]) -> list[str]:
        """A caption for each RGB picture."""
        raise lacks("write")

    def detect(
        self, pictures: Sequence[Image.Image], phrases: Sequence[Sequence[str]]
    ) -> list[list[Detection]]:
        """An answer for each phrase of each picture."""
        raise lacks("detect")

    def does(self, half: Half) -> bool:
        return getattr(type(self), half) is not getattr(System, half)

    def model(self, half: Half) -> str | None:
        """The Hub name or the folder of the pretrained model behind that half, if there is one.
        A result records its content, and a report marks the row as pretrained."""
        return None

    def recipe(self, half: Half) -> Any:
        """All that decides that half's answers, so that they outlast a change to the other half.
        None stands for all of the system's settings and code."""
        return None

    def caption(self, picture: PictureSource) -> GroundedSentence:
        return self.caption_all([picture])[0]

    def caption_all(self, pictures: Sequence[PictureSource]) -> list[GroundedSentence]:
        """In one batch, which is faster than one by one."""
        opened = [*map(picture_of, pictures)]
        texts = [[text] for text in self.write(opened)] if opened else []
        return [only for (only,) in self.ground_all(opened, texts)]

    def ground(self, picture: PictureSource, sentence: str) -> GroundedSentence:
        checked_words(require_text(sentence))
        require_spaced([sentence], "sentence")
        asked = things_of(sentence)
        return self.ground_all([picture_of(picture)], [[sentence]], [[asked]])[0][0]

    def ground_phrases(
        self, picture: PictureSource, phrases: Sequence[str] | str, sentence: str | None = None
    ) -> list[GroundedPhrase]:
        """Each phrase's ranked boxes. The detector is asked for a phrase alone in either case."""
        sentences, asked = asked_of(phrases, sentence, "ptb")
        (found,) = self.ground_all([picture_of(picture)], [sentences], [asked])
        return [phrase for own in found for phrase in own.phrases]

    def ground_all(
        self,
        pictures: Sequence[Image.Image],
        sentences: Sequence[Sequence[str]],
        asked: Sequence[Sequence[Sequence[Asked]]] | None = None,
    ) -> list[list[GroundedSentence]]:
        """Each picture's sentences. `asked` has their phrases, by default the noun phrases."""
        due = asked or [
            [things_of(text) if self.does("detect") else [] for text in own] for own in sentences
        ]
        wanted = [[*dict.fromkeys(p.text for one in own for p in one)] for own in due]
        places = [b for b, phrases in enumerate(wanted) if phrases]
        found = (
            self.detect([pictures[b] for b in places], [wanted[b] for b in places])
            if places
            else []
        )
        answers = {
            (b, phrase): answer
            for b, own in zip(places, found, strict=True)
            for phrase, answer in zip(wanted[b], own, strict=True)
        }
        return [
            [
                _sentence(text, picture, [(p, answers[b, p.text]) for p in own])
                for text, own in zip(sentences[b], due[b], strict=True)
            ]
            for b, picture in enumerate(pictures)
        ]


def lacks(half: Half) -> InputError:
    work = "writes no captions" if half == "write" else "finds no boxes"
    return InputError(f"This system {work}. Choose one that does.")


def _sentence(
    text: str, picture: Image.Image, answers: list[tuple[Asked, Detection]]
) -> GroundedSentence:
    words = [GroundedWord(word, None, 0.0, False, True) for word in split_words(text)]
    phrases = []
    for (phrase, start, stop, is_annotated), answer in answers:
        shown = answer if answer.found or is_annotated else Detection([], [])
        boxes, instances = map(_rounded, (shown.boxes, shown.instances or shown.boxes[:1]))
        scores = [float(score) for score in shown.scores]
        phrases.append(own := GroundedPhrase(phrase, boxes, scores, instances, (start, stop)))
        words[stop - 1] = GroundedWord(words[stop - 1].word, own.box, (*scores, 0.0)[0], True, True)
    return GroundedSentence(
        words, "detector", picture.size, picture, phrases=phrases, written=composed(text)
    )


def _rounded(boxes: Sequence[Box]) -> list[Box]:
    return [*map(tuple, np.asarray(boxes, float).round(2).tolist())]
