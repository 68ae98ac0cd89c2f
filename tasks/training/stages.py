"""Runs a config's stages. The last trains in the run folder, and the others in `stages/<name>`."""

import copy
import logging
from pathlib import Path
from typing import NamedTuple

import torch
from pytorch_lightning import Trainer

from groundtell.acceleration import choose_compilation, compile_kernels, tune_gpu
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.errors import InputError
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.lightning_modules.trained import TrainedModule
from groundtell.networks.agreement import require_agreement
from groundtell.networks.captioner import Captioner
from groundtell.provenance.record import Record
from groundtell.provenance.rules import require_held_out
from groundtell.settings import Node
from groundtell.settings.parts import build, locate
from groundtell.storage.checkpoint import read_checkpoint, require_fit
from groundtell.storage.files import existing, read_json
from groundtell.storage.transfer import start_from
from groundtell.tasks.stored import Stored
from groundtell.tasks.training.lineage import Lineage
from groundtell.tasks.training.loggers import stage_loggers
from groundtell.tasks.training.plan import Stage
from groundtell.tasks.training.reuse import continued, why_another_run
from groundtell.tasks.training.settings import Settings
from groundtell.tasks.training.trainers import make_trainer, refusals_of_lightning

log = logging.getLogger(__name__)


def build_module(settings: Settings, data: CorpusModule) -> CaptionerModule:
    """`model._target_` names a network, or a LightningModule that builds one."""
    node, target = dict(settings.model), locate(settings.model["_target_"])
    if isinstance(target, type) and issubclass(target, Captioner):
        del node["_target_"]
        return CaptionerModule(data.info, settings.config, network_class=target, **node)
    module: CaptionerModule = build(node, data.info, settings.config)
    return module


class _Fit(NamedTuple):
    stage: Stage
    settings: Settings
    data: CorpusModule
    trainer: Trainer

    def file(self, name: str) -> Path:
        return Path(self.trainer.default_root_dir, name)

    def stored_weights(self) -> Path | None:
        """Its last.ckpt, or else the best.ckpt of a run that can only be scored again."""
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


def _remaining_fits(settings: Settings, data: CorpusModule) -> list[_Fit]:
    """From the latest stage that has begun, which has built on those before it."""
    folder, selects = settings.folder.resolve(), _can_select(settings, data)
    fits: list[_Fit] = []
    for stage in settings.planned_stages:
        own = settings.in_stage(stage)
        view = copy.copy(data) if own.data == settings.data else build(own.data, seed=own.seed)
        place = folder if stage is settings.planned_stages[-1] else folder / "stages" / stage.name
        fit = _Fit(stage, own, view, make_trainer(own, place, stage.validates and selects))
        fits = [fit] if fit.stored_weights() else [*fits, fit]
    return fits


class Stages:
    def __init__(
        self, settings: Settings, data: CorpusModule, record: Record, stored: Stored | None
    ) -> None:
        self.settings = settings
        self._fits = _remaining_fits(settings, data)
        self.trainer = self._fits[-1].trainer
        self._resumed = self._fits[0].stored_weights()
        self._only_scores = self._resumed == self._fits[-1].file("best.ckpt")
        self.begun = self._resumed is not None and not self._only_scores
        if (
            self._only_scores
            and stored
            and why_another_run(stored, settings, record, growing=False)
        ):
            raise InputError(
                f"{settings.folder}: has no last.ckpt to go on from, and its best.ckpt stays. "
                f"Restore it, or train on with start_from={self._resumed} and another out=."
            )
        self._lineage = self._traced(record, data)
        if stored and self._resumed:
            record = continued(stored.record, record, settings.same_code)
        self.record = record.stamped(**self._lineage.recorded())

    def _traced(self, record: Record, data: CorpusModule) -> Lineage:
        """Refuses a run that would be scored, or choose its checkpoint, on what it has seen."""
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
            require_held_out(lineage.marks, data.corpus, split, model)
        return lineage

    @property
    def config(self) -> Node:
        """As config.yaml stores it."""
        return self._recorded(self.settings).config

    def _recorded(self, settings: Settings) -> Settings:
        config = settings.config | {"provenance": self.record.model_dump()}
        if given := settings.data.get("path"):  # so that task=evaluate finds it from anywhere
            config["data"] = settings.data | {"path": str(Path(given).expanduser().resolve())}
        return settings.model_copy(update={"config": config})

    def first_module(self) -> CaptionerModule:
        """With the weights that a run which has not begun starts from."""
        settings, data = self._recorded(self._fits[0].settings), self._fits[0].data
        torch.manual_seed(settings.seed)
        module = build_module(settings, data)
        module.attach(view := copy.copy(data))
        if self._resumed:
            module.on_load_checkpoint(read_checkpoint(self._resumed))
        else:
            module.initialise(view)
            if given := settings.start_from:
                start_from(
                    read_checkpoint(given), module.network, module.settings, module.info, given
                )
            require_agreement(module.network, view.sample_batch())
        module.trained_on = self._lineage.as_tensor()
        return module

    def fit(self, first: CaptionerModule) -> tuple[TrainedModule, dict[str, float]]:
        """The last stage's module with its best weights, and figures about the training."""
        module: TrainedModule = first
        for fit in self._fits:
            if fit.trainer is not self.trainer:
                fit.trainer.loggers = stage_loggers(
                    self.trainer.loggers, fit.trainer, fit.stage.name
                )
            if fit is not self._fits[0]:
                before, module = module, build_module(self._recorded(fit.settings), fit.data)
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

    def _fit(self, module: TrainedModule, fit: _Fit) -> dict[str, float]:
        _, settings, data, trainer = fit
        last, best = fit.file("last.ckpt"), fit.file("best.ckpt")
        device = trainer.strategy.root_device
        tune_gpu(
            settings.gpu_tuning,
            device,
            tf32=settings.tf32,
            fused_lstm=settings.fused_lstm,
            float64_sums=settings.float64_sums,
        )
        if self._only_scores:
            log.info("%s is missing, so nothing trains: scoring best.ckpt again.", last)
            stop = read_json(fit.file("metrics.json")).get("train/updates_at_stop", 0)
        else:
            choose_compilation(settings.compile, device, module.network)
            try:
                with refusals_of_lightning():
                    trainer.fit(module, datamodule=data, ckpt_path=last if last.exists() else None)
            finally:
                compile_kernels(False)  # the next stage is set up on the CPU
            trainer.strategy.barrier()
            module.zero_grad()
            stop = trainer.global_step
        if settings.trainer.get("fast_dev_run") or not (best.exists() or last.exists()):
            return {}
        chosen = read_checkpoint(best if best.exists() else last)
        require_fit(chosen, module.network, module.info, best)
        module.load_state_dict(chosen["state_dict"])
        return {"train/updates_at_best": chosen["global_step"], "train/updates_at_stop": stop}
