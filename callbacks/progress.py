"""What the console shows of a fit: a bar on a terminal, and lines that a log file can keep."""

import logging
import math
import time
from datetime import timedelta
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from torch import Tensor
from tqdm import tqdm

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 300  # within an epoch


class Progress(ProgressBar):
    """Shows the epoch's mean loss so far, and writes a line with the scores after each epoch or
    validation. There is one bar at a time, since tqdm moves the cursor between nested ones."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: tqdm | None = None
        self._enabled, self._title = True, ""
        self._loss_sum: Tensor | float = 0.0  # on the device: reading it waits for the step
        self._batches, self._reported_step = 0, 0
        self._began = self._reported_at = time.monotonic()

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def print(self, *args: object, sep: str = " ", **options: Any) -> None:
        if self._enabled:
            tqdm.write(sep.join(map(str, args)), options.get("file"), options.get("end", "\n"))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._loss_sum, self._batches, self._reported_step = 0.0, 0, trainer.global_step
        self._began = self._reported_at = time.monotonic()

    on_train_epoch_start = on_train_start  # Lightning skips it when it resumes within an epoch

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if outputs and "loss" in outputs:  # which Lightning has divided among the step's batches
            self._loss_sum += outputs["loss"].float() * trainer.accumulate_grad_batches
            self._batches += 1
        bar = self._advance(self._epoch(), batch_idx, self.total_train_batches)
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        # A GPU is waited for as seldom as the loggers wait for it.
        due = pl_module.device.type == "cpu" or trainer.global_step % (every or 1) == 0
        if not bar.disable and (due or not bar.postfix):
            bar.set_postfix_str(self._loss(), refresh=not bar.postfix)
        if time.monotonic() - self._reported_at >= SECONDS_BETWEEN_LINES:
            self._report(batch_idx + 1, {})

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        counts = trainer.num_test_batches if trainer.testing else [self.total_val_batches]
        self._advance("Evaluating", batch_idx, sum(counts))

    on_test_batch_end = on_validation_batch_end

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close()
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            done = trainer.fit_loop.epoch_loop.batch_progress.current.completed
            self._report(done, trainer.progress_bar_metrics | self._monitored())

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close()
        if self._reported_step != trainer.global_step:
            self._report(trainer.fit_loop.epoch_loop.batch_progress.current.completed, {})

    def _close(self, *_: Any, **__: Any) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    on_test_end = on_exception = _close

    def _advance(self, title: str, batch_idx: int, total: float) -> tqdm:
        if self._bar is None or self._title != title:
            self._close()
            self._title = title
            self._bar = tqdm(
                desc=title,
                total=total if math.isfinite(total) else None,
                initial=batch_idx + 1,
                unit=" batches",
                leave=False,
                dynamic_ncols=True,
                disable=None if self._enabled else True,  # None asks whether it is a terminal
            )
        else:
            self._bar.update()
        return self._bar

    def _epoch(self) -> str:
        epoch, most = self.trainer.current_epoch + 1, self.trainer.max_epochs or -1
        return f"Epoch {min(epoch, most)} of {most}" if most > 0 else f"Epoch {epoch}"

    def _loss(self) -> str:
        return f"loss {float(self._loss_sum) / self._batches:.3f}" if self._batches else ""

    def _monitored(self) -> dict[str, float]:
        name = getattr(self.trainer.checkpoint_callback, "monitor", None)
        logged = self.trainer.callback_metrics
        return {name: float(logged[name])} if name in logged else {}

    def _report(self, batches_done: int, scores: dict[str, float]) -> None:
        self._reported_at, self._reported_step = time.monotonic(), self.trainer.global_step
        if not self._enabled:
            return
        place, total = self._epoch(), self.trainer.num_training_batches
        if 0 < batches_done < total:
            place += f", batch {batches_done:,}" + (f" of {total:,}" * math.isfinite(total))
        figures = [self._loss(), *(f"{name} {value:.1f}" for name, value in scores.items())]
        spent = timedelta(seconds=round(self._reported_at - self._began))
        log.info("%s: %s (%s)", place, ", ".join(filter(None, figures)), spent)
