"""Boxes in the columns of a row."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

from groundtell.data.info import Box
from groundtell.data.sizes import MAX_COORDINATE
from groundtell.errors import InputError

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
_CORNERS = (
    "x0 y0 x1 y1", "x1 y1 x2 y2", "xmin ymin xmax ymax", "minx miny maxx maxy",
    "left top right bottom", "xtl ytl xbr ybr",
)  # fmt: skip
_ANCHORS = {
    "xywh": ("x y", "x1 y1", "xmin ymin", "left top"),
    "cxcywh": ("cx cy", "xcenter ycenter", "centerx centery"),
}
_FORMS = dict.fromkeys(_CORNERS, "xyxy") | {
    f"{anchor} {sides}": form
    for form, anchors in _ANCHORS.items()
    for anchor in anchors
    for sides in ("w h", "width height")
}
BOX_COLUMNS = {
    tuple(prefix + name for name in names.split()): form
    for prefix in ("", "bbox", "box")
    for names, form in _FORMS.items()
}
LIST_COLUMNS = ("box", "boxes", "bbox", "bboxes", "boundingbox", "boundingboxes")
ANY_BOX_COLUMN = (*LIST_COLUMNS, *dict.fromkeys(names[0] for names in BOX_COLUMNS))


@lru_cache(maxsize=1024)
def box_columns(columns: tuple[str, ...]) -> tuple[str, ...] | None:
    """The four columns that hold a box."""
    return next((names for names in BOX_COLUMNS if all(n in columns for n in names)), None)


def has_boxes(columns: tuple[str, ...]) -> bool:
    return bool(box_columns(columns)) or any(name in columns for name in LIST_COLUMNS)


def _number(value: Any) -> float:
    # A spreadsheet's decimal comma; 1,234 could be a thousand, so it stays refused.
    if isinstance(value, str) and re.fullmatch(r"\s*-?\d+,(\d{1,2}|\d{4,})\s*", value):
        value = value.replace(",", ".")
    return math.nan if isinstance(value, bool) else float(value)


def four_numbers(values: Any) -> Box:
    try:
        a, b, c, d = map(_number, values if isinstance(values, list | tuple) else ())
        if all(abs(value) <= MAX_COORDINATE for value in (a, b, c, d)):
            return a, b, c, d
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"its box is {str(values)[:60]}. Give four numbers, in pixels.")


def corners(values: Any, form: str) -> Box:
    x, y, width, height = box = four_numbers(values)
    if form == "xyxy":
        return box
    if min(width, height) < 0:
        raise InputError(f"its box {list(box)} has a side below 0. Give x, y, width, height.")
    if form == "cxcywh":
        x, y = x - width / 2, y - height / 2
    return x, y, x + width, y + height


def size_columns(columns: Sequence[str]) -> list[tuple[str, str]]:
    """The pairs that name a width and a height, such as `img_w` and `img_h`."""
    pairs = (
        (column, column.removesuffix(width) + height)
        for column in columns
        for width, height in (("width", "height"), ("w", "h"))
        if column.endswith(width)
    )
    return [pair for pair in pairs if pair[1] in columns]
