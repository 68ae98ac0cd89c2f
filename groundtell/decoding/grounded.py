"""A sentence with a box for each word, and boxes for its phrases."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from PIL import Image

from groundtell.data.info import Box, Phrase
from groundtell.data.phrases import find_phrases
from groundtell.data.pictures import PictureSource, open_picture
from groundtell.errors import InputError
from groundtell.reports.drawing import draw_sentence
from groundtell.text.things import Span, things_among
from groundtell.text.words import checked_words, split_words, word_at

Shown = Literal["classes", "nouns", "all"] | list[str]


class Asked(NamedTuple):
    """A phrase whose boxes are wanted, and its place among its sentence's words."""

    text: str
    start: int
    stop: int
    is_annotated: bool = False  # then it is in the picture, and gets a box however unlikely


class GroundedWord(NamedTuple):
    word: str
    box: Box | None  # None where the features have no boxes, or a detector gave the word none
    probability: float  # of that region under the alignment, or a detector's score
    groundable: bool  # it is a noun that names a class; for a detector, it ends a phrase
    in_vocabulary: bool


class GroundedPhrase(NamedTuple):
    """Its last word has its first box."""

    phrase: str
    boxes: list[Box]  # up to ten, the best first; none if it was not found
    probabilities: list[float]
    instances: list[Box]  # what is drawn: a box for each thing, and so several for a plural
    span: Span

    @property
    def found(self) -> bool:
        return bool(self.boxes)

    @property
    def box(self) -> Box | None:
        return self.boxes[0] if self.boxes else None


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
    # Those that were asked for, or else its noun phrases.
    phrases: list[GroundedPhrase] = field(default_factory=list)
    written: str | None = field(default=None, repr=False)  # with its capitals and punctuation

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
            "size": list(self.size),
            "words": [word._asdict() for word in self.words],
            "phrases": [phrase._asdict() | {"found": phrase.found} for phrase in self.phrases],
        }

    def shown(self, words: Shown = "classes") -> list[tuple[str, list[Box]]]:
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
    ) -> Image.Image:
        """The picture, or a blank of its shape, with the boxes of the words that name `classes`,
        of the `nouns`, of `all` words, or of a list of them."""
        unfound = {at for phrase in self.phrases if not phrase.found for at in range(*phrase.span)}
        return draw_sentence(self.picture, self.size, self.shown(words), colours, unfound)

    def _repr_png_(self) -> bytes:
        encoded = io.BytesIO()
        self.draw().save(encoded, "PNG")
        return encoded.getvalue()


def things_of(text: str) -> list[Asked]:
    words = split_words(text)
    return [Asked(" ".join(words[a:b]), a, b) for a, b in things_among(words, text)]


def asked_of(
    phrases: Sequence[str] | str, sentence: str | None, tokenizer: str
) -> tuple[list[str], list[list[Asked]]]:
    """The sentences to read and the phrases in each: `sentence`, or else each phrase alone."""
    phrases = [*map(require_text, [phrases] if isinstance(phrases, str) else phrases)]
    lengths = [len(checked_words(phrase, tokenizer)) for phrase in phrases]
    if sentence is None or not phrases:
        return phrases, [[Asked(p, 0, n)] for p, n in zip(phrases, lengths, strict=True)]
    words = checked_words(require_text(sentence), tokenizer)
    asked, ends = [], find_phrases(phrases, words, tokenizer)
    for phrase, length, end in zip(phrases, lengths, ends, strict=True):
        if end is None:
            raise InputError(
                f'The sentence lacks "{phrase}", or has it more often. Copy each phrase from it, '
                "once for each of its places."
            )
        asked.append(Asked(phrase, end - length, end))
    return [sentence], [asked]


def annotated_phrases(
    sentences: Sequence[str], phrases: Sequence[Phrase], tokenizer: str
) -> list[list[Asked]]:
    """An image's phrases with ground-truth boxes, by sentence. Their boxes are not read."""
    found = [list[Asked]() for _ in sentences]
    for phrase in phrases:
        tokens = (text := sentences[phrase.caption]).split(" ")
        last, head = len(checked_words(text, tokenizer)) - 1, phrase.head(tokens)
        start, end = (min(word_at(text, at, tokenizer), last) for at in (phrase.start, head))
        words = " ".join(tokens[phrase.start : phrase.stop])
        found[phrase.caption].append(Asked(words, start, end + 1, is_annotated=True))
    return found


def require_text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"A {type(value).__name__} is no sentence or phrase. Give one text.")
    return value


def picture_of(source: PictureSource) -> Image.Image:
    """For the Python API, where a refusal has to name the file itself."""
    if not isinstance(source, str | Path | bytes | Image.Image | io.IOBase):
        raise InputError(
            f"A {type(source).__name__} is no picture. Give a path, a PIL image or a file's bytes."
        )
    try:
        return open_picture(source)
    except InputError as error:
        raise InputError(
            f"{source}: {error}" if isinstance(source, str | Path) else error
        ) from None
