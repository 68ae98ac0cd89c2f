"""Rows that hold a large model's output as it was saved, read by that model's preset."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from groundtell.data.sentence import GroundedSentence
from groundtell.errors import InputError, examples
from groundtell.evaluation.readers.base import Options, at
from groundtell.evaluation.readers.captions import (
    TEXT_COLUMNS,
    caption_column,
    checked_caption,
    only_text,
    other_columns,
    written_text,
)
from groundtell.evaluation.readers.conventions import Convention, is_impossible
from groundtell.evaluation.readers.markers import answer_text
from groundtell.evaluation.readers.placing import MISS, assigned_spans, phrases_at
from groundtell.evaluation.readers.plain import BoxedPhrases
from groundtell.evaluation.readers.presets.base import Answer, Fields, Found, Preset
from groundtell.evaluation.readers.sizes import extent_of_boxes, stated_size
from groundtell.evaluation.readers.unread_boxes import BOX_MARKUP, NOT_OUTPUT, require_no_boxes
from groundtell.readers.cells import TextFile, unpacked, whole_number
from groundtell.readers.columns import Row, column_name
from groundtell.text import split_words
from groundtell.text.matching import letters

log = logging.getLogger(__name__)
_WHOLE_ROW = ""  # in the place of a column, for an answer that is spread over several
_DEEPEST = 8
_MOST_FAULTY = 0.2  # the share of boxes that a model may get wrong in form, with the right preset


def fits(preset: Preset, rows: Iterable[Row]) -> bool:
    """Whether any row has an answer in the preset's markup."""
    try:
        return any(_answers(preset, row) for row in rows)
    except InputError:  # it knows the layout, and has a fault to tell
        return True


def model_outputs(rows: Sequence[Row], options: Options) -> "ModelOutputs | None":
    """None if no row has a box of the preset's model."""
    assert options.preset is not None
    answers = []
    for row in rows:
        with at(row.place):
            answers.append(_answers(options.preset, row, options.column))
    return ModelOutputs(rows, answers, options.preset, options) if any(answers) else None


