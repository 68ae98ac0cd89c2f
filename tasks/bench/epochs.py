"""Times whole epochs and their validation through the Trainer, as task=train runs them."""

from collections.abc import Mapping
from pathlib import Path

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import CSVLogger

from groundtell.acceleration.kernels import compilations
from groundtell.bench.measuring import now, peak_megabytes
from groundtell.bench.workload import Workload
from groundtell.lightning_modules.captioner import CaptionerModule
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
        assert isinstance(pl_module, CaptionerModule)
        replayed = pl_module.replayed
        self.recorded.append(compilations() + (len(replayed.replays) if replayed else 0))
        self._start = now(pl_module.device)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validations.append(now(pl_module.device) - self._start)


def bench_epoch(
    corpus: Path,
    model: str,
    network: Mapping[str, object],
    workload: Workload,
    device: torch.device,
    switches: Mapping[str, object],
) -> dict[str, float]:
    """Seconds for each trained caption and each validated image, in the last epoch."""
    values = {f"model.{key}": value for key, value in network.items()} | {
        "data.path": corpus,
        "data.batch_images": workload.images,
        "data.eval_batch_images": workload.images,
        "data.captions_per_image": workload.captions,
        "data.max_words": workload.max_words,
        "trainer.max_epochs": _EPOCHS if device.type == "cuda" else _EPOCHS - 1,
        "trainer.accelerator": device.type,
        "trainer.enable_progress_bar": False,
        "trainer.enable_checkpointing": False,
        "callbacks.samples.images": 0,
        **switches,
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
    with peak_megabytes(device) as peak:
        trainer.fit(module, datamodule=data)
        megabytes = peak()
    captions = len(data.corpus.images("train")) * workload.captions
    return {
        "epoch": clock.epochs[-1] / captions,
        "validation": clock.validations[-1] / len(data.corpus.images("val")),
        "peak_mb": megabytes,
        "recompilations": clock.recorded[-1] - clock.recorded[0],
    }
