"""The settings that several tasks take. A task's module has its own as `Settings`."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, InstanceOf

from groundtell.metrics.built_in import ExtraScores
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
from groundtell.settings.identity import Identity
from groundtell.settings.ranges import Range
from groundtell.settings.schema import Key, Schema

_NO_LOGGER = IdleWhen(
    lambda s: not s["logger"].keys() & {"mode", "_target_"}, "this logger has none"
)
_MODULES = Range("a list such as [mine.models]", lambda value: isinstance(value, list | str))

Logger = Incidental[
    Annotated[Node, _NO_LOGGER, TakenBy("groundtell.tasks.training.loggers.WandbSettings")]
]
Data = Annotated[Node, TakenBy("groundtell.datamodules.corpus_module.CorpusModule")]
_Part = Annotated[Node | None, TakenBy(lambda _: Section)]  # no key is taken without a `_target_`


class TaskSettings(Section):
    task: str = ""
    from_config: Incidental[PathText | None] = None
    """A stored config.yaml, or its folder, to repeat with the other keys on top."""
    # What these settings were validated from, as config.yaml stores it.
    config: Node = Field(default={}, exclude=True, repr=False)
    identity: InstanceOf[Identity] = Field(
        default_factory=lambda: Identity([]), exclude=True, repr=False
    )

    @classmethod
    def completed(cls, config: Node) -> Node:
        """A resolved config with the values that it leaves to a file, such as a checkpoint."""
        return config

    @classmethod
    def validated(cls, config: Node, keys: Iterable[Key] | None = None) -> Self:
        """From a resolved config, and its `keys` if they are listed already."""
        settings = cls.of(config | {"config": config})
        identity = cls.identify(config, Schema(config, cls).keys() if keys is None else keys)
        (settings := settings.model_copy(update={"identity": identity})).require_buildable()
        return settings

    @classmethod
    def identify(cls, config: Node, keys: Iterable[Key]) -> Identity:
        return Identity(keys)

    def require_buildable(self) -> None:
        """Refuses what only building the parts can show."""


class SweepChoice(Section):
    """These keys choose a sweep's jobs, and reach none of them."""

    sweep: PathText
    """A table to train: a built-in sweep's name, or a YAML file of your own."""
    rows: list[str] | None = None
    """The sweep's rows to run, such as a,b; by default all."""
    corpora: dict[str, PathText] = {}
    """A corpus for each of the sweep's scenarios, as corpora.NAME=FILE."""


class ScorerSettings(TaskSettings):
    scorer: Scoring[Literal["groundtell", "pycocoevalcap"]] = "groundtell"
    """Whose tokeniser, BLEU, ROUGE-L and CIDEr to use."""
    scoring: Scoring[Annotated[Node, TakenBy("groundtell.metrics.text.suite.CaptionSuite")]] = {}
    """The caption scorers that need another program or model."""


class EvaluationSettings(ScorerSettings):
    trainer: Annotated[
        Node,
        TakenBy("pytorch_lightning.Trainer"),
        TakenBy("groundtell.tasks.training.trainers.TrainerSettings"),
    ] = {}
    """Lightning's Trainer. Its other arguments may be set too."""
    callbacks: dict[str, _Part] = {}
    """What scores, saves and shows the work. callbacks.NAME=null removes one."""
    metrics: Scoring[dict[str, _Part]] = {}
    """Scores of your own, each as metrics.NAME._target_=CLASS."""
    extra_scores: Scoring[list[ExtraScores]] = []
    """Further scores, such as [refined,favoured,structure,posterior]."""
    data: Data
    """The corpus, and how it is loaded."""


class CheckpointSettings(TaskSettings):
    checkpoint: RequiredPath
    """A trained model: its .ckpt file, run folder, export, or an export's Hub name."""
    imports: Incidental[Annotated[Any, _MODULES]] = []
    """The modules that define parts of your own, such as [mine.models]."""


class EnsembleSettings(CheckpointSettings):
    ensemble: list[str] | None = None
    """More checkpoints that work together with it, such as [run2,run3]."""
    ensemble_weights: list[Positive] | None = None
    """One for the checkpoint and each of those; equal by default."""

    @property
    def members(self) -> list[str]:
        """The checkpoint, and then the rest of its ensemble."""
        return [str(self.checkpoint), *(self.ensemble or ())]
