"""The result of an evaluation, whether of a checkpoint, a pretrained system or anyone's file."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from groundtell.data.info import SPLITS
from groundtell.errors import InputError
from groundtell.evaluation import subsets
from groundtell.evaluation.about import LAYOUT, About, read_about
from groundtell.evaluation.details import FILES, Details
from groundtell.evaluation.resampling import Weighted, weighted
from groundtell.metrics import built_in
from groundtell.metrics.score import Score, find, read_descriptions, write_descriptions
from groundtell.provenance.record import Record
from groundtell.settings import Node
from groundtell.storage.files import read_json, read_text, write_json
from groundtell.storage.migrations.results import stored_about, stored_details
from groundtell.storage.run_folder import failure_file, has_scores, stored_config


class Result:
    """Scores, what lies behind them image by image, and the record of where they came from.

    Reports read nothing else. A loaded result reads each of its files on first use.
    """

    folder: Path  # once it is saved or loaded

    def __init__(
        self,
        scores: Mapping[str, float] | None = None,
        described: Iterable[Score] = (),
        details: Iterable[Details] = (),
        notes: Iterable[str] = (),
    ) -> None:
        self.scores = dict(scores or {})  # by `<split>/<metric>`
        self.notes = [*notes]  # lines for the reader, such as why a score is absent
        self.record, self.seed = Record(), 0
        self.state, self.reason = "finished", ""  # or failed, unfinished or not started; and why
        self._details = {part.split: part for part in details}
        if described := [*described]:
            self.described = described

    @classmethod
    def load(cls, folder: Path, seed: int = 0, record: Record | None = None) -> Self:
        """Opens a folder of any release. One without valid scores says so in `state`."""
        result = cls()
        result.folder, result.seed, result.record = folder, seed, record or Record()
        if has_scores(folder):
            try:
                result.scores = result._read_scores(folder / "metrics.json")
            except InputError as error:
                result.state, result.reason = "failed", str(error)
        elif failure_file(folder).is_file():
            result.state, result.reason = "failed", read_text(failure_file(folder)).strip()
        else:
            result.state = "unfinished" if folder.exists() else "not started"
        return result

    def _read_scores(self, path: Path) -> dict[str, float]:
        scores = read_json(path)
        if not isinstance(scores, dict) or {type(v) for v in scores.values()} - {int, float}:
            raise InputError(f"{path}: not a table of scores. Delete it and repeat the run.")
        start = f"{self.scored_split}/" if self.scored_split else ""
        return {start + name: value for name, value in scores.items()}

    def save(self, folder: Path) -> None:
        """Writes all but the record, which stands in the config.yaml of the task."""
        described, about = self.described, self.about or About(folder.name, "")
        for split in dict.fromkeys([*self._details, *SPLITS]):
            self.details(split).save(folder)
        self.folder, self.about = folder, replace(about, layout=LAYOUT)
        write_descriptions(folder, described)
        self.about.write(folder)
        start = f"{self.scored_split}/" if self.scored_split else ""
        scores = {name.removeprefix(start): value for name, value in self.scores.items()}
        write_json(folder / "metrics.json", scores, indent=2)  # last, as it vouches for the rest

    @staticmethod
    def files(splits: Iterable[str] = SPLITS) -> list[str]:
        """The names of all files that `save` may write."""
        details = (f"details/{name.format(split)}" for split in splits for name in FILES.values())
        return ["metrics.json", "details/scores.json", "details/about.json", *details]

    def subset(self, images: Mapping[str, frozenset[str]]) -> "Result":
        """The result as if only these images of each split had been scored. A score that is not
        made of the images' parts, as METEOR is not, is left out."""
        part, conditions = copy.copy(self), dict(self.record.conditions)
        part._details, part.scores = dict(self._details), dict(self.scores)
        for split, chosen in images.items():
            if not (scored := self.images(split)):
                continue
            if chosen != scored:
                part._narrow(split, chosen, len(scored))
            conditions[split] = subsets.conditions_of(
                part.details(split), conditions.get(split, {})
            )
        part.record = self.record.model_copy(update={"conditions": conditions})
        return part

    def _narrow(self, split: str, images: frozenset[str], scored: int) -> None:
        self._details[split] = subsets.details_of(self.details(split), images)
        for key in [key for key in self.scores if key.startswith(f"{split}/")]:
            if images and (score := self.weighted(split, key.partition("/")[2])):
                self.scores[key] = float(score.score(np.ones((len(score.images), 1)))[0])
            else:
                del self.scores[key]
        if about := self.about:
            whole = about.partial.get(split, (0, scored))[1]
            self.about = replace(about, partial=about.partial | {split: (len(images), whole)})

    @cached_property
    def described(self) -> list[Score]:
        """What each score says of itself."""
        return (hasattr(self, "folder") and read_descriptions(self.folder)) or [*built_in.ALL]

    @cached_property
    def about(self) -> About | None:
        return (
            stored_about(self.folder, read_about(self.folder)) if hasattr(self, "folder") else None
        )

    @cached_property
    def config(self) -> Node:
        return stored_config(self.folder) or {}

    @property
    def scored_split(self) -> str | None:
        """The split of a result of task=score, whose stored scores do not name it."""
        return self.about.scored_split if self.about else None

    @property
    def is_foreign(self) -> bool:
        """Whether it is of a system that was trained elsewhere."""
        about = self.about
        return bool(about and (about.scored_split or (about.pretrained and not about.weights)))

    def details(self, split: str) -> Details:
        if split not in self._details:
            self._details[split] = (
                stored_details(self.folder, split, self.about)
                if hasattr(self, "folder")
                else Details(split)
            )
        return self._details[split]

    def images(self, split: str) -> frozenset[str] | None:
        """The ids of the images that it was scored on, or None if that is not known."""
        return self.details(split).images

    def describe(self, metric: str) -> Score:
        return find(metric.removeprefix("train/"), self.described) or Score(metric, direction=None)

    def weighted(self, split: str, metric: str) -> Weighted | None:
        return weighted(self.details(split), metric, self.describe(metric))
