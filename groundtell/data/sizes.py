"""Whether two files mean the same pixels when they give boxes for one image."""

from collections.abc import Sequence

from groundtell.errors import InputError

Size = tuple[int, int]  # width, height

MAX_COORDINATE = 10**9  # a corpus stores sizes and boxes in 32 bits
_SLACK = 1.1  # how far past its picture's edge a box may reach by mere carelessness


def reaches_past(corner: Sequence[float], size: Size) -> bool:
    return any(value > _SLACK * side + 1 for value, side in zip(corner, size, strict=True))


def is_turned(one: Size, other: Size) -> bool:
    """Whether one has the other's shape after a quarter turn, at any scale."""
    ratio, others = one[0] / max(1, one[1]), other[0] / max(1, other[1])
    return abs(ratio * others - 1) < 0.02 < abs(ratio - others)


def require_same_size(here: Size | None, there: Size | None, where: str) -> None:
    """An unknown size fits any."""
    if here and there and here != there:
        remedy = "Give sizes and boxes in pixels of the original picture, not of a resized one."
        if is_turned(here, there):
            remedy = "Give sizes and boxes for the upright picture, after its EXIF turn."
        raise InputError(
            f"the image is {here[0]}×{here[1]} here, but {there[0]}×{there[1]} {where}. {remedy}"
        )
