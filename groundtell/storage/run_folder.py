"""The folder of a run, an evaluation or a scored file: its config.yaml, which holds its record, and
whether its scores count."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from groundtell.errors import InputError
from groundtell.provenance.record import VERSION, record_in
from groundtell.settings import Node
from groundtell.storage.files import read_text, write_text
from groundtell.storage.migrations import configs as migrations

UNFINISHED = ".unfinished"  # stands in a run folder until its scores are written
FAILURES = "failures"


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    write_text(
        folder / "config.yaml", yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True)
    )


def read_config(path: Path) -> Node:
    """A stored config.yaml, migrated to today's format."""
    try:
        stored = yaml.safe_load(read_text(path))
        if not (newer := stored["provenance"]["format"] > VERSION):
            record_in(stored := migrations.config(stored))
    except (yaml.YAMLError, InputError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path}: not written by groundtell. Choose another out=, or a run's own config.yaml."
        ) from None
    if newer:
        raise InputError(f"{path}: written by a newer groundtell. Upgrade groundtell.")
    return dict(stored)


def stored_config(folder: Path) -> Node | None:
    return read_config(folder / "config.yaml") if (folder / "config.yaml").is_file() else None


def has_scores(folder: Path) -> bool:
    return (folder / "metrics.json").is_file() and not (folder / UNFINISHED).exists()


def failure_file(folder: Path) -> Path:
    """The file that says why a run failed. It lies beside the folder, which may be another's."""
    return folder.parent / FAILURES / f"{folder.name}.txt"
