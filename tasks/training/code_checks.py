"""What a run's code computes on a small fixed batch, by which `same_code=true` judges an edit."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.networks.probe import seeded
from groundtell.settings.parts import build
from groundtell.tasks.training.settings import Settings
from groundtell.tasks.training.stages import build_module, stage_data


def code_checks(settings: Settings, data: CorpusModule) -> dict[str, float] | None:
    """Each stage's loss terms, gradient, word probabilities and alignments, as one number each.

    They are of the first training images, on a CPU, with weights and random draws that no seed
    changes. The result is None for a module that cannot compute them outside a Trainer.
    """
    checks, stages = {}, settings.planned_stages
    with suppress(Exception):  # if it is a fault, training will show it
        for stage in stages:
            own = settings.in_stage(stage)
            view = stage_data(settings, own, data)
            with seeded(0):
                module = build_module(own, view)
                module.attach(view)
                batch = view.sample_batch()
                if stage.module:
                    module = build(stage.module, module, [batch.sentences])
                _disturb(module)
                loss, terms = module.train().loss(batch, module.term_weights())
                loss.backward()
                gradients = [p.grad.norm() for p in module.parameters() if p.grad is not None]
                values = {f"loss term {name}": term for name, term in terms.items()}
                values |= {"loss": loss, "gradient": torch.stack(gradients).norm()}
                with torch.no_grad():
                    images = module.network.eval().encode(batch.regions)
                    reading, real = (
                        module.network.read(images, batch.sentences),
                        batch.sentences.mask,
                    )
                values["word probabilities"] = _summary(reading.log_likelihood[real])
                for name, log_p in reading.alignments.items():
                    values[f"alignment {name}"] = _summary(log_p[real].exp().T)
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


def _summary(values: Tensor) -> Tensor:
    """Their mean with rising weights, so that another order shows too."""
    return (values.flatten() * torch.linspace(0, 1, values.numel())).mean()
