"""All caption metrics in one call, going on without those that Java cannot give."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from groundtell.metrics.captions import CaptionScores, ReferenceSet
from groundtell.metrics.official import Meteor, OfficialScores, Spice
from groundtell.metrics.text.java import Java, ScorerUnavailable
from groundtell.settings import Incidental, PathText, Positive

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
    scorer: Scorer = "groundtell"
    meteor: When = "final"
    spice: When = "final"
    java: Incidental[PathText] = "java"
    timeout: Incidental[Positive] = 1800
    spice_models: Incidental[PathText | None] = None
    download: Incidental[bool] = False

    def score(
        self, references: ReferenceSet, captions: Mapping[str, str], final: bool = True
    ) -> CaptionResults:
        """Runs in this process alone, on captions that are already gathered."""
        results, java = CaptionResults(), Java(self.java, self.timeout)
        official = self.scorer == "pycocoevalcap"
        alone: dict[str, Any] = {"sync_on_compute": False}

        def attempt(metric: CaptionScores, absence: str) -> bool:
            metric.update(list(captions), list(captions.values()))
            try:
                results.overall |= {name: float(value) for name, value in metric.compute().items()}
            except ScorerUnavailable as reason:
                results.missing.append(f"{absence}: {reason}")
                return False
            results.per_image |= metric.per_image
            return True

        fallback = "BLEU, ROUGE-L and CIDEr come from scorer=groundtell, not pycocoevalcap"
        if official and attempt(OfficialScores(references, java, **alone), fallback):
            results.scorer = "pycocoevalcap"
        else:
            attempt(CaptionScores(references, **alone), "")
        due = ("always", "final") if final else ("always",)
        if self.meteor in due:
            attempt(Meteor(references, java, official, **alone), "METEOR is missing")
        if self.spice in due:
            models = Path(self.spice_models) if self.spice_models else None
            spice = Spice(
                references, java, official, models=models, download=self.download, **alone
            )
            attempt(spice, "SPICE is missing")
        return results
