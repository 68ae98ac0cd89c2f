"""The benchmark's parts that run the product itself: epochs and validation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import hydra
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import CSVLogger

from groundtell.acceleration import compilations
from groundtell.bench.measuring import now, peak_megabytes
from groundtell.bench.steps import StepTimer
from groundtell.bench.workload import Workload
from groundtell.datamodules.batches import Batches, TrainingPlans
from groundtell.lightning_modules.replayed import ReplayedSteps
from groundtell.tasks.bench.prepare import bench_prepare as bench_prepare
from groundtell.tasks.cli.arguments import quoted
from groundtell.tasks.cli.validation import checked
from groundtell.tasks.training.trainers import build, make_trainer

MODELS = {"gvd_cvae": "gvd_cvae_literal"}  # the literal baseline has the printed equations
_EPOCHS = 3  # the first warms up; a slow machine stops after the second


def _config(groups: list[str], values: Mapping[str, Any]) -> dict[str, Any]:
    config = hydra.compose("config", [*groups, *(f"++{k}={v}" for k, v in values.items())])
    return checked(config, config, [])


class _Clock(Callback):
    """Each epoch's seconds from its start to its last step, and those of its validation."""

    def __init__(self) -> None:
        self.epochs, self.validations, self.recorded = list[float](), list[float](), list[int]()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start = now(pl_module.device)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.epochs.append(now(pl_module.device) - self._start)
        replayed: Any = pl_module.replayed
        self.recorded.append(compilations() + (len(replayed.replays) if replayed else 0))
        self._start = now(pl_module.device)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validations.append(now(pl_module.device) - self._start)


def bench_epoch(
    corpus: Path, model: str, settings: Mapping[str, Any], workload: Workload, timer: StepTimer
) -> dict[str, float]:
    """Seconds for each caption through the Trainer, and in a bare loop over the same batches."""
    on_cuda = timer.device.type == "cuda"
    values = {f"model.{key}": value for key, value in settings.items()} | {
        "data.path": quoted(str(corpus)),
        "data.batch_images": workload.images,
        "data.eval_batch_images": workload.images,
        "data.captions_per_image": workload.captions,
        "data.max_words": workload.max_words,
        "trainer.max_epochs": _EPOCHS - (not on_cuda),
        "trainer.accelerator": timer.device.type,
        "trainer.enable_progress_bar": False,
        "trainer.enable_checkpointing": False,
        "cuda_graphs": timer.graphs,
        "gpu_tuning": timer.bfloat16,
    }
    config, clock = (
        _config([f"model={MODELS.get(model, model)}", "data=corpus", "size=paper"], values),
        _Clock(),
    )
    del config["callbacks"]["best"], config["callbacks"]["last"]  # their time is the disk's
    trainer = make_trainer(config, corpus.parent)
    trainer.callbacks.append(clock)  # type: ignore[attr-defined]
    trainer.loggers = [CSVLogger(corpus.parent)]
    data = build(config["data"], seed=config["seed"])
    module = build(config["model"], data.info, config)
    with peak_megabytes(timer.device) as peak:
        trainer.fit(module, datamodule=data)
        megabytes = peak()

    plans = trainer.train_dataloader.sampler  # type: ignore[union-attr]
    assert isinstance(plans, TrainingPlans)
    plans.epoch = lambda: len(clock.epochs) - 1
    batches = [Batches(data.corpus)[plan] for plan in plans]
    captions = sum(batch.sentence_share for batch in batches)
    return {
        "epoch": clock.epochs[-1] / captions,
        "bare": _bare_seconds(module.to(timer.device), batches, timer) / captions,
        "validation": clock.validations[-1] / len(data.corpus.images("val")),
        "peak_mb": megabytes,
        "recompilations": clock.recorded[-1] - clock.recorded[0],
    }


def _bare_seconds(module: Any, batches: list[Any], timer: StepTimer) -> float:
    adam = torch.optim.Adam(module.train().parameters(), lr=1e-5, fused=True)
    step, weights, device = module.loss, module.term_weights(), timer.device
    if timer.graphs:
        step = ReplayedSteps(step, module.parameters(), module.max_words)
        batches = [step.padded(batch) for batch in batches]
    batches = [
        batch._replace(regions=batch.regions.to(device), sentences=batch.sentences.to(device))
        for batch in batches
    ]
    for part in (batches if timer.graphs else batches[:1], batches):  # a warm-up, then the timing
        start = now(device)
        for batch in part:
            adam.zero_grad()
            with timer.autocast():
                loss, _ = step(batch, weights)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            adam.step()
    return now(device) - start
