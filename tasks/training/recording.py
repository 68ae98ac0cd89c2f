"""Finds out what a run's record holds: its code, its inputs and what it is scored against."""

import json
import os
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from pathlib import Path

from groundtell.callbacks.evaluation import Evaluation
from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.metrics.score import Score, find
from groundtell.provenance.code import code_digests
from groundtell.provenance.conditions import PHRASES, clip_conditions, conditions_of
from groundtell.provenance.record import Code, Digests, Record, digest, file_digest, record_in
from groundtell.settings import Decides
from groundtell.settings.dotted import get, within
from groundtell.settings.parts import build, locate
from groundtell.settings.training import monitors_in
from groundtell.storage.checkpoint import weights_file
from groundtell.tasks.settings import EvaluationSettings
from groundtell.tasks.stored import with_settings
from groundtell.tasks.training.settings import Settings
from groundtell.tasks.training.trainers import callbacks_of

_FITTING = [f"groundtell.tasks.training.{name}" for name in ("plan", "stages", "trainers")]
_LARGEST_READ_FOLDER = 2**30  # bytes


def content_digest(path: Path) -> str:
    """A folder that is too large to read for each command is known by its files' sizes."""
    if path.is_file():
        return _file_digest(path.resolve(), (status := path.stat()).st_mtime_ns, status.st_ino)
    files = sorted(file for file in path.rglob("*") if file.is_file())
    sizes = {file.relative_to(path).as_posix(): file.stat().st_size for file in files}
    small = sum(sizes.values()) <= _LARGEST_READ_FOLDER
    return digest([sizes, [*map(file_digest, files)] if small else None])


@cache
def _file_digest(path: Path, *_version: int) -> str:
    return Corpus(path).fingerprint if is_corpus(path) else file_digest(path)


def named_files(
    settings: EvaluationSettings, kind: Decides, under: Collection[str] | None = None
) -> Digests:
    """The content of each file that a setting of this kind names, if it is there. `under` limits
    it to some keys."""
    found, identity = {}, settings.identity
    for key, value in identity.settings[kind].items():
        path = Path(os.path.expanduser(str(value)))
        is_there = os.path.exists(path) if key in identity.paths else os.path.isfile(path)
        is_wanted = under is None or within(key, under)
        if is_there and is_wanted and key in identity.paths | identity.texts:
            found[key] = content_digest(weights_file(path) if key == "start_from" else path)
    return found


def conditions(
    settings: EvaluationSettings, data: CorpusModule, splits: Iterable[str]
) -> dict[str, Digests]:
    own_files = named_files(settings, Decides.SCORES)
    return {
        split: conditions_of(data, split, settings.scorer)
        | clip_conditions(settings.scoring)
        | own_files
        for split in splits
        if data.has(split)
    }


def _steering(settings: Settings) -> list[tuple[Score, Evaluation]]:
    """The validation scores that choose the checkpoint or steer training, and their callbacks."""
    names = [name.removeprefix("val/") for name in monitors_in(settings.config)]
    callbacks = [c for c in callbacks_of(settings) if isinstance(c, Evaluation)]
    return [(score, c) for c in callbacks for name in names if (score := find(name, c.describes))]


def planned_record(settings: Settings) -> Record:
    """All that is known of a run before its data is loaded."""
    modules, steering = settings.identity.modules, _steering(settings)
    fitting = [*_FITTING, *(type(callback) for _, callback in steering)]
    if settings.start_from:
        fitting.append("groundtell.storage.transfer")
    inputs = named_files(settings, Decides.WEIGHTS)
    if settings.data["_target_"] == f"{CorpusModule.__module__}.{CorpusModule.__name__}":
        inputs["corpus"] = inputs.pop("data.path", "") or Corpus(settings.data["path"]).fingerprint
    for stage in settings.planned_stages:
        if (own := get(stage.changes, "data.path")) and Path(own).expanduser().exists():
            inputs[f"the corpus of stage {stage.name}"] = content_digest(Path(own).expanduser())
    code = Code(
        weights=code_digests([*modules[Decides.WEIGHTS], *fitting]),
        scores=code_digests(modules[Decides.SCORES]),
    )
    by_boxes = ["selection"] if any("boxes" in score.needs for score, _ in steering) else []
    own_parts = {"code": code, "inputs": inputs, "supervision": by_boxes}
    return with_settings(record_in(settings.config).model_copy(update=own_parts), settings.identity)


def with_data(record: Record, settings: Settings, data: CorpusModule) -> Record:
    inputs = record.inputs | {"corpus": data.corpus.fingerprint}
    if any("phrase/" in name for name in monitors_in(settings.config)):  # not in the fingerprint
        validation = conditions_of(data, "val", settings.scorer)
        inputs["the validation split's phrases"] = validation.get(PHRASES, "")
    scored = conditions(settings, data, settings.evaluate_on)
    return record.model_copy(update={"inputs": inputs, "conditions": scored})


def full_record(settings: Settings) -> Record:
    record = planned_record(settings)
    if settings.data.get("path"):
        return with_data(record, settings, build(settings.data, seed=settings.seed))
    made = _made_data(locate(settings.data["_target_"]), json.dumps(settings.data), settings.seed)
    return with_data(record, settings, made)


@lru_cache(maxsize=8)
def _made_data(kind: type, node: str, seed: int) -> CorpusModule:
    """Data without a file, such as the demo set, takes seconds to make, and rows share it."""
    data: CorpusModule = build(json.loads(node), seed=seed)
    return data
