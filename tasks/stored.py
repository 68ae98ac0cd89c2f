"""A stored result's config, with the identity and the record that it gives."""

from pathlib import Path
from typing import NamedTuple

from groundtell.provenance.record import Record, record_in
from groundtell.settings import Node
from groundtell.settings.dotted import within
from groundtell.settings.identity import Identity
from groundtell.settings.schema import Schema
from groundtell.storage.run_folder import stored_config
from groundtell.tasks.cli.composing import settings_class

# These add scores or leave some out, and change none.
_SAME_SCORES = (
    "evaluate_on",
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
    """Its code is not imported."""
    config = stored_config(folder)
    if config is None or config.get("task") not in ("train", "evaluate", "score"):
        return None
    kind = settings_class(config["task"])
    identity = kind.identify(config, Schema(config, kind, imports=False).keys())
    return Stored(config, identity, with_settings(record_in(config), identity))


def with_settings(record: Record, identity: Identity) -> Record:
    scoring = {key: v for key, v in identity.scoring.items() if not within(key, _SAME_SCORES)}
    settings = {key: v for key, v in (identity.weights | scoring).items() if key != "data.path"}
    return record.model_copy(update={"settings": settings})


def record_of(folder: Path) -> Record:
    """An empty one where the folder has none."""
    return stored.record if (stored := stored_in(folder)) else Record()
