"""Trains any captioner on the reference captions, with the losses that a config adds."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from groundtell.data.batch import Batch, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.lightning_modules.data import CorpusData
from groundtell.lightning_modules.trained import TrainedModule
from groundtell.networks.captioner import Captioner, Encoded, Terms
from groundtell.objectives.object_terms import ObjectTerms
from groundtell.objectives.sampled import with_sampled_inputs
from groundtell.settings.parts import build, locate, settings_of
from groundtell.storage import checkpoint

_LIGHTNINGS_OWN = ("weights_only", "hparams_file")  # its arguments, which mean nothing here


class CaptionerModule(TrainedModule):
    """Trains on the reference captions. Give it a `network_class`, or subclass it with one."""

    network_class: ClassVar[type[Captioner[Any]]]
    replayable = True

    def __init__(
        self,
        info: CorpusInfo,
        config: Mapping[str, Any] | None = None,
        *,
        network_class: type[Captioner[Any]] | None = None,
        **settings: Any,
    ) -> None:
        """`settings` go to the network."""
        network = (network_class or self.network_class)(info, **settings)
        super().__init__(network, info, config or {}, settings)
        self._set_training_options()
        losses = self.recipe.losses
        terms = {name: term for name, term in losses.terms.items() if term}
        self.added_weights = {name: term.weight for name, term in terms.items()}
        nodes = {name: term.model_dump(exclude={"weight"}) for name, term in terms.items()}
        functions = {
            name: partial(locate(node.pop("function")), **node)
            for name, node in nodes.items()
            if "function" in node
        }
        self.object_terms = (
            ObjectTerms(info, functions, losses.objects, losses.include_unk) if functions else None
        )
        self.batch_terms = {
            name: build(node) for name, node in nodes.items() if name not in functions
        }
        for name, term in self.batch_terms.items():
            if isinstance(term, torch.nn.Module):
                self.add_module(f"loss_{name}", term)
        self._added = [*(f.func for f in functions.values()), *self.batch_terms.values()]
        self._unknown_parts: list[str] = []  # of the checkpoint that it was loaded from

    def _set_training_options(self) -> None:
        self.network.label_smoothing = self.recipe.label_smoothing
        self.network.in_first_stage = self.recipe.in_first_stage

    def rebuild_network(self, changes: Mapping[str, Any]) -> None:
        """Replaces the network by a new one of its class, with some other settings."""
        self.settings = {**self.settings, **changes}
        self.network = type(self.network)(self.info, **self.settings)
        self._set_training_options()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = "cpu",
        strict: bool = True,
        **given: Any,
    ) -> Self:
        """Builds the module from the checkpoint's own description, whose arguments `given` replace.

        It imports no code. Where the checkpoint's optimiser, scheduler or added losses are not
        imported already, the module can predict, but refuses to train.
        """
        stored = checkpoint.read_checkpoint(checkpoint_path)
        described = stored[checkpoint.KEY]
        config = checkpoint.without_foreign_parts(described["config"])
        model = config.get("model", {})
        arguments = {key: value for key, value in model.items() if key in settings_of(cls)}
        arguments |= {"info": CorpusInfo(**described["corpus"]), "config": config}
        arguments |= described["settings"]
        if not hasattr(cls, "network_class"):
            arguments["network_class"] = checkpoint.network_class(described, checkpoint_path)
        arguments |= {key: value for key, value in given.items() if key not in _LIGHTNINGS_OWN}
        module = cls(**arguments)
        if "config" not in given:
            module._unknown_parts = sorted(_parts(described["config"]) - _parts(config))
        module.on_load_checkpoint(stored)
        weights, own = stored["state_dict"], module.state_dict()
        weights = {k: v for k, v in weights.items() if k in own or k.startswith("network.")}
        module.load_state_dict(weights, strict)
        asks_for_changes = not strict or given.keys() - {"config", *_LIGHTNINGS_OWN}
        if not asks_for_changes:
            checkpoint.require_same_answers(described, module.network, module.info, checkpoint_path)
        return module.to(map_location) if isinstance(map_location, str | torch.device) else module

    def setup(self, stage: str) -> None:
        if stage == "fit" and self._unknown_parts:
            raise InputError(
                f"The checkpoint was trained with {', '.join(self._unknown_parts)}, which is not "
                "imported, so training would go on without it. Import it before "
                "load_from_checkpoint, or pass config= to train otherwise."
            )
        super().setup(stage)

    def attach(self, data: CorpusData) -> None:
        if self.network.needs_labels or self.network.uses_labels:
            data.require_labels("model.one_hot" if self.network.needs_labels else "this model")
        if self.object_terms is not None:
            data.require_labels("each object loss")
        super().attach(data)

    def term_weights(self) -> Mapping[str, float]:
        return {**self.network.loss_weights, **self.added_weights}

    def can_replay(self) -> bool:
        added = all(getattr(term, "replayable", False) for term in self._added)
        return super().can_replay() and added and not self.recipe.scheduled_sampling.most

    def sampling_probability(self) -> float:
        sampling = self.recipe.scheduled_sampling
        return min(sampling.increase * (self.current_epoch // sampling.every), sampling.most)

    def network_terms(self, images: Encoded, sentences: Sentences, batch: Any) -> Terms:
        return self.network.loss_terms(images, sentences)

    def loss_terms(self, images: Encoded, batch: Batch) -> dict[str, Tensor]:
        sentences = batch.sentences
        if probability := self.sampling_probability():
            sentences = with_sampled_inputs(self.network, images, sentences, probability)
        sums = dict(self.network_terms(images, sentences, batch))
        sums |= {name: term(self.network, images, batch) for name, term in self.batch_terms.items()}
        terms = self.averaged(sums, batch)
        if self.object_terms is not None and self.divides_batches():
            # An image without captions only keeps its process in step.
            mask = images.mask & sentences.mask.flatten(1).any(1, keepdim=True)
            gather = partial(self.all_gather, sync_grads=True) if self.processes > 1 else None
            objects = images.objects, batch.regions.labels, mask
            terms |= self.object_terms(*objects, self.network.embedding, gather)
        return terms


def _parts(config: Mapping[str, Any]) -> set[str]:
    """The names of a config's optimiser, scheduler and added losses."""
    terms = config.get("losses", {}).get("terms", {})
    nodes = [config.get("optimizer"), config.get("scheduler"), *terms.values()]
    return {node[key] for node in nodes if node for key in ("_target_", "function") if key in node}
