"""Rows that hold a large model's output as it was saved, read by that model's preset."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from groundtell.datamodules.readers.containers.columns import Record
from groundtell.datamodules.readers.containers.documents import size_of, whole_number
from groundtell.datamodules.readers.containers.rows import record
from groundtell.datamodules.readers.containers.tables import column_name
from groundtell.datamodules.readers.predictions.answer_files import fields_of
from groundtell.datamodules.readers.predictions.captions import (
    TEXT_COLUMNS,
    alone,
    caption_column,
    checked_caption,
    is_given,
    with_whole_caption,
    written_text,
)
from groundtell.datamodules.readers.predictions.conventions import Convention, Size
from groundtell.datamodules.readers.predictions.markers import answer_text
from groundtell.datamodules.readers.predictions.unread_boxes import (
    BOX_MARKUP,
    NOT_OUTPUT,
    require_no_boxes,
)
from groundtell.datamodules.readers.presets.base import Answer, Found, Preset, Row
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError, examples
from groundtell.text.matching import letters

_FENCED = re.compile(r"\s*```\w*(.*?)```\s*", re.DOTALL)
_ARRAY_WORDS = re.compile(r"\b(?:tensor|array)(?=\()|,\s*(?:device|dtype|grad_fn|size)=[^)]*")
_WHOLE_ROW = ""  # in the place of a column, for an answer that is spread over several
_DEEPEST = 8


class Output(NamedTuple):
    """A row's sentence and boxes, before its phrases are placed in the sentence."""

    row: Record
    text: str | None  # None if the model was asked for phrases alone
    given: bool
    phrases: list[Found]
    source: str  # the text whose characters the phrases' starts count
    convention: Convention | None  # None if it has no answer
    size: Size | None
    is_unreadable: bool  # it has coordinates that make no whole box

    @property
    def sentence(self) -> int | None:
        """The number of the reference that it answers, if the row says."""
        number = self.row.get("sentenceid")
        return None if number is None else whole_number(number, "sentence_id")


def fits(preset: Preset, rows: Iterable[Record]) -> bool:
    try:
        return any(_answers(preset, row) for row in rows)
    except InputError:  # it knows the layout, and has a fault to tell
        return True


def read_outputs(
    preset: Preset, rows: Sequence[Record], source: object, given: bool, named: str | None
) -> list[Output]:
    """Empty if no row has a box of this model's. `named` is the column of the answers, or else
    that of the sentences."""
    problems, answers = Problems(for_scoring=True), list[dict[str, Answer]]()
    last = next((column for column in rows[0].columns[::-1] if column), "")
    rows = [with_whole_caption(row, last if last in TEXT_COLUMNS else "") for row in rows]
    for row in rows:
        with problems.at(row.place):
            answers.append(_answers(preset, row, named))
    if not (columns := list(dict.fromkeys(column for own in answers for column in own))):
        return []
    rest = [_without(row, columns) for row in rows]
    if _WHOLE_ROW not in columns:
        require_no_boxes(rest, read=[column_name(named or ""), *TEXT_COLUMNS])
    chosen: Literal["answers", "sentences"] | None = "sentences" if named else None
    if named and column_name(named) in columns:
        columns, chosen, named = [column_name(named)], "answers", None
    inline = any(own[c].caption is not None for own in answers for c in columns if c in own)
    with problems.at(str(source)):
        has_text = named or any(row.get(*TEXT_COLUMNS) is not None for row in rest)
        sentences = caption_column([_texts(r, named) for r in rest], named) if has_text else None
    layout, outputs = _Layout(preset, columns, sentences, inline, chosen), []
    for row, own in zip(rows, answers, strict=True):
        with problems.at(row.place):
            outputs.append(layout.output(row, own, is_given(row, given)))
    return outputs


@dataclass(frozen=True)
class _Layout:
    """Where a file's rows have the model's answer, and the sentence that it is about."""

    preset: Preset
    answers: list[str]  # columns
    sentences: str | None  # a column beside those
    inline: bool  # the answers are captions with boxes inside, and not only lists of boxes
    chosen: Literal["answers", "sentences"] | None  # which of the two the user named

    def output(self, row: Record, answers: Mapping[str, Answer], given: bool) -> Output:
        answer = _the_one({column: answers[column] for column in self.answers if column in answers})
        raw = alone(row.get(*self.answers))
        raw = answer_text(raw) if isinstance(raw, str) else ""
        inside = _text_of(answer, raw) if self.inline else None
        beside = None if self.sentences is None else written_text(row, self.sentences)
        text = self._sentence(inside, beside, given)
        if text is None and not given:
            raise InputError(
                f"has boxes, but none of its columns ({examples(fields_of(row), 12)}) is known to "
                "hold a caption. Name it with prediction_column=. If the model was asked for the "
                "references' phrases, add mode=given."
            )
        return Output(
            row=row,
            text=None if text is None else checked_caption(self.preset.cleaned(text, given), row),
            given=given,
            phrases=_asked(row, answer.phrases) if answer else [],
            source=inside or beside or "",
            convention=answer.convention if answer else None,
            size=size_of({side: row.get(side) for side in ("width", "height")}),
            is_unreadable=answer.is_cut if answer else bool(BOX_MARKUP.search(raw)),
        )

    def _sentence(self, inside: str | None, beside: str | None, given: bool) -> str | None:
        if inside is None or (beside is not None and (given or self.chosen == "sentences")):
            return beside
        if beside is not None and not self.chosen:
            first, second = (letters(self.preset.cleaned(t, False)) for t in (inside, beside))
            if first != second:
                raise InputError(
                    f"has one caption with its boxes and another under {self.sentences}, and "
                    "either could be the system's. Name it with prediction_column=."
                )
        return inside


