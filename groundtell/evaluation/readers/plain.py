"""Sentences whose phrases have boxes, and the plain format in which any system may give them."""

import logging
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from groundtell.data.info import Box
from groundtell.data.phrases import find_phrases
from groundtell.data.sentence import GroundedPhrase, GroundedSentence
from groundtell.errors import InputError, examples
from groundtell.evaluation.readers.base import Options, Reader, RowsByImage, at
from groundtell.evaluation.readers.captions import (
    caption_column,
    checked_caption,
    other_columns,
    written_text,
)
from groundtell.evaluation.readers.conventions import Convention, Size, is_impossible, ranked_boxes
from groundtell.evaluation.readers.sizes import require_the_pictures_size, stated_size
from groundtell.evaluation.readers.unread_boxes import key_of_boxes, require_no_boxes, unread
from groundtell.evaluation.references import GroundTruth, on_reference
from groundtell.readers.cells import field, unpacked, whole_number
from groundtell.readers.columns import Row
from groundtell.text import split_words

log = logging.getLogger(__name__)
_BOX_KEYS = ("boxes", "box", "bbox")  # of a phrase


class BoxedPhrases(Reader):
    """Scores a generated caption by its phrases' last words, and a given one by the ground-truth
    phrases that end where its own do."""

    takes_convention = True

    def __init__(self, rows: Sequence[Row], options: Options) -> None:
        super().__init__(options)
        self.has_captions = self.needs_every_image = not all(map(options.is_given, rows))
        self.answered, self.unanswered = 0, list[str]()  # the ground-truth phrases

    @abstractmethod
    def read(self, row: Row, image: str) -> list[GroundedSentence]:
        """The row's sentence, or each reference that its phrases stand in."""

    @abstractmethod
    def written_boxes(self, row: Row) -> Iterable[Sequence[float]]:
        """The row's boxes, as the file has them."""

    def convention(self, rows: Sequence[Row]) -> Convention | None:
        """That of an image's boxes, or None if it has none."""
        return self.options.convention

    def begin(self, rows: RowsByImage, truth: GroundTruth) -> None:
        super().begin(rows, truth)
        every = [row for image_rows in rows.values() for row in image_rows]
        kinds, self.measures = {*map(self.options.is_given, every)}, set()
        if False in kinds:
            self.measures |= {"captions", "f1"}
        if True in kinds and not self.options.captions_only:
            self.measures |= {"box_acc", "phrases"}
            self.require_phrases()
        boxes = (box for row in every for box in self.written_boxes(row))
        if (stated := self.options.convention) and stated.takes_shares_for_more(boxes):
            raise InputError(
                f"{self.path}: all its boxes lie between 0 and 1, which as box_scale="
                f"{stated.scale} is a picture's corner. Give box_scale=1."
            )

    def sentences(self, image: str, rows: Sequence[Row]) -> Iterator[GroundedSentence]:
        if convention := self.convention(rows):
            require_the_pictures_size(rows, image, self.truth, convention)
        if generated := [row for row in rows if not self.options.is_given(row)]:
            yield self.the_one(image, generated, lambda row: _single(*self.read(row, image)))
        if "phrases" in self.measures:
            yield from self._given(image, [*filter(self.options.is_given, rows)])

    def _given(self, image: str, rows: Sequence[Row]) -> Iterator[GroundedSentence]:
        by_words = defaultdict[tuple[str, ...], list[GroundedSentence]](list)
        for row in rows:
            with at(row.place):
                for sentence in self.read(row, image):
                    by_words[tuple(word.word for word in sentence.words)].append(sentence)
        phrases = self.phrases_of(image)
        for k, reference in enumerate(self.truth.references[image]):
            answers = by_words[tuple(split_words(reference.text))]
            with at(f"{self.path}, image {image}"):
                sentence = on_reference(answers, reference, [p for p in phrases if p.caption == k])
            self.answered += sum(phrase.found for phrase in sentence.phrases)
            self.unanswered += [phrase.phrase for phrase in sentence.phrases if not phrase.found]
            yield sentence

    def finish(self) -> None:
        if "phrases" in self.measures and not self.answered:
            raise InputError(
                f"{self.path}: answers none of the references' phrases. A given caption must have "
                "the words of a reference; leave out `given` for one that the system wrote."
            )
        if lost := self.unanswered:
            log.warning(
                "%d phrases have no box, and count as misses: %s", len(lost), examples(lost)
            )


