"""Scores where the model points, beside the rules that learn nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from groundtell.batch import Batch
from groundtell.callbacks.evaluation import Evaluation
from groundtell.files import write_json
from groundtell.metrics.base import percent
from groundtell.metrics.grounding import BoxAccuracy, GroundingF1
from groundtell.metrics.submissions import (
    Rules,
    generated_entry,
    given_entries,
    official_references,
    official_submission,
)


class GroundingEvaluation(Evaluation):
    def __init__(self) -> None:
        super().__init__()
        self._rule_scores: dict[str, float] = {}  # they do not change during training

    def start(self) -> None:
        self._references = self.data.references(self.split)
        captions = (caption for image in self._references.values() for caption in image)
        self._active = self.data.info.has_boxes and any(c.annotations for c in captions)
        self._rules = Rules(self.data.info) if self.final or not self._rule_scores else None
        self._accuracy: dict[str, BoxAccuracy] = {}
        self._f1 = GroundingF1(self._references, submitted_only=True).to(self.device)

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        if not self._active:
            return
        images = [(image, self._references[image.image]) for image in outputs["predictions"]]
        entries = {
            name: [given_entries(*pair, name) for pair in images] for name in images[0][0].given
        }
        if rules := self._rules:
            entries |= {
                name: [rules.entries(name, *pair) for pair in images] for name in rules.names
            }
        for name, found in entries.items():
            if name not in self._accuracy:
                self._accuracy[name] = BoxAccuracy(self._references, submitted_only=True)
            self._accuracy[name].to(self.device).update(batch.ids, found)
        self._f1.update(
            batch.ids, [[generated_entry(image, self.data.info)] for image, _ in images]
        )

    def finish(self) -> Mapping[str, float]:
        if not self._active or not (scores := percent(self._f1.compute())):
            self.note("No grounding scores: the split has no annotated words, or no region boxes.")
            return {}
        for name, metric in self._accuracy.items():
            scores[f"box_acc/{name}"] = percent(metric.compute())["box_acc"]
        scores["box_acc"] = scores[f"box_acc/{self.network.given_alignment}"]
        if self._rules and not self.trainer.sanity_checking:
            self._rule_scores = {f"box_acc/{n}": scores[f"box_acc/{n}"] for n in self._rules.names}
        if self.final:
            self._export()
        return scores | self._rule_scores

    def _export(self) -> None:
        assert self._rules is not None
        given = {n: m.gathered() for n, m in self._accuracy.items() if n not in self._rules.names}
        generated = self._f1.gathered()
        if not (folder := self.folder):
            return

        def path(ending: str) -> Path:
            return folder / f"grounding_{self.split}_{ending}.json"

        images = [image for image in self._references if image in generated]
        write_json(path("generated"), official_submission({i: generated[i] for i in images}, False))
        for name, results in given.items():
            write_json(path(name), official_submission({i: results[i] for i in images}, True))

        details, references = folder / "details", {i: self._references[i] for i in images}
        write_json(details / f"references_{self.split}.json", official_references(references))
        write_json(details / f"split_ids_{self.split}.json", {self.split: images})
        per_class = {f"box_acc/{n}": m.per_class["box_acc"] for n, m in self._accuracy.items()}
        per_class |= self._f1.per_class
        table = {name: percent(rates) for name, rates in per_class.items()}
        write_json(details / f"per_class_{self.split}.json", table)
