"""Finds out what a run's record holds: its code, its inputs and what it is scored against."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.provenance.code import code_digests
from groundtell.provenance.conditions import conditions_of
from groundtell.provenance.record import Code, Digests, Record, digest, file_digest, record_in
from groundtell.settings import Decides
from groundtell.settings.dotted import get
from groundtell.settings.parts import build
from groundtell.storage.checkpoint import weights_file
from groundtell.tasks.settings import EvaluationSettings
from groundtell.tasks.stored import with_settings
from groundtell.tasks.training.settings import Settings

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


def named_files(settings: EvaluationSettings, kind: Decides) -> Digests:
    """The content of each file that a setting of this kind names, if it is there."""
    values = settings.identity.settings[kind]
    paths = {
        key: Path(str(v)).expanduser()
        for key, v in values.items()
        if key in settings.identity.paths
    }
    return {
        key: content_digest(weights_file(path) if key in ("start_from", "checkpoint") else path)
        for key, path in paths.items()
        if path.exists()
    }


def conditions(
    settings: EvaluationSettings, data: CorpusModule, splits: Iterable[str]
) -> dict[str, Digests]:
    own_files = named_files(settings, Decides.SCORES)
    return {
        split: conditions_of(data, split, settings.scorer) | own_files
        for split in splits
        if data.has(split)
    }


def planned_record(settings: Settings) -> Record:
    """All that is known of a run before its data is loaded."""
    modules, (score, selecting) = settings.identity.modules, settings.monitored()
    inputs = named_files(settings, Decides.WEIGHTS)
    if settings.data["_target_"] == f"{CorpusModule.__module__}.{CorpusModule.__name__}":
        inputs["corpus"] = inputs.pop("data.path", "") or Corpus(settings.data["path"]).fingerprint
    for stage in settings.planned_stages:
        if (own := get(stage.changes, "data.path")) and Path(own).expanduser().exists():
            inputs[f"the corpus of stage {stage.name}"] = content_digest(Path(own).expanduser())
    code = Code(
        weights=code_digests([*modules[Decides.WEIGHTS], *_FITTING, *map(type, selecting)]),
        scores=code_digests(modules[Decides.SCORES]),
    )
    by_boxes = ["selection"] if "boxes" in score.needs else []
    own_parts = {"code": code, "inputs": inputs, "supervision": by_boxes}
    return with_settings(record_in(settings.config).model_copy(update=own_parts), settings.identity)


def with_data(record: Record, settings: Settings, data: CorpusModule) -> Record:
    inputs = record.inputs | {"corpus": data.corpus.fingerprint}
    if "selection" in (record.supervision or ()):  # the fingerprint leaves out the phrases
        inputs["the validation split's boxes"] = digest(conditions(settings, data, ["val"]))
    scored = conditions(settings, data, settings.evaluate_on)
    return record.model_copy(update={"inputs": inputs, "conditions": scored})


def full_record(settings: Settings) -> Record:
    """Without the wait for data that is made from the settings alone, such as the demo set."""
    record = planned_record(settings)
    if not settings.data.get("path"):
        return record
    return with_data(record, settings, build(settings.data, seed=settings.seed))
