"""The settings of task=train. They import no torch, so that a typo is refused at once."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from groundtell.errors import InputError
from groundtell.metrics import built_in
from groundtell.metrics.score import Score, find
from groundtell.settings import (
    AutoSwitch,
    Count,
    Decides,
    Extendable,
    IdleWhen,
    Incidental,
    Node,
    PathText,
    Positive,
    Scoring,
    Section,
    Seed,
    Whole,
)
from groundtell.settings.dotted import get, leaves
from groundtell.settings.identity import Identity
from groundtell.settings.parts import locate
from groundtell.settings.ranges import Range
from groundtell.settings.schema import Key, Schema
from groundtell.settings.training import Training, monitors_in
from groundtell.tasks.cli.interpolations import changed, referrers
from groundtell.tasks.settings import EvaluationSettings, Logger

_NOT_OF_TEST = Range(
    "a validation or training metric, such as val/cider", lambda v: not v.startswith("test/")
)
_LEFT_OUT = IdleWhen(lambda s: s["epochs"] == 0, "the stage has no epochs")
_NAME = Range("letters, digits, - and _", lambda v: bool(re.fullmatch(r"[\w-]+", v)))


class Stage(Section):
    """One of the fits that make up a run."""

    name: Annotated[str, _NAME, _LEFT_OUT] = ""
    epochs: Whole | None = None  # None takes trainer.max_epochs
    validates: Annotated[bool, _LEFT_OUT] = True  # else its last weights go on, not its best
    skipped_by_start_from: Annotated[bool, _LEFT_OUT] = False  # unless it is the last
    # Built from the model's module and the training sentences, and trained in its place.
    module: Annotated[Node | None, _LEFT_OUT] = None
    changes: Annotated[Node, _LEFT_OUT] = {}

    @property
    def dotted_changes(self) -> Node:
        epochs = {"trainer.max_epochs": self.epochs} if self.epochs else {}
        return dict(leaves(self.changes)) | epochs


def _planned(listed: Sequence[Stage], has_start: bool) -> dict[int, Stage]:
    """The stages that train, by their places in the list."""
    stages = {place: stage for place, stage in enumerate(listed) if stage.epochs != 0}
    if len({stage.name for stage in stages.values()} - {""}) < max(1, len(stages)):
        raise InputError("stages needs at least one stage with epochs, and another name for each.")
    return {
        place: stage
        for place, stage in stages.items()
        if place == max(stages) or not (has_start and stage.skipped_by_start_from)
    }


class _FirstStage(Section):
    epochs: Whole = 0
    """How long it lasts; 0 leaves it out."""
    lr: Positive | None = None
    """Its learning rate; by default optim.lr."""


class Settings(EvaluationSettings, Training):
    model: Node
    """The captioner. model=NAME chooses another, with keys of its own."""
    seed: Seed
    """Of the first weights, the order of the data and every random draw."""
    start_from: PathText | None = None
    """A checkpoint or export of the same model, on any corpus, to start from."""
    stages: list[Stage]
    """The fits of a run, in order. They are written in an experiment file."""
    first_stage: _FirstStage | None = None
    """For a model that trains a part of itself first."""
    monitor: Annotated[str, _NOT_OF_TEST] = "val/cider"
    """The logged score that chooses best.ckpt and stops training early."""
    monitor_mode: Literal["max", "min"] | None = None
    """Which end of it is better; by default as the score describes itself."""
    patience: Extendable[Count | None] = None
    """Validations without a gain before training stops; null never stops it early."""
    evaluate_on: Scoring[list[Literal["val", "test"]]] = ["val", "test"]
    """The splits that the best checkpoint is scored on."""
    out: Incidental[PathText | None] = None
    """The run folder; by default runs/<model>-<data>-seed<N>-<digest>."""
    logger: Logger = {}
    """Where the curves go, beside the CSV log that is always written."""
    gpu_tuning: Incidental[bool] = True
    """On CUDA, trains in bfloat16 with recorded steps; false takes the plain path."""
    compile: Incidental[AutoSwitch] = "auto"
    """torch.compile for the small hot functions; auto is for large models."""
    tf32: Incidental[AutoSwitch] = "auto"
    """float32 products with a 10-bit mantissa, on a GPU."""
    fused_lstm: Incidental[AutoSwitch] = "auto"
    """torch's one-kernel LSTM cell, on a GPU."""
    float64_sums: Incidental[bool] = False
    """For a GPU whose exact sums over regions underflow in float32."""
    same_code: Incidental[bool] = False
    """Keeps a stored run whose code has changed, if its losses and answers are still the same."""
    retrain: Incidental[bool] = False
    """Trains a stale run again, and keeps the old one in stale/ inside its folder."""

    @classmethod
    def identify(cls, config: Node, keys: Iterable[Key]) -> Identity:
        scores = [find(name.partition("/")[2], built_in.ALL) for name in monitors_in(config)]
        unknown = ("metrics", "callbacks", "pointing")  # what a score of the user's may read
        identity = Identity(keys, [key for s in scores for key in (s.reads if s else unknown)])
        # The record has the precision that was used, however it was asked for.
        precision = identity.weights.pop("trainer.precision", None)
        identity.settings[Decides.NOTHING]["trainer.precision"] = precision
        # Only the last stage can grow: it has built on the others.
        stages = _planned([*map(Stage.of, config["stages"])], bool(config.get("start_from")))
        *earlier, last = stages
        if any(stages[place].epochs is None for place in earlier):
            identity.extendable &= {"self_critical.epochs"}
        identity.extendable.add(f"stages.{last}.epochs")
        return identity

    def require_buildable(self) -> None:
        if "_target_" not in self.data:
            raise InputError(
                "data=stored needs a checkpoint. Train with data=corpus data.path=FILE."
            )
        if self.data.get("path", "") is None and self.data["_target_"].endswith(".CorpusModule"):
            raise InputError("data.path is required. Add data.path=...")
        if self.data.get("max_words", 1) is None:
            raise InputError("data.max_words=null needs a checkpoint. Give a number of words.")
        if self.self_critical.baseline == "samples" and self.self_critical.samples < 2:
            raise InputError("One sample has no others. Set self_critical.baseline=greedy.")
        referred = referrers(get(self.config, "provenance.interpolations", {}))
        for stage in (stage for stage in self.planned_stages if stage.changes):
            schema = Schema(changed(self.config, stage.dotted_changes), Settings)
            for key in schema.keys({name.partition(".")[0] for name in stage.changes}):
                called = f"Stage {stage.name}: {key.name}"
                if key.setting is None and key.name not in referred:
                    raise InputError(f"{called} is read by nothing. Correct it.")
                if key.present:
                    key.require_in_range(called)
        self.monitored()

    @property
    def folder(self) -> Path:
        assert self.out is not None, "`placed` gives a run its folder"
        return Path(self.out).expanduser()

    def at(self, folder: Path) -> Self:
        """The settings of the job that runs in `folder`."""
        out = {"out": str(folder)}
        return self.model_copy(update=out | {"config": self.config | out})

    @property
    def leaves_precision_open(self) -> bool:
        """Whether the device decides it for a new run, and a stored run keeps its own."""
        return self.gpu_tuning and self.trainer.get("precision") == "auto"

    @cached_property
    def planned_stages(self) -> list[Stage]:
        return [*_planned(self.stages, bool(self.start_from)).values()]

    def in_stage(self, stage: Stage) -> Self:
        config = changed(self.config, stage.dotted_changes) if stage.dotted_changes else self.config
        return self.of(config | {"config": config})

    def monitored(self) -> Score:
        """The score that `monitor` names, with the direction that is better."""
        from groundtell.callbacks.selection import monitored

        return monitored(self.monitor, self.monitor_mode, self._scores_with(self.monitor))

    def described(self, logged: str) -> Score | None:
        """What a callback says of the validation score with this name, such as val/cider."""
        return find(logged.removeprefix("val/"), self._scores_with(logged))

    def _scores_with(self, logged: str) -> list[Score]:
        """What the callbacks' classes describe. Only for another name are the callbacks built."""
        kinds = (locate(node["_target_"]) for node in self.callbacks.values() if node)
        lists = (getattr(kind, "describes", ()) for kind in kinds)
        scores = [score for listed in lists if isinstance(listed, Sequence) for score in listed]
        is_known = logged.startswith("train/") or find(logged.removeprefix("val/"), scores)
        return scores if is_known else self._built_scores

    @cached_property
    def _built_scores(self) -> list[Score]:
        from groundtell.callbacks.evaluation import described_scores
        from groundtell.tasks.training.trainers import callbacks_of

        return described_scores(callbacks_of(self))
