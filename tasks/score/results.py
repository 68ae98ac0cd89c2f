"""What task=score finds."""

from collections.abc import Sequence
from dataclasses import replace

from groundtell.datamodules.readers.captions.references import References
from groundtell.metrics import built_in
from groundtell.metrics.boxes.misses import JudgedImage
from groundtell.metrics.boxes.trials import Trial
from groundtell.metrics.ratios import Ratios
from groundtell.provenance.record import Digests
from groundtell.reports.sentences import BoxedText


class Scored:
    """Each kind of scoring adds its part. The tables go by the images' ids."""

    def __init__(self, keys: Sequence[str], references: References) -> None:
        self.keys, self.ids = keys, [references.ids[key] for key in keys]
        self.references = references
        self.captions: dict[str, str] = {}  # the generated ones, by the images' keys
        self.boxed: dict[str, list[BoxedText]] = {}  # their phrases, likewise
        self.scores: dict[str, float] = {}
        # A run's notes speak of its alignment and its options.
        self.described = [replace(score, note="") for score in built_in.ALL]
        self.conditions: Digests = {}  # beside those that the references give
        self.per_image: dict[str, dict[str, float]] = {}
        self.per_class: dict[str, dict[str, float]] = {}
        self.bleu_counts: dict[str, list[int]] = {}
        self.trials: dict[str, list[Trial]] = {}
        self.ratios, self.judged = Ratios(self.ids), list[JudgedImage]()
        self.invented: dict[str, list[str]] | None = None
