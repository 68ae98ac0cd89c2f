"""Kosmos-2, as transformers' `processing_kosmos2.py` reads it."""

import re
from collections.abc import Sequence
from typing import Any

from groundtell.evaluation.readers.conventions import Shares
from groundtell.evaluation.readers.presets.base import Answer, Fields, Found, Markup, SeveralBoxes
from groundtell.readers.cells import is_box

_CELLS = 32  # on each side of the picture


class Kosmos2(Markup):
    name = "kosmos2"
    tokens = r"</?(?:grounding|phrase|object)>|<patch_index_\d+>|</delimiter_of_multi_objects/>"
    pattern = (
        r"(?:<phrase>(?P<phrase>[^<]*)</phrase>\s*)?<object>"
        r"(?P<boxes>(?:\s|<patch_index_\d+>|</delimiter_of_multi_objects/>)*)(?:</object>|$)"
    )
    convention = Shares("xyxy", 1)

    def __init__(
        self,
        several_boxes: SeveralBoxes = "ranked",
        prompts: Sequence[str] = ("An image of", "Describe this image in detail:"),
    ) -> None:
        """Reads Kosmos-2's raw text, or its processor's entities.

        Args:
            prompts: Beginnings that are dropped from a caption, since Kosmos-2 repeats its prompt.
        """
        super().__init__(several_boxes)
        self.prompts = prompts

    def cleaned(self, caption: str, given: bool) -> str:
        caption = super().cleaned(caption, given)
        repeated = (p for p in self.prompts if not given and f"{caption} ".startswith(f"{p} "))
        return caption.removeprefix(next(repeated, "")).strip()

    def boxes(self, text: str) -> list[list[float]]:
        """Two cells give a box: their centres, or their outer edges if that would have no area."""
        boxes = []
        for pair in re.findall(r"_(\d{1,4})>\s*<patch_index_(\d{1,4})>", text):
            (top, left), (bottom, right) = (divmod(int(cell), _CELLS) for cell in pair)
            inset = 0 if left == right or top == bottom else 0.5
            box = left + inset, top + inset, right + 1 - inset, bottom + 1 - inset
            boxes.append([value / _CELLS for value in box])
        return boxes

    def parse(self, value: Any, row: Fields) -> Answer | None:
        match value:
            case [str(caption), list(entities)] if answer := self.parse(entities, row):
                return answer._replace(caption=caption)
            case [_, *_] if all(phrases := [*map(_entity, value)]):
                return Answer([phrase for phrase in phrases if phrase], self.convention)
        return super().parse(value, row)


def _entity(value: Any) -> Found | None:
    match value:
        case [str(phrase), [int(start), int()], list(boxes)] if all(map(is_box, boxes)):
            return Found(phrase, boxes, start=start)
    return None
