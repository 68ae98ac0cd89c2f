"""All caption metrics in one call, going on without those that Java cannot give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from groundtell.metrics.text.jars import JavaScorers
from groundtell.metrics.text.java import Java, ScorerUnavailable
from groundtell.metrics.text.references import ReferenceSet, Scored
from groundtell.settings import Incidental, PathText, Positive, never

Scorer = Literal["groundtell", "pycocoevalcap"]
When = Literal["final", "always", "never"]


@dataclass
class CaptionResults:
    overall: dict[str, float] = field(default_factory=dict)
    per_image: dict[str, dict[str, float]] = field(default_factory=dict)  # metric → id → score
    missing: list[str] = field(default_factory=list)  # a line for each absent score
    scorer: Scorer = "groundtell"  # the one that did give BLEU, ROUGE-L and CIDEr


@dataclass
class CaptionSuite:
    """The caption metrics, and how the slow ones are run.

    Args:
        scorer: Whose tokeniser, BLEU, ROUGE-L and CIDEr are used.
        meteor: When METEOR is computed; `always` is after every epoch too.
        spice: When SPICE is computed; `always` is after every epoch too.
        java: The program that runs METEOR and SPICE.
        timeout: Seconds that one Java scorer may take; by default 1800, and 1 for each sentence.
        spice_models: The folder of CoreNLP 3.6.0's jars; by default in your cache folder.
        download: Fetch those jars if they are missing.
    """

    scorer: Annotated[Scorer, never("scorer= sets it")] = "groundtell"
    meteor: When = "final"
    spice: When = "final"
    java: Incidental[PathText] = "java"
    timeout: Incidental[Positive | None] = None
    spice_models: Incidental[PathText | None] = None
    download: Incidental[bool] = False

    def score(
        self, references: ReferenceSet, captions: Mapping[str, str], final: bool = True
    ) -> CaptionResults:
        """Runs in this process alone, on captions that are already gathered."""
        results, references = CaptionResults(), references.subset(captions)
        texts = [captions[image] for image in references.captions]
        official = self.scorer == "pycocoevalcap"
        jars = JavaScorers(Java(self.java, self.timeout), official)

        def attempt(score: Callable[[ReferenceSet, list[str]], Scored], absence: str) -> bool:
            try:
                overall, per_image = score(references, texts)
            except ScorerUnavailable as reason:
                results.missing.append(f"{absence}: {reason}")
                return False
            results.overall |= overall
            for name, values in per_image.items():
                results.per_image[name] = dict(zip(references.captions, values, strict=True))
            return True

        fallback = "BLEU, ROUGE-L and CIDEr come from scorer=groundtell, not pycocoevalcap"
        if official and attempt(jars.ngram_scores, fallback):
            results.scorer = "pycocoevalcap"
        else:
            attempt(ReferenceSet.score, "")
        due = ("always", "final") if final else ("always",)
        if self.meteor in due:
            attempt(jars.meteor, "METEOR is missing")
        if self.spice in due:
            models = Path(self.spice_models) if self.spice_models else None
            attempt(partial(jars.spice, models=models, download=self.download), "SPICE is missing")
        return results
