"""Runs a config's stages. The last trains in the run folder, and the others in `stages/<name>`."""

import copy
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from groundtell.acceleration import choose_compilation, compile_kernels
from groundtell.callbacks.selection import monitored
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.errors import InputError
from groundtell.lightning_modules.captioner import CaptionerModule, TrainedModule
from groundtell.networks.captioner import Captioner
from groundtell.networks.stepwise import reading_fault
from groundtell.settings.parts import build, locate
from groundtell.settings.stages import Stage, planned
from groundtell.storage.checkpoint import read_checkpoint, require_fit
from groundtell.storage.files import existing, read_json
from groundtell.storage.run_folder import stored_config
from groundtell.storage.transfer import start_from
from groundtell.tasks.cli.composing import upgraded
from groundtell.tasks.training.loggers import stage_loggers
from groundtell.tasks.training.run_folder import essence
from groundtell.tasks.training.trainers import (
    callbacks_of,
    make_trainer,
    refusals_of_lightning,
    tune,
)

log = logging.getLogger(__name__)


def build_module(config: Mapping[str, Any], data: CorpusModule) -> CaptionerModule:
    """`model._target_` names a network, or a LightningModule that builds one."""
    node, target = dict(config["model"]), locate(config["model"]["_target_"])
    if isinstance(target, type) and issubclass(target, Captioner):
        if config["callbacks"].get("beta"):
            raise InputError("A β needs a module. Subclass GvdCvaeModule, with your network_class.")
        del node["_target_"]
        return CaptionerModule(data.info, config, network_class=target, **node)
    module: CaptionerModule = build(node, data.info, config)
    return module


def _file(trainer: Trainer, name: str) -> Path:
    return Path(trainer.default_root_dir, name)


def _can_select(config: Mapping[str, Any], data: CorpusModule) -> bool:
    """Whether the validation split can tell a better checkpoint from a worse."""
    score = monitored(config["monitor"], config["monitor_mode"], callbacks_of(config))
    images = sum(map(bool, data.references("val").values()))
    if images < score.least_images:
        reason = f"{config['monitor']} needs {score.least_images}" if images else "none"
        log.warning(
            "Captioned validation images: %s. The last weights are kept as the best.", reason
        )
    return images >= score.least_images


class Stages:
    def __init__(
        self, config: dict[str, Any], folder: Path, data: CorpusModule | None = None
    ) -> None:
        self.config, selects = upgraded(config), data is None or _can_select(config, data)
        *earlier, last = planned(self.config).values()
        self._stages: list[tuple[Stage, dict[str, Any], Trainer]] = []
        for stage in (*earlier, last):
            own, place = stage.config(self.config), folder / "stages" / stage.name
            trainer = make_trainer(
                own, folder if stage is last else place, stage.validates and selects
            )
            resumes = _file(trainer, "last.ckpt").exists()
            scored = all(_file(trainer, n).exists() for n in ("best.ckpt", "metrics.json"))
            if resumes or scored:
                self._stages.clear()  # it has built on the others, which are done
            self._stages.append((stage, own, trainer))
        self.trainer, self._several = trainer, bool(earlier)
        self._only_scores = scored and not resumes
        self.begun = _file(self._stages[0][2], "last.ckpt").exists()
        if self._only_scores and essence(stored_config(folder) or config) != essence(config):
            raise InputError(
                f"{folder}: has no last.ckpt to go on from, and its best.ckpt stays. Restore it, "
                f"or train on with start_from={folder / 'best.ckpt'} and another out=."
            )

    def first_module(self, data: CorpusModule) -> CaptionerModule:
        torch.manual_seed(self.config["seed"])
        return build_module(self._stages[0][1], data)

    def start(self, module: CaptionerModule, data: CorpusModule) -> None:
        """Sets the weights that a run which has not begun starts from."""
        module.attach(view := copy.copy(data))
        if self.begun or self._only_scores:
            return
        module.survey(view)
        if given := self.config.get("start_from"):
            stored = read_checkpoint(existing(given, "start_from"))
            start_from(stored, module.network, module.settings, module.info, given)
        if fault := reading_fault(module.network, view.sample_batch()):
            log.warning(fault)

    def fit(
        self, source: CaptionerModule, data: CorpusModule
    ) -> tuple[TrainedModule, dict[str, float]]:
        """The last stage's module with its best weights, and figures about the training."""
        figures: dict[str, float] = {}
        module: TrainedModule = source
        for number, (stage, config, trainer) in enumerate(self._stages):
            if trainer is not self.trainer:
                trainer.loggers = stage_loggers(self.trainer.loggers, trainer, stage.name)
            same_data = config["data"] == self.config["data"]
            view = copy.copy(data) if same_data else build(config["data"], seed=config["seed"])
            if number:
                before, module = module, build_module(config, view)
                module.network.load_state_dict(before.network.state_dict())
                module.load_state_dict(before.state_dict(), strict=False)  # of the added losses
            if stage.module:
                module = build(stage.module, module, view.training_sentences())
            module.surveyed = True
            module.attach(view)
            if self._several or stage.module:
                log.info("Stage: %s", stage.name.replace("_", " "))
            if stage.module or "first_stage" in config or module.network.in_first_stage:
                module.freeze_idle(view.sample_batch())
            figures = self._fit(module, view, config, trainer)
        return module, figures

    def _fit(
        self, module: TrainedModule, data: CorpusModule, config: dict[str, Any], trainer: Trainer
    ) -> dict[str, float]:
        tune(config, trainer.strategy.root_device)
        last, best = _file(trainer, "last.ckpt"), _file(trainer, "best.ckpt")
        if self._only_scores:
            log.info("%s is missing, so nothing trains: scoring best.ckpt again.", last)
            stop = read_json(_file(trainer, "metrics.json")).get("train/updates_at_stop", 0)
        else:
            choose_compilation(config["compile"], trainer.strategy.root_device, module.network)
            try:
                with refusals_of_lightning():
                    trainer.fit(module, datamodule=data, ckpt_path=last if last.exists() else None)
            finally:
                compile_kernels(False)  # the next stage is set up on the CPU
            trainer.strategy.barrier()
            module.zero_grad()
            stop = trainer.global_step
        if trainer.fast_dev_run or not (best.exists() or last.exists()):  # type: ignore[attr-defined]
            return {}
        chosen = read_checkpoint(best if best.exists() else last)
        require_fit(chosen, module.network, module.info, best)
        module.load_state_dict(chosen["state_dict"])
        return {"train/updates_at_best": chosen["global_step"], "train/updates_at_stop": stop}
