"""Runs as if they had been scored only on the images that all rows of a report share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundtell.data.info import SPLITS
from groundtell.errors import InputError
from groundtell.metrics.boxes.misses import JudgedImage
from groundtell.metrics.boxes.trials import Trials
from groundtell.metrics.captions import ReferenceSet
from groundtell.provenance.conditions import CAPTIONS, CHAIR_WORDS, CLASSES, TOKENISER
from groundtell.reports.bootstrap import weighted
from groundtell.reports.remarks import remarks
from groundtell.reports.runs import Run
from groundtell.reports.sentences import CaptionedImage, letters
from groundtell.reports.traces import Traces
from groundtell.storage.streamed import OnDemand


def on_shared_images(runs: Mapping[str, Run]) -> dict[str, Run]:
    shared = {}
    for split in SPLITS:
        sets = {images for run in runs.values() if run.scores and (images := run.images(split))}
        if len(sets) > 1:
            shared[split] = frozenset.intersection(*sets)
    if shared and not any(shared.values()):
        raise InputError(
            f"The rows share no {' or '.join(shared)} image, so they cannot be compared. List in "
            "runs=[...] only rows that belong together."
        )
    return {name: NarrowedRun(run, shared) if shared else run for name, run in runs.items()}


class NarrowedRun(Run):
    """Its scores are computed anew from what it kept of each image. A score that has no such
    parts, as METEOR has none, is left out."""

    def __init__(self, whole: Run, shared: Mapping[str, frozenset[str]]) -> None:
        """`shared` goes by split."""
        super().__init__(whole.folder, whole.seed, whole.record)
        self._whole = whole
        self._shared = {split: own for split, own in shared.items() if whole.images(split)}
        self._narrowed = {s: own for s, own in self._shared.items() if own != whole.images(s)}
        # The record's digests are of all images, so the rows are compared by their `traces`.
        others = {s: own for s, own in self.record.conditions.items() if s not in self._shared}
        self.record = self.record.model_copy(update={"conditions": others})
        self._ciders: dict[str, dict[str, float]] = {}
        for split in self._narrowed:
            self._score_again(split)
        if about := self.about:
            sizes = {s: len(whole.images(s) or ()) for s in self._narrowed}
            sizes |= {s: size for s, (_, size) in about.partial.items() if s in sizes}
            counts = {split: (len(shared[split]), size) for split, size in sizes.items()}
            self.about = replace(about, partial=about.partial | counts)

    def _score_again(self, split: str) -> None:
        own = {key: key.partition("/")[2] for key in self.scores if key.startswith(f"{split}/")}
        self.scores = {key: value for key, value in self.scores.items() if key not in own}
        for key, metric in own.items() if self._narrowed[split] else ():
            if score := weighted(self, split, metric):
                self.scores[key] = float(score.score(np.ones((len(score.images), 1)))[0])

    def remarks(self, split: str | None = None) -> list[str]:
        return remarks(self._whole.record, self.about, split)

    def traces(self, split: str) -> Traces:
        if split in self._traces or split not in self._shared:
            return super().traces(split)
        found, recorded = super().traces(split), self._whole.record.conditions.get(split, {})
        for name in recorded.keys() & {CLASSES, TOKENISER, CHAIR_WORDS}:  # whatever the images
            found.setdefault(name, {})["digest"] = recorded[name]
        for image in (image for image in self.sentences(split) if image.references):
            found.setdefault(CAPTIONS, {})[image.image] = tuple(
                sorted(map(letters, image.references))
            )
        return found

    def images(self, split: str) -> frozenset[str] | None:
        return self._shared.get(split, self._whole.images(split))

    def detail(self, name: str) -> Any:
        kind, _, split = name.rpartition("_")
        if (kept := self._narrowed.get(split)) is None:
            return super().detail(name)
        if (found := super().detail(name)) is None:
            return None
        if kind == "references":
            return {"annotations": [i for i in found["annotations"] if str(i["image_id"]) in kept]}
        if kind == "gallery":
            return [entry for entry in found if entry["image"] in kept]
        if kind == "bleu_counts":
            return {image: own for image, own in found.items() if image in kept}
        return {m: {i: v for i, v in own.items() if i in kept} for m, own in found.items()}

    def per_image(self, split: str, metric: str) -> dict[str, float]:
        """CIDEr weighs n-grams by the images that are scored, so each image's changes."""
        found = super().per_image(split, metric)
        if split not in self._narrowed or not found or metric.rpartition("/")[2] != "cider":
            return found
        if found != super().per_image(split, "cider") or len(found) < 2:
            return {}  # other captions were behind it, and were not kept
        if split not in self._ciders:
            images = [image for image in self.sentences(split) if image.references]
            if len(images) < len(found):
                raise InputError(
                    f"{self.folder}: did not keep its captions with their references, which CIDEr "
                    "on fewer images needs. Score it again, with task=evaluate or task=score."
                )
            references = ReferenceSet({image.image: image.references for image in images})
            values = references.score([image.caption for image in images]).per_image["cider"]
            self._ciders[split] = {i.image: 100 * v for i, v in zip(images, values, strict=True)}
        return self._ciders[split]

    def sentences(self, split: str) -> Iterator[CaptionedImage]:
        kept = self._narrowed.get(split)
        return (own for own in super().sentences(split) if kept is None or own.image in kept)

    def judged(self, split: str) -> Iterator[JudgedImage]:
        kept = self._narrowed.get(split)
        return (own for own in super().judged(split) if kept is None or own.image in kept)

    def trials(self, split: str, kind: str = "trials") -> Trials | None:
        if not (whole := self._whole.trials(split, kind)) or split not in self._narrowed:
            return whole
        kept = np.array([image in self._narrowed[split] for image in whole.images])
        images = [image for image, is_kept in zip(whole.images, kept, strict=True) if is_kept]
        arrays = OnDemand(whole.by_metric, partial(_of_kept_images, whole, kept, kind))
        return Trials(images, whole.classes, arrays) if images else None


def _of_kept_images(
    whole: Trials, kept: NDArray[np.bool_], kind: str, metric: str
) -> NDArray[np.int32]:
    values = whole.by_metric[metric]
    if kind == "ratios":
        return values[:, kept]
    values = values[:, kept[values[0]]]
    values[0] = (kept.cumsum() - 1)[values[0]]
    return values
