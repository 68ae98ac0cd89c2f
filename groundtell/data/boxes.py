"""Overlap of boxes, as the official grounding scorer computes it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from groundtell.data.info import NO_LABEL

HIT_IOU = 0.5  # a hit is strictly above it
NO_BOX = (np.nan,) * 4  # hits nothing


def area(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Both corners lie inside a box, so a side is max - min + 1."""
    return (boxes[..., 2] - boxes[..., 0] + 1) * (boxes[..., 3] - boxes[..., 1] + 1)


def iou(first: ArrayLike, second: ArrayLike) -> NDArray[np.float32]:
    """Intersection over union of [..., 4] boxes, with broadcasting, in float32."""
    a, b = np.asarray(first, dtype=np.float32), np.asarray(second, dtype=np.float32)
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]) + 1
    shared = sides.clip(min=0).prod(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(shared / (area(a) + area(b) - shared))


def hits(predicted: ArrayLike, annotated: ArrayLike) -> NDArray[np.bool_]:
    """Whether each predicted box counts as right. A box of one pixel never does."""
    a, b = np.asarray(predicted, dtype=np.float32), np.asarray(annotated, dtype=np.float32)
    a_dot, b_dot = ((box[..., :2] == box[..., 2:]).all(-1) for box in (a, b))
    return np.asarray((iou(a, b) > HIT_IOU) & ~a_dot & ~b_dot)


def labels_by_overlap(
    regions: NDArray[Any], boxes: NDArray[Any], labels: NDArray[Any]
) -> NDArray[np.int64]:
    """Each region takes the label of the box with the highest IoU, or UNK if every IoU is 0."""
    if not len(boxes):
        return np.full(len(regions), NO_LABEL)
    overlap = iou(regions[:, None], boxes[None])
    return np.where(overlap.max(1) > 0, labels[overlap.argmax(1)], NO_LABEL)
