"""Runs a config's stages. The last trains in the run folder, and the others in `stages/<name>`."""

import copy
import logging
from pathlib import Path
from typing import NamedTuple

import torch
from pytorch_lightning import Callback, Trainer

from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.errors import InputError, examples
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.agreement import require_agreement
from groundtell.networks.captioner import Captioner
from groundtell.provenance import rules
from groundtell.provenance.record import UNKNOWN_PRECISION, Record, record_in
from groundtell.settings import Node
from groundtell.settings.parts import build, locate
from groundtell.storage.checkpoint import KEY, read_checkpoint, require_fit
from groundtell.storage.files import existing, read_json
from groundtell.storage.transfer import start_from
from groundtell.tasks.stored import identity_of
from groundtell.tasks.training.lineage import Lineage
from groundtell.tasks.training.loggers import stage_loggers
from groundtell.tasks.training.settings import Settings, Stage
from groundtell.tasks.training.trainers import make_trainer, refusals_of_lightning

log = logging.getLogger(__name__)


def build_module(
    settings: Settings, data: CorpusModule, config: Node | None = None
) -> CaptionerModule:
    """Builds `model._target_`, which names a network or a LightningModule that builds one.
    `config` is what its checkpoints store, by default that of the settings."""
    node, target = dict(settings.model), locate(settings.model["_target_"])
    config = config or settings.config
    if isinstance(target, type) and issubclass(target, Captioner):
        del node["_target_"]
        return CaptionerModule(data.info, config, network_class=target, **node)
    module: CaptionerModule = build(node, data.info, config)
    return module


def stage_data(run: Settings, stage: Settings, data: CorpusModule) -> CorpusModule:
    """A stage's own view of the run's `data`, or the data that it has in its place."""
    return copy.copy(data) if stage.data == run.data else build(stage.data, seed=stage.seed)


class _Fit(NamedTuple):
    stage: Stage
    settings: Settings
    data: CorpusModule
    trainer: Trainer
    resumes: bool  # whether the checkpoints in its folder are this run's

    def file(self, name: str) -> Path:
        return Path(self.trainer.default_root_dir, name)

    def stored_weights(self) -> Path | None:
        """Its last.ckpt, or else the best.ckpt of a run that can only be scored again."""
        if not self.resumes:
            return None
        if self.file("last.ckpt").exists():
            return self.file("last.ckpt")
        scored = self.file("best.ckpt").exists() and self.file("metrics.json").exists()
        return self.file("best.ckpt") if scored else None


def _can_select(settings: Settings, data: CorpusModule) -> bool:
    """Whether the validation split can tell a better checkpoint from a worse."""
    least = settings.monitored().least_images
    if (images := sum(map(bool, data.references("val").values()))) < least:
        log.warning(
            "Captioned validation images: %s. The last weights are kept as the best.",
            f"{settings.monitor} needs {least}" if images else "none",
        )
    return images >= least


def _remaining_fits(
    settings: Settings, data: CorpusModule, precision: str | None, resumes: bool
) -> list[_Fit]:
    """The stages from the latest that has begun, which has built on those before it."""
    folder, selects = settings.folder.resolve(), _can_select(settings, data)
    fits: list[_Fit] = []
    for stage in settings.planned_stages:
        in_stage = settings.in_stage(stage)
        place = folder if stage is settings.planned_stages[-1] else folder / "stages" / stage.name
        has_its_own = precision == UNKNOWN_PRECISION or "trainer.precision" in stage.dotted_changes
        validates = stage.validates and selects
        trainer = make_trainer(in_stage, place, validates, None if has_its_own else precision)
        fit = _Fit(stage, in_stage, stage_data(settings, in_stage, data), trainer, resumes)
        fits = [fit] if fit.stored_weights() else [*fits, fit]
    return fits