def _single(sentence: GroundedSentence) -> GroundedSentence:
    """A generated sentence, which may have only one answer for each word."""
    boxes: dict[int, Sequence[Box]] = {}
    for phrase in sentence.phrases:
        if boxes.setdefault(phrase.span[1], phrase.boxes) != phrase.boxes:
            raise InputError(
                f"has a second answer for the phrase that ends at word {phrase.span[1]} of its "
                "caption, with other boxes. Keep one, and rank several boxes under `boxes`."
            )
    return sentence


def has_boxed_phrases(row: Row) -> bool:
    phrases = unpacked(row.get("phrases"))
    listed = phrases if isinstance(phrases, list) else []
    return any(isinstance(phrase, dict) and phrase.keys() & _BOX_KEYS for phrase in listed)


class PlainFormat(BoxedPhrases):
    """A row for each caption, with its `phrases`, as docs/comparing.md describes it."""

    def __init__(self, rows: Sequence[Row], options: Options) -> None:
        super().__init__(rows, options)
        self.column = caption_column(rows, options)
        self.other_columns = [*other_columns(rows, self.column).values()]
        require_no_boxes([row for row in rows if not has_boxed_phrases(row)], [self.column])

    def written_boxes(self, row: Row) -> Iterable[Sequence[float]]:
        with at(row.place):
            return [box for phrase in _phrases(row) for box in _boxes(phrase)]

    def read(self, row: Row, image: str) -> list[GroundedSentence]:
        if self.column not in row.columns or not isinstance(
            text := row.get(self.column) or "", str
        ):
            raise InputError(f"needs one text as its {self.column}. Write it as a string.")
        given, written = self.options.is_given(row), text
        if (
            text
            and not given
            and not (written := checked_caption(written_text(row, self.column), row))
        ):
            text = ""
        words, convention = split_words(text), self.options.convention
        if convention is None:  # only the captions are wanted
            return [GroundedSentence.of_phrases(words, written=written, given=given)]
        size, phrases = stated_size(row) or self.truth.sizes.get(image), _phrases(row)
        labels = [field(phrase, "phrase", str) for phrase in phrases]
        placed = []
        for phrase, label, stop in zip(
            phrases, labels, find_phrases(labels, words, "ptb"), strict=True
        ):
            if phrase.get("start") is not None:
                start = whole_number(phrase["start"], "start")
                is_there = text[start : start + len(label)].lower() == label.lower()
                stop = len(split_words(text[: start + len(label)])) if is_there else None
            if not stop or stop > len(words):
                raise InputError(
                    f'the place of the phrase "{label[:60]}" in its caption is unclear. Copy it '
                    "from the caption, and give its first character's number, from 0, as start."
                )
            boxes = [_in_pixels(box, convention, size) for box in _boxes(phrase)]
            drawn = ranked_boxes(phrase.get("instances") or [])
            instances = [_in_pixels(box, convention, size) for box in drawn] or boxes[:1]
            span = stop - len(split_words(label)), stop
            placed.append(GroundedPhrase(label, boxes, [], instances, span))
        placed.sort(key=lambda phrase: phrase.span[1])
        return [GroundedSentence.of_phrases(words, placed, written=written, given=given)]


def _phrases(row: Row) -> list[dict[str, Any]]:
    phrases = unpacked(row.get("phrases")) or []
    if not (isinstance(phrases, list) and all(isinstance(phrase, dict) for phrase in phrases)):
        raise InputError("its phrases are no list of objects. Give each its phrase and its box.")
    return phrases


def _boxes(phrase: dict[str, Any]) -> list[list[float]]:
    key = next((key for key in _BOX_KEYS if phrase.get(key)), None)
    if key is None and (other := key_of_boxes(phrase)):
        raise InputError(unread(f"phrases.{other}"))
    return ranked_boxes([] if key is None else phrase[key] if key == "boxes" else [phrase[key]])


def _in_pixels(values: list[float], convention: Convention, size: Size | None) -> Box:
    if is_impossible(box := convention.in_pixels(values, size), size):
        raise InputError(
            f"its box {values} is inside out, or far outside the picture, as "
            f"box_format={convention.order} box_scale={convention.scale}. Check these two keys."
        )
    return box
