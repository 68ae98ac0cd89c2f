"""task=evaluate: scores a checkpoint or a system on any split of any matching corpus."""

import hashlib
import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator
from pytorch_lightning import Trainer
from pytorch_lightning.utilities import rank_zero_only

from groundtell.acceleration.kernels import allow_tf32
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.errors import InputError, examples
from groundtell.evaluation.about import About, weights_digest
from groundtell.lightning_modules.evaluated import EvaluatedModule
from groundtell.metrics.per_image import ImageMetric
from groundtell.needs import require_needs
from groundtell.networks.captioner import Captioner
from groundtell.provenance import rules
from groundtell.provenance.code import code_digests
from groundtell.provenance.record import Digests, Record, digest, record_in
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
from groundtell.storage.checkpoint import Trained, located, weights_file
from groundtell.storage.exports import is_hub_name
from groundtell.storage.outputs import claim
from groundtell.storage.pretrained import model_state
from groundtell.storage.run_folder import write_config
from groundtell.systems.system import Role, System, lacks
from groundtell.tasks.cli.interpolations import changed
from groundtell.tasks.inference.checkpoints import data_for, data_without_model, trained_for
from groundtell.tasks.inference.split_pictures import narrow, require_pictures
from groundtell.tasks.inference.system_scores import captions_in, score_system
from groundtell.tasks.inference.systems import (
    NO_CHECKPOINT,
    PRETRAINED,
    SystemSettings,
    cached,
    system_for,
)
from groundtell.tasks.settings import EvaluationSettings
from groundtell.tasks.stored import stored_in, with_settings
from groundtell.tasks.training import final
from groundtell.tasks.training.lineage import Lineage
from groundtell.tasks.training.recording import conditions, content_digest, named_files
from groundtell.tasks.training.trainers import make_trainer

log = logging.getLogger(__name__)
_BY_A_SYSTEM = IdleWhen(lambda s: s["system"] or s["predictions"], "the system finds the boxes")
_NO_FILE = IdleWhen(lambda s: not s["predictions"], "predictions= names no file")
_ROLE_KEYS: dict[Role, str] = {"write": "system.captioner", "detect": "system.grounder"}


class Settings(EvaluationSettings, SystemSettings, Decoding):
    split: Split | None = None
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


def run(settings: Settings) -> None:
    evaluation = Evaluation.of(settings)
    evaluation.run(evaluation.folder())


def checked_system(settings: Settings, data: CorpusModule) -> System | None:
    """Narrows `data` to the images that are scored, and gives the system if one is at work."""
    data.require(split := settings.split or "test")
    if settings.images:
        narrow(data, split, settings.images)
    if not settings.has_system:
        return None
    system = system_for(settings)
    require_pictures(data, split)
    if (settings.checkpoint or settings.predictions) and not system.does("detect"):
        raise lacks("detect")
    return system