class ModelOutputs(BoxedPhrases):
    """Finds each row's answer and the sentence that it is about, and places the answer's labels in
    that sentence. The column that the user names may be either of the two."""

    def __init__(
        self,
        rows: Sequence[Row],
        answers: Sequence[Mapping[str, Answer]],
        preset: Preset,
        options: Options,
    ) -> None:
        super().__init__(rows, options)
        self.preset, self.other_columns = preset, [*other_columns(rows, "").values()]
        named, columns = (
            options.column,
            [*dict.fromkeys(c for by_column in answers for c in by_column)],
        )
        rest = [row.without(columns) for row in rows]
        if _WHOLE_ROW not in columns:
            require_no_boxes(rest, [column_name(named or ""), *TEXT_COLUMNS])
        if named and column_name(named) in columns:
            columns, named = [column_name(named)], None
        self.answer_columns, self.is_sentence_named = columns, bool(named)
        chosen = [{c: by_column[c] for c in columns if c in by_column} for by_column in answers]
        # Whether the answers are captions with boxes inside, and not only lists of boxes.
        self.inline = any(a.caption is not None for by_column in chosen for a in by_column.values())
        self.sentence_column = None
        if named or any(row.get(*TEXT_COLUMNS) is not None for row in rest):
            texts = [_without_labels(row, named) for row in rest]
            self.sentence_column = caption_column(texts, replace(options, column=named))
        self._answers: dict[int, Answer | None] = {}  # by the row's identity
        for row, by_column in zip(rows, chosen, strict=True):
            with at(row.place):
                self._answers[id(row)] = _the_one(by_column)
        self.boxes = self.labels = self.without_sentence = 0
        self.unplaced: list[str] = []  # labels
        self.impossible: list[str] = []  # the row of each such box
        self.unreadable: list[str] = []  # rows with coordinates that make no whole box

    def written_boxes(self, row: Row) -> Iterable[Sequence[float]]:
        answer = self._answers[id(row)]
        return [box for phrase in answer.phrases for box in phrase.boxes] if answer else []

    def convention(self, rows: Sequence[Row]) -> Convention | None:
        answer = next(filter(None, (self._answers[id(row)] for row in rows)), None)
        return (self.options.convention or answer.convention) if answer else None

    def read(self, row: Row, image: str) -> list[GroundedSentence]:
        answer, given = self._answers[id(row)], self.options.is_given(row)
        raw = answer_text(only_text(row.get(*self.answer_columns)) or "")
        inside = _text_of(answer, raw) if self.inline else None
        beside = None if self.sentence_column is None else written_text(row, self.sentence_column)
        if (text := self._sentence(inside, beside, given)) is not None:
            text = checked_caption(self.preset.cleaned(text, given), row)
        elif not given:
            raise InputError(
                f"has boxes, but none of its columns ({row.listed_keys}) is known to hold a "
                "caption. Name it with prediction_column=. If the model was asked for the "
                "references' phrases, add mode=given."
            )
        self.without_sentence += text is None
        if answer.is_cut if answer else BOX_MARKUP.search(raw):
            self.unreadable.append(row.place)
        labelled = self._in_pixels(answer, row, image) if answer else []
        sentences, placed = [], set[str]()
        for sentence in self._references(text, row, image) if given else [text or ""]:
            spans = [*assigned_spans(labelled, sentence, inside or beside or "", text is not None)]
            placed |= {phrase.label for _, phrase in spans}
            phrases = phrases_at(spans, sentence, self.preset.several_boxes == "merged")
            words = split_words(sentence)
            sentences.append(
                GroundedSentence.of_phrases(words, phrases, written=sentence, given=given)
            )
        self.labels += len(labels := dict.fromkeys(phrase.label for phrase in labelled))
        self.unplaced += [label for label in labels if label not in placed]
        return sentences

    def _sentence(self, inside: str | None, beside: str | None, given: bool) -> str | None:
        """The one that stands `inside` the answer, or the one `beside` it."""
        if inside is None or (beside is not None and (given or self.is_sentence_named)):
            return beside
        if beside is not None and not self.options.column:
            first, second = (letters(self.preset.cleaned(t, False)) for t in (inside, beside))
            if first != second:
                raise InputError(
                    f"has one caption with its boxes and another under {self.sentence_column}, and "
                    "either could be the system's. Name it with prediction_column=."
                )
        return inside

    def _references(self, text: str | None, row: Row, image: str) -> list[str]:
        """Those that a given row's labels stand in."""
        texts = [caption.text for caption in self.truth.references[image]]
        if text is None:
            if row.get("sentenceid") is None:
                return [*dict.fromkeys(texts)]
            if not 0 <= (number := whole_number(row.get("sentenceid"), "sentence_id")) < len(texts):
                raise InputError(f"its image has no sentence {number}. Count sentences from 0.")
            return [texts[number]]
        if (words := split_words(text)) in map(split_words, texts):
            return [text]
        # Kosmos-2 is given a sentence only as far as the phrase that it is to ground.
        return [whole for whole in texts if words == split_words(whole)[: len(words)]] or [text]

    def _in_pixels(self, answer: Answer, row: Row, image: str) -> list[Found]:
        convention = self.options.convention or answer.convention
        size = self.truth.sizes.get(image) or stated_size(row)

        def converted(values: list[float]) -> list[float]:
            if size is None and convention.needs_size and not extent_of_boxes(image, self.truth):
                return MISS  # there is nothing that it could hit
            self.boxes += 1
            if is_impossible(box := convention.in_pixels(values, size), size):
                self.impossible.append(row.place)
                return MISS
            return [*box]

        phrases = _asked(row, answer.phrases)
        return [phrase._replace(boxes=[*map(converted, phrase.boxes)]) for phrase in phrases]

    def finish(self) -> None:
        impossible, unplaced = self.impossible, self.unplaced
        if len(impossible) > _MOST_FAULTY * self.boxes:
            raise InputError(
                f"{impossible[0]}: has a box that is inside out, or far outside the picture, like "
                f"{len(impossible):,} of the file's {self.boxes:,}. Check the preset, or say what "
                "the numbers mean with box_format= and box_scale=."
            )
        if unplaced and len(unplaced) == self.labels:
            raise InputError(
                f"{self.path}: none of its boxes' labels ({examples(unplaced)}) stands in "
                "the row's sentence. Name the sentences' column with prediction_column=, or give "
                "each row the `phrase` that it was asked for."
            )
        for items, what in (
            (impossible, "boxes are inside out or far outside their picture, and count as misses"),
            (self.unreadable, "rows have a box that is cut short or malformed, which is left out"),
            (unplaced, "labels are not in their sentence, and so answer for no phrase"),
        ):
            if items:
                log.warning("%d %s: %s", len(items), what, examples(dict.fromkeys(items), 3))
        if self.without_sentence:
            log.warning(
                "The rows have no sentence, so a label answers in each reference that has it."
            )
        super().finish()


