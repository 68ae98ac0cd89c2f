"""Models that answer with a JSON list of labelled boxes."""

import json
import re
from abc import abstractmethod
from contextlib import suppress
from typing import Any, ClassVar

from groundtell.evaluation.readers.conventions import Convention, Shares
from groundtell.evaluation.readers.presets.base import Answer, Fields, Found, Preset
from groundtell.readers.cells import is_box

_OBJECT = re.compile(r"\{[^{}]*\}")
_FROM_FIRST_BRACKET = re.compile(r"(?:```|\[\s*[{\]]|\{).*", re.DOTALL)


class JsonBoxes(Preset):
    tokens = r"```\w*|\[\s*\]"
    key: ClassVar[str]  # of an object's box

    @abstractmethod
    def convention_of(self, row: Fields) -> Convention: ...

    def parse(self, value: Any, row: Fields) -> Answer | None:
        if isinstance(value, dict) and self.key in value:
            labelled = self._found(value)
            return Answer([labelled], self.convention_of(row), is_cut=not labelled.boxes)
        if not (isinstance(value, str) and (quoted := f'"{self.key}"') in value):
            return None
        # It stands after some prose, or is cut short by the limit on tokens.
        phrases = []
        for text in _OBJECT.findall(value):
            with suppress(ValueError, RecursionError):
                phrases.append(self._found(json.loads(text)))
        phrases = [labelled for labelled in phrases if labelled.boxes]
        prose = _FROM_FIRST_BRACKET.sub("", value).strip()
        caption = prose if prose and not prose.endswith(":") else None
        is_cut = len(phrases) < value.count(quoted)
        return Answer(phrases, self.convention_of(row), caption, is_cut)

    def _found(self, item: dict[str, Any]) -> Found:
        box = item.get(self.key)
        boxes: list[Any] = [box] if is_box(box) or not isinstance(box, list) else box
        return Found(
            str(item.get("label") or ""), [corners for corners in boxes if is_box(corners)]
        )


class Gemini(JsonBoxes):
    name, key = "gemini", "box_2d"

    def convention_of(self, row: Fields) -> Convention:
        return Shares("yxyx", 1000)
