"""From a detector's scores for a phrase to that phrase's boxes."""

from typing import NamedTuple

import torch
from torch import Tensor

from groundtell.decoding.instances import LEAST_SHARE, separate_things
from groundtell.decoding.pointing import overlaps
from groundtell.extraction.owlvit import suppress_overlaps
from groundtell.metrics.phrases import DEPTHS, HIT_IOU
from groundtell.systems.system import Detection
from groundtell.text.word_kinds import is_plural
from groundtell.text.words import split_words

# Chosen on development photographs.
SHARPNESS, AREA_POWER = 2.0, 0.3
_HIT_SLOPE = 8  # of a box's chance to hit another, against their IoU
_CONSIDERED = 64  # the other boxes have next to no probability
_MOST_IOU = 0.6  # between two boxes of a ranking


class Candidates(NamedTuple):
    """A detector's boxes, with their logits for one phrase."""

    boxes: Tensor  # [M, 4] in pixels
    logits: Tensor  # [M]


def choose_boxes(phrase: str, candidates: Candidates, min_score: float) -> Detection:
    """A phrase's ranked boxes.

    With p = softmax(SHARPNESS · logit + AREA_POWER · log area), the first box is the likeliest
    to hit one that is drawn from p, or for a plural the union of the likely ones. The others follow
    by p, without near copies.
    """
    best = candidates.logits.argsort(descending=True, stable=True)[:_CONSIDERED]
    if not len(best):
        return Detection([], [], found=False)
    boxes, logits = candidates.boxes[best].float(), candidates.logits[best].float().clamp_min(-50)
    log_area = (boxes[:, 2:] - boxes[:, :2] + 1).prod(1).log()
    p, scores = (SHARPNESS * logits + AREA_POWER * log_area).softmax(0), logits.sigmoid()
    hits = (_HIT_SLOPE * (overlaps(boxes[None], boxes[None])[0] - HIT_IOU)).sigmoid()
    first_of_all = p.index_fill(0, (p @ hits).argmax(), 2)
    order = suppress_overlaps(boxes, first_of_all, _MOST_IOU, max(DEPTHS))
    ranked, instances = boxes[order], boxes[order[:1]]
    if any(map(is_plural, split_words(phrase)[-1:])):
        likely, instances = boxes[p >= LEAST_SHARE * p.max()], boxes[separate_things(boxes, p)]
        union = torch.cat([likely[:, :2].amin(0), likely[:, 2:].amax(0)])
        if not union.equal(ranked[0]):
            ranked, order = torch.cat([union[None], ranked]), [int(p.argmax()), *order]
    top = slice(max(DEPTHS))
    is_found = bool(scores[0] >= min_score)
    return Detection(
        ranked[top].tolist(), scores[order[top]].tolist(), instances.tolist(), is_found
    )
