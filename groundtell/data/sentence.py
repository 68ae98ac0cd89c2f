"""A caption with its boxes: what every model and every reader of predictions gives."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from groundtell.data.info import Box
from groundtell.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

Span = tuple[int, int]  # a phrase's first word, and one past its last
Shown = Literal["classes", "nouns", "all"] | list[str]


class GroundedWord(NamedTuple):
    """A word, and where it points."""

    word: str
    box: Box | None = None  # None where the features have no boxes, or the system gave none
    probability: float = 0.0  # of that region under the alignment, or a detector's score
    groundable: bool = False  # it is a noun that names a class; for a detector, it ends a phrase
    in_vocabulary: bool = True


class GroundedPhrase(NamedTuple):
    """A noun phrase of a sentence, with its boxes, the best first."""

    phrase: str
    boxes: Sequence[Box]  # up to ten; none if it was not found
    probabilities: Sequence[float]  # one for each box, or none where the system gives none
    instances: Sequence[Box]  # what is drawn: a box for each thing, and so several for a plural
    span: Span

    @property
    def found(self) -> bool:
        return bool(self.boxes)

    @property
    def box(self) -> Box | None:
        return self.boxes[0] if self.boxes else None


@dataclass(slots=True)
class GroundedSentence:
    """A sentence with a box for each word and ranked boxes for its phrases, in pixels of the
    upright original picture. In a notebook it shows itself as the picture with its boxes."""

    words: list[GroundedWord]
    alignment: str = ""  # what pointed: a network's alignment, or "detector"
    size: tuple[int, int] | None = None
    picture: "Image.Image | None" = field(default=None, repr=False)
    # Of a generated caption. The score is the log-probability after any length penalty.
    log_probability: float | None = None
    score: float | None = None
    # Those that were asked for, or else its noun phrases.
    phrases: list[GroundedPhrase] = field(default_factory=list)
    written: str | None = field(default=None, repr=False)  # with its capitals and punctuation
    image: str = ""  # the id of its image, where it has one
    given: bool = False  # whether the system was given the sentence, and did not write it

    @classmethod
    def of_phrases(
        cls, words: Iterable[str], phrases: Iterable[GroundedPhrase] = (), **fields: Any
    ) -> "GroundedSentence":
        """A sentence in which only phrases have boxes. A phrase's last word gets its first box."""
        sentence = cls([*map(GroundedWord, words)], phrases=[*phrases], **fields)
        for phrase in sentence.phrases:
            last, probability = phrase.span[1] - 1, (*phrase.probabilities, 0.0)[0]
            word = sentence.words[last].word
            sentence.words[last] = GroundedWord(word, phrase.box, probability, True)
        return sentence

    @property
    def text(self) -> str:
        return self.written or " ".join(word.word for word in self.words)

    def __str__(self) -> str:
        return self.text

    def to_json(self) -> dict[str, Any]:
        generated = {"log_probability": self.log_probability, "score": self.score}
        return {
            "caption": self.text,
            **{name: value for name, value in generated.items() if value is not None},
            "alignment": self.alignment,
            "size": self.size and list(self.size),
            "words": [word._asdict() for word in self.words],
            "phrases": [phrase._asdict() | {"found": phrase.found} for phrase in self.phrases],
        }

    def shown(self, words: Shown = "classes") -> list[tuple[str, Sequence[Box]]]:
        """Each word, with the boxes that are drawn for it."""
        if isinstance(words, str) and words not in ("classes", "nouns", "all"):
            raise InputError(f"words={words} is unknown. Give classes, nouns, all or a list.")
        heads, shown = {phrase.span[1] - 1: phrase.instances for phrase in self.phrases}, []
        for at, word in enumerate(self.words):
            by_kind = {"classes": word.groundable, "nouns": at in heads, "all": True}
            is_chosen = by_kind[words] if isinstance(words, str) else word.word in words
            boxes = heads.get(at, [word.box] if word.box else [])
            shown.append((word.word, boxes if is_chosen else []))
        return shown

    def draw(
        self, words: Shown = "classes", colours: Mapping[str, str] | None = None
    ) -> "Image.Image":
        """The picture, or a blank of its shape, with the boxes of the words that name `classes`,
        of the `nouns`, of `all` words, or of a list of them."""
        from groundtell.reports.drawing import draw_sentence  # matplotlib is slow to import

        unfound = {at for phrase in self.phrases if not phrase.found for at in range(*phrase.span)}
        return draw_sentence(self.picture, self.size or (1, 1), self.shown(words), colours, unfound)

    def _repr_png_(self) -> bytes:
        encoded = io.BytesIO()
        self.draw().save(encoded, "PNG")
        return encoded.getvalue()
