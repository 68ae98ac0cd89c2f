"""task=evaluate: scores a checkpoint or a system on any split of any matching corpus."""

import logging
from contextlib import ExitStack
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator
from pytorch_lightning.utilities import rank_zero_only

from groundtell.acceleration.kernels import allow_tf32
from groundtell.errors import InputError, examples
from groundtell.lightning_modules.evaluated import EvaluatedModule
from groundtell.metrics.per_image import ImageMetric
from groundtell.needs import require_needs
from groundtell.networks.captioner import Captioner
from groundtell.provenance import rules
from groundtell.provenance.code import code_digests
from groundtell.provenance.record import Record, digest, record_in
from groundtell.settings import (
    BeamSize,
    Decides,
    IdleWhen,
    Incidental,
    Node,
    NotNegative,
    PathText,
    Scoring,
    Seed,
    Split,
)
from groundtell.settings.dotted import get
from groundtell.settings.parts import locate
from groundtell.settings.training import CheckpointSearch, Decoding, Pointing
from groundtell.storage.checkpoint import (
    KEY,
    Trained,
    import_modules,
    located,
    read_checkpoint,
    weights_file,
)
from groundtell.storage.exports import is_hub_name
from groundtell.storage.outputs import claim
from groundtell.storage.run_folder import write_config
from groundtell.tasks.cli.interpolations import changed
from groundtell.tasks.inference.checkpoints import data_for, data_without_model, trained_for
from groundtell.tasks.inference.subjects import Subject
from groundtell.tasks.inference.systems import NO_CHECKPOINT, PRETRAINED, SystemSettings
from groundtell.tasks.settings import EvaluationSettings
from groundtell.tasks.stored import stored_in, with_settings
from groundtell.tasks.training import final
from groundtell.tasks.training.lineage import Lineage
from groundtell.tasks.training.recording import conditions, content_digest
from groundtell.tasks.training.trainers import make_trainer

log = logging.getLogger(__name__)
_BY_A_SYSTEM = IdleWhen(lambda s: s["system"] or s["predictions"], "the system finds the boxes")
_NO_FILE = IdleWhen(lambda s: not s["predictions"], "predictions= names no file")


class Settings(EvaluationSettings, SystemSettings, Decoding):
    split: Split = "test"
    """The images to score."""
    images: Incidental[PathText | None] = None
    """A folder or archive of pictures; only the split's images that are in it are scored."""
    predictions: PathText | None = None
    """A file of anyone's captions, for which the system finds the boxes."""
    prediction_column: Annotated[PathText | None, _NO_FILE] = None
    """Its column of captions; by default found by its name."""
    beam_size: Annotated[BeamSize, NO_CHECKPOINT] = 1
    """Captions that the search keeps at each step; 1 is greedy."""
    search: Scoring[Annotated[CheckpointSearch, NO_CHECKPOINT]] = Field(
        default_factory=CheckpointSearch
    )
    pointing: Scoring[Annotated[Pointing, _BY_A_SYSTEM]] = Field(default_factory=Pointing)
    """How an alignment becomes a box; null takes the checkpoint's."""
    rare_bonus: Scoring[Annotated[NotNegative | None, NO_CHECKPOINT]] = 0.0
    """Favours rare classes in decoding; null takes the checkpoint's."""
    seed: Seed | None = None
    """Only for a path to refer to, as in checkpoint=run-seed${seed}."""
    name: Incidental[PathText | None] = None
    """What a report calls the row; by default as its folder is called."""
    out: Incidental[PathText | None] = None
    """By default evaluate-<split>-beam<size> beside the checkpoint, or a folder in runs/."""

    @model_validator(mode="after")
    def _has_something_to_score(self) -> Self:
        if not (self.checkpoint or self.system or self.predictions):
            raise InputError("checkpoint is required. Add checkpoint=..., or system=pretrained.")
        if self.checkpoint and self.predictions:
            raise InputError("Both checkpoint and predictions have captions. Leave one out.")
        return self

    @classmethod
    def completed(cls, config: Node) -> Node:
        stated = cls.of(config)
        changes = _left_to_checkpoint(stated, config) if stated.checkpoint else {}
        if stated.has_system and "_target_" not in stated.system:
            changes["system._target_"] = PRETRAINED
        return changed(config, changes)


def run(settings: Settings) -> None:
    plan = EvaluationPlan(settings)
    plan.run(plan.folder())


