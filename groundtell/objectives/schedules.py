"""Learning-rate schedules that torch lacks."""

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from groundtell.settings import Count


class WarmUp(LRScheduler):
    """The Transformer's learning-rate schedule.

    At step t the rate is its peak times min(t / steps, √(steps / t)).

    Args:
        steps: Optimiser steps over which the rate rises.
    """

    def __init__(self, optimizer: Optimizer, steps: Count) -> None:
        self.steps = steps
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:  # type: ignore[override]
        share = (self.last_epoch + 1) / self.steps
        return [float(peak) * min(share, share**-0.5) for peak in self.base_lrs]