def _text_of(answer: Answer | None, raw: str) -> str:
    if answer is None:
        return raw
    return answer.caption or " ".join(phrase.label for phrase in answer.phrases)


def _asked(row: Row, phrases: list[Found]) -> list[Found]:
    """A model that is asked for one phrase may label its box in other words, or not at all."""
    if not isinstance(asked := row.get("phrase"), str):
        return phrases
    return [p if p.label == asked else Found(asked, p.boxes, p.score) for p in phrases]


def _without_labels(row: Row, named: str | None) -> Row:
    """Without the labels and the asked phrase, which may look like sentences."""
    lists = [column_name(key) for key, value in _fields(row).items() if isinstance(value, list)]
    return row.without({*lists, "phrase"} - {*TEXT_COLUMNS, column_name(named or "")})


def _fields(row: Row) -> dict[str, Any]:
    return {key: _decoded(value) for key, value in row.fields().items()}


def _decoded(cell: Any) -> Any:
    """A model's answer may be JSON, with the decoder's markers around it."""
    value = unpacked(cell)
    return unpacked(answer_text(value)) if isinstance(value, str) else value


def _answers(preset: Preset, saved: Row, named: str | None = None) -> dict[str, Answer]:
    """By the column that holds each."""
    row = _fields(saved)
    by_column = dict(_answers_under(preset, saved.fields(), row, 0, column_name(named or "")))
    whole = preset.parse(row, row)
    return {_WHOLE_ROW: whole} | by_column if whole else by_column


def _answers_under(
    preset: Preset, fields: Mapping[str, Any], row: Fields, depth: int, named: str = ""
) -> Iterator[tuple[str, Answer]]:
    for key, value in fields.items():
        is_output = (column := column_name(str(key))) == named or not NOT_OUTPUT.fullmatch(column)
        if is_output and (answer := _answer(preset, value, row, depth)):
            yield column or "?", answer


def _answer(preset: Preset, value: Any, row: Fields, depth: int) -> Answer | None:
    """The one in `value`, at any depth."""
    if isinstance(value, TextFile):
        value = unpacked(value)
    if depth > _DEEPEST or not isinstance(value, str | list | dict):
        return None
    if isinstance(value, str):  # "(1,2),(3,4)" is Python too, but its preset needs the text
        inner = _decoded(value)
        answer = None if isinstance(inner, str) else _answer(preset, inner, row, depth + 1)
        return answer or preset.parse(answer_text(value), row)
    answer = preset.parse(value, row)
    if isinstance(value, dict):
        answer = answer or _the_one(dict(_answers_under(preset, value, row, depth + 1)))
        caption = only_text(Row.of(value).get(*TEXT_COLUMNS)) if answer else None
        if answer and answer.caption is None and isinstance(caption, str):
            is_plain = preset.parse(caption, row) is None
            return answer._replace(caption=answer_text(caption)) if is_plain else answer
    elif isinstance(value, list) and not answer:
        parts = [part for item in value if (part := _answer(preset, item, row, depth + 1))]
        if len(parts) > 1:
            phrases = [phrase._replace(start=None) for part in parts for phrase in part.phrases]
            return Answer(phrases, parts[0].convention, is_cut=any(part.is_cut for part in parts))
        return next(iter(parts), None)
    return answer


def _the_one(answers: Mapping[str, Answer]) -> Answer | None:
    """A script may save the raw text beside what the processor made of it."""
    if len(answers) < 2:
        return next(iter(answers.values()), None)
    (first, answer), *others = answers.items()
    for key, other in others:
        a, b = ({letters(p.label) for p in one.phrases} for one in (answer, other))
        if not (a <= b or b <= a):
            raise InputError(
                f"has other boxes under {first or 'its own keys'} than under {key}. Name the "
                "system's with prediction_column=, or remove one."
            )
        answer = other if answer.caption is None and other.caption is not None else answer
    return answer
