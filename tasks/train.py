"""task=train: fits a model, then scores its best checkpoint."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from groundtell.errors import InputError
from groundtell.settings import (
    AutoSwitch,
    Count,
    Extendable,
    Incidental,
    PathText,
    Positive,
    Scoring,
    Section,
    Seed,
    Whole,
)
from groundtell.settings.ranges import Range
from groundtell.settings.stages import Stage, planned
from groundtell.settings.training import Training
from groundtell.tasks.cli.composing import upgraded
from groundtell.tasks.cli.validation import schema_of
from groundtell.tasks.settings import EvaluationSettings, Logger

log = logging.getLogger(__name__)
_NOT_OF_TEST = Range(
    "a validation or training metric, such as val/cider",
    lambda value: isinstance(value, str) and not value.startswith("test/"),
)


class _FirstStage(Section):
    epochs: Whole
    lr: Positive


class Settings(EvaluationSettings):
    model: dict[str, Any]
    seed: Seed
    start_from: PathText | None
    stages: list[Stage]
    first_stage: _FirstStage
    monitor: Annotated[str, _NOT_OF_TEST]
    monitor_mode: Literal["max", "min"] | None
    patience: Extendable[Count]
    out: Incidental[PathText | None]
    logger: Logger
    gpu_tuning: Incidental[bool]
    compile: Incidental[AutoSwitch]
    tf32: Incidental[AutoSwitch]
    fused_lstm: Incidental[AutoSwitch]
    float64_sums: Incidental[bool]
    same_code: Incidental[bool]


@dataclass
class _Final:
    evaluate_on: Scoring[list[Literal["val", "test"]]] = field(
        default_factory=lambda: ["val", "test"]
    )


PARTS = [Settings, Training, _Final]


def check_config(config: Mapping[str, Any]) -> None:
    from groundtell.callbacks.selection import monitored
    from groundtell.tasks.training.trainers import callbacks_of

    if "_target_" not in config["data"]:
        raise InputError("data=stored needs a checkpoint. Train with data=corpus data.path=FILE.")
    if config["data"].get("max_words", 1) is None:
        raise InputError("data.max_words=null needs a checkpoint. Give a number of words.")
    rewarded = config.get("self_critical", {})
    if rewarded.get("baseline") == "samples" and rewarded["samples"] < 2:
        raise InputError("One sample has no others. Set self_critical.baseline=greedy.")
    for stage in planned(config).values():
        changed = {name.partition(".")[0] for name in stage.changes}
        for key in (key for key in schema_of(stage.config(config)).keys(changed) if key.present):
            unread = (
                key.setting is None and key.name not in config["provenance"]["repeats"].values()
            )
            if fault := " is read by nothing. Correct it." if unread else key.fault():
                raise InputError(f"Stage {stage.name}: {key.name}{fault}")
    monitored(config["monitor"], config["monitor_mode"], callbacks_of(config))


def run(config: dict[str, Any]) -> dict[str, float]:
    """Returns the final scores."""
    # Imported here, so that a typo is refused without the wait for torch.
    from pytorch_lightning.utilities import rank_zero_only

    from groundtell.settings.parts import build
    from groundtell.tasks.training.final import evaluate_and_report
    from groundtell.tasks.training.loggers import log_examples, log_final_scores, open_loggers
    from groundtell.tasks.training.run_folder import claimed, identity, provenance
    from groundtell.tasks.training.stages import Stages

    config, folder = upgraded(config), Path(config["out"]).expanduser().resolve()
    data = build(config["data"], seed=config["seed"])
    data.require("train")
    if given := config["data"].get("path"):  # so that task=evaluate finds it from anywhere
        config["data"]["path"] = str(Path(given).expanduser().resolve())
    own = {"code": identity(config).code()}
    config["provenance"] = config.get("provenance", {}) | provenance(data.corpus.fingerprint) | own
    stages = Stages(config, folder, data)
    trainer, module = stages.trainer, stages.first_module(data)
    stages.start(module, data)

    with ExitStack() as stack:
        if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
            stack.enter_context(claimed(folder, config))
        trainer.loggers = stack.enter_context(open_loggers(config, folder))
        log.info("%s %s", "Resuming" if stages.begun else "Training into", folder)
        trained, figures = stages.fit(module, data)
        splits = [s for s in config.get("evaluate_on", ("val", "test")) if data.has(s)]
        if config["trainer"].get("fast_dev_run"):  # saves nothing
            return {}
        scores = evaluate_and_report(trainer, trained, data, splits, figures, config)
        if trainer.is_global_zero:
            log_examples(trainer)
            log_final_scores(trainer.loggers, scores, trainer.global_step)
        return scores