def _text_of(answer: Answer | None, raw: str) -> str:
    if answer is None:
        return raw
    return answer.caption or " ".join(phrase.label for phrase in answer.phrases)


def _asked(row: Record, phrases: list[Found]) -> list[Found]:
    """A model that is asked for one phrase may label its box in other words, or not at all."""
    if not isinstance(asked := row.get("phrase"), str):
        return phrases
    return [own if own.label == asked else Found(asked, own.boxes, own.score) for own in phrases]


def _without(row: Record, columns: Sequence[str]) -> Record:
    kept = {key: v for key, v in fields_of(row).items() if column_name(key) not in columns}
    return record(row.place, kept)


def _texts(row: Record, named: str | None) -> Record:
    """Without the labels and the asked phrase, which may look like sentences."""
    lists = [column_name(key) for key, value in _fields(row).items() if isinstance(value, list)]
    kept = (*TEXT_COLUMNS, column_name(named or ""))
    return _without(row, [column for column in (*lists, "phrase") if column not in kept])


def _fields(row: Record) -> dict[str, Any]:
    return {key: _decoded(value) for key, value in fields_of(row).items()}


def _decoded(value: Any) -> Any:
    """A table's cell, or a model's text, may be JSON or printed Python. Nothing is run."""
    if not isinstance(value, str):
        return value
    value = answer_text(value)
    text = (fenced[1] if (fenced := _FENCED.fullmatch(value)) else value).strip()
    if not text.startswith(("[", "{", "(", "tensor(", "array(")):
        return value
    try:
        try:
            return json.loads(text)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                return json.loads(json.dumps(ast.literal_eval(_ARRAY_WORDS.sub("", text))))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def _answers(preset: Preset, saved: Record, named: str | None = None) -> dict[str, Answer]:
    """By the column that holds each."""
    row = _fields(saved)
    found = dict(_answers_under(preset, fields_of(saved), row, 0, column_name(named or "")))
    whole = preset.parse(row, row)
    return {_WHOLE_ROW: whole} | found if whole else found


def _answers_under(
    preset: Preset, fields: Mapping[str, Any], row: Row, depth: int, named: str = ""
) -> Iterator[tuple[str, Answer]]:
    for key, value in fields.items():
        is_output = (column := column_name(str(key))) == named or not NOT_OUTPUT.fullmatch(column)
        if is_output and (answer := _answer(preset, value, row, depth)):
            yield column or "?", answer


def _answer(preset: Preset, value: Any, row: Row, depth: int) -> Answer | None:
    """The one in `value`, at any depth."""
    if depth > _DEEPEST or not isinstance(value, str | list | dict):
        return None
    if isinstance(value, str):  # "(1,2),(3,4)" is Python too, but its preset needs the text
        inner = _decoded(value)
        answer = None if isinstance(inner, str) else _answer(preset, inner, row, depth + 1)
        return answer or preset.parse(answer_text(value), row)
    answer = preset.parse(value, row)
    if isinstance(value, dict):
        answer = answer or _the_one(dict(_answers_under(preset, value, row, depth + 1)))
        caption = alone(record("", value).get(*TEXT_COLUMNS)) if answer else None
        if answer and answer.caption is None and isinstance(caption, str):
            is_plain = preset.parse(caption, row) is None
            return answer._replace(caption=answer_text(caption)) if is_plain else answer
    elif isinstance(value, list) and not answer:
        parts = [own for item in value if (own := _answer(preset, item, row, depth + 1))]
        if len(parts) > 1:
            phrases = [phrase._replace(start=None) for own in parts for phrase in own.phrases]
            return Answer(phrases, parts[0].convention, is_cut=any(own.is_cut for own in parts))
        return next(iter(parts), None)
    return answer


def _the_one(answers: Mapping[str, Answer]) -> Answer | None:
    """A script may save the raw text beside what the processor made of it."""
    if len(answers) < 2:
        return next(iter(answers.values()), None)
    (first, answer), *others = answers.items()
    for key, other in others:
        a, b = ({letters(p.label) for p in own.phrases} for own in (answer, other))
        if not (a <= b or b <= a):
            raise InputError(
                f"has other boxes under {first or 'its own keys'} than under {key}. Name the "
                "system's with prediction_column=, or remove one."
            )
        answer = other if answer.caption is None and other.caption is not None else answer
    return answer
