"""Refuses boxes that were drawn on a picture of another size than the ground truth's."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from groundtell.errors import InputError
from groundtell.evaluation.readers.base import at
from groundtell.evaluation.readers.conventions import Convention, Size
from groundtell.evaluation.references import GroundTruth
from groundtell.readers.boxes import size_columns
from groundtell.readers.cells import size_of, unpacked, whole_number
from groundtell.readers.columns import Row

_SIZE_KEYS = ("size", "imagesize", "imgsize", "inputsize", "resizedsize")
_OVERHANG = 0.1  # of a side, by which boxes may differ from their picture's edge
_PIXELS = Convention()


class _Stated(NamedTuple):
    """What a row says of the picture that its boxes were drawn on."""

    place: str
    size: Size
    # `picture`: its width and height. `pixels`: another size, in either order, that boxes in
    # pixels may refer to. `model`: groundtell's own, which may be the extent of the regions.
    # `input`: its width and height, or else those of the model's resized input.
    kind: Literal["picture", "pixels", "model", "input"]

    def agrees(self, size: Size) -> bool:
        if self.kind == "model":
            pairs = zip(self.size, size, strict=True)
            return all((1 - _OVERHANG) * side <= stated <= side + 1 for stated, side in pairs)
        is_turned = self.kind == "pixels" and self.size == size[::-1]
        return self.kind == "input" or self.size == size or is_turned

    def contains(self, extent: tuple[float, float]) -> bool:
        orders = [self.size, self.size[::-1]] if self.kind == "pixels" else [self.size]
        return self.kind == "model" or any(
            all(end <= (1 + _OVERHANG) * side for end, side in zip(extent, size, strict=True))
            for size in orders
        )


def stated_size(row: Row) -> Size | None:
    """The row's width and height."""
    return size_of({side: row.get(side) for side in ("width", "height")})


def require_the_pictures_size(
    rows: Sequence[Row],
    image: str,
    truth: GroundTruth,
    convention: Convention = _PIXELS,
    by_groundtell: bool = False,
) -> None:
    """Checks each size in the image's rows that its boxes depend on."""
    sizes = []
    for row in rows:
        with at(row.place):
            sizes += [
                stated._replace(kind="input")
                if convention.may_have_resized_to(stated.size)
                else stated
                for stated in _sizes(row, by_groundtell)
                if stated.kind == "picture" or not convention.needs_size
            ]
    if not sizes or not (extent := extent_of_boxes(image, truth)):
        return
    known = truth.sizes.get(image)
    size = known or next((stated.size for stated in sizes if stated.kind == "picture"), None)
    for stated in sizes:
        if size and not stated.agrees(size):
            fact = f"it is {size[0]}×{size[1]}"
        elif not known and not stated.contains(extent):
            fact = f"its ground-truth boxes reach to ({extent[0]:.0f}, {extent[1]:.0f})"
        else:
            continue
        width, height = stated.size
        raise InputError(
            f"{stated.place}: gives the size of image {image} as {width}×{height}, "
            f"but {fact}. Boxes must be those of the upright original picture. If it was only "
            "resized, give them as shares of its sides, with box_scale=1, and leave the size out."
        )


def _sizes(row: Row, by_groundtell: bool) -> Iterator[_Stated]:
    for width, height in size_columns(row.columns):
        if size := size_of({"width": row.get(width), "height": row.get(height)}):
            yield _Stated(row.place, size, "picture" if width == "width" else "pixels")
    for pair in (unpacked(row.get(key)) for key in _SIZE_KEYS):
        if isinstance(pair, dict) and (size := size_of(pair)):
            pair = [*size]
        if isinstance(pair, list) and len(pair) == 2:
            size = whole_number(pair[0], "size"), whole_number(pair[1], "size")
            yield _Stated(row.place, size, "model" if by_groundtell else "pixels")


def extent_of_boxes(image: str, truth: GroundTruth) -> tuple[float, float] | None:
    """How far the image's ground-truth boxes reach, or None if it has none."""
    boxes = [word.box for caption in truth.references[image] for word in caption.annotations]
    if truth.phrases:
        boxes += [box for phrase in truth.phrases.get(image, ()) for box in phrase.boxes]
    return (max(box[2] for box in boxes), max(box[3] for box in boxes)) if boxes else None
