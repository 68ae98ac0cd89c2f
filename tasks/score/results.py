"""What task=score finds, and its folder, which a report reads as it does a run's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from groundtell.datamodules.readers.captions.references import References
from groundtell.metrics.base import percent
from groundtell.metrics.boxes.misses import JudgedImage, judged_file, write_judged
from groundtell.metrics.boxes.trials import Trial, write_trials
from groundtell.metrics.ratios import Ratios
from groundtell.reports.about import About
from groundtell.storage.files import write_json

_REPLACED = ("metrics.json", "per_image.json", "per_class.json", "invented.json")
_DETAILS = ("per_image", "bleu_counts", "trials", "ratios", "phrases")


class Scored:
    def __init__(self, keys: Sequence[str], references: References) -> None:
        self.keys, self.ids = keys, [references.ids[key] for key in keys]
        splits = {references.splits.get(key) for key in keys}
        self.split = (splits.pop() if len(splits) == 1 else None) or "test"
        self.scores: dict[str, float] = {}
        self.per_image: dict[str, dict[str, float]] = {}
        self.per_class: dict[str, dict[str, float]] = {}
        self.bleu_counts: dict[str, Any] = {}
        self.trials: dict[str, list[Trial]] = {}
        self.ratios, self.judged = Ratios(self.ids), list[JudgedImage]()
        self.invented: dict[str, list[str]] = {}

    def write(self, folder: Path, name: str, data: str) -> None:
        details, split = folder / "details", self.split
        earlier = [path for own in _DETAILS for path in details.glob(f"{own}_*")]
        for path in (*(folder / own for own in _REPLACED), *earlier):
            path.unlink(missing_ok=True)
        for own, table in (("per_image", self.per_image), ("per_class", self.per_class)):
            if table:
                write_json(folder / f"{own}.json", {n: percent(v) for n, v in table.items()})
        if self.bleu_counts:
            write_json(details / f"bleu_counts_{split}.json", self.bleu_counts)
        if self.trials:
            classes = sorted({kind for own in self.trials.values() for _, kind, _ in own})
            write_trials(details / f"trials_{split}.npz", self.ids, classes, self.trials)
        if self.ratios.scores():
            self.ratios.write(folder, split)
        if self.judged:
            write_judged(judged_file(folder, split), self.judged)
        if "chair_s" in self.scores:
            write_json(folder / "invented.json", self.invented)
        About(name, f"{data}, {len(self.ids):,} images", scored_split=split).write(folder)
        write_json(folder / "metrics.json", self.scores, indent=2)  # last: it vouches for the rest
