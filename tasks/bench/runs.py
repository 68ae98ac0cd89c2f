"""The benchmark's parts that run the product itself: epochs and validation."""

from collections.abc import Mapping
from pathlib import Path

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import CSVLogger

from groundtell.acceleration import compilations
from groundtell.acceleration.replay import ReplayedSteps
from groundtell.bench.measuring import now, peak_megabytes
from groundtell.bench.steps import StepTimer
from groundtell.bench.workload import Workload
from groundtell.data.batch import Batch
from groundtell.datamodules.batches import Batches, TrainingSampler
from groundtell.lightning_modules.trained import TrainedModule
from groundtell.settings.parts import build
from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.cli.validation import validated
from groundtell.tasks.training.settings import Settings
from groundtell.tasks.training.stages import build_module
from groundtell.tasks.training.trainers import make_trainer

MODELS = {"gvd_cvae": "gvd_cvae_literal"}  # the literal baseline has the printed equations
_EPOCHS = 3  # the first warms up, and a CPU stops after the second


class _Clock(Callback):
    """Each epoch's seconds from its start to its last step, and those of its validation."""

    def __init__(self) -> None:
        self.epochs, self.validations, self.recorded = list[float](), list[float](), list[int]()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start = now(pl_module.device)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.epochs.append(now(pl_module.device) - self._start)
        assert isinstance(pl_module, TrainedModule)
        replayed = pl_module.replayed
        self.recorded.append(compilations() + (len(replayed.replays) if replayed else 0))
        self._start = now(pl_module.device)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validations.append(now(pl_module.device) - self._start)


def bench_epoch(
    corpus: Path, model: str, network: Mapping[str, object], workload: Workload, timer: StepTimer
) -> dict[str, float]:
    """Seconds for each caption through the Trainer, and in a bare loop over the same batches."""
    values = {f"model.{key}": value for key, value in network.items()} | {
        "data.path": corpus,
        "data.batch_images": workload.images,
        "data.eval_batch_images": workload.images,
        "data.captions_per_image": workload.captions,
        "data.max_words": workload.max_words,
        "trainer.max_epochs": _EPOCHS if timer.device.type == "cuda" else _EPOCHS - 1,
        "trainer.accelerator": timer.device.type,
        "trainer.enable_progress_bar": False,
        "trainer.enable_checkpointing": False,
        "callbacks.samples.images": 0,
        "cuda_graphs": timer.graphs,
        "gpu_tuning": timer.bfloat16,
    }
    groups = f"model={MODELS.get(model, model)}", "data=corpus", "size=paper"
    unsaved = "~callbacks.best", "~callbacks.last"  # their time is the disk's
    settings = validated(
        Composer().compose(*groups, *unsaved, *(f"{key}={value}" for key, value in values.items()))
    )
    assert isinstance(settings, Settings)
    trainer, clock = make_trainer(settings, corpus.parent), _Clock()
    trainer.callbacks.append(clock)  # type: ignore[attr-defined]
    trainer.loggers = [CSVLogger(corpus.parent)]
    data = build(settings.data, seed=settings.seed)
    module = build_module(settings, data)
    with peak_megabytes(timer.device) as peak:
        trainer.fit(module, datamodule=data)
        megabytes = peak()

    sampler = trainer.train_dataloader.sampler  # type: ignore[union-attr]
    assert isinstance(sampler, TrainingSampler)
    sampler.epoch = lambda: len(clock.epochs) - 1
    batches = [Batches(data.corpus)[indices] for indices in sampler]
    captions = sum(batch.sentence_share for batch in batches)
    return {
        "epoch": clock.epochs[-1] / captions,
        "bare": _bare_seconds(module.to(timer.device), batches, timer) / captions,
        "validation": clock.validations[-1] / len(data.corpus.images("val")),
        "peak_mb": megabytes,
        "recompilations": clock.recorded[-1] - clock.recorded[0],
    }


def _bare_seconds(module: TrainedModule, batches: list[Batch], timer: StepTimer) -> float:
    adam = torch.optim.Adam(module.train().parameters(), lr=1e-5, fused=True)
    weights, device, replayed = module.term_weights(), timer.device, None
    if timer.graphs:
        replayed = ReplayedSteps(module.loss, module.parameters(), module.max_words)
        batches = [replayed.padded(batch) for batch in batches]
    batches = [
        batch._replace(regions=batch.regions.to(device), sentences=batch.sentences.to(device))
        for batch in batches
    ]
    for part in (batches if timer.graphs else batches[:1], batches):  # a warm-up, then the timing
        start = now(device)
        for batch in part:
            adam.zero_grad()
            with timer.autocast():
                loss, _ = (replayed or module.loss)(batch, weights)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            adam.step()
    return now(device) - start
