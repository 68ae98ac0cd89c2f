"""Choosing the best checkpoint, stopping early, and keeping the last checkpoint."""

import difflib
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, EarlyStopping, ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from groundtell.checkpoint import read_checkpoint
from groundtell.errors import InputError
from groundtell.files import replacing

_LOWER_IS_BETTER = ("perplexity", "loss", "nll", "cross_entropy", "reconstruction", "kl", "gap")


def direction(monitor: str, mode: str | None) -> str:
    return mode or ("min" if monitor.endswith(_LOWER_IS_BETTER) else "max")


def _require_logged(monitor: str | None, trainer: Trainer) -> None:
    if monitor not in trainer.callback_metrics:
        nearest = difflib.get_close_matches(str(monitor), list(trainer.callback_metrics), 3, 0)
        raise InputError(f"monitor={monitor} is not logged by this run. Try {', '.join(nearest)}.")


class StopEarly(EarlyStopping):
    def __init__(self, monitor: str, patience: int, mode: str | None = None) -> None:
        mode = direction(monitor, mode)
        super().__init__(monitor, patience=patience, mode=mode, check_on_train_epoch_end=False)

    def _run_early_stopping_check(self, trainer: Trainer) -> None:
        _require_logged(self.monitor, trainer)
        super()._run_early_stopping_check(trainer)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "patience": self.patience})

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Resuming a run that had stopped would otherwise train one more epoch.
        trainer.should_stop |= self.wait_count >= self.patience


class BestCheckpoint(ModelCheckpoint):
    """Keeps `best.ckpt` in the run folder."""

    def __init__(self, monitor: str, mode: str | None = None) -> None:
        super().__init__(
            filename="best",
            monitor=monitor,
            mode=direction(monitor, mode),
            enable_version_counter=False,
            save_on_train_epoch_end=False,
        )

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.dirpath = trainer.default_root_dir
        super().setup(trainer, pl_module, stage)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._should_skip_saving_checkpoint(trainer):
            _require_logged(self.monitor, trainer)
        super().on_validation_end(trainer, pl_module)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # Lightning forgets the best score if the folder has moved, so the paths are made anew.
        best, score = str(Path(str(self.dirpath), "best.ckpt")), state_dict["best_model_score"]
        if score is not None and Path(best).is_file():
            paths = {"best_model_path": best, "kth_best_model_path": best, "dirpath": self.dirpath}
            super().load_state_dict({**state_dict, **paths, "best_k_models": {best: score}})


class LastCheckpoint(Checkpoint):
    """Writes `last.ckpt` after every epoch; Lightning's `save_last` does so only on a gain."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.fast_dev_run:  # type: ignore[attr-defined]
            trainer.save_checkpoint(Path(trainer.default_root_dir, "last.ckpt"), weights_only=False)


class FiniteWeights(Callback):
    """Stops a diverged run before it can be saved. Checking each step would wait for the device."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loss = trainer.callback_metrics.get("train/loss", torch.zeros(()))
        finite = all(values.isfinite().all() for values in (loss, *pl_module.parameters()))
        if not trainer.strategy.reduce_boolean_decision(finite):
            raise InputError(
                f"The loss is not finite after step {trainer.global_step}. Earlier checkpoints "
                "are kept. Lower optim.lr, or set trainer.precision=32."
            )

    on_validation_start = on_train_epoch_end


class EpochSeeds(Callback):
    """Seeds each epoch afresh, so that a resumed run draws what an unbroken one would."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(hash((self.seed, trainer.current_epoch, trainer.global_rank)) % 2**32)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning saves through the system's temporary folder, which is a copy across disks."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)
