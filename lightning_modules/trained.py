"""What all training shares: the start of a run, the step, the optimiser and the checkpoint."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from groundtell.acceleration import GpuTuning
from groundtell.acceleration.devices import training_step
from groundtell.data.batch import Batch
from groundtell.data.info import CorpusInfo
from groundtell.errors import InputError
from groundtell.lightning_modules.data import CorpusData, corpus_data
from groundtell.lightning_modules.evaluated import EvaluatedModule
from groundtell.lightning_modules.replayed import ReplayedSteps
from groundtell.metrics.processes import summed
from groundtell.networks.agreement import require_agreement
from groundtell.networks.captioner import Captioner, Encoded, Mean, Terms
from groundtell.networks.evidence import WordEvidence
from groundtell.provenance.rules import require_held_out
from groundtell.settings import Node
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
    """Minimises the sum of `loss_terms`, each times its entry in `term_weights`."""

    needs_annotations = False  # whether its batches must carry the ground-truth boxes
    replayable = False  # whether a CUDA graph can hold what it adds to its network's step

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.replayable = cls.__dict__.get("replayable", False)  # each subclass must say so itself

    def __init__(
        self,
        network: Captioner[Any],
        info: CorpusInfo,
        config: Mapping[str, Any],
        settings: dict[str, Any],
    ) -> None:
        """A checkpoint stores `config`, whose `Training` keys are read here, and `settings`, the
        arguments of the network's constructor."""
        recipe, data = Training.of(config), {"max_words": MAX_WORDS, **config.get("data", {})}
        super().__init__(
            network,
            recipe.beam_size,
            data["max_words"],
            recipe.pointing.model_dump(),
            recipe.rare_bonus or 0,
            info,
            recipe.search,
        )
        self.info, self.settings, self.recipe = info, settings, recipe
        self.config = {**config, "data": data}
        self.learning_rate: float = recipe.optimizer.get("lr") or recipe.optim.lr
        self.initialised = False  # whether the network has its starting weights, or later ones
        self.trained_on: Tensor | None = None  # int64 marks of the images behind the weights
        self.last_terms: dict[str, Tensor] = {}  # of the latest step, with "loss"
        self.replayed: ReplayedSteps | None = None

    # The loss

    def loss_terms(self, images: Encoded, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError

    def term_weights(self) -> Mapping[str, float]:
        """The weight of each loss term whose weight is not 1."""
        return {}

    def loss(
        self, batch: Batch, weights: Mapping[str, float | Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        with training_step():
            terms = self.loss_terms(self.network.encode(batch.regions), batch)
        weighted = [weights[name] * t if name in weights else t for name, t in terms.items()]
        return torch.stack(weighted).sum(), terms

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        step = self.replayed if self.replayed and self.replayed.takes(batch) else self.loss
        loss, terms = step(batch, self.term_weights())
        self.last_terms = {name: term.detach() for name, term in {**terms, "loss": loss}.items()}
        # Logging costs a GPU's host as much as the rest of the step.
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        due = every and (self.global_step + 1) % every == 0
        if due or not batch_idx or self.trainer.is_last_batch:
            logged = {f"train/{name}": term for name, term in self.last_terms.items()}
            self.log_dict(logged, batch_size=len(batch.ids))
        return loss

    @property
    def processes(self) -> int:
        """How many share the batch in hand."""
        return self.trainer.world_size if self.stage == "fit" and self.trainer.training else 1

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

    def freeze_idle(self, batch: Batch) -> list[Tensor]:
        """Freezes the parameters that this loss does not reach, which would stop DDP."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        loss, _ = self.train().loss(batch, {})
        gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
        pairs = zip(parameters, gradients, strict=True)
        return [parameter.requires_grad_(False) for parameter, g in pairs if g is None]

    # The start of a run

    def attach(self, data: CorpusData) -> None:
        """Tells a datamodule what its batches need, and refuses one that lacks it."""
        data.serve(self.network.needs_extras, self.needs_annotations, self.divides_batches())
        if self.needs_annotations:
            data.require_annotations()

    def divides_batches(self) -> bool:
        """Whether processes may each take a part of a batch."""
        return True

    def initialise(self, data: CorpusData | None) -> None:
        """Starts a new run: reads any pretrained weights, and fits the network's statistics and
        word evidence to the training images."""
        self.load_pretrained()
        if data is not None:
            self.network.fit_statistics(data.training_regions)
            if self.network.evidence_parts():
                self._take_evidence(self.evidence_of(data))
        self.initialised = True

    def load_pretrained(self) -> None:
        """A subclass opens its files of starting weights here, never in its constructor."""

    def evidence_of(self, data: CorpusData) -> WordEvidence:
        return data.evidence

    def _take_evidence(self, evidence: WordEvidence) -> None:
        self.network.take_evidence(evidence)
        if evidence.source:
            log.info("Word evidence for %d words, from %s.", evidence.known.sum(), evidence.source)
        elif self.network.needs_evidence:
            raise InputError(NO_EVIDENCE)
        else:
            log.warning("%s Going on without: grounding may fall to chance.", NO_EVIDENCE)

    def take_shape(self, settings: Mapping[str, Any]) -> None:
        """For a subclass whose network is shaped by a pretrained file: finds that shape among the
        settings of a network that was trained from the file."""

    def continue_from(self, earlier: "TrainedModule") -> None:
        """Starts a later stage of a run from the module of the stage before it."""
        self.take_shape(earlier.settings)
        self.network.load_state_dict(earlier.network.state_dict())
        self.load_state_dict(earlier.state_dict(), strict=False)  # of the losses that both add
        self.initialised = True
        self._add_trained_on(earlier.trained_on)

    def _add_trained_on(self, marks: Tensor | None) -> None:
        if known := [part.flatten() for part in (self.trained_on, marks) if part is not None]:
            self.trained_on = torch.cat(known).unique()

    def _add_supervision(self, of_corpus: Iterable[str]) -> None:
        """So that a checkpoint from a user's own Trainer is marked too."""
        record = self.config.get("provenance", {})
        own = ["loss"] if self.needs_annotations else []
        if kinds := {*own, *of_corpus, *(record.get("supervision") or ())}:
            self.config["provenance"] = record | {"supervision": sorted(kinds)}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._ddp_params_and_buffers_to_ignore = [  # DDP would send them before every step
            name
            for prefix, part in self.named_modules()
            if getattr(part, "has_constant_buffers", False)
            for name, _ in part.named_buffers(prefix)
        ]
        if (data := corpus_data(self.trainer)) and stage == "fit":
            self.attach(data)
        elif data and stage != "predict" and self.trained_on is not None:
            marks = self.trained_on.cpu().numpy().view("uint64")
            split = data.test_split if stage == "test" else "val"
            require_held_out(marks, data.corpus, split, "this module")

    def on_train_start(self) -> None:
        # Only by now has Lightning restored any checkpoint, and shown a loader given to `fit`.
        if data := corpus_data(self.trainer):
            self.attach(data)
            self._add_trained_on(torch.tensor(data.corpus.image_marks("train")[1].view("int64")))
            self._add_supervision(data.corpus.supervision or ())
        if not self.initialised:
            self.initialise(data)
            if data:
                require_agreement(self.network, data.sample_batch())
        if self._wants_replay() and self.trainer.world_size == 1 and self.can_replay():
            self.replayed = ReplayedSteps(self.loss, self.parameters(), self.max_words)

    # CUDA graphs

    def _wants_replay(self) -> bool:
        if self.recipe.cuda_graphs == "auto":
            return self.device.type == "cuda" and GpuTuning.on
        return self.recipe.cuda_graphs

    def can_replay(self) -> bool:
        return self.replayable and self.network.replayable

    def on_before_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        return self.replayed.padded(batch) if self.replayed and self.training else batch

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, index: int) -> Batch:
        if self.replayed and self.training and self.replayed.takes(batch):
            return batch  # it goes straight into the recording's buffers
        return super().transfer_batch_to_device(batch, device, index)

    def on_train_epoch_end(self) -> None:
        if self.replayed:
            self.replayed.buckets.open = False

    def on_train_end(self) -> None:
        if self.replayed:
            replays = self.replayed.replays
            log.info("Replayed %d steps from %d recordings.", replays.replayed, len(replays))
        self.replayed = None

    # The optimiser

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters())}]

    def schedule(self) -> Node:
        """The config's scheduler, or else the step decay that `optim` describes."""
        optim = self.recipe.optim
        return self.recipe.scheduler.model_dump(exclude_unset=True) or {
            "_target_": "torch.optim.lr_scheduler.StepLR",
            "step_size": optim.decay_every,
            "gamma": optim.decay,
            "interval": optim.decay_unit,
        }

    def configure_optimizers(self) -> Any:
        node = self.recipe.optimizer | {"lr": self.learning_rate}
        # A fused optimiser unscales float16 gradients itself, too late for clipping.
        if "fused" in settings_of(locate(node["_target_"])) and "foreach" not in node:
            mixed = self.trainer.precision == "16-mixed"
            node.setdefault("fused", self.device.type in ("cpu", "cuda") and not mixed)
        optimizer, schedule = build(node, self.parameter_groups()), self.schedule()
        stepping = {key: schedule.pop(key) for key in Scheduler.model_fields if key in schedule}
        stepping |= {"scheduler": build(schedule, optimizer), "name": "train/lr"}
        return {"optimizer": optimizer, "lr_scheduler": stepping}

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        # Lightning refuses to clip for a fused optimiser in mixed precision, even in bfloat16.
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        if gradient_clip_val and gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(parameters, gradient_clip_val)
        elif gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(parameters, gradient_clip_val)

    # The checkpoint

    def on_save_checkpoint(self, stored: dict[str, Any]) -> None:
        stored[checkpoint.KEY] = checkpoint.header(
            self.network, self.settings, self.info, self.config, self.trained_on
        )

    def on_load_checkpoint(self, stored: dict[str, Any]) -> None:
        """Takes from a checkpoint all that a new run would find out. The weights follow."""
        described = stored.get(checkpoint.KEY, {})
        self.take_shape(described.get("settings", {}))
        self.initialised = True
        self._add_trained_on(described.get("trained_on"))
        if self.stage is not None:
            checkpoint.require_fit(stored, self.network, self.info, self.trainer.ckpt_path)
