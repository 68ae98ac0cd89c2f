"""Grounding DINO, from its own code or from transformers."""

from typing import Any

from groundtell.errors import InputError
from groundtell.evaluation.readers.conventions import BoxOrder, Convention, Shares
from groundtell.evaluation.readers.presets.base import Answer, Fields, Preset, side_by_side

_LARGEST_SHARE = 1.5
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Unknown(Convention):
    def in_pixels(self, values: list[float], size: object) -> Any:
        raise InputError(
            "has the keys of Grounding DINO's own code, whose boxes are centres and sides from 0 "
            "to 1, but other boxes. Say how they were converted, with box_format= and box_scale=."
        )


class GroundingDino(Preset):
    name = "grounding_dino"

    def parse(self, value: Any, row: Fields) -> Answer | None:
        match value:
            case {"box": dict(box), "label": label, "score": score}:  # transformers' pipeline
                corners = [box.get(name) for name in _CORNERS]
                return Answer(side_by_side([label], [corners], [score]), Convention())
            case {"boxes": boxes, "phrases": [] | [str(), *_] as phrases}:  # its own `predict`
                labelled = side_by_side(phrases, boxes, value.get("logits", value.get("scores")))
                return Answer(labelled, _shares("cxcywh", boxes) or _Unknown())
            case {"boxes": boxes, "text_labels": labels} | {"boxes": boxes, "labels": labels}:
                labelled = side_by_side(labels, boxes, value.get("scores"))
                return Answer(labelled, _shares("xyxy", boxes) or Convention())
        return None


def _shares(order: BoxOrder, boxes: list[list[float]]) -> Convention | None:
    """transformers gives pixels only if it is told the pictures' sizes."""
    are_shares = all(value <= _LARGEST_SHARE for box in boxes for value in box)
    return Shares(order, 1) if are_shares else None
