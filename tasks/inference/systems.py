"""The keys that choose between a checkpoint and a system, and the system that they describe."""

import os
from pathlib import Path
from typing import Annotated

from groundtell.errors import InputError
from groundtell.provenance.code import code_digests
from groundtell.provenance.record import digest
from groundtell.readers.packed_files import file_state
from groundtell.settings import IdleWhen, Incidental, Node, PathText, Positive, TakenBy
from groundtell.settings.dotted import leaves
from groundtell.settings.parts import build
from groundtell.storage.outputs import LISTS
from groundtell.storage.pretrained import model_state
from groundtell.systems.cache import CachedSystem
from groundtell.systems.system import System
from groundtell.tasks.settings import EnsembleSettings

PRETRAINED = "groundtell.systems.Pretrained"
NO_CHECKPOINT = IdleWhen(
    lambda s: not s["checkpoint"], "it is for a checkpoint, and a system has its keys under system"
)
_NO_SYSTEM = IdleWhen(lambda s: s["checkpoint"] and not s["system"], "no system is at work")


class SystemSettings(EnsembleSettings):
    checkpoint: PathText | None = None  # type: ignore[assignment]
    """A trained model: its .ckpt file, run folder or export, or an export's Hub name."""
    ensemble: Annotated[list[str] | None, NO_CHECKPOINT] = None
    ensemble_weights: Annotated[list[Positive] | None, NO_CHECKPOINT] = None
    system: Annotated[Node, TakenBy(PRETRAINED)] = {}
    """What reads the pictures without a checkpoint; beside one, what finds the boxes."""
    cache: Incidental[Annotated[PathText | None, _NO_SYSTEM]] = None
    """A folder for the system's answers, which commands may share; by default in out."""

    @property
    def has_system(self) -> bool:
        return bool(self.system) or not self.checkpoint


def system_for(settings: SystemSettings) -> System:
    """Builds the configured system. Its models load on first use."""
    if not isinstance(system := build({"_target_": PRETRAINED} | settings.system), System):
        raise InputError(
            f"system._target_={settings.system['_target_']} is no groundtell.systems.System. "
            "Derive it from that class."
        )
    return system


def cached(system: System, settings: SystemSettings, out: Path) -> System:
    """The system, keeping its answers in cache= or else in `out`."""
    folder = Path(settings.cache).expanduser() if settings.cache else out / LISTS
    if folder.is_file():
        raise InputError(f"{folder}: is a file, which stays. Give cache= a folder.")
    named = (os.path.expanduser(v) for _, v in leaves(settings.system) if isinstance(v, str))
    files = [
        model_state(name) if os.path.isdir(name) else file_state(Path(name))
        for name in named
        if os.path.exists(name)
    ]
    described = settings.system, files, code_digests([type(system)]), system.device.type
    return CachedSystem(system, folder, digest(described))