class EvaluationPlan:
    """What is to be scored and the record that it will have, checked before any work."""

    def __init__(self, settings: Settings) -> None:
        trained = trained_for(settings) if settings.checkpoint else None
        data = data_for(trained, settings.data) if trained else data_without_model(settings.data)
        self.settings, self.data = settings, data
        self.subject = Subject.of(settings, data, trained)
        self.record = self._record(trained)

    def _record(self, trained: Trained | None) -> Record:
        settings, data, subject = self.settings, self.data, self.subject
        parts: list[Any] = [*settings.identity.parts[Decides.SCORES], type(data), *subject.code()]
        known: Node = {"inputs": {"corpus": data.corpus.fingerprint}}
        then = record_in(trained.config) if trained else Record()
        if trained:
            networks = (part for part in trained.network.modules() if isinstance(part, Captioner))
            parts += [EvaluatedModule, *map(type, networks)]
            known |= self._lineage().recorded()
            first, *others = (content_digest(weights_file(path)) for path in settings.members)
            known["inputs"]["checkpoint"] = first
            known["inputs"] |= {"ensemble": digest(others)} if others else {}
        known["inputs"] |= subject.inputs()
        known = then.of_weights(scores=code_digests(parts)) | known
        if not trained:
            del known["chosen"]
        known["conditions"] = conditions(settings, data, [settings.split])
        return with_settings(record_in(settings.config).stamped(**known), settings.identity)

    def _lineage(self) -> Lineage:
        """Refuses images that a member of the ensemble has trained on."""
        corpus, members = self.data.corpus, self.settings.members
        lineages = [Lineage.of_checkpoint(member, corpus) for member in members]
        for member, lineage in zip(members, lineages, strict=True):
            lineage.require_held_out(corpus, self.settings.split, member)
        return reduce(or_, lineages, Lineage.of_corpus(corpus, trains=False))

    def folder(self) -> Path:
        settings, record = self.settings, self.record
        if settings.out:
            return Path(settings.out).expanduser().resolve()
        name = f"evaluate-{settings.split}-{self.subject.label()}"
        name += f"-{Path(settings.images).resolve().stem}" if settings.images else ""
        is_here = settings.checkpoint and not is_hub_name(settings.checkpoint)
        above = weights_file(settings.members[0]).parent if is_here else Path("runs").resolve()
        if not self.differences(above / name):
            return above / name
        whole = digest([record.settings | record.inputs, record.code.scores, record.conditions])
        return above / f"{name}-{whole[:6]}"

    def differences(self, folder: Path) -> list[str]:
        """How it differs from the evaluation that `folder` holds."""
        if (stored := stored_in(folder)) is None:
            return []
        then, now = stored.record, self.record
        parts = [*rules.changed_inputs(then, now), *rules.why_scored_otherwise(then, now)]
        return [
            *(f"{part} changed" for part in parts),
            *(
                f"{key} was {then.settings.get(key)}, is {now.settings.get(key)}"
                for key in rules.changed_settings(then, now)
            ),
        ]

    def run(self, folder: Path, replaces_others: bool = False) -> None:
        with ExitStack() as stack:
            if writes := rank_zero_only.rank == 0:  # type: ignore[attr-defined]
                names = ["config.yaml", *final.writes([self.settings.split])]
                output = stack.enter_context(claim(folder, "evaluate", names, replaces=True))
                if (differences := self.differences(folder)) and not replaces_others:
                    raise InputError(
                        f"{folder}: holds other scores ({examples(differences)}). Choose another "
                        "out=."
                    )
                if differences:  # so that no interruption leaves new scores under the old record
                    output.remove(output.folder / "metrics.json", output.folder / "config.yaml")
            trainer = make_trainer(self.settings, folder)
            require_needs([self.subject, *trainer.callbacks], self.data)  # type: ignore[attr-defined]
            allow_tf32(False)
            self.subject.score(trainer, self.record)
            if writes:
                write_config(folder, self._stored_config())

    def _stored_config(self) -> Node:
        """The config with its record, and with the corpus in which reports find pictures."""
        config, trained = self.settings.config, self.subject.trained
        if trained and "_target_" not in config["data"] and not config["data"].get("path"):
            config = config | {"data": config["data"] | {"path": get(trained.config, "data.path")}}
        return config | {"provenance": self.record.model_dump()}


def _left_to_checkpoint(stated: Settings, config: Node) -> Node:
    """The checkpoint's values for the keys that the command leaves open, and the paths in full."""
    import_modules(stated.imports)
    checkpoint, changes = str(stated.checkpoint), dict[str, Any]()
    trained = read_checkpoint(checkpoint)[KEY]["config"]
    if "checkpoint" not in get(config, "provenance.interpolations", {}):
        changes["checkpoint"] = _in_full(checkpoint)
    if stated.ensemble:
        changes["ensemble"] = [*map(_in_full, stated.ensemble)]
    defaults: Node = {f"pointing.{name}": False for name, _ in stated.pointing}
    for key, default in (defaults | {"search.no_repeat_ngram": 0, "rare_bonus": 0.0}).items():
        if get(config, key) is None:
            changes[key] = get(trained, key, default)
    for name, node in trained.get("metrics", {}).items():
        if not node or name in stated.metrics or stated.system:
            continue
        kind = locate(node["_target_"], imports=False)
        if isinstance(kind, type) and issubclass(kind, ImageMetric):
            changes[f"metrics.{name}"] = node
        else:
            log.warning("No %s: add imports= with the module of %s.", name, node["_target_"])
    return changes


def _in_full(checkpoint: str) -> str:
    if is_hub_name(checkpoint):
        return checkpoint
    path = located(checkpoint).resolve()
    return str(path / "best.ckpt" if (path / "best.ckpt").is_file() else path)
