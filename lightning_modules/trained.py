"""What all training shares: the step, the optimiser and the checkpoint."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from groundtell.acceleration import GpuTuning
from groundtell.acceleration.devices import training_step
from groundtell.data.batch import Batch
from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.lightning_modules.evaluated import EvaluatedModule
from groundtell.lightning_modules.replayed import ReplayedSteps
from groundtell.metrics.processes import summed
from groundtell.networks.captioner import Captioner, Encoded, Mean, Terms
from groundtell.networks.evidence import WordEvidence
from groundtell.settings.parts import build, locate, settings_of
from groundtell.settings.training import Scheduler, Training
from groundtell.storage import checkpoint

log = logging.getLogger(__name__)
MAX_WORDS = 20  # where no config says
NO_EVIDENCE = (
    "This corpus has no source of word evidence, which ties words to regions. Prepare it with "
    "word_vectors=, from pictures with an OWL-ViT extractor, or with region labels (detections=)."
)


class TrainedModule(EvaluatedModule):
    """Minimises the weighted sum of `loss_terms`."""

    needs_annotations = False  # whether its batches must carry the annotated boxes
    replayable = False  # whether a CUDA graph can hold what it adds to its network's step

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.replayable = cls.__dict__.get("replayable", False)  # an heir's code may not be

    def __init__(
        self,
        network: Captioner[Any],
        info: CorpusInfo,
        config: Mapping[str, Any],
        settings: dict[str, Any],
    ) -> None:
        """`config` is the record that a checkpoint stores. Its `Training` keys are read."""
        own, longest = Training.of(config), config.get("data", {}).get("max_words", MAX_WORDS)
        super().__init__(
            network,
            own.beam_size,
            longest,
            vars(own.pointing),
            own.rare_bonus or 0,
            info,
            own.search,
        )
        self.info, self.settings, self.recipe = info, settings, own
        self.config = {**config, "data": {**config.get("data", {}), "max_words": longest}}
        self.optim = vars(own.optim) | {"lr": own.optimizer.get("lr") or own.optim.lr}
        self.last_terms: dict[str, Tensor] = {}  # of the latest step, with "loss"
        self.replayed: ReplayedSteps | None = None
        self.surveyed = False  # whether the network has seen the training images, or has weights

    def setup(self, stage: str) -> None:
        given = self.trainer.fit_loop._data_source.instance
        data = getattr(given, "datamodule", given)
        if stage != "fit" or not hasattr(data, "serve"):
            return super().setup(stage)
        self.attach(data)
        if not self.surveyed:
            self.survey(data)
        return None

    def attach(self, data: Any) -> None:
        """Tells a datamodule what its batches need, and refuses one that lacks it."""
        data.serve(self.network.needs_extras, self.needs_annotations, self.divides_batches())
        if self.needs_annotations:
            data.require_annotations()

    def survey(self, data: Any) -> None:
        """Fills what a new network takes from the training images."""
        self.network.survey(data.training_regions)
        if self.network.evidence_parts():
            self.network.take_evidence(evidence := self.evidence_of(data))
            if evidence.source:
                log.info(
                    "Word evidence for %d words, from %s.", evidence.known.sum(), evidence.source
                )
            elif self.network.needs_evidence:
                raise InputError(NO_EVIDENCE)
            else:
                log.warning("%s Going on without: grounding may fall to chance.", NO_EVIDENCE)
        self.surveyed = True

    def evidence_of(self, data: Any) -> WordEvidence:
        fitted: WordEvidence = data.evidence
        return fitted

    def divides_batches(self) -> bool:
        """Whether processes may each take a part of a batch."""
        return True

    def loss_terms(self, images: Encoded, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError

    def term_weights(self) -> Mapping[str, float]:
        """The weight of each loss term that does not count once."""
        return {}

    def can_replay(self) -> bool:
        return self.replayable and self.network.replayable

    @property
    def processes(self) -> int:
        """How many share the batch in hand."""
        return self._trainer.world_size if self._trainer and self._trainer.training else 1

    def averaged(self, sums: Terms, batch: Batch) -> dict[str, Tensor]:
        """Divides by this process's share of the whole batch's sentences or other items."""
        items = {name: term.items for name, term in sums.items() if isinstance(term, Mean)}
        if items and self.processes > 1:
            whole = summed(torch.stack(list(items.values()))).clamp_min(1) / self.processes
            shares = dict(zip(items, whole, strict=True))
        else:
            shares = {name: count.clamp_min(1) for name, count in items.items()}
        return {
            name: t.total / shares[name] if isinstance(t, Mean) else t / batch.sentence_share
            for name, t in sums.items()
        }

    def loss(self, batch: Batch, weights: Mapping[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        with training_step():
            terms = self.loss_terms(self.network.encode(batch.regions), batch)
        weighed = [weights[name] * t if name in weights else t for name, t in terms.items()]
        return torch.stack(weighed).sum(), terms

    def freeze_idle(self, batch: Batch) -> list[Tensor]:
        """Freezes the parameters that this loss does not reach, which would stop DDP."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        loss, _ = self.train().loss(batch, {})
        gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
        pairs = zip(parameters, gradients, strict=True)
        return [parameter.requires_grad_(False) for parameter, g in pairs if g is None]

    def on_train_start(self) -> None:
        wanted = self.recipe.cuda_graphs
        if wanted == "auto":
            wanted = self.device.type == "cuda" and GpuTuning.on
        if wanted and self.trainer.world_size == 1 and self.can_replay():
            self.replayed = ReplayedSteps(self.loss, self.parameters(), self.max_words)

    def on_train_epoch_end(self) -> None:
        if self.replayed:
            self.replayed.buckets.open = False

    def on_train_end(self) -> None:
        if self.replayed:
            replays = self.replayed.replays
            log.info("Replayed %d steps from %d recordings.", replays.replayed, len(replays))
        self.replayed = None

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return self.replayed.padded(batch) if self.replayed and self.training else batch

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        if self.replayed and self.training and self.replayed.takes(batch):
            return batch  # it goes straight into the recording's buffers
        return super().transfer_batch_to_device(batch, device, index)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        step = self.replayed if self.replayed and self.replayed.takes(batch) else self.loss
        loss, terms = step(batch, self.term_weights())
        self.last_terms = {name: term.detach() for name, term in {**terms, "loss": loss}.items()}
        # Logging costs a GPU's host as much as the rest of the step.
        due = self.trainer._logger_connector.should_update_logs
        if due or not batch_idx or self.trainer.is_last_batch:
            logged = {f"train/{name}": term for name, term in self.last_terms.items()}
            self.log_dict(logged, batch_size=len(batch.ids))
        return loss

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]

    def configure_optimizers(self) -> Any:
        node = self.recipe.optimizer | {"lr": self.optim["lr"]}
        # A fused optimiser unscales float16 gradients itself, too late for clipping.
        if "fused" in settings_of(locate(node["_target_"])) and "foreach" not in node:
            mixed = self.trainer.precision == "16-mixed"
            node.setdefault("fused", self.device.type in ("cpu", "cuda") and not mixed)
        optimizer = build(node, self.parameter_groups())
        schedule: dict[str, Any] = self.recipe.scheduler.model_dump(exclude_unset=True) or {
            "_target_": "torch.optim.lr_scheduler.StepLR",
            "step_size": self.optim["decay_every"],
            "gamma": self.optim["decay"],
            "interval": self.optim["decay_unit"],
        }
        stepping = {key: schedule.pop(key) for key in settings_of(Scheduler) if key in schedule}
        stepping |= {"scheduler": build(schedule, optimizer), "name": "train/lr"}
        return {"optimizer": optimizer, "lr_scheduler": stepping}

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        # Lightning refuses to clip for a fused optimiser in mixed precision, even in bfloat16.
        parameters: Sequence[Tensor] = [p for g in optimizer.param_groups for p in g["params"]]
        if gradient_clip_val and gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(parameters, gradient_clip_val)
        elif gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(parameters, gradient_clip_val)

    def on_save_checkpoint(self, stored: dict[str, Any]) -> None:
        stored[checkpoint.KEY] = checkpoint.header(
            self.network, self.settings, self.info, self.config
        )

    def on_load_checkpoint(self, stored: dict[str, Any]) -> None:
        self.surveyed = True
        if self._trainer is not None:
            checkpoint.require_fit(stored, self.network, self.info, self.trainer.ckpt_path)
