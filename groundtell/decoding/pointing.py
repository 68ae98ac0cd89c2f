"""From a distribution over regions to one box per word. It works on any model's alignment."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from groundtell.acceleration import without_autocast
from groundtell.data.batch import Regions
from groundtell.decoding.detector import Detected
from groundtell.networks.evidence import tempered

# These three were chosen on validation data.
UNION_SHARE = 0.25  # of the likeliest region's probability
AREA_POWER = 0.4  # of the box prior beside the detector's logit
ALIGNMENT_SHARE = 0.25  # of an alignment beside the detector's logit; the rest is even
_LEAST_SCORE = 1e-6


class Pointed(NamedTuple):
    regions: Tensor  # [B, K, T]
    boxes: Tensor  # [B, K, T, 4] the region's, or for a plural a union
    probabilities: Tensor  # [B, K, T, M] after the box prior

    def ranked(self, regions: Regions, count: int) -> tuple[Tensor, Tensor]:
        """The chosen box and then the other regions' by probability [B, K, T, count, 4], with
        their probabilities. Past an image's last region a box is NaN."""
        real = regions.mask[:, None, None].expand(self.probabilities.shape)
        scores = self.probabilities.where(real, -1).scatter(-1, self.regions[..., None], 2)
        order = scores.sort(descending=True, stable=True).indices[..., :count]
        rows = torch.arange(len(order), device=order.device)[:, None, None, None]
        boxes = torch.cat(
            [self.boxes[..., None, :], regions.boxes.float()[rows, order[..., 1:]]], 3
        )
        boxes = boxes.where(real.gather(-1, order)[..., None], torch.nan)
        return boxes, self.probabilities.gather(-1, order)


@dataclass(frozen=True)
class PointingOptions:
    """How an alignment becomes a box. With all off, it is the likeliest region, as published."""

    box_prior: bool = False  # favours large regions that the detector is sure of
    expected_iou: bool = False  # takes the region with the highest expected IoU
    plural_union: bool = False  # gives a plural the union of its likely regions
    detector: bool = False  # brings the detector's logit into an alignment that lacks it

    def choose(
        self,
        log_alignment: Tensor,
        regions: Regions,
        plural: Tensor,
        detected: Detected | None = None,
        holds_logit: bool = False,
    ) -> Pointed:
        """Each word's box. `log_alignment` is [B, K, T, M], and `plural` [B, K, T]."""
        boxes, padding = regions.boxes.float(), ~regions.mask[:, None, None]
        logits = log_alignment.float()
        if detected is not None:
            plural = plural | detected.plural
            if self.detector and not holds_logit:
                logits = tempered(detected.evidence, regions.mask, logits, ALIGNMENT_SHARE)
                holds_logit = True
        if self.box_prior and holds_logit:  # which has the detector's score in it already
            logits = logits + AREA_POWER * _areas(boxes).log()[:, None, None]
        elif self.box_prior:
            salience = _areas(boxes) * regions.scores.float().clamp_min(_LEAST_SCORE)
            logits = logits + salience.log()[:, None, None]
        scores = logits = logits.masked_fill(padding, -torch.inf)
        p = logits.softmax(-1)
        if self.expected_iou:
            with without_autocast(p):
                scores = (p @ overlaps(boxes, boxes)[:, None]).masked_fill(padding, -1)
        best = scores.argmax(-1)
        chosen = boxes[torch.arange(len(boxes), device=best.device)[:, None, None], best]
        if self.plural_union:
            unlikely = (p < UNION_SHARE * p.amax(-1, keepdim=True))[..., None]
            low = boxes[:, None, None, :, :2].masked_fill(unlikely, torch.inf).amin(3)
            high = boxes[:, None, None, :, 2:].masked_fill(unlikely, -torch.inf).amax(3)
            chosen = torch.where(plural[..., None], torch.cat([low, high], -1), chosen)
        return Pointed(best, chosen, p)


# By the start of their scores' names. Each adds to the options of the one before.
VARIANTS = {
    "plain": PointingOptions(),
    "box_prior": PointingOptions(True),
    "expected_iou": PointingOptions(True, True),
    "refined": PointingOptions(True, True, True, True),
}


def _areas(boxes: Tensor) -> Tensor:
    width, height = (boxes[..., 2:] - boxes[..., :2] + 1).clamp_min(0).unbind(-1)
    return width * height


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """IoU of every pair: [B, N, 4], [B, M, 4] → [B, N, M]."""
    a, b = first[:, :, None], second[:, None]
    width, height = (  # apart, as torch is slow along an axis of two
        (a[..., high].minimum(b[..., high]) - a[..., low].maximum(b[..., low]) + 1).clamp_min(0)
        for low, high in ((0, 2), (1, 3))
    )
    shared = width * height
    return shared / (_areas(a) + _areas(b) - shared)
