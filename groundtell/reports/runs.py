"""A run folder, or one of task=score, as a report reads it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from groundtell.data.ids import json_id
from groundtell.errors import InputError
from groundtell.metrics import built_in
from groundtell.metrics.boxes.misses import JudgedImage, judged_file
from groundtell.metrics.boxes.trials import Trials, read_trials
from groundtell.metrics.score import Score, find, read_descriptions
from groundtell.provenance.record import Record
from groundtell.reports import remarks
from groundtell.reports.about import About, read_about
from groundtell.reports.sentences import (
    BoxedText,
    CaptionedImage,
    letters,
    sentences_file,
)
from groundtell.reports.traces import Traces, read_traces
from groundtell.settings import Node
from groundtell.storage.files import read_json, read_text
from groundtell.storage.run_folder import stored_config
from groundtell.storage.run_state import failure_file, has_scores
from groundtell.storage.streamed import read_records


class Run:
    def __init__(self, folder: Path, seed: int = 0, record: Record | None = None) -> None:
        self.folder, self.seed, self.record = folder, seed, record or Record.of({})
        self.scores: dict[str, float] = {}
        self.state, self.reason = "finished", ""
        self._images: dict[str, frozenset[str] | None] = {}
        self._trials: dict[str, Trials | None] = {}
        self._traces: dict[str, Traces] = {}
        if has_scores(folder):
            self._read_scores(folder / "metrics.json")
        elif failure_file(folder).is_file():
            self.state, self.reason = "failed", read_text(failure_file(folder)).strip()
        else:
            self.state = "unfinished" if folder.exists() else "not started"

    def _read_scores(self, path: Path) -> None:
        try:
            found = read_json(path)
            if not isinstance(found, dict) or {type(v) for v in found.values()} - {int, float}:
                raise InputError(f"{path}: not a table of scores. Delete it and repeat the run.")
            split = self.scored_split
            self.scores = {f"{split}/{key}": v for key, v in found.items()} if split else found
        except InputError as error:
            self.state, self.reason = "failed", str(error)

    @cached_property
    def described(self) -> list[Score]:
        return read_descriptions(self.folder) or built_in.ALL

    @cached_property
    def about(self) -> About | None:
        return read_about(self.folder)

    @cached_property
    def config(self) -> Node:
        return stored_config(self.folder) or {}

    @property
    def scored_split(self) -> str | None:
        """Only a folder of task=score has one."""
        return self.about.scored_split if self.about else None

    @property
    def is_foreign(self) -> bool:
        """Whether it is of a system that was trained elsewhere."""
        about = self.about
        return bool(about and (about.scored_split or (about.pretrained and not about.weights)))

    def marks(self, split: str) -> list[str]:
        return remarks.marks(self.record, self._with_coverage, split)

    def remarks(self, split: str | None = None) -> list[str]:
        return remarks.remarks(self.record, self._with_coverage, split)

    @cached_property
    def _with_coverage(self) -> About | None:
        """A scored folder without a record tells only in coverage.json that it left images out."""
        about, split, path = self.about, self.scored_split, self.folder / "coverage.json"
        if not (about and split and path.is_file()) or self.record.conditions:
            return about
        scored = self.images(split) or frozenset()
        whole = len(scored.union(read_json(path).get("missing", ())))
        return (
            replace(about, partial={split: (len(scored), whole)}) if whole > len(scored) else about
        )

    def traces(self, split: str) -> Traces:
        if split not in self._traces:
            try:
                self._traces[split] = read_traces(self, split)
            except (KeyError, TypeError, AttributeError):
                raise InputError(
                    f"{self.folder / 'details'}: holds a damaged file. Repeat that command."
                ) from None
        return self._traces[split]

    def images(self, split: str) -> frozenset[str] | None:
        """Those that it was scored on, if it recorded them."""
        if split not in self._images:
            self._images[split] = self._read_images(split)
        return self._images[split]

    def _read_images(self, split: str) -> frozenset[str] | None:
        if captioned := self.detail(f"per_image_{split}"):
            return frozenset(next(iter(captioned.values())))
        trials = self.trials(split) or self.trials(split, "ratios")
        return trials and frozenset(trials.images)

    def describe(self, metric: str) -> Score:
        return find(metric.removeprefix("train/"), self.described) or Score(metric, direction=None)

    def detail(self, name: str) -> Any:
        """A JSON file of `details/`, or None where the run wrote none."""
        path = self.folder / "details" / f"{name}.json"
        if name == f"per_image_{self.scored_split}":
            path = self.folder / "per_image.json"
        return read_json(path) if path.is_file() else None

    def per_image(self, split: str, metric: str) -> dict[str, float]:
        """Empty unless the score is a mean over images."""
        score = self.describe(metric)
        table = self.detail(f"{score.parts[0]}_{split}") if score.resampling == "mean" else None
        return dict((table or {}).get(metric, {}))

    def has_phrases(self, split: str) -> bool:
        return judged_file(self.folder, split).is_file()

    def judged(self, split: str) -> Iterator[JudgedImage]:
        """An image's phrases come in one order, in whichever its references were listed."""
        for image in (
            read_records(judged_file(self.folder, split), JudgedImage)
            if self.has_phrases(split)
            else ()
        ):
            texts = [*map(letters, image.captions)]
            image.phrases.sort(key=lambda p: (texts[p.phrase.caption], *p.phrase[:3]))
            yield image

    def has_sentences(self, split: str) -> bool:
        return next(self.sentences(split), None) is not None

    def sentences(self, split: str) -> Iterator[CaptionedImage]:
        """Where the run did not keep these, its files for the official scorers tell most."""
        if (path := sentences_file(self.folder, split)).is_file():
            yield from read_records(path, CaptionedImage)
            return
        if self.scored_split or not (path := self.folder / f"captions_{split}.json").is_file():
            return
        grounded = self.folder / f"grounding_{split}_generated.json"
        named = read_json(grounded)["results"] if grounded.is_file() else {}
        ids = {json_id(image): image for image in self.images(split) or ()}
        for entry in read_json(path):
            image, words = (
                ids.get(entry["image_id"], str(entry["image_id"])),
                entry["caption"].split(),
            )
            pairs = (zip(e["idx_in_sent"], e["bbox"], strict=True) for e in named.get(image, ()))
            boxed = [
                BoxedText(" ".join(words[at : at + 1]), [box]) for own in pairs for at, box in own
            ]
            yield CaptionedImage(image, None, [], entry["caption"], boxed)

    def trials(self, split: str, kind: str = "trials") -> Trials | None:
        """Of the kind `ratios`, a score has each image's hits and trials."""
        if (name := f"{kind}_{split}") not in self._trials:
            path = self.folder / "details" / f"{name}.npz"
            try:
                self._trials[name] = read_trials(path) if path.is_file() else None
            except InputError:
                raise InputError(f"{path}: damaged. Delete it, or repeat that run.") from None
        return self._trials[name]
