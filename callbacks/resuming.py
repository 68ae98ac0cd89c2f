"""What lets a run go on after a signal, a crash or a divergence."""

import logging
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor

from groundtell.errors import InputError
from groundtell.settings import Decides, NotNegative, Seed
from groundtell.storage.checkpoint import read_checkpoint
from groundtell.storage.files import replacing

log = logging.getLogger(__name__)
# SIGUSR2 is how submitit announces a requeue.
_SIGNALS = [getattr(signal, n) for n in ("SIGTERM", "SIGINT", "SIGUSR2") if hasattr(signal, n)]
_STEPS_BETWEEN_VOTES = 10  # processes must agree to save, and asking waits for the device
_STEPS_BETWEEN_CHECKS = 100


class LastCheckpoint(Checkpoint):
    """Writes `last.ckpt` after every epoch, every few minutes, and before a signal ends the run.
    Lightning's `save_last` does so only on a gain.

    Args:
        every_minutes: Between saves within an epoch.
    """

    decides = Decides.NOTHING

    def __init__(self, every_minutes: NotNegative = 10) -> None:
        self.every_minutes = every_minutes
        self._handlers: dict[int, Any] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if threading.current_thread() is threading.main_thread():  # before Lightning adds its own
            found = {number: signal.getsignal(number) for number in _SIGNALS}
            self._handlers = {number: how for number, how in found.items() if callable(how)}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_at, self._received = time.monotonic(), 0
        for number in self._handlers:
            signal.signal(number, self._defer)

    def _defer(self, number: int, _: Any) -> None:
        if self._received == number == signal.SIGINT:  # a second Ctrl-C does not wait
            sys.exit(128 + number)
        self._received = number

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # Half-accumulated gradients are not stored, and a resume would skip a validation now due.
        steps, unfinished = divmod(batch_idx + 1, trainer.accumulate_grad_batches)
        validates = trainer.val_check_batch and (batch_idx + 1) % trainer.val_check_batch == 0
        if unfinished or validates or trainer.is_last_batch:
            return
        if trainer.world_size > 1 and steps % _STEPS_BETWEEN_VOTES:
            return
        overdue = time.monotonic() - self._saved_at >= 60 * self.every_minutes
        if trainer.strategy.reduce_boolean_decision(overdue or bool(self._received), all=False):
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        if not trainer.fast_dev_run:  # type: ignore[attr-defined]
            trainer.save_checkpoint(Path(trainer.default_root_dir, "last.ckpt"), weights_only=False)
            for logger in trainer.loggers:  # second, as the signal may have ended a logger's helper
                logger.save()
        self._saved_at = time.monotonic()
        for number, handler in self._handlers.items():
            if trainer.strategy.reduce_boolean_decision(self._received == number, all=False):
                log.info("Saved after step %d. The same command goes on.", trainer.global_step)
                self._received = 0
                if number == signal.SIGINT:  # Lightning would turn KeyboardInterrupt into status 1
                    sys.exit(128 + number)
                handler(number, None)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, _: BaseException) -> None:
        self.on_train_end(trainer, pl_module)


class FiniteWeights(Callback):
    """Stops a diverged run before it can be saved. It keeps each step's loss terms on the device
    and looks at many at once, since looking waits for the device."""

    def __init__(self) -> None:
        self._unseen: list[tuple[int, dict[str, Tensor]]] = []

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._step = trainer.global_step + 1

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._unseen.append((self._step, getattr(pl_module, "last_terms", {})))
        if len(self._unseen) >= _STEPS_BETWEEN_CHECKS:
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._unseen:
            return
        terms = [(step, *term) for step, named in self._unseen for term in named.items()]
        weights = torch.nn.utils.get_total_norm(list(pl_module.parameters()))
        finite = torch.stack([*(value for *_, value in terms), weights]).isfinite().tolist()
        self._unseen = []
        if trainer.strategy.reduce_boolean_decision(all(finite)):
            return
        if all(finite):
            what = f"A loss term of another process is not finite by step {trainer.global_step}"
        elif (first := finite.index(False)) < len(terms):
            what = "The loss term {1} is not finite at step {0}".format(*terms[first])
        else:
            what = f"The weights are not finite after step {trainer.global_step}"
        raise InputError(
            f"{what}. The checkpoints in {trainer.default_root_dir}, if any, are from before it. "
            "Lower optim.lr, or set trainer.precision=32"
            + ("." if pl_module.device.type == "cpu" else " or float64_sums=true.")
        )

    on_validation_start = on_train_epoch_end

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, _: Any) -> None:
        self.on_train_epoch_end(trainer, pl_module)


class EpochSeeds(Callback):
    """Seeds each epoch afresh, and keeps every process's generators for a resume within one."""

    def __init__(self, seed: Seed) -> None:
        self.seed = seed
        self._stored: list[dict[str, Tensor]] | None = None

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stored = None
        torch.manual_seed(hash((self.seed, trainer.current_epoch, trainer.global_rank)) % 2**32)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        own = {kind: part.get_rng_state() for kind, part in _generators(pl_module).items()}
        checkpoint["generators"] = [own] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(checkpoint["generators"], own)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._stored = checkpoint.get("generators", [])

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if (stored := self._stored) is None:
            return
        self.on_train_epoch_start(trainer, pl_module)  # for a process or a device that is new
        own = stored[trainer.global_rank] if trainer.global_rank < len(stored) else {}
        for kind, part in _generators(pl_module).items():
            if kind in own:
                part.set_rng_state(own[kind])


def _generators(module: LightningModule) -> dict[str, Any]:
    kinds = {"cpu", module.device.type}
    return {kind: torch if kind == "cpu" else torch.get_device_module(kind) for kind in kinds}


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning saves through the system's temporary folder, which is a copy across disks."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        remedy = "Restore it, or delete it to train again"
        return read_checkpoint(path, remedy)
