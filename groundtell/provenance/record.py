"""The record that travels with every run, checkpoint, export, evaluation and scored folder."""

import hashlib
import json
import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Literal

from pydantic import Field

import groundtell
from groundtell.provenance.code import checkout, project_checkout, source_digests
from groundtell.settings import Section

VERSION = 4  # of a run folder, and of any other folder with a config.yaml
_LIBRARIES = (
    "torch", "pytorch-lightning", "hydra-core", "omegaconf", "wandb", "torchmetrics",
    "pycocoevalcap", "h5py", "numpy", "simplemma",
)  # fmt: skip

UNKNOWN_PRECISION = "unknown (gpu_tuning was on)"  # by the device, which no one noted

Digests = dict[str, str]  # by the name that a message calls each thing
Supervision = Literal["loss", "labels", "regions", "selection"]
SUPERVISION: dict[Supervision, str] = {
    "loss": "trained on ground-truth boxes",
    "labels": "its regions were labelled from ground-truth boxes",
    "regions": "its regions are ground-truth boxes",
    "selection": "its checkpoint was chosen by ground-truth boxes",
}


class Code(Section):
    """The digest of each module that a result depends on."""

    weights: Digests | None = None
    scores: Digests | None = None
    sources: Digests = {}  # of those modules as a whole, since two models use other parts of one
    checks: dict[str, float] | None = None  # what the weights' code computes on a fixed batch
    # Of a result from before format 4, whose digests can be compared with each other alone.
    earlier_weights: Digests | None = None
    earlier_scores: Digests | None = None


class Record(Section):
    """A config's `provenance`. None stands for what is not known, as of an older result."""

    format: int = VERSION
    begun_in: int = VERSION  # the format in which its first weights were trained
    groundtell: str | None = None
    commit: str | None = None  # of groundtell's checkout
    diff: str | None = None  # a digest of the checkout's changes since that commit
    project_commit: str | None = None  # the same two of the checkout with the user's own parts
    project_diff: str | None = None
    python: str | None = None
    libraries: dict[str, str] = {}
    chosen: dict[str, str] = {}  # the options of the groups model, data and size
    interpolations: dict[str, str] = {}  # such as ${seed}, by key, so that a stored run can change
    code: Code = Code()
    same_code: list[str] = []  # the modules whose changes same_code=true let pass
    precision: str | None = None  # that of training, such as 32-true or bf16-mixed
    inputs: Digests = {}  # corpus, and each file that a key names
    trained_on: int | None = None  # how many images; the checkpoint says which
    supervision: list[Supervision] | None = None  # how ground-truth boxes reached the weights
    conditions: dict[str, Digests] = {}  # of scoring, by split
    # The config's settings that decide weights or scores, for whoever has read them from it.
    settings: dict[str, Any] = Field(default={}, exclude=True)

    @property
    def knows_code(self) -> bool:
        """Whether the code that trained it is known. Formats 1 and 2 knew a user's own at most."""
        code = self.code
        modules = code.weights if code.earlier_weights is None else code.earlier_weights
        return any(module.startswith("groundtell.") for module in modules or ())

    @property
    def modules(self) -> list[str]:
        return [*(self.code.weights or ()), *(self.code.scores or ())]

    def stamped(self, **parts: Any) -> "Record":
        """A copy with `parts`, and with the versions and the checkouts of this process."""
        record = Record.model_validate(dict(self) | parts)
        ours, project = checkout(), project_checkout(record.modules)
        code, trained = record.code, record.code.weights or {}
        sources = source_digests(code.scores or ())
        sources |= {module: source for module, source in code.sources.items() if module in trained}
        versions = {
            "code": code.model_copy(update={"sources": sources}),
            "format": VERSION,
            "groundtell": groundtell.__version__,
            "commit": ours.commit,
            "diff": digest(ours.diff) if ours.diff else None,
            "project_commit": project.commit,
            "project_diff": digest(project.diff) if project.diff else None,
            "python": platform.python_version(),
            "libraries": {name: version(name) for name in _LIBRARIES},
        }
        return record.model_copy(update=versions)

    def of_weights(self, scores: Digests | None = None) -> dict[str, Any]:
        """The parts that another result of the same weights takes over, with its own `scores`."""
        code = self.code.model_copy(update={"scores": scores, "earlier_scores": None})
        names = ("begun_in", "chosen", "precision", "same_code")
        return {"code": code} | {name: getattr(self, name) for name in names}

    def in_todays_format(self) -> dict[str, Any]:
        """The record as plain values, as a config stores it."""
        return self.model_dump() | {"format": VERSION}


def record_in(config: Mapping[str, Any]) -> Record:
    """A config's record, which is empty for a module that someone's own Trainer has trained."""
    return Record.of(config.get("provenance", {}))


def digest(values: Any) -> str:
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]
