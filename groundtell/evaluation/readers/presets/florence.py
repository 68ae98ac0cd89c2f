"""Florence-2, as transformers' `processing_florence2.py` reads it."""

from typing import Any

from groundtell.data.info import Box
from groundtell.evaluation.readers.conventions import Convention, Shares, Size
from groundtell.evaluation.readers.presets.base import Answer, Fields, Markup, side_by_side

_TASK = "<CAPTION_TO_PHRASE_GROUNDING>"


class _Bins(Shares):
    def scaled(self, box: Box, size: Size) -> Box:
        """The whole pixel at each bin's centre."""
        a, b, c, d = super().scaled((box[0] + 0.5, box[1] + 0.5, box[2] + 0.5, box[3] + 0.5), size)
        return a // 1, b // 1, c // 1, d // 1


class Florence2(Markup):
    name = "florence2"
    tokens = r"<[A-Z_]*CAPTION[A-Z_]*>|<OD>|<OPEN_VOCABULARY_DETECTION>|<loc_\d+>"
    pattern = r"(?:^|(?<=>))(?P<phrase>[^<>]*)(?P<boxes>(?:<loc_\d+>\s*)+)"
    convention = _Bins("xyxy", 1000)

    def parse(self, value: Any, row: Fields) -> Answer | None:
        if isinstance(value, str):  # never a caption, although its last phrase may be cut off
            answer = super().parse(value, row)
            phrases = [phrase._replace(start=None) for phrase in answer.phrases] if answer else []
            return answer and answer._replace(phrases=phrases, caption=None)
        if not isinstance(value, dict):
            return None
        if _TASK in value and value is not row:  # before the results of other tasks beside it
            return self.parse(value[_TASK], row)
        labels = value.get("labels", value.get("bboxes_labels"))
        if "bboxes" not in value or labels is None:
            return None
        return Answer(side_by_side(labels, value["bboxes"]), Convention("xyxy", "pixels"))
