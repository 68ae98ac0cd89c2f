"""A stored result's config, with the identity and the record that it gives."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from groundtell.errors import InputError
from groundtell.provenance.record import Record, record_in
from groundtell.settings import Node
from groundtell.settings.dotted import get, within
from groundtell.settings.identity import Identity
from groundtell.settings.schema import Schema
from groundtell.storage.run_folder import stored_config

# These add scores or leave some out, and change none.
_SAME_SCORES = (
    "evaluate_on",
    "extra_scores",
    "scorer",
    "scoring",
    "callbacks.captions.scorer",
    "callbacks.captions.scoring",
)


class Stored(NamedTuple):
    config: Node
    identity: Identity
    record: Record


def stored_in(folder: Path) -> Stored | None:
    """The result in `folder`, if there is one. The code that it names is not imported."""
    config = stored_config(folder)
    if config is None or config.get("task") not in ("train", "evaluate", "score"):
        return None
    identity = identity_of(config)
    return Stored(config, identity, with_settings(record_in(config), identity))


def identity_of(config: Node) -> Identity:
    from groundtell.tasks.cli.composing import settings_class  # which imports this module

    kind = settings_class(config["task"])
    return kind.identify(config, Schema(config, kind, imports=False).keys())


def with_settings(record: Record, identity: Identity) -> Record:
    scoring = {key: v for key, v in identity.scoring.items() if not within(key, _SAME_SCORES)}
    settings = {key: v for key, v in (identity.weights | scoring).items() if key != "data.path"}
    return record.model_copy(update={"settings": settings})


def record_of(folder: Path) -> Record:
    """The record of the result in `folder`, or an empty one."""
    return stored.record if (stored := stored_in(folder)) else Record()


def find_corpus(config: Node, folder: Path, key: str = "data.path") -> Path | None:
    """The corpus that the result in `folder` was made with, known by its content.

    If the two were moved together, the end of its stored path leads to it from a folder above.
    """
    from groundtell.datamodules.corpus import Corpus, is_corpus

    stored, folder = Path(get(config, key) or "").expanduser(), folder.resolve()
    ends = [Path(*stored.parts[start:]) for start in range(1, len(stored.parts))]
    moved = (above / end for above in (folder, *folder.parents) for end in ends)
    wanted = record_in(config).inputs.get("corpus")
    for file in dict.fromkeys([stored, *moved, *sorted(folder.glob("*.h5"))]) if wanted else ():
        with suppress(InputError):  # a damaged one
            if os.path.isfile(file) and is_corpus(file) and Corpus(file).fingerprint == wanted:
                return file
    return None


def with_its_corpus(config: Node, folder: Path) -> Node:
    """A stored config whose `data.path` names its corpus where that is now."""
    if get(config, "data.path") and (file := find_corpus(config, folder)):
        return config | {"data": config["data"] | {"path": str(file)}}
    return config
