"""Choosing the best checkpoint, and stopping early."""

import difflib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint

from groundtell.callbacks.evaluation import described_scores
from groundtell.errors import InputError, nearest
from groundtell.metrics import built_in
from groundtell.metrics.score import Score, find
from groundtell.settings import Count, Extendable
from groundtell.storage.checkpoint import read_checkpoint

Mode = Literal["max", "min"] | None


def monitored(monitor: str, mode: str | None, evaluated: Sequence[Score]) -> Score:
    """The description of a monitored score, with `mode` as its direction if that is given."""
    split, _, name = monitor.partition("/")
    score = find(name, built_in.TRAINING if split == "train" else evaluated)
    if not (direction := mode or (score and score.direction)):
        names = (f"val/{known.name}" for known in evaluated or built_in.ALL)
        raise InputError(
            f"monitor={monitor} is no score that says whether higher is better. Did you mean "
            f"{nearest(monitor, names)}? For one that your own callback logs, "
            "add monitor_mode=max or monitor_mode=min."
        )
    return replace(score or Score(name), direction=direction)  # type: ignore[arg-type]


def _direction_in(trainer: Trainer, monitor: str, mode: Mode) -> str:
    evaluated = described_scores(trainer.callbacks)  # type: ignore[attr-defined]
    return str(monitored(monitor, mode, evaluated).direction)


def _is_fitting(trainer: Trainer) -> bool:
    return trainer.state.fn == "fit" and not trainer.sanity_checking


def _require_logged(monitor: str | None, trainer: Trainer) -> None:
    if monitor not in trainer.callback_metrics:
        close = difflib.get_close_matches(str(monitor), list(trainer.callback_metrics), 3, 0)
        raise InputError(f"monitor={monitor} is not logged by this run. Try {', '.join(close)}.")


class StopEarly(EarlyStopping):
    """Ends a fit whose monitored score has stopped improving. It takes its direction from that
    score, and its patience from the config in hand. With a patience of None it ends no fit."""

    def __init__(self, monitor: str, patience: Extendable[Count | None], mode: Mode = None) -> None:
        waits = patience or sys.maxsize
        super().__init__(
            monitor, patience=waits, mode=mode or "max", check_on_train_epoch_end=False
        )
        self._undecided = mode is None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._undecided and _direction_in(trainer, self.monitor, None) == "min":
            self.mode, self.min_delta, self.best_score = "min", -self.min_delta, -self.best_score
        self._undecided = False
        super().setup(trainer, pl_module, stage)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _is_fitting(trainer):
            _require_logged(self.monitor, trainer)
        super().on_validation_end(trainer, pl_module)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict({**state_dict, "patience": self.patience})

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Resuming a run that had stopped would otherwise train one more epoch.
        trainer.should_stop |= self.wait_count >= self.patience


class BestCheckpoint(ModelCheckpoint):
    """Keeps `best.ckpt`, without the optimiser, in the run folder. Only a better one replaces it.
    Where nothing validates, it holds the last weights."""

    def __init__(self, monitor: str, mode: Mode = None) -> None:
        super().__init__(
            filename="best",
            monitor=monitor,
            mode=mode or "max",
            enable_version_counter=False,
            save_on_train_epoch_end=False,
        )
        self._given, self._validated, self._saving = mode, 0, False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.dirpath = trainer.default_root_dir
        self._path = Path(self.dirpath, "best.ckpt")
        super().setup(trainer, pl_module, stage)
        if stage != "fit":
            return
        self.mode = _direction_in(trainer, str(self.monitor), self._given)
        if self._path.is_file():  # its own score counts, whatever last.ckpt knows of it
            stored = read_checkpoint(self._path, "Restore it, or delete the run to train again")
            state = stored.get("callbacks", {}).get(self.state_key, {})
            if (score := state.get("best_model_score")) is not None:
                self.best_model_score = self.kth_value = score
                self.best_model_path = self.kth_best_model_path = str(self._path)
                self.best_k_models = {str(self._path): score}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"validated": self._validated}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._validated = state_dict.get("validated", 0)
        if state_dict["best_model_score"] is not None and not self._path.is_file():
            raise InputError(
                f"{self._path}: is missing, and the last weights may be worse. Restore it, or "
                f"score those with task=evaluate checkpoint={self._path.with_name('last.ckpt')}."
            )

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _is_fitting(trainer):
            _require_logged(self.monitor, trainer)
            self._validated = trainer.global_step
        with self._without_optimiser():
            super().on_validation_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.fast_dev_run or self._validated == trainer.global_step:  # type: ignore[attr-defined]
            return
        if not trainer.enable_validation or not any(trainer.num_val_batches or [1]):
            with self._without_optimiser():
                trainer.save_checkpoint(self._path, weights_only=False)
        else:
            # The updates since the last validation may be the best. Lightning has no public way
            # to validate within a fit.
            trainer.validating = True
            trainer.fit_loop.epoch_loop.val_loop.run()
            trainer.training = True

    @contextmanager
    def _without_optimiser(self) -> Iterator[None]:
        """Lightning's `save_weights_only` would drop the score too, with the callbacks' state."""
        self._saving = True
        try:
            yield
        finally:
            self._saving = False

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._saving:
            for name in ("optimizer_states", "lr_schedulers"):
                checkpoint.pop(name, None)
