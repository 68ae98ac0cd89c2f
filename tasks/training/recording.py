"""Finds out what a run's record holds: its code, its inputs and what it is scored against."""

import json
import os
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.provenance.code import run_digests, source_digests
from groundtell.provenance.conditions import PHRASES, clip_conditions, conditions_of
from groundtell.provenance.record import Code, Digests, Record, digest, record_in
from groundtell.settings import Decides
from groundtell.settings.dotted import get, within
from groundtell.settings.parts import build, locate
from groundtell.settings.training import monitors_in
from groundtell.storage.checkpoint import weights_file
from groundtell.storage.digests import file_digest
from groundtell.tasks.settings import EvaluationSettings
from groundtell.tasks.stored import with_settings
from groundtell.tasks.training.settings import Settings
from groundtell.tasks.training.trainers import precision_of


def content_digest(path: Path) -> str:
    """The digest of a corpus, of any other file, or of a folder's files and their names."""
    if path.is_file():
        return Corpus(path).fingerprint if is_corpus(path) else file_digest(path)
    files = sorted(file for file in path.rglob("*") if file.is_file())
    sizes = {file.relative_to(path).as_posix(): file.stat().st_size for file in files}
    return digest([sizes, [*map(file_digest, files)]])


def named_files(
    settings: EvaluationSettings, kind: Decides, under: Collection[str] | None = None
) -> Digests:
    """The content of each file that a setting of this kind names, if it is there. `under` limits
    it to some keys."""
    digests, identity = {}, settings.identity
    for key, value in identity.settings[kind].items():
        path = Path(os.path.expanduser(str(value)))
        is_there = os.path.exists(path) if key in identity.paths else os.path.isfile(path)
        is_wanted = under is None or within(key, under)
        if is_there and is_wanted and key in identity.paths | identity.texts:
            digests[key] = content_digest(weights_file(path) if key == "start_from" else path)
    return digests


def conditions(
    settings: EvaluationSettings, data: CorpusModule, splits: Iterable[str]
) -> dict[str, Digests]:
    """What each of these splits is scored against."""
    files = named_files(settings, Decides.SCORES)
    return {
        split: conditions_of(data, split, settings.scorer)
        | clip_conditions(settings.scoring)
        | files
        for split in splits
        if data.has(split)
    }


def planned_record(settings: Settings) -> Record:
    """All that is known of a new run before its data is loaded."""
    inputs = named_files(settings, Decides.WEIGHTS)
    if settings.data["_target_"] == f"{CorpusModule.__module__}.{CorpusModule.__name__}":
        inputs["corpus"] = inputs.pop("data.path", "") or Corpus(settings.data["path"]).fingerprint
    for stage in settings.planned_stages:
        if (path := get(stage.changes, "data.path")) and Path(path).expanduser().exists():
            inputs[f"the corpus of stage {stage.name}"] = content_digest(Path(path).expanduser())
    parts = settings.identity.parts
    # No key names these: the module of a bare network, and what copies the starting weights.
    unnamed = [CaptionerModule, *["groundtell.storage.transfer"] * bool(settings.start_from)]
    weights, scores = run_digests([*parts[Decides.WEIGHTS], *unnamed], parts[Decides.SCORES])
    steering = filter(None, map(settings.described, monitors_in(settings.config)))
    planned = {
        "code": Code(weights=weights, scores=scores, sources=source_digests(weights)),
        "inputs": inputs,
        "precision": precision_of(settings),
        "supervision": ["selection"] if any("boxes" in s.needs for s in steering) else [],
    }
    return with_settings(record_in(settings.config).model_copy(update=planned), settings.identity)


def full_record(settings: Settings, data: CorpusModule | None = None) -> Record:
    """The record of a new run with these settings."""
    record, data = planned_record(settings), data or data_of(settings)
    inputs = record.inputs | {"corpus": data.corpus.fingerprint}
    if any("phrase/" in name for name in monitors_in(settings.config)):  # not in the fingerprint
        validation = conditions_of(data, "val", settings.scorer)
        inputs["the validation split's phrases"] = validation.get(PHRASES, "")
    scored = conditions(settings, data, settings.evaluate_on)
    return record.model_copy(update={"inputs": inputs, "conditions": scored})


def data_of(settings: Settings) -> CorpusModule:
    """A run's datamodule, to look at: other callers may get the same one."""
    if settings.data.get("path"):
        data: CorpusModule = build(settings.data, seed=settings.seed)
        return data
    return _made_data(locate(settings.data["_target_"]), json.dumps(settings.data), settings.seed)


@lru_cache(maxsize=8)
def _made_data(kind: type, node: str, seed: int) -> CorpusModule:
    """Data without a file, such as the demo set, takes seconds to make, and rows share it."""
    data: CorpusModule = build(json.loads(node), seed=seed)
    return data
