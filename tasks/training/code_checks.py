"""What a run's code computes on a small fixed batch, by which `same_code=true` judges an edit."""

import warnings
from contextlib import suppress

import torch
from torch import Tensor, nn

from groundtell.data.batch import Batch
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.networks.probe import seeded
from groundtell.settings.parts import build
from groundtell.tasks.training.settings import Settings
from groundtell.tasks.training.stages import build_module, stage_data


def code_checks(settings: Settings, data: CorpusModule) -> dict[str, float] | None:
    """Each stage's loss terms, gradient, rates, word probabilities and alignments, as numbers.

    They are of the first training images, on a CPU, with weights and random draws that no seed
    changes. The result is None for a module that cannot compute them outside a Trainer.
    """
    checks, stages = dict[str, float](), settings.planned_stages
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # training shows a fault
        for stage in stages:
            in_stage = settings.in_stage(stage)
            view = stage_data(settings, in_stage, data)
            with seeded(0):
                module = build_module(in_stage, view)
                module.attach(view)
                batch = view.sample_batch()
                if stage.module:
                    module = build(stage.module, module, [batch.sentences])
                _disturb(module)
                values = _of_a_step(module, batch) | _of_reading(module, batch)
                values["learning rates"] = _relative_rate(module)
            where = f" in stage {stage.name}" if len(stages) > 1 else ""
            checks |= {name + where: float(f"{value.item():.7g}") for name, value in values.items()}
        return checks
    return None


@torch.no_grad()
def _disturb(module: nn.Module) -> None:
    """A new network answers much the same whatever its code does, and a buffer that is filled
    later would hide what it scales."""
    for parameter in module.parameters():
        inputs = parameter.shape[-1] if parameter.ndim > 1 else 100
        parameter.add_(torch.randn_like(parameter) / inputs**0.5)
    for buffer in filter(torch.is_floating_point, module.buffers()):
        buffer.add_(0.1 * torch.rand_like(buffer))


def _of_a_step(module: CaptionerModule, batch: Batch) -> dict[str, Tensor]:
    module.beta = 0.7  # at 1, a weight that leaves it out would not show
    loss, terms = module.train().loss(batch, module.term_weights())
    if type(module).training_step is not CaptionerModule.training_step:
        loss = module.training_step(batch, 0)
    loss.backward()
    norms = [weight.grad.norm() for weight in module.parameters() if weight.grad is not None]
    values = {f"loss term {name}": term for name, term in terms.items()}
    return values | {"loss": loss, "gradient": torch.stack(norms).norm()}


def _relative_rate(module: CaptionerModule) -> Tensor:
    """The mean of the parameters' learning rates, as a share of the config's."""
    rate, groups = module.learning_rate, module.parameter_groups()
    shares = sum(group.get("lr", rate) / rate for group in groups for _ in group["params"])
    return torch.tensor(shares / len([*module.parameters()]))


@torch.no_grad()
def _of_reading(module: CaptionerModule, batch: Batch) -> dict[str, Tensor]:
    network, real = module.network.eval(), batch.sentences.mask
    log_likelihood, alignments = network.read(network.encode(batch.regions), batch.sentences)
    values = {f"alignment {name}": log_p[real].exp().T for name, log_p in alignments.items()}
    values["word probabilities"] = log_likelihood[real]
    # With rising weights, so that another order shows too.
    return {n: (v.flatten() * torch.linspace(0, 1, v.numel())).mean() for n, v in values.items()}
