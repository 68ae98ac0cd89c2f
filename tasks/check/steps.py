"""One training step of a module, on the CPU and on a device with some parts of `gpu_tuning`."""

import copy
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from groundtell.acceleration import Kernel
from groundtell.acceleration.replay import ReplayedSteps, Replays
from groundtell.bench.measuring import now
from groundtell.bench.steps import StepTimer
from groundtell.data.batch import Batch
from groundtell.lightning_modules.captioner import CaptionerModule

# The relative errors allowed in the loss and in the gradients, by the coarsest format in use.
_ALLOWED = {"bfloat16": (2e-2, 0.25), "tf32": (3e-3, 0.1), "float32": (2e-4, 2e-2)}
_SPREADS = 3  # with samples, gradients may differ by so many times what two CPU steps' do
_LEAST_SHARE = 0.01  # of the whole gradient; a parameter with less is judged against that


class Outcome(NamedTuple):
    loss: float
    gradients: list[Tensor]

    def errors(self, expected: "Outcome") -> tuple[float, float]:
        """Relative, in the loss and in the worst parameter's gradient."""
        pairs = list(zip(self.gradients, expected.gradients, strict=True))
        sizes = torch.stack([ours.norm().maximum(theirs.norm()) for ours, theirs in pairs])
        gaps = torch.stack([(ours - theirs).norm() for ours, theirs in pairs])
        worst = (gaps / sizes.clamp_min(_LEAST_SHARE * sizes.norm() + 1e-12)).max()
        return abs(self.loss - expected.loss) / max(abs(expected.loss), 1.0), float(worst)


class Verdict(NamedTuple):
    fault: str | None
    loss_error: float | None = None
    gradient_error: float | None = None
    seconds: float | None = None


def _outcome(module: CaptionerModule, step: Callable[[], Tensor]) -> Outcome:
    loss, trained = step(), (p for p in module.parameters() if p.requires_grad)
    gradients = [torch.zeros(p.shape) if p.grad is None else p.grad.cpu() for p in trained]
    return Outcome(float(loss), gradients)


class Comparison:
    """Holds what the CPU makes of one batch."""

    def __init__(self, module: CaptionerModule, batch: Batch) -> None:
        self.module, self.batch, cpu = module.train(), batch, torch.device("cpu")
        step = self._step(module, lambda: module.loss(batch, module.term_weights())[0], False)
        self.expected, start = _outcome(module, step), now(cpu)
        self.spread = _outcome(module, step).errors(self.expected)
        self.cpu_seconds = now(cpu) - start
        module.zero_grad()

    @property
    def draws(self) -> bool:
        return max(self.spread) > 1e-5

    @staticmethod
    def _step(
        module: CaptionerModule, loss: Callable[[], Tensor], mixed: bool
    ) -> Callable[[], Tensor]:
        def step() -> Tensor:
            module.zero_grad()
            with torch.autocast(module.device.type, torch.bfloat16, enabled=mixed):
                value = loss()
            value.backward()
            return value.detach()

        return step

    def on(self, timer: StepTimer, parts: Collection[str]) -> Verdict:
        """It records a step that has not said `replayable` too, to show whether it may."""
        timer = replace(timer, parts=parts)
        try:
            with timer.tuned():
                return self._judge(timer, parts)
        except RuntimeError as error:
            return Verdict(str(error).strip().splitlines()[0])

    def _judge(self, timer: StepTimer, parts: Collection[str]) -> Verdict:
        module = copy.deepcopy(self.module).to(timer.device)
        weights, batch, replayed = module.term_weights(), self.batch, None
        if "cuda_graphs" in parts and not module.obstacle_to_replay():
            replayed = ReplayedSteps(module.loss, Replays(module.parameters()), module.max_words)
            batch = replayed.padded(batch)
        else:
            batch = move_data_to_device(batch, timer.device)
        loss, mixed = replayed or module.loss, "bfloat16" in parts

        # Other weights and features come first, so that what a recording wrongly keeps will show.
        with torch.no_grad():
            torch._foreach_mul_(list(module.parameters()), 0.5)
        other = batch._replace(regions=batch.regions._replace(features=batch.regions.features / 2))
        self._step(module, lambda: loss(other, weights)[0], mixed)()
        with torch.no_grad():
            torch._foreach_mul_(list(module.parameters()), 2.0)

        step = self._step(module, lambda: loss(batch, weights)[0], mixed)
        errors = _outcome(module, step).errors(self.expected)
        seconds = timer.median_seconds({"step": step})["step"]
        allowed = _ALLOWED[next((p for p in _ALLOWED if p in parts), "float32")]
        if self.draws:  # two draws say nothing of the spread of a single number, the loss
            allowed = (sys.float_info.max, allowed[1] + _SPREADS * self.spread[1])
        faults = {
            "no graph could be recorded": replayed is not None and replayed.failed,
            "torch.compile failed": "compile" in parts and not Kernel.compiling,
            "the loss differs from the CPU's": not errors[0] <= allowed[0],
            "a gradient differs from the CPU's": not errors[1] <= allowed[1],
        }
        return Verdict(next((f for f, found in faults.items() if found), None), *errors, seconds)
