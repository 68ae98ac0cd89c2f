"""Rows of predictions with boxes: MDETR's, groundtell's own, and the plain format."""

from typing import Any, Literal, NamedTuple

from groundtell.datamodules.readers.boxes.columns import size_columns
from groundtell.datamodules.readers.containers.columns import Record
from groundtell.datamodules.readers.containers.documents import field, is_box, size_of, whole_number
from groundtell.datamodules.readers.predictions.unread_boxes import (
    key_of_boxes,
    unread,
)
from groundtell.errors import InputError
from groundtell.metrics.phrases import DEPTHS

Ranked = list[list[float]]  # a phrase's boxes, the best first
_BOX_KEYS = ("boxes", "box", "bbox")  # of a phrase
_SIZE_KEYS = ("size", "imagesize", "imgsize", "inputsize", "resizedsize")


class BoxedPhrase(NamedTuple):
    text: str
    start: int | None  # among its caption's characters
    boxes: Ranked
    drawn: Ranked  # for a report: the first box, or those of a plural's several things


class BoxedSentence(NamedTuple):
    place: str
    text: str
    given: bool
    phrases: list[BoxedPhrase]
    size: tuple[int, int] | None


class PointedSentence(NamedTuple):
    """A sentence as task=ground and task=caption write it."""

    words: list[str]
    boxes: list[list[float] | None]  # for each word


class StatedSize(NamedTuple):
    """What a row says of the picture that its boxes were drawn on."""

    place: str
    size: tuple[int, int]
    # `picture`: its width and height. `pixels`: another size, in either order, that boxes in
    # pixels may refer to. `model`: groundtell's own, which may be the extent of the regions.
    # `input`: its width and height, or else those of the model's resized input.
    kind: Literal["picture", "pixels", "model", "input"]


def _ranked(boxes: Any) -> Ranked:
    if not isinstance(boxes, list) or not all(map(is_box, boxes)):
        raise InputError(f"has {str(boxes)[:40]} for a phrase's boxes. Give lists of four numbers.")
    return boxes[: max(DEPTHS)]


def is_ranked_row(row: Record) -> bool:
    return {"sentenceid", "boxes"} <= set(row.columns) and "caption" not in row.columns


def ranked_row(row: Record) -> tuple[int, list[Ranked]]:
    """The number of MDETR's sentence, and the boxes of each of its phrases."""
    if not isinstance(phrases := row.get("boxes"), list):
        raise InputError("has no boxes. Give a list of ranked boxes for each phrase.")
    return whole_number(row.get("sentenceid"), "sentence_id"), [*map(_ranked, phrases)]


def is_own_row(row: Record) -> bool:
    """Whether task=ground or task=caption wrote it."""
    return {"alignment", "words"} <= set(row.columns)


def own_row(row: Record) -> PointedSentence:
    words = row.get("words")
    if not isinstance(words, list) or not all(isinstance(word, dict) for word in words):
        raise InputError("its words are no list of objects. Give groundtell's file unchanged.")
    boxes = [word.get("box") for word in words]
    if not all(box is None or is_box(box) for box in boxes):
        raise InputError("a word's box is not four numbers. Give groundtell's file unchanged.")
    return PointedSentence([str(word.get("word")) for word in words], boxes)


def is_boxed_row(row: Record) -> bool:
    phrases = row.get("phrases")
    listed = phrases if isinstance(phrases, list) else []
    return any(isinstance(phrase, dict) and phrase.keys() & _BOX_KEYS for phrase in listed)


def boxed_row(row: Record, column: str, given: bool) -> BoxedSentence:
    """Its caption is in `column`. `given` holds unless the row says otherwise."""
    values = {key: row.get(key) for key in (column, "phrases", "given", "width", "height")}
    phrases = [] if values["phrases"] is None else [*map(_phrase, field(values, "phrases", list))]
    given = given if values["given"] is None else field(values, "given", bool)
    is_empty = column in row.columns and values[column] is None
    text = "" if is_empty else field(values, column, str)
    return BoxedSentence(row.place, text, given, phrases, size_of(values))


def _phrase(phrase: Any) -> BoxedPhrase:
    text = field(phrase, "phrase", str)
    start = None if phrase.get("start") is None else whole_number(phrase["start"], "start")
    key = next((key for key in _BOX_KEYS if phrase.get(key)), None)
    if key is None and (other := key_of_boxes(phrase)):
        raise InputError(unread(f"phrases.{other}"))
    boxes = [] if key is None else phrase[key] if key == "boxes" else [phrase[key]]
    ranked = _ranked(boxes)
    return BoxedPhrase(text, start, ranked, _ranked(phrase.get("instances") or ranked[:1]))


def stated_sizes(row: Record) -> list[StatedSize]:
    found = []
    for width, height in size_columns(row.columns):
        if size := size_of({"width": row.get(width), "height": row.get(height)}):
            found.append(StatedSize(row.place, size, "picture" if width == "width" else "pixels"))
    for pair in map(row.get, _SIZE_KEYS):
        if isinstance(pair, dict) and (size := size_of(pair)):
            pair = [*size]
        if isinstance(pair, list) and len(pair) == 2:
            size = whole_number(pair[0], "size"), whole_number(pair[1], "size")
            found.append(StatedSize(row.place, size, "model" if is_own_row(row) else "pixels"))
    return found
