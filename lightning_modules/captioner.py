"""The LightningModule that trains any captioner: its step, its start, its optimiser and its
checkpoint."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from groundtell.acceleration.devices import training_step
from groundtell.acceleration.graphs import between_graphs
from groundtell.acceleration.replay import ReplayedSteps, Replays, clip_gradients
from groundtell.data.batch import Batch, Sentences
from groundtell.data.info import CorpusInfo
from groundtell.data.word_vectors import WordVectorFile
from groundtell.errors import InputError
from groundtell.lightning_modules.data import CorpusData, corpus_data
from groundtell.lightning_modules.evaluated import EvaluatedModule
from groundtell.networks.agreement import require_agreement
from groundtell.networks.captioner import Captioner, Encoded, Mean, Terms, WordMean
from groundtell.networks.detector_start import start_from_detector
from groundtell.networks.evidence import WordEvidence
from groundtell.networks.layers.gvd_encoder import GvdEncoder
from groundtell.objectives.object_terms import ObjectTerms
from groundtell.objectives.sampled import with_sampled_inputs
from groundtell.provenance.rules import require_held_out
from groundtell.settings import Node, PathText
from groundtell.settings.parts import build, locate, settings_of
from groundtell.settings.training import Losses, Scheduler, Training
from groundtell.storage import checkpoint
from groundtell.storage.files import existing

log = logging.getLogger(__name__)
MAX_WORDS = 20  # where no config says
NO_EVIDENCE = (
    "This corpus has no source of word evidence, which ties words to regions. Prepare it with "
    "word_vectors=, from pictures with an OWL-ViT extractor, or with region labels (detections=)."
)
PRETRAINED_LR_SHARE = 0.1  # for the layers that start from a detector
_UNRECORDED = "Steps are not recorded as CUDA graphs, and may take several times as long"
_LIGHTNINGS_OWN = ("weights_only", "hparams_file")  # its arguments, which mean nothing here


class CaptionerModule(EvaluatedModule):
    """Minimises the sum of `loss_terms`, each times its entry in `term_weights`.

    Give it a `network_class`, or subclass it with one.
    """

    network_class: ClassVar[type[Captioner[Any]]]
    needs_annotations = False  # whether its batches must carry the ground-truth boxes
    replayable = True  # whether a CUDA graph can hold what it adds to its network's step
    beta = 1.0  # the weight of a KL term; the BetaSchedule callback sets it before each step

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # One that only names its network adds nothing to a step. Any other must say so itself.
        computes = any(callable(v) for k, v in vars(cls).items() if k != "network_class")
        cls.replayable = vars(cls).get("replayable", cls.replayable and not computes)

    def __init__(
        self,
        info: CorpusInfo,
        config: Mapping[str, Any] | None = None,
        detector_weights: PathText | None = None,
        *,
        network_class: type[Captioner[Any]] | None = None,
        **settings: Any,
    ) -> None:
        """A checkpoint stores `config`, whose `Training` keys are read here, and `settings`, which
        go to the network.

        Args:
            detector_weights: An .npz that starts GVD's encoder as GVD does, in a new run.
        """
        config = config or {}
        recipe, data = Training.of(config), {"max_words": MAX_WORDS, **config.get("data", {})}
        super().__init__(
            (network_class or self.network_class)(info, **settings),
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
        self.detector_weights = detector_weights
        self._unknown_parts: list[str] = []  # of the checkpoint that it was loaded from
        self._set_training_options()
        self.add_losses(recipe.losses)

    def add_losses(self, losses: Losses) -> None:
        """Builds the terms that a config adds to the network's own."""
        terms = {name: term for name, term in losses.terms.items() if term}
        self.added_weights = {name: term.weight for name, term in terms.items()}
        nodes = {name: term.model_dump(exclude={"weight"}) for name, term in terms.items()}
        functions = {
            name: partial(locate(node.pop("function")), **node)
            for name, node in nodes.items()
            if "function" in node
        }
        sampling = losses.objects, losses.include_unk
        self.object_terms = ObjectTerms(self.info, functions, *sampling) if functions else None
        self.batch_terms = {
            name: build(node) for name, node in nodes.items() if name not in functions
        }
        for name, term in self.batch_terms.items():
            if isinstance(term, torch.nn.Module):
                self.add_module(f"loss_{name}", term)
        self._added = [*(f.func for f in functions.values()), *self.batch_terms.values()]

    def _set_training_options(self) -> None:
        self.network.label_smoothing = self.recipe.label_smoothing
        self.network.in_first_stage = self.recipe.in_first_stage

    def rebuild_network(self, changes: Mapping[str, Any]) -> None:
        """Replaces the network by a new one of its class, with some other settings."""
        self.settings = {**self.settings, **changes}
        self.network = type(self.network)(self.info, **self.settings)
        self._set_training_options()

    # The step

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

    def loss(
        self, batch: Batch, weights: Mapping[str, float | Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        with training_step():
            terms = self.loss_terms(self.network.encode(batch.regions), batch)
        weighted = [weights[name] * t if name in weights else t for name, t in terms.items()]
        return torch.stack(weighted).sum(), terms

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

    def network_terms(self, images: Encoded, sentences: Sentences, batch: Any) -> Terms:
        return self.network.loss_terms(images, sentences)

    def term_weights(self) -> Mapping[str, float]:
        """The weight of each loss term whose weight is not 1."""
        return {**self.network.term_weights(self.beta), **self.added_weights}

    def sampling_probability(self) -> float:
        sampling = self.recipe.scheduled_sampling
        return min(sampling.increase * (self.current_epoch // sampling.every), sampling.most)

    @property
    def processes(self) -> int:
        """How many share the batch in hand."""
        return self.trainer.world_size if self.stage == "fit" and self.trainer.training else 1

    def averaged(self, sums: Terms, batch: Batch) -> dict[str, Tensor]:
        """Divides by this process's share of the whole batch's sentences, words or other items."""
        means = {name: term for name, term in sums.items() if isinstance(term, Mean)}
        shares: dict[str, Tensor | float] = {}
        if self.processes == 1:
            shares |= {name: term.items.clamp_min(1) for name, term in means.items()}
        elif (words := batch.word_share) is not None:
            shares |= {name: words for name, term in means.items() if isinstance(term, WordMean)}
        if uncounted := [name for name in means if name not in shares]:  # only a device knows them
            items = torch.stack([means[name].items for name in uncounted])
            between_graphs(partial(torch.distributed.all_reduce, items))
            shares |= dict(zip(uncounted, items.clamp_min(1) / self.processes, strict=True))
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
        if self.network.needs_labels or self.network.uses_labels:
            data.require_labels("model.one_hot" if self.network.needs_labels else "this model")
        if self.object_terms is not None:
            data.require_labels("each object loss")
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
            vectors = data.corpus.global_word_vectors()
            self.network.fit_global_feature(data.training_regions, vectors)
            if self.network.evidence_parts():
                self._take_evidence(self.evidence_of(data))
        self.initialised = True

    def load_pretrained(self) -> None:
        """A subclass opens its files of starting weights here, never in its constructor."""
        if path := self._detector_file():
            start_from_detector(self._gvd_encoder(), path, self.info)

    def evidence_of(self, data: CorpusData) -> WordEvidence:
        """A detector's classifier gives word vectors to a corpus that has none."""
        if (path := self._detector_file()) and not data.corpus.word_vectors():
            return data.evidence_from(WordVectorFile(path)(self.info))
        return data.evidence

    def _detector_file(self) -> Path | None:
        given = self.detector_weights
        return None if given is None else existing(given, "model.detector_weights")

    def _gvd_encoder(self) -> GvdEncoder:
        if not isinstance(encoder := getattr(self.network, "encoder", None), GvdEncoder):
            raise InputError(
                "model.detector_weights start GVD's encoder. Add model.encoder=gvd, or choose a "
                "model that has it."
            )
        return encoder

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

    def continue_from(self, earlier: "CaptionerModule") -> None:
        """Starts a later stage of a run from the module of the stage before it."""
        self.take_shape(earlier.settings)
        self.network.load_state_dict(earlier.network.state_dict())
        self.load_state_dict(earlier.state_dict(), strict=False)  # of the losses that both add
        self.initialised, self.best_alignment = True, earlier.best_alignment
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
        if stage == "fit" and self._unknown_parts:
            raise InputError(
                f"The checkpoint was trained with {', '.join(self._unknown_parts)}, which is not "
                "imported, so training would go on without it. Import it before "
                "load_from_checkpoint, or pass config= to train otherwise."
            )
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
            self._add_trained_on(torch.tensor(data.corpus.image_hashes("train")[1].view("int64")))
            self._add_supervision(data.corpus.supervision or ())
        if not self.initialised:
            self.initialise(data)
            if data:
                require_agreement(self.network, data.sample_batch())
        self._start_replays()

    # CUDA graphs

    def _start_replays(self) -> None:
        wanted = self.recipe.cuda_graphs
        if wanted == "auto":
            wanted = self.device.type == "cuda" and self.config.get("gpu_tuning", True)
        if not wanted:
            return
        undeclared = ", ".join(part.__name__ for part in self.undeclared_parts())
        if obstacle := self.obstacle_to_replay():
            log.warning("%s, as %s.", _UNRECORDED, obstacle)
        elif undeclared:
            model = self.config.get("provenance", {}).get("chosen", {}).get("model", "NAME")
            log.warning(
                "%s, as %s has not said `replayable`. If `task=check check.models=[%s]` finds it "
                "safe, give it `replayable = True`.",
                *(_UNRECORDED, undeclared, model),
            )
        else:
            replays = Replays(self.parameters(), through_autograd=self.trainer.world_size > 1)
            self.replayed = ReplayedSteps(self.loss, replays, self.max_words)

    def undeclared_parts(self) -> list[Any]:
        """The classes and functions of its step that have not said `replayable`."""
        parts = (self.network, self, *self._added)
        silent = (part for part in parts if not getattr(part, "replayable", False))
        return [part if hasattr(part, "__name__") else type(part) for part in silent]

    def obstacle_to_replay(self) -> str | None:
        """What keeps a graph from holding its step, whatever the parts have said."""
        if self.network.needs_extras:
            return "per-image inputs have no fixed shape"
        if self.recipe.scheduled_sampling.most:
            return "scheduled sampling changes the step"
        if self.object_terms is not None and self.processes > 1:
            return "the losses on objects exchange gradients within a step"
        return None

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
        if self.detector_weights is None:
            return [{"params": list(self.parameters())}]
        encoder = self._gvd_encoder()
        slow = [*encoder.appearance.parameters(), *encoder.classes.parameters()]
        rest = [p for p in self.parameters() if not any(p is other for other in slow)]
        return [{"params": rest}, {"params": slow, "lr": PRETRAINED_LR_SHARE * self.learning_rate}]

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
        """Lightning would refuse to clip for a fused optimiser in mixed precision, even bfloat16.
        A replayed update takes the step too, and leaves Lightning's own step no gradient."""
        clipping = optimizer, gradient_clip_val, gradient_clip_algorithm == "value"
        if not (self.replayed and self.replayed.update(*clipping)):
            clip_gradients(*clipping)

    # The checkpoint

    def on_save_checkpoint(self, stored: dict[str, Any]) -> None:
        stored[checkpoint.KEY] = checkpoint.header(
            self.network,
            self.settings,
            self.info,
            self.config,
            self.trained_on,
            self.best_alignment,
        )

    def on_load_checkpoint(self, stored: dict[str, Any]) -> None:
        """Takes from a checkpoint all that a new run would find out. The weights follow."""
        described = stored.get(checkpoint.KEY, {})
        self.take_shape(described.get("settings", {}))
        self.initialised, self.best_alignment = True, described.get("best_alignment")
        self._add_trained_on(described.get("trained_on"))
        if self.stage is not None:
            checkpoint.require_fit(stored, self.network, self.info, self.trainer.ckpt_path)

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


def _parts(config: Mapping[str, Any]) -> set[str]:
    """The names of a config's optimiser, scheduler and added losses."""
    terms = config.get("losses", {}).get("terms", {})
    nodes = [config.get("optimizer"), config.get("scheduler"), *terms.values()]
    return {node[key] for node in nodes if node for key in ("_target_", "function") if key in node}
