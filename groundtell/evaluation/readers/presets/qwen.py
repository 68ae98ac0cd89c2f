"""The generations of Qwen-VL, each with a convention of its own."""

import math
from dataclasses import dataclass
from typing import Any

from groundtell.data.info import Box
from groundtell.errors import InputError
from groundtell.evaluation.readers.conventions import (
    Convention,
    Shares,
    Size,
    stretched,
)
from groundtell.evaluation.readers.presets.base import Fields, Markup, SeveralBoxes
from groundtell.evaluation.readers.presets.json_boxes import JsonBoxes
from groundtell.readers.cells import size_of, whole_number
from groundtell.readers.columns import Row
from groundtell.settings import Count

_CORNERS = r"\(\s*\d+\s*,\s*\d+\s*\)\s*,\s*\(\s*\d+\s*,\s*\d+\s*\)"
_PATCH, _STEP = 14, 28  # pixels; the input's sides are multiples of two patches
_MIN_PIXELS, _MAX_PIXELS = 4 * _STEP**2, 16384 * _STEP**2  # as Qwen2.5-VL's processor is published


class Qwen2VL(Markup):
    """Qwen-VL too. Where the special tokens were skipped, a box belongs to the word before it."""

    name = "qwen2_vl"
    tokens = (
        r"(?:<\|box_start\|>|<box>)[\d(), ]*|\(\d+,[\d(), ]*$|</?(?:ref|box)>"
        r"|<\|(?:object_ref_start|object_ref_end|box_end)\|>"
    )
    pattern = (
        r"(?:(?:<\|object_ref_start\|>|<ref>)?"
        r"(?P<phrase>(?:(?<=_start\|>)|(?<=<ref>))[^<]*(?=<\|object_ref_end|</ref)|(?<!\w)\w+)"
        r"(?:<\|object_ref_end\|>|</ref>)?)?"
        rf"(?P<boxes>(?:\s?(?:<\|box_start\|>|<box>)?\s?{_CORNERS}(?:<\|box_end\|>|</box>)?)+)"
    )
    convention = Shares("xyxy", 1000)


class Qwen3VL(JsonBoxes):
    name, key = "qwen3_vl", "bbox_2d"

    def convention_of(self, row: Fields) -> Convention:
        return Shares("xyxy", 1000)


@dataclass(frozen=True)
class ResizedPixels(Convention):
    """Pixels of the model's input."""

    min_pixels: int = _MIN_PIXELS
    max_pixels: int = _MAX_PIXELS
    input_size: Size | None = None  # if the row says
    stated: Size | None = None  # the row's width and height, which may be either size

    @property
    def needs_size(self) -> bool:
        return True

    def may_have_resized_to(self, size: Size) -> bool:
        return not (self.input_size or size[0] % _STEP or size[1] % _STEP)

    def scaled(self, box: Box, size: Size) -> Box:
        stated = None if self.stated == size else self.stated
        width, height = self.input_size or stated or self.resized(size)
        return stretched(box, size[0] / width, size[1] / height)

    def resized(self, size: Size) -> Size:
        """The size that transformers' `smart_resize` gives."""
        steps, area = [round(side / _STEP) for side in size], math.prod(size)
        if math.prod(steps) * _STEP**2 > self.max_pixels:
            shrunk = math.sqrt(area / self.max_pixels)
            steps = [max(1, math.floor(side / shrunk / _STEP)) for side in size]
        elif math.prod(steps) * _STEP**2 < self.min_pixels:
            steps = [math.ceil(side * math.sqrt(self.min_pixels / area) / _STEP) for side in size]
        return steps[0] * _STEP, steps[1] * _STEP


class Qwen25VL(JsonBoxes):
    name, key = "qwen2_5_vl", "bbox_2d"

    def __init__(
        self,
        several_boxes: SeveralBoxes = "ranked",
        min_pixels: Count = _MIN_PIXELS,
        max_pixels: Count = _MAX_PIXELS,
    ) -> None:
        """Reads boxes in pixels of the resized picture.

        Args:
            min_pixels: The processor's, for rows that do not state the input's size.
            max_pixels: The processor's, for rows that do not state the input's size.
        """
        super().__init__(several_boxes)
        self.limits = min_pixels, max_pixels

    def convention_of(self, row: Fields) -> Convention:
        get = Row.of(dict(row)).get
        input_size, resized, stated = (
            size_of({side: get(start + side) for side in ("width", "height")})
            for start in ("input", "resized", "")
        )
        input_size = _size_of_grid(get("imagegridthw")) or input_size or resized
        if any(min(size) < 1 for size in (input_size, stated) if size):
            raise InputError("states a size below one pixel. Correct it.")
        return ResizedPixels("xyxy", "pixels", *self.limits, input_size, stated)


def _size_of_grid(grid: Any) -> Size | None:
    match grid:
        case None:
            return None
        case [[_, rows, columns]] | [_, rows, columns]:
            width, height = (_PATCH * whole_number(n, "image_grid_thw") for n in (columns, rows))
            return width, height
    raise InputError(f"its image_grid_thw is {str(grid)[:40]}. Save one picture's three numbers.")