@dataclass
class Evaluation:
    """What is to be scored, checked before any work."""

    settings: Settings
    split: str
    data: CorpusModule
    trained: Trained | None
    system: System | None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        trained = trained_for(settings) if settings.checkpoint else None
        changes = _left_to_checkpoint(settings, trained) if trained else {}
        if settings.has_system and "_target_" not in settings.system:
            changes["system._target_"] = PRETRAINED
        settings = Settings.validated(changed(settings.config, changes))
        data = data_for(trained, settings.data) if trained else data_without_model(settings.data)
        return cls(
            settings, settings.split or "test", data, trained, checked_system(settings, data)
        )

    def __post_init__(self) -> None:
        settings, data, trained = self.settings, self.data, self.trained
        parts: list[Any] = [*settings.identity.modules[Decides.SCORES], type(data)]
        known: Node = {"inputs": {"corpus": data.corpus.fingerprint}}
        then = record_in(trained.config) if trained else Record()
        if trained:
            networks = (part for part in trained.network.modules() if isinstance(part, Captioner))
            parts += [EvaluatedModule, *map(type, networks)]
            known |= self._lineage().recorded()
            first, *others = (content_digest(weights_file(member)) for member in self._members)
            known["inputs"] |= {"checkpoint": first} | (
                {"ensemble": digest(others)} if others else {}
            )
        if self.system:
            parts += [type(self.system), score_system]
            known["inputs"] |= self._inputs_of_system()
        known = then.of_weights(scores=code_digests(parts)) | known
        if not trained:
            del known["chosen"]
        known["conditions"] = conditions(settings, data, [self.split])
        record = record_in(settings.config).stamped(**known)
        self.record = with_settings(record, settings.identity)

    @property
    def _members(self) -> list[str]:
        return [str(self.settings.checkpoint), *(self.settings.ensemble or ())]

    def _lineage(self) -> Lineage:
        """Refuses images that a member of the ensemble has trained on."""
        corpus = self.data.corpus
        lineages = [Lineage.of_checkpoint(member, corpus) for member in self._members]
        for member, lineage in zip(self._members, lineages, strict=True):
            lineage.require_held_out(corpus, self.split, member)
        return reduce(or_, lineages, Lineage.of_corpus(corpus, trains=False))

    def _pretrained(self) -> dict[str, str]:
        """The system's models that are at work, by their keys."""
        idle = "write" if self.trained or self.settings.predictions else None
        names = {
            k: self.system.model(h) for h, k in _ROLE_KEYS.items() if self.system and h != idle
        }
        return {key: name for key, name in names.items() if name}

    def _inputs_of_system(self) -> Digests:
        found = named_files(self.settings, Decides.WEIGHTS, under=("system", "predictions"))
        for key, name in self._pretrained().items():
            is_folder = Path(name).is_dir()
            found[key] = content_digest(Path(name)) if is_folder else digest(model_state(name))
        pictures = (self.data.picture(image) or b"" for image in self.data.references(self.split))
        return found | {"pictures": digest(sorted(hashlib.sha256(p).hexdigest() for p in pictures))}

    def folder(self) -> Path:
        settings, record = self.settings, self.record
        if settings.out:
            return Path(settings.out).expanduser().resolve()
        name = f"evaluate-{self.split}-{'system' if self.system else f'beam{settings.beam_size}'}"
        name += f"-{Path(settings.images).resolve().stem}" if settings.images else ""
        is_here = settings.checkpoint and not is_hub_name(settings.checkpoint)
        above = weights_file(self._members[0]).parent if is_here else Path("runs").resolve()
        if not self.differences(above / name):
            return above / name
        own = digest([record.settings | record.inputs, record.code.scores, record.conditions])
        return above / f"{name}-{own[:6]}"

    def differences(self, folder: Path) -> list[str]:
        """From the evaluation that `folder` holds."""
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
                names = ["config.yaml", *final.writes([self.split])]
                output = stack.enter_context(claim(folder, "evaluate", names, replaces=True))
                if (differences := self.differences(folder)) and not replaces_others:
                    raise InputError(
                        f"{folder}: holds other scores ({examples(differences)}). Choose another "
                        "out=."
                    )
                if differences:  # so that no interruption leaves new scores under the old record
                    output.remove(output.folder / "metrics.json", output.folder / "config.yaml")
            trainer = make_trainer(self.settings, folder)
            require_needs([self.system, *trainer.callbacks], self.data)  # type: ignore[attr-defined]
            allow_tf32(False)
            if self.system:
                self._score_system(self.system, trainer, folder)
            else:
                own: Node = {"record": self.record, "name": self.settings.name}
                final.evaluate_and_report(trainer, self._module(), self.data, [self.split], **own)
            if writes:
                write_config(
                    folder, self.settings.config | {"provenance": self.record.model_dump()}
                )

    def _module(self) -> EvaluatedModule:
        settings, trained, longest = self.settings, self.trained, self.data.max_words
        assert trained and longest, "`data_for` gives the data the checkpoint's"
        decoding = settings.beam_size, longest, vars(settings.pointing), settings.rare_bonus or 0
        module = EvaluatedModule(trained.network, *decoding, trained.info, settings.search)
        module.best_alignment = trained.best_alignment
        return module

    def _score_system(self, system: System, trainer: Trainer, folder: Path) -> None:
        settings, data, split, captions = self.settings, self.data, self.split, None
        if trainer.world_size > 1:
            raise InputError("A system works on one device. Set trainer.devices=1.")
        if self.trained:
            data.test_split = split
            batches: Any = trainer.predict(self._module(), datamodule=data)
            captions = {each.image: each.sentence.text for batch in batches for each in batch}
        elif settings.predictions:
            captions = captions_in(settings.predictions, settings.prediction_column, data, split)
        system = cached(system.to(trainer.strategy.root_device), settings, folder)
        result = score_system(system, captions, data, split, settings, folder)
        result.about, result.record = self._about_system(system), self.record
        final.save_and_report(result, folder, trainer, data, [split])

    def _about_system(self, system: System) -> About:
        settings, corpus, pretrained = self.settings, self.data.corpus, self._pretrained()
        halves = [*pretrained.values()] or [settings.system["_target_"]]
        if self.trained:
            halves.insert(0, self.record.chosen.get("model", type(self.trained.network).__name__))
        elif settings.predictions:
            halves.insert(0, Path(settings.predictions).name)
        scored, whole = len(corpus.images(self.split)), len(Corpus(corpus.path).images(self.split))
        return About(
            model=" with ".join(halves),
            data=f"{corpus.path.name} ({scored:,} {self.split} images)",
            partial={self.split: (scored, whole)} if scored < whole else {},
            weights=weights_digest(self.trained.network.state_dict()) if self.trained else None,
            name=settings.name,
            pretrained=[*pretrained.values()],
        )


def _left_to_checkpoint(settings: Settings, trained: Trained) -> Node:
    """The values that the settings leave open, and the paths in full."""
    found: Node = {}
    if "checkpoint" not in get(settings.config, "provenance.interpolations", {}):
        found["checkpoint"] = _in_full(str(settings.checkpoint))
    if settings.ensemble:
        found["ensemble"] = [*map(_in_full, settings.ensemble)]
    for name, value in settings.pointing:
        if value is None:
            found[f"pointing.{name}"] = get(trained.config, f"pointing.{name}", False)
    if settings.search.no_repeat_ngram is None:
        found["search.no_repeat_ngram"] = get(trained.config, "search.no_repeat_ngram", 0)
    if settings.rare_bonus is None:
        found["rare_bonus"] = trained.config.get("rare_bonus", 0.0)
    for name, node in trained.config.get("metrics", {}).items():
        if not node or name in settings.metrics or settings.system:
            continue
        kind = locate(node["_target_"], imports=False)
        if isinstance(kind, type) and issubclass(kind, ImageMetric):
            found[f"metrics.{name}"] = node
        else:
            log.warning("No %s: add imports= with the module of %s.", name, node["_target_"])
    return found


def _in_full(checkpoint: str) -> str:
    if is_hub_name(checkpoint):
        return checkpoint
    path = located(checkpoint).resolve()
    return str(path / "best.ckpt" if (path / "best.ckpt").is_file() else path)
