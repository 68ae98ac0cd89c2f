"""A plural's several boxes."""

from torch import Tensor

# Both were chosen on development photographs.
LEAST_SHARE = 0.25  # of the likeliest box's probability
MOST_SHARED = 0.7  # of the smaller of two boxes; beyond it they show one thing
_MOST = 10


def separate_things(boxes: Tensor, p: Tensor) -> list[int]:
    """The likely ones of `boxes` [M, 4], the best first, less those that lie in a better one or
    around it."""
    areas = (boxes[:, 2:] - boxes[:, :2] + 1).prod(1)
    left, kept = p.argsort(descending=True, stable=True), list[int]()
    left = left[p[left] >= LEAST_SHARE * p.max()]
    while len(left) and len(kept) < _MOST:
        best, left = left[0], left[1:]
        kept.append(int(best))
        sides = boxes[left, 2:].minimum(boxes[best, 2:]) - boxes[left, :2].maximum(boxes[best, :2])
        shared = (sides + 1).clamp_min(0).prod(1)
        left = left[shared <= MOST_SHARED * areas[left].minimum(areas[best])]
    return kept
