"""The record that travels with every run, checkpoint, export, evaluation and scored folder."""

import hashlib
import json
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

import groundtell
from groundtell.provenance.code import checkout
from groundtell.settings import Section

VERSION = 3  # of a run folder, and of any other folder with a config.yaml
_LIBRARIES = (
    "torch", "pytorch-lightning", "hydra-core", "omegaconf", "wandb", "torchmetrics",
    "pycocoevalcap", "h5py", "numpy", "simplemma",
)  # fmt: skip

Digests = dict[str, str]  # by the name that a message calls each thing
Supervision = Literal["loss", "labels", "regions", "selection"]
SUPERVISION: dict[Supervision, str] = {
    "loss": "trained on ground-truth boxes",
    "labels": "its regions were labelled from ground-truth boxes",
    "regions": "its regions are ground-truth boxes",
    "selection": "its checkpoint was chosen by ground-truth boxes",
}


class Code(Section):
    """By module."""

    weights: Digests | None = None
    scores: Digests | None = None


class Record(Section):
    """A config's `provenance`. None stands for what is not known, as of an older result."""

    format: int = VERSION
    begun_in: int = VERSION  # the format in which its first weights were trained
    groundtell: str | None = None
    commit: str | None = None
    diff: str | None = None  # a digest of the checkout's changes since that commit
    python: str | None = None
    libraries: dict[str, str] = {}
    default_name: str | None = None  # of a run without out=, which its folder may not have kept
    chosen: dict[str, str] = {}  # the options of the groups model, data and size
    interpolations: dict[str, str] = {}  # such as ${seed}, by key, so that a stored run can change
    code: Code = Code()
    inputs: Digests = {}  # corpus, and each file that a key names
    trained_on: int | None = None  # how many images; the checkpoint says which
    supervision: list[Supervision] | None = None  # how ground-truth boxes reached the weights
    conditions: dict[str, Digests] = {}  # of scoring, by split
    # The config's settings that decide weights or scores, for whoever has read them from it.
    settings: dict[str, Any] = Field(default={}, exclude=True)

    @property
    def knows_code(self) -> bool:
        """Earlier formats had digests of a user's own modules at most."""
        return any(module.startswith("groundtell.") for module in self.code.weights or ())

    def stamped(self, **parts: Any) -> "Record":
        """With `parts`, and with the versions of this process."""
        commit, diff = checkout()
        versions = {
            "format": VERSION,
            "groundtell": groundtell.__version__,
            "commit": commit,
            "diff": digest(diff) if diff else None,
            "python": platform.python_version(),
            "libraries": {name: version(name) for name in _LIBRARIES},
        }
        return Record.model_validate(dict(self) | versions | parts)


def record_in(config: Mapping[str, Any]) -> Record:
    """A module that was trained under someone's own Trainer has an empty one."""
    return Record.of(config.get("provenance", {}))


def digest(values: Any) -> str:
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
