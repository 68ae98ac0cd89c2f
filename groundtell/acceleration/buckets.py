"""Pads batches to a few shapes, so that a few recorded steps serve them all."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from groundtell.data.batch import AnnotatedBatch, Batch, Sentences, Targets
from groundtell.data.info import NO_LABEL

MOST_SHAPES = 12


class Shape(NamedTuple):
    images: int
    captions: int
    regions: int
    steps: int  # T
    slots: int  # L
    words: int  # N

    @classmethod
    def of(cls, batch: Batch | AnnotatedBatch) -> "Shape":
        sentences = batch.sentences
        (images, captions, steps), regions = sentences.words.shape, batch.regions.mask.shape[1]
        return cls(images, captions, regions, steps, sentences.slots.shape[1], len(sentences.real))

    def holds(self, other: "Shape") -> bool:
        return self[:2] == other[:2] and all(a >= b for a, b in zip(self, other, strict=True))


class Buckets:
    """While `open`, a batch that no shape holds snugly adds one. After that, none is added."""

    def __init__(self, max_words: int) -> None:
        self.longest, self.open = max_words + 1, True
        self.shapes: list[Shape] = []

    def choose(self, own: Shape) -> Shape | None:
        steps = max(own.steps, min(_round_up(own.steps, 8), self.longest))
        slots = min(_round_up(own.slots, 16), own.captions * steps)
        # An image has on average well under the slots of the wordiest one.
        words = min(max(own.images * slots * 7 // 8, _round_up(own.words, 128)), own.images * slots)
        regions = _round_up(own.regions, 8 if own.regions > 64 else 4)  # 8 suits tensor cores
        snug = Shape(own.images, own.captions, regions, steps, slots, words)
        if self.open and snug not in self.shapes and len(self.shapes) < MOST_SHAPES:
            self.shapes = sorted([*self.shapes, snug])
        if snug in self.shapes:
            return snug
        return next((shape for shape in self.shapes if shape.holds(own)), None)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def _widened(values: Tensor, dim: int, size: int, fill: int = 0) -> Tensor:
    missing = size - values.shape[dim]
    after = (0, 0) * (values.ndim - 1 - dim)
    return F.pad(values, (*after, 0, missing), value=fill) if missing else values


def padded(batch: Batch | AnnotatedBatch, shape: Shape) -> Batch | AnnotatedBatch:
    """The same batch at `shape`. The entries added to `sentences.real` point at padding."""
    words, mask = (_widened(part, 2, shape.steps) for part in batch.sentences[:2])
    regions = batch.regions._replace(
        **{
            name: _widened(
                getattr(batch.regions, name), 1, shape.regions, NO_LABEL if name == "labels" else 0
            )
            for name in ("features", "boxes", "labels", "scores", "mask", "logit_terms")
        }
    )
    sentences = Sentences.from_padded(words, mask, shape.slots, shape.words)
    if isinstance(batch, AnnotatedBatch):
        boxes, classes = batch.targets
        targets = Targets(_widened(boxes, 2, shape.steps), _widened(classes, 2, shape.steps, -1))
        batch = batch._replace(targets=targets)
    return batch._replace(regions=regions, sentences=sentences)