class Stages:
    """The fits that a run has left. With `resumes`, it goes on from its folder's checkpoints."""

    def __init__(
        self, settings: Settings, data: CorpusModule, record: Record, resumes: bool
    ) -> None:
        self.settings = settings
        self._fits = _remaining_fits(settings, data, record.precision, resumes)
        self.trainer = self._fits[-1].trainer
        self._resumed = self._fits[0].stored_weights()
        self.only_scores = self._resumed == self._fits[-1].file("best.ckpt")
        self.begun = self._resumed is not None and not self.only_scores
        self._checkpoint: Node | None = None
        if self._resumed:
            if (best := self._fits[0].file("best.ckpt")).exists() and best != self._resumed:
                self._own_checkpoint(best, record)
            self._checkpoint = self._own_checkpoint(self._resumed, record)
        self._lineage = self._traced(record, data)
        self.record = record.stamped(**self._lineage.recorded())

    @property
    def callbacks(self) -> list[Callback]:
        return [c for fit in self._fits for c in fit.trainer.callbacks]  # type: ignore[attr-defined]

    def _traced(self, record: Record, data: CorpusModule) -> Lineage:
        """What the run's weights will have seen. It refuses held-out splits with any of that."""
        settings = self.settings
        lineage = Lineage(supervision=frozenset(record.supervision or ()))
        if self._resumed:
            lineage |= Lineage.of_checkpoint(self._resumed, data.corpus)
        elif settings.start_from:
            lineage |= Lineage.of_checkpoint(
                existing(settings.start_from, "start_from"), data.corpus
            )
        model = "this run or its start_from" if settings.start_from else "this run"
        for fit in self._fits:
            lineage |= Lineage.of_corpus(fit.data.corpus)
            if getattr(locate(fit.settings.model["_target_"]), "needs_annotations", False):
                lineage |= Lineage(supervision=frozenset(["loss"]))
        for split in dict.fromkeys(["val", *settings.evaluate_on]):
            lineage.require_held_out(data.corpus, split, model)
        return lineage

    @property
    def config(self) -> Node:
        """The run's config with its record, as config.yaml stores it."""
        return self._recorded(self.settings)

    def _recorded(self, settings: Settings) -> Node:
        config = settings.config | {"provenance": self.record.model_dump()}
        if given := settings.data.get("path"):  # so that task=evaluate finds it from anywhere
            config["data"] = settings.data | {"path": str(Path(given).expanduser().resolve())}
        return config

    def _own_checkpoint(self, path: Path, record: Record) -> Node:
        """Reads a checkpoint in the run's folder, and refuses one of another run."""
        stored = read_checkpoint(path, "Restore it, or delete the run's checkpoints to train again")
        config = stored[KEY]["config"]
        theirs = record_in(config)
        # Earlier formats had another digest for a large folder.
        uncompared = theirs.inputs.keys() - {"corpus"} if theirs.format < 4 else ()
        reasons = [f"{part} changed" for part in rules.changed_inputs(theirs, record, uncompared)]
        if theirs.format >= 3 and config.get("task") == "train":  # the stage's whole config
            now = identity_of(self._fits[0].settings.config)
            # A stage's limit follows its epochs, and a file is known by its content.
            ignored = {"trainer.max_epochs", "data.path", *rules.known_inputs(theirs, record)}
            reasons += now.differences(identity_of(config), ignored, growing=True)
        elif config.get("seed") != self.settings.seed:
            reasons.append("the seed changed")
        if (then := theirs.code.checks) and (checks := record.code.checks):
            reasons += (f"its {name} changed" for name in rules.changed_checks(then, checks))
        if reasons:
            raise InputError(
                f"{path}: is of another run than the config.yaml of its folder "
                f"({examples(reasons)}). Restore it, or start from it with start_from= and "
                "another out=."
            )
        return stored

    def first_module(self) -> CaptionerModule:
        """The module of the first remaining stage, with its starting weights if it is new."""
        settings, data = self._fits[0].settings, self._fits[0].data
        torch.manual_seed(settings.seed)
        module = build_module(settings, data, self._recorded(settings))
        module.attach(view := copy.copy(data))
        if self._checkpoint:
            module.on_load_checkpoint(self._checkpoint)
            self._checkpoint = None  # Lightning reads its own copy
        else:
            module.initialise(view)
            if given := settings.start_from:
                start_from(
                    read_checkpoint(given), module.network, module.settings, module.info, given
                )
            require_agreement(module.network, view.sample_batch())
        module.trained_on = self._lineage.as_tensor()
        return module

    def fit(self, first: CaptionerModule) -> tuple[CaptionerModule, dict[str, float]]:
        """The last stage's module with its best weights, and figures about the training."""
        module = first
        for fit in self._fits:
            if fit.trainer is not self.trainer:
                fit.trainer.loggers = stage_loggers(
                    self.trainer.loggers, fit.trainer, fit.stage.name
                )
            if fit is not self._fits[0]:
                config = self._recorded(fit.settings)
                before, module = module, build_module(fit.settings, fit.data, config)
                module.continue_from(before)
            if fit.stage.module:
                module = build(fit.stage.module, module, fit.data.training_sentences())
            module.initialised = True
            module.attach(fit.data)
            if len(self.settings.planned_stages) > 1 or fit.stage.module:
                log.info("Stage: %s", fit.stage.name.replace("_", " "))
            if fit.stage.module or fit.settings.first_stage or module.network.in_first_stage:
                module.freeze_idle(fit.data.sample_batch())
            figures = self._fit(module, fit)
        return module, figures

    def _fit(self, module: CaptionerModule, fit: _Fit) -> dict[str, float]:
        _, settings, data, trainer, _ = fit
        last, best = fit.file("last.ckpt"), fit.file("best.ckpt")
        if self.only_scores:
            log.info("%s is missing, so nothing trains: scoring best.ckpt again.", last)
            stop = read_json(fit.file("metrics.json")).get("train/updates_at_stop", 0)
        else:
            resumed = last if self._resumed == last else None
            with refusals_of_lightning():
                trainer.fit(module, datamodule=data, ckpt_path=resumed)
            trainer.strategy.barrier()
            module.zero_grad()
            stop = trainer.global_step
        if settings.trainer.get("fast_dev_run") or not (best.exists() or last.exists()):
            return {}
        chosen = read_checkpoint(best if best.exists() else last)
        require_fit(chosen, module.network, module.info, best)
        module.load_state_dict(chosen["state_dict"])
        module.best_alignment = chosen[KEY].get("best_alignment")
        return {"train/updates_at_best": chosen["global_step"], "train/updates_at_stop": stop}
