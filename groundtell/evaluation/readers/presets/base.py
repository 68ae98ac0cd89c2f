"""What a preset is: the markup and the box convention of one model."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from groundtell.errors import InputError
from groundtell.evaluation.readers.conventions import Convention
from groundtell.evaluation.readers.unread_boxes import BOX_MARKUP
from groundtell.readers.cells import is_box
from groundtell.settings import Decides

Fields = Mapping[str, Any]  # a row's values, by its keys
SeveralBoxes = Literal["ranked", "merged"]
_NUMBER = re.compile(r"-?\d{1,9}(?:\.\d+)?")


class Found(NamedTuple):
    """Boxes, and the words that the model gave them."""

    label: str
    boxes: list[list[float]]
    score: float | None = None  # a detector's confidence; without it the boxes keep their order
    start: int | None = None  # of the label, among the caption's characters


class Answer(NamedTuple):
    """What a preset finds in a model's output, before its labels are placed in the sentence."""

    phrases: list[Found]
    convention: Convention
    caption: str | None = None  # without markup; None if it is only a list of boxes
    is_cut: bool = False  # it also has coordinates that make no whole box


class Preset(ABC):
    """Knows how one model writes its boxes."""

    decides = Decides.SCORES
    name: ClassVar[str] = ""  # of its file in conf/preset, which a refusal suggests
    tokens: ClassVar[str] = r"(?!)"  # the pattern of its tokens that are no words

    def __init__(self, several_boxes: SeveralBoxes = "ranked") -> None:
        """Reads one model's output.

        Args:
            several_boxes: Whether a phrase's boxes are a ranking, or count as the box around all.
        """
        self.several_boxes = several_boxes

    @abstractmethod
    def parse(self, value: Any, row: Fields) -> Answer | None:
        """None unless `value` is an answer of this model's. It is called with the `row`, and with
        each text, list and object inside it."""

    def cleaned(self, caption: str, given: bool) -> str:
        """A caption that the model wrote or was `given`, as it is scored."""
        return " ".join(re.sub(self.tokens, " ", caption).split())


class Markup(Preset):
    """For a model that writes its boxes into its text."""

    pattern: ClassVar[str]  # a phrase and its boxes, as the groups `phrase` and `boxes`
    convention: ClassVar[Convention]

    def boxes(self, text: str) -> list[list[float]]:
        """Those in the group `boxes`."""
        numbers = [*map(float, _NUMBER.findall(text))]
        return [numbers[at : at + 4] for at in range(0, len(numbers) - 3, 4)]

    def parse(self, value: Any, row: Fields) -> Answer | None:
        if not isinstance(value, str):
            return None
        caption, between, phrases, end = "", "", list[Found](), 0
        for match in re.finditer(self.pattern, value):
            gap, label, end = value[end : match.start()], match["phrase"] or "", match.end()
            caption, between = caption + gap, f"{between} {gap}"
            phrases.append(Found(label.strip(), self.boxes(match["boxes"]), start=len(caption)))
            caption += f"{label} " if value[end : end + 1].isalnum() else label
        if not phrases:
            return None
        caption, between = caption + value[end:], f"{between} {value[end:]}"
        is_cut = bool(BOX_MARKUP.search(between)) or not all(phrase.boxes for phrase in phrases)
        if not re.search(r"[^\W\d]", re.sub(self.tokens, "", between)):
            return Answer([p._replace(start=None) for p in phrases], self.convention, None, is_cut)
        return Answer(phrases, self.convention, caption, is_cut)


def side_by_side(labels: Any, boxes: Any, scores: Any = None) -> list[Found]:
    """From lists that have an item for each box."""
    scores = [None] * len(boxes) if scores is None and isinstance(boxes, list) else scores
    lists: Sequence[Any] = labels, boxes, scores
    if not all(isinstance(items, list) for items in lists) or len({*map(len, lists)}) > 1:
        raise InputError("needs a list of boxes, with a label for each. Save the lists whole.")
    for label, box, score in zip(*lists, strict=True):
        if not (isinstance(label, str) and is_box(box) and isinstance(score, int | float | None)):
            raise InputError(
                f"has the box {str(box)[:40]} for the label {str(label)[:40]}. Save four numbers "
                "for each box, its label as text, and any score as a number."
            )
    return [Found(label, [box], score) for label, box, score in zip(*lists, strict=True)]
