"""Training-free baselines for grounding, and the oracle that bounds every grounder."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from groundtell.data.batch import Batch, Regions
from groundtell.data.boxes import area, iou
from groundtell.data.info import CorpusInfo
from groundtell.metrics.boxes.annotated import BatchWords, Boxes, Ints
from groundtell.text.lemmas import ClassMatcher

ORACLE = "ceiling"  # in the scores' keys


class TrainingFreeBaselines:
    """`largest` picks the largest region, and `top_score` the detector's surest. `label_match`
    picks by area times score, among the regions labelled with the word if there are any."""

    def __init__(self, info: CorpusInfo) -> None:
        match = ClassMatcher(info.classes)
        # One more row for any other class, and one more column for NO_LABEL.
        self._matches = np.zeros((len(info.classes) + 1, len(info.label_names) + 1), bool)
        for label, synonyms in enumerate(info.label_names):
            kinds = {match(name.strip()) for name in synonyms.split(",")} - {-1}
            self._matches[[*kinds], label] = True
        possible = {"top_score": info.has_scores, "label_match": info.label_names}
        self.names = ["largest", *(name for name, has in possible.items() if has), ORACLE]

    def _candidates(self, regions: Regions, image: Ints, kind: Ints) -> NDArray[np.bool_]:  # [n, M]
        """The regions that are labelled with each word, or all if there is none."""
        labels, real = (part.cpu().numpy()[image] for part in (regions.labels, regions.mask))
        kinds = kind.clip(max=len(self._matches) - 1)
        matching = self._matches[kinds[:, None], labels.clip(max=self._matches.shape[1] - 1)] & real
        return np.asarray(matching | ~matching.any(1, keepdims=True))

    def label_logits(self, batch: Batch, words: BatchWords) -> torch.Tensor:
        """`label_match` as logits [B, K, T, M], so that pointing options apply to it too."""
        labels = batch.regions.labels
        logits = np.zeros((*batch.sentences.words.shape, labels.shape[1]), np.float32)
        n, region = np.nonzero(~self._candidates(batch.regions, words.image, words.kind))
        logits[words.image[n], words.caption[n], words.word[n], region] = -np.inf
        return torch.from_numpy(logits).to(labels.device)

    def region_scores(self, regions: Regions, image: Ints, kind: Ints) -> dict[str, NDArray[Any]]:
        """How each baseline ranks the regions [n, M], for words of these images and
        classes."""
        parts = regions.boxes.float(), regions.scores.float(), regions.mask
        boxes, scores, real = (part.cpu().numpy()[image] for part in parts)
        sizes, matching = area(boxes), self._candidates(regions, image, kind)
        salience = (sizes * scores).astype(np.float64)
        by_name = {
            "largest": sizes,
            "top_score": scores,
            "label_match": salience - ~matching * (np.ptp(salience, 1, keepdims=True) + 1),
        }
        return {
            n: np.where(real, values, -np.inf) for n, values in by_name.items() if n in self.names
        }

    def boxes(self, regions: Regions, words: BatchWords) -> dict[str, Boxes]:
        """The boxes [n, 4] that each baseline and the oracle give a batch's annotated words."""
        boxes, real = (
            part.cpu().numpy()[words.image] for part in (regions.boxes.float(), regions.mask)
        )
        scores = self.region_scores(regions, words.image, words.kind)
        scores[ORACLE] = np.where(real, iou(boxes, words.box[:, None]), -np.inf)
        return {
            name: boxes[np.arange(len(boxes)), values.argmax(1)] for name, values in scores.items()
        }
