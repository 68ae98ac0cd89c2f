"""Runs the metrics that a config lists under `metrics`."""

from collections.abc import Mapping
from typing import Any

from groundtell.callbacks.evaluation import Evaluation
from groundtell.data.batch import Batch
from groundtell.metrics.base import PerImageRecords
from groundtell.metrics.per_image import DETAILS, Described, ImageMetric
from groundtell.settings import Decides
from groundtell.settings.parts import build
from groundtell.storage.files import write_json


class MetricEvaluation(Evaluation):
    """Computes a user's own scores."""

    decides = Decides.NOTHING  # the key that it refers to decides the scores

    def __init__(self, metrics: Mapping[str, Any]) -> None:
        """Each of `metrics` is an `ImageMetric`, or a config node that builds one."""
        super().__init__()
        given = (metric for metric in metrics.values() if metric)
        self.metrics = [m if isinstance(m, ImageMetric) else build(m) for m in given]
        self.describes = [metric.described() for metric in self.metrics]

    def start(self) -> None:
        self._references = self.data.references(self.split)
        self._records = PerImageRecords().to(self.device)
        self._due = [metric for metric in self.metrics if self.can_give(metric.score)]

    def add(self, outputs: Mapping[str, Any], batch: Batch) -> None:
        for image in outputs["predictions"] if self._due else ():
            if references := self._references[image.image]:
                given = Described(self.data.info.vocabulary.decode(image.words), references, image)
                self._records.update([image.image], [[float(m(given)) for m in self._due]])

    def finish(self) -> Mapping[str, float]:
        records = self._records.gathered() if self._due else {}
        images, scores, details = [i for i in self._references if i in records], {}, {}
        for column, metric in enumerate(self._due if images else ()):
            name, scale = metric.score.name, metric.score.scale
            scores[name] = scale * metric.overall([records[image][column] for image in images])
            details[name] = {image: scale * records[image][column] for image in images}
        if self.folder and (finite := {n: v for n, v in details.items() if _finite(v)}):
            write_json(self.folder / "details" / f"{DETAILS}_{self.split}.json", finite)
        return scores


def _finite(values: Mapping[str, float]) -> bool:
    return all(abs(value) < float("inf") for value in values.values())
