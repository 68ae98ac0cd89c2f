"""The settings that several tasks take. A task's module has its own as `Settings`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from groundtell.settings import (
    IdleWhen,
    Incidental,
    Node,
    PathText,
    Positive,
    RequiredPath,
    Scoring,
    Section,
    TakenBy,
)
from groundtell.settings.ranges import Range

_NO_LOGGER = IdleWhen(
    lambda s: not s["logger"].keys() & {"mode", "_target_"}, "this logger has none"
)
_MODULES = Range("a list such as [mine.models]", lambda value: isinstance(value, list | str))

Logger = Incidental[
    Annotated[Node, _NO_LOGGER, TakenBy("groundtell.tasks.training.loggers.WandbSettings")]
]
Data = Annotated[Node, TakenBy("groundtell.datamodules.corpus_module.CorpusModule")]


class TaskSettings(Section):
    task: str = ""
    from_config: Incidental[PathText | None] = None
    # What these settings were validated from, as config.yaml stores it.
    config: dict[str, Any] = Field({}, exclude=True, repr=False)


class _Part(Section, extra="allow"):
    """A node that needs a `_target_`."""


class ScorerSettings(TaskSettings):
    scorer: Scoring[Literal["groundtell", "pycocoevalcap"]] = "groundtell"
    scoring: Scoring[Annotated[Node, TakenBy("groundtell.metrics.text.suite.CaptionSuite")]] = {}


class EvaluationSettings(ScorerSettings):
    trainer: Annotated[
        Node,
        TakenBy("pytorch_lightning.Trainer"),
        TakenBy("groundtell.tasks.training.trainers.TrainerSettings"),
    ] = {}
    callbacks: dict[str, _Part | None] = {}
    metrics: Scoring[dict[str, _Part | None]] = {}
    data: Data


class CheckpointSettings(TaskSettings):
    checkpoint: RequiredPath
    imports: Incidental[Annotated[Any, _MODULES]] = []


class EnsembleSettings(CheckpointSettings):
    ensemble: list[str] | None = None
    ensemble_weights: list[Positive] | None = None
