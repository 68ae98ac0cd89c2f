"""BLEU, ROUGE-L and CIDEr-D without Java."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from groundtell.metrics.base import PerImageMetric, as_tensors
from groundtell.metrics.text.references import BLEU_NAMES, Scored
from groundtell.metrics.text.references import ReferenceSet as ReferenceSet

log = logging.getLogger(__name__)


class CaptionScores(PerImageMetric):
    """BLEU-1 to 4, ROUGE-L and CIDEr-D. After `compute`, `per_image[name][id]` holds each
    image's score."""

    higher_is_better = True
    names: ClassVar[tuple[str, ...]] = (*BLEU_NAMES, "rouge_l", "cider")

    def __init__(
        self, references: ReferenceSet | Mapping[Any, Sequence[str]], **options: Any
    ) -> None:
        super().__init__(**options)
        if not isinstance(references, ReferenceSet):
            references = ReferenceSet(references)
        self.references = references
        self.per_image: dict[str, dict[str, float]] = {}

    def update(self, ids: Sequence[int | str], captions: Sequence[str]) -> None:
        self.keep(ids, captions)

    def compute(self) -> dict[str, Tensor]:
        captions = self.records()
        if not captions:
            return {}
        references = self.references.subset(captions)
        if len(captions) == 1 and "cider" in self.names:
            log.warning("CIDEr is meaningless for a single image: it is always 0.")
        scored = self.score(references, [captions[image] for image in references.captions])
        self.per_image = {
            name: dict(zip(references.captions, scored.per_image[name], strict=True))
            for name in self.names
        }
        return as_tensors({name: scored.overall[name] for name in self.names})

    def score(self, references: ReferenceSet, captions: list[str]) -> Scored:
        return references.score(captions)


class Bleu(CaptionScores):
    names = BLEU_NAMES


class RougeL(CaptionScores):
    names = ("rouge_l",)


class Cider(CaptionScores):
    names = ("cider",)


class WordAverages(PerImageMetric):
    """Means over words of named quantities, from their sums for each image."""

    def update(
        self, ids: Sequence[int | str], words: Sequence[int], sums: Mapping[str, Sequence[float]]
    ) -> None:
        rows = [{name: values[i] for name, values in sums.items()} for i in range(len(ids))]
        self.keep(ids, zip(words, rows, strict=True))

    def compute(self) -> dict[str, Tensor]:
        records = [record for _, record in sorted(self.records().items())]
        if not (words := sum(count for count, _ in records)):
            return {}
        return as_tensors({n: sum(row[n] for _, row in records) / words for n in records[0][1]})
