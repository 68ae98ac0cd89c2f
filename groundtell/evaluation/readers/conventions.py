"""What the four numbers of a system's box mean."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from groundtell.data.info import Box
from groundtell.errors import InputError
from groundtell.metrics.phrases import DEPTHS
from groundtell.readers.boxes import corners
from groundtell.readers.cells import is_box

BoxOrder = Literal["xyxy", "yxyx", "xywh", "cxcywh"]
Size = tuple[int, int]  # width, height
_SLACK = 0.5  # of the picture's side, by which a box may pass its edge


@dataclass(frozen=True)
class Convention:
    """The order and scale of a box's numbers: pixels, or a scale
    whose end is the picture's last pixel."""

    order: BoxOrder = "xyxy"
    scale: Literal["pixels"] | float = "pixels"

    @property
    def needs_size(self) -> bool:
        return self.scale != "pixels"

    def in_pixels(self, values: list[float], size: Size | None) -> Box:
        """Corners in the original picture, whose `size` it is."""
        a, b, c, d = values
        box = (b, a, d, c) if self.order == "yxyx" else corners(values, self.order)
        if not self.needs_size:
            return box
        if size is None:
            raise InputError(
                "its picture's size is unknown, so its boxes cannot be scaled. Add the "
                "picture's width and height to the row, or give boxes in pixels."
            )
        return self.scaled(box, size)

    def scaled(self, box: Box, size: Size) -> Box:
        return stretched(box, *((side - 1) / float(self.scale) for side in size))

    def may_have_resized_to(self, size: Size) -> bool:
        """Whether a row's width and height may be those of the model's input."""
        return False

    def takes_shares_for_more(self, boxes: Iterable[Sequence[float]]) -> bool:
        """Boxes from 0 to 1 fit any larger scale, where all would be misses in a corner."""
        largest = 0.0
        for box in boxes if self.scale == "pixels" or self.scale > 1 + _SLACK else ():
            if (largest := max(largest, *box)) > 1 + _SLACK:
                return False
        return largest > 0


class Shares(Convention):
    """On a scale whose end is the picture's width or height, as large models have it."""

    def scaled(self, box: Box, size: Size) -> Box:
        return stretched(box, *(side / float(self.scale) for side in size))


def ranked_boxes(boxes: Any) -> list[list[float]]:
    """A phrase's boxes as a file has them, as far down as any score looks."""
    if not isinstance(boxes, list) or not all(map(is_box, boxes)):
        raise InputError(f"has {str(boxes)[:40]} for a phrase's boxes. Give lists of four numbers.")
    return boxes[: max(DEPTHS)]


def stretched(box: Box, x: float, y: float) -> Box:
    return box[0] * x, box[1] * y, box[2] * x, box[3] * y


def is_impossible(box: Box, size: Size | None) -> bool:
    """Inside out, or far outside the picture."""
    far = size and any(abs(v / s - 0.5) > 0.5 + _SLACK for v, s in zip(box, size * 2, strict=True))
    return bool(far) or box[2] < box[0] or box[3] < box[1]
