"""Caption metrics by pycocoevalcap's own code and jars: METEOR, SPICE, and the rest on request."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from groundtell.metrics.captions import CaptionScores
from groundtell.metrics.text.jars import JavaScorers
from groundtell.metrics.text.java import Java
from groundtell.metrics.text.references import ReferenceSet, Scored


class _JavaMetric(CaptionScores):
    """`compute` raises ScorerUnavailable if Java cannot give the score."""

    def __init__(
        self,
        references: ReferenceSet | Mapping[Any, Sequence[str]],
        java: Java | None = None,
        java_tokenizer: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(references, **options)
        self.scorers = JavaScorers(java or Java(), java_tokenizer)


class OfficialScores(_JavaMetric):
    """BLEU, ROUGE-L and CIDEr-D exactly as pycocoevalcap computes them, and as slowly."""

    def score(self, references: ReferenceSet, captions: list[str]) -> Scored:
        return self.scorers.ngram_scores(references, captions)


class Meteor(_JavaMetric):
    names = ("meteor",)

    def score(self, references: ReferenceSet, captions: list[str]) -> Scored:
        return self.scorers.meteor(references, captions)


class Spice(_JavaMetric):
    names = ("spice",)

    def __init__(
        self, *args: Any, models: Path | None = None, download: bool = False, **options: Any
    ) -> None:
        """`models` is the folder of CoreNLP 3.6.0's jars, fetched into it if `download`."""
        super().__init__(*args, **options)
        self.models, self.download = models, download

    def score(self, references: ReferenceSet, captions: list[str]) -> Scored:
        return self.scorers.spice(references, captions, self.models, self.download)
