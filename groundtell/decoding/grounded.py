"""A sentence with a box for each word."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray
from PIL import Image

from groundtell.data.info import Box, CorpusInfo
from groundtell.decoding.prediction import Pointing
from groundtell.errors import InputError
from groundtell.reports.drawing import draw_sentence
from groundtell.text.word_kinds import nouns_in

Shown = Literal["classes", "nouns", "all"] | list[str]


class GroundedWord(NamedTuple):
    word: str
    box: Box | None  # None where the features came without boxes
    probability: float  # of that region, under the alignment
    groundable: bool  # it names a class; words such as "the" point somewhere too
    in_vocabulary: bool


class GroundedPhrase(NamedTuple):
    """It points where its last word does."""

    phrase: str
    boxes: list[Box]  # up to ten, the best first
    probabilities: list[float]

    @property
    def box(self) -> Box:
        return self.boxes[0]


@dataclass
class GroundedSentence:
    """In a notebook it shows itself as the picture with its boxes."""

    words: list[GroundedWord]
    alignment: str
    size: tuple[int, int]
    picture: Image.Image | None = field(default=None, repr=False)
    # Of a generated caption. The score is the log-probability after any length penalty.
    log_probability: float | None = None
    score: float | None = None
    phrases: list[GroundedPhrase] = field(default_factory=list)  # those that were asked for
    nouns: list[bool] = field(default_factory=list, repr=False)  # for each word, roughly

    @classmethod
    def of(
        cls,
        words: Sequence[str],
        pointing: Pointing,
        alignment: str,
        boxes: NDArray[Any],
        size: tuple[int, int],
        info: CorpusInfo,
        picture: Image.Image | None = None,
    ) -> "GroundedSentence":
        grounded = [
            GroundedWord(
                word,
                tuple(round(v, 2) for v in boxes[region].tolist()) if info.has_boxes else None,
                probability,
                info.is_groundable(word),
                word in info.vocabulary,
            )
            for word, region, probability in zip(words, *pointing, strict=True)
        ]
        return cls(grounded, alignment, size, picture, nouns=nouns_in(words, info))

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    def __str__(self) -> str:
        return self.text

    def to_json(self) -> dict[str, Any]:
        generated = {"log_probability": self.log_probability, "score": self.score}
        return {
            "caption": self.text,
            **{name: value for name, value in generated.items() if value is not None},
            "alignment": self.alignment,
            "size": list(self.size),
            "words": [word._asdict() for word in self.words],
            **({"phrases": [phrase._asdict() for phrase in self.phrases]} if self.phrases else {}),
        }

    def shown(self, words: Shown = "classes") -> list[tuple[str, Box | None]]:
        """Each word, with its box if it is to be drawn."""
        flags = zip_longest(self.words, self.nouns)
        if words == "nouns":
            return [(w.word, w.box if w.groundable or noun else None) for w, noun in flags]
        if isinstance(words, str) and words not in ("classes", "all"):
            raise InputError(f"words={words} is unknown. Give classes, nouns, all or a list.")
        chosen = (
            w.groundable if words == "classes" else words == "all" or w.word in words
            for w in self.words
        )
        return [(w.word, w.box if own else None) for w, own in zip(self.words, chosen, strict=True)]

    def draw(
        self, words: Shown = "classes", colours: Mapping[str, str] | None = None
    ) -> Image.Image:
        """The picture, or a blank of its shape, with the boxes of the words that name `classes`,
        of the `nouns`, of `all` words, or of a list of them."""
        return draw_sentence(self.picture, self.size, self.shown(words), colours)

    def _repr_png_(self) -> bytes:
        encoded = io.BytesIO()
        self.draw().save(encoded, "PNG")
        return encoded.getvalue()
