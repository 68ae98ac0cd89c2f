"""Phrase grounding, as MDETR scores Flickr30k Entities, and the pointing game."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from groundtell.data.info import Phrase

DEPTHS = (1, 5, 10)
HIT_IOU = 0.5  # a hit is at or above it
FIRST_MERGED = "phrase/merged/recall1"
Flags = NDArray[np.bool_]


def shared_area(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
    """A side is max - min, where box accuracy adds a pixel."""
    width, height = (  # apart, as NumPy is slow along an axis of two
        np.minimum(first[..., high], second[..., high])
        - np.maximum(first[..., low], second[..., low])
        for low, high in ((0, 2), (1, 3))
    )
    return np.asarray(width.clip(min=0) * height.clip(min=0))


def overlap(first: ArrayLike, second: ArrayLike) -> NDArray[np.float64]:
    """IoU of [..., 4] boxes, with broadcasting. It is NaN for two boxes without area."""
    a, b = np.asarray(first, np.float64), np.asarray(second, np.float64)
    shared = shared_area(a, b)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(shared / (shared_area(a, a) + shared_area(b, b) - shared))


def padded_boxes(lists: Sequence[Sequence[Sequence[float]]]) -> NDArray[np.float64]:
    """[n, most, 4]. The padding is NaN, which hits nothing."""
    boxes = np.full((len(lists), max([1, *map(len, lists)]), 4), np.nan)
    for row, given in zip(boxes, lists, strict=True):
        row[: len(given)] = np.reshape(given, (-1, 4))
    return boxes


class TruePhrases:
    """The ground-truth phrases of a few images, in order, against which boxes are scored."""

    def __init__(self, images: Sequence[Sequence[Phrase]]) -> None:
        self.images, self.phrases = images, [phrase for image in images for phrase in image]
        self.image = np.repeat(np.arange(len(images)), [*map(len, images)])
        self.boxes = padded_boxes([phrase.boxes for phrase in self.phrases])
        low, high = np.nanmin(self.boxes[..., :2], 1), np.nanmax(self.boxes[..., 2:], 1)
        self.merged = np.concatenate([low, high], 1)

    def _fitting(self, ranked: NDArray[Any]) -> dict[str, Flags]:  # [n, k, 4] → [n, k]
        each = overlap(ranked[:, :, None], self.boxes[:, None]) >= HIT_IOU
        merged = overlap(ranked, self.merged[:, None]) >= HIT_IOU
        return {"merged": merged, "any": np.asarray(each.any(2))}

    def _pointing(self, ranked: NDArray[Any]) -> Flags:  # [n, k, 4] → [n, k]
        centres = ((ranked[..., :2] + ranked[..., 2:]) / 2)[:, :, None]
        inside = (self.boxes[:, None, :, :2] < centres) & (centres < self.boxes[:, None, :, 2:])
        return np.asarray(inside.all(-1).any(-1))

    def hits(self, ranked: NDArray[Any]) -> dict[str, Flags]:
        """For each score, whether each phrase's boxes [n, k, 4], the best first, are right."""
        return {
            f"phrase/{protocol}/recall{depth}": np.asarray(fits[:, :depth].any(1))
            for protocol, fits in self._fitting(ranked[:, : max(DEPTHS)]).items()
            for depth in DEPTHS
        } | {"phrase/pointing": self._pointing(ranked[:, :1])[:, 0]}

    def best_hits(self, regions: NDArray[Any]) -> dict[str, Flags]:
        """`hits` for the oracle, which always finds the best of the regions [n, M, 4]."""
        return {
            f"phrase/{protocol}/recall{depth}": np.asarray(fits.any(1))
            for protocol, fits in self._fitting(regions).items()
            for depth in DEPTHS
        } | {"phrase/pointing": np.asarray(self._pointing(regions).any(1))}

    def counts(self, hits: dict[str, Flags], by_type: bool = False) -> dict[str, NDArray[Any]]:
        """Each score's hits and trials in each image: [2, images]."""
        groups = {"": np.ones(len(self.phrases), bool)}
        for name in sorted({name for p in self.phrases for name in p.types} if by_type else ()):
            groups[f"/{name}"] = np.array([name in phrase.types for phrase in self.phrases])
        return {
            score + group: np.stack(
                [np.bincount(self.image[a], minlength=len(self.images)) for a in (hit & of, of)]
            )
            for score, hit in hits.items()
            for group, of in groups.items()
        }
