"""The schedule of β, the weight of the KL term in lightning_modules/gvd_cvae.py."""

import math
from typing import Annotated, Any

import torch
from pytorch_lightning import Callback, Trainer

from groundtell.data.batch import Batch
from groundtell.metrics.processes import summed
from groundtell.settings import IdleWhen, NotNegative, Positive, Share, Whole

_NO_ELBO = IdleWhen(lambda s: s["model"].get("elbo_weight") == 0, "there is no ELBO")
_NO_Q = IdleWhen(lambda s: s["model"].get("estimator") == "marginal", "that estimator has no β")
_IN_STEPS = IdleWhen(lambda s: s["rise_steps"] is not None, "the rise is given in steps")
STEERING_STEPS, STEERING_GAIN, LEAST_BETA = 10, 0.2, 0.01


class BetaSchedule(Callback):
    """β = clip · min(1, optimiser steps / length of the rise).

    With a `target_kl`, β is steered from the end of the rise. Every ten batches it is multiplied
    by (KL / target)^0.2 and kept from 0.01 to 1, where KL is in nats per word that β is for.

    Args:
        clip: The weight β of the KL term, once it has risen.
        rise_epochs: Epochs over which β rises from 0; a length of 0 fixes it.
        rise_steps: The same length in optimiser steps, which then takes its place.
        target_kl: Nats per word that β is steered towards after its rise.
    """

    def __init__(
        self,
        clip: Annotated[Share, _NO_ELBO, _NO_Q],
        rise_epochs: Annotated[NotNegative, _NO_ELBO, _NO_Q, _IN_STEPS],
        rise_steps: Annotated[Whole | None, _NO_ELBO, _NO_Q] = None,
        target_kl: Annotated[Positive | None, _NO_ELBO, _NO_Q] = None,
    ) -> None:
        self.clip, self.rise_epochs, self.rise_steps = clip, rise_epochs, rise_steps
        self.target_kl, self.steered = target_kl, clip
        self._seen: list[torch.Tensor] = []  # each batch's KL and words, since β last moved

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: object) -> None:
        rise: float | None = self.rise_steps
        if rise is None:
            per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            rise = self.rise_epochs * per_epoch
        self._risen = trainer.global_step >= rise
        beta = self.steered if self._risen else self.clip * trainer.global_step / rise
        pl_module.beta = beta
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if every and (trainer.global_step + 1) % every == 0:  # logging waits for the device
            pl_module.log("train/beta", beta, batch_size=1)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: object, batch: Batch, batch_idx: int
    ) -> None:
        if self.target_kl is None or not self._risen or "kl" not in pl_module.last_terms:
            return
        words = pl_module.network.clipped(batch.sentences.to(pl_module.device)).sum()
        kl = pl_module.last_terms["kl"] * batch.sentence_share
        self._seen.append(summed(torch.stack([kl, words])))
        if len(self._seen) == STEERING_STEPS:
            kl, words = sum((part.cpu() for part in self._seen), torch.zeros(2)).tolist()
            self._seen = []
            ratio = max(kl, 0) / words / self.target_kl if words else 1.0
            self.steered = min(1.0, max(LEAST_BETA, self.steered * ratio**STEERING_GAIN))

    def state_dict(self) -> dict[str, Any]:
        return {"steered": self.steered, "seen": self._seen} if self.target_kl else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.steered, self._seen = state_dict["steered"], state_dict["seen"]
