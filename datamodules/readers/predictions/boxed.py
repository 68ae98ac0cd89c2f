"""Rows of predictions with boxes: MDETR's, and the plain format for any system."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from groundtell.data.info import Box
from groundtell.datamodules.readers.boxes.columns import corners
from groundtell.datamodules.readers.containers.columns import Record
from groundtell.datamodules.readers.containers.documents import field, is_box, size_of, whole_number
from groundtell.errors import InputError
from groundtell.metrics.phrases import DEPTHS

BoxOrder = Literal["xyxy", "yxyx", "xywh", "cxcywh"]
Ranked = list[list[float]]  # a phrase's boxes, the best first
_SLACK = 0.5  # of the picture's side, by which a box may pass its edge


class BoxedPhrase(NamedTuple):
    text: str
    start: int | None  # among its caption's characters
    boxes: Ranked


class BoxedSentence(NamedTuple):
    place: str
    text: str
    given: bool
    phrases: list[BoxedPhrase]
    size: tuple[int, int] | None


class Convention(NamedTuple):
    order: BoxOrder
    scale: Literal["pixels"] | float  # the coordinate of a picture's last pixel

    def in_pixels(self, values: list[float], size: tuple[int, int] | None) -> Box:
        a, b, c, d = values
        box = (b, a, d, c) if self.order == "yxyx" else corners(values, self.order)
        if self.scale != "pixels":
            if size is None:
                raise InputError(
                    "its picture's size is unknown. Add width and height, or give a corpus as "
                    "references=."
                )
            x, y = ((side - 1) / self.scale for side in size)
            box = box[0] * x, box[1] * y, box[2] * x, box[3] * y
        far = size and any(
            abs(v / s - 0.5) > 0.5 + _SLACK for v, s in zip(box, size * 2, strict=True)
        )
        if far or box[2] < box[0] or box[3] < box[1]:
            raise InputError(
                f"its box {values} is inside out, or far outside the picture, as "
                f"box_format={self.order} box_scale={self.scale}. Check these two keys."
            )
        return box

    def takes_shares_for_more(self, sentences: Iterable[BoxedSentence]) -> bool:
        """Boxes from 0 to 1 fit any larger scale, where all would be misses in a corner."""
        values = [v for s in sentences for p in s.phrases for box in p.boxes for v in box]
        is_larger = self.scale == "pixels" or self.scale > 1 + _SLACK
        return is_larger and 0 < max(values, default=0) <= 1 + _SLACK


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


def is_boxed_row(row: Record) -> bool:
    phrases = row.get("phrases")
    listed = phrases if isinstance(phrases, list) else []
    return any(isinstance(phrase, dict) and phrase.keys() & {"box", "boxes"} for phrase in listed)


def boxed_row(row: Record, given: bool) -> BoxedSentence:
    values = {key: row.get(key) for key in ("caption", "phrases", "given", "width", "height")}
    phrases = []
    for phrase in field(values, "phrases", list):
        text, (box, boxes) = field(phrase, "phrase", str), map(phrase.get, ("box", "boxes"))
        start = None if phrase.get("start") is None else whole_number(phrase["start"], "start")
        ranked = _ranked(boxes if boxes is not None else [box] if box else [])
        phrases.append(BoxedPhrase(text, start, ranked))
    given = given if values["given"] is None else field(values, "given", bool)
    text = (
        ""
        if "caption" in row.columns and values["caption"] is None
        else field(values, "caption", str)
    )
    return BoxedSentence(row.place, text, given, phrases, size_of(values))
