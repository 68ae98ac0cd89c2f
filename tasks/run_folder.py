"""A run's folder: its name, and the config.yaml that says whose it is."""

import hashlib
import json
import platform
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

import groundtell
from groundtell.errors import InputError, examples
from groundtell.files import read_text, write_text
from groundtell.tasks.checks import flatten

VERSION = 1
_LIBRARIES = (
    "torch", "pytorch-lightning", "hydra-core", "omegaconf", "wandb", "torchmetrics",
    "pycocoevalcap", "h5py", "numpy", "simplemma",
)  # fmt: skip
# These say where and how a run is carried out, not what it is. The fingerprint stands for the path.
_INCIDENTAL = (
    "out", "logger", "compile", "scorer", "scoring.", "provenance.", "data.path", "data.resident",
    "data.workers", "trainer.accelerator", "trainer.devices", "trainer.num_nodes",
    "trainer.strategy", "trainer.enable_", "trainer.log_every", "callbacks.captions.",
    "callbacks.gallery.",
)  # fmt: skip
# A run may go on with more of these.
_EXTENDABLE = (
    "trainer.max_epochs", "trainer.max_steps", "trainer.max_time", "patience",
    "callbacks.early_stopping.patience",
)  # fmt: skip


def _essence(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(config) if not key.startswith(_INCIDENTAL)}


def default_name(choices: Mapping[str, str], config: Mapping[str, Any]) -> str:
    """The same command gets the same folder, and so resumes."""
    described = json.dumps([_essence(config), config["data"].get("path")], sort_keys=True)
    digest = hashlib.sha256(described.encode()).hexdigest()[:6]
    return f"{choices['model']}-{choices['data']}-seed{config['seed']}-{digest}"


def provenance(fingerprint: str) -> dict[str, Any]:
    return {
        "format": VERSION,
        "groundtell": groundtell.__version__,
        "commit": _commit(),
        "python": platform.python_version(),
        "libraries": {name: version(name) for name in _LIBRARIES},
        "corpus_fingerprint": fingerprint,
    }


def _commit() -> str | None:
    root = Path(groundtell.__file__).parent.parent
    if not (root / ".git").exists():
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    write_text(
        folder / "config.yaml", yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True)
    )


def stored_config(folder: Path) -> dict[str, Any] | None:
    path = folder / "config.yaml"
    if not path.is_file():
        return None
    try:
        stored = yaml.safe_load(read_text(path))
        stored_format = stored["provenance"]["format"]
    except (yaml.YAMLError, KeyError, TypeError):
        raise InputError(f"{path}: not written by groundtell. Choose another out=.") from None
    if stored_format > VERSION:
        raise InputError(f"{path}: written by a newer groundtell. Upgrade groundtell.")
    return dict(stored)


def refuse_training_folder(folder: Path) -> None:
    """Other tasks write files of the same names as a training run's."""
    if (folder / "last.ckpt").exists() or (folder / "best.ckpt").exists():
        raise InputError(f"{folder}: holds a training run, whose scores stay. Choose another out=.")


@contextmanager
def claimed(folder: Path, config: Mapping[str, Any]) -> Iterator[None]:
    """Holds `folder` for this run, unless it belongs to another or is in use."""
    folder.mkdir(parents=True, exist_ok=True)
    stored = stored_config(folder)
    has_results = any(folder.glob("*.ckpt")) or (folder / "metrics.json").exists()
    if stored is None:
        refuse_training_folder(folder)
    elif has_results and (differences := _differences(stored, config)):
        raise InputError(
            f"{folder}: holds a run with another config ({examples(differences)}). "
            "Choose another out=, or repeat that run's command to resume it."
        )
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{folder}: a run is using it now. Wait, or choose another out=."
        ) from None
    try:
        write_config(folder, config)
        yield
    finally:
        lock.release()


def _differences(stored: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
    then, now = _essence(stored), _essence(config)
    for values, source in ((then, stored), (now, config)):
        values["the corpus"] = source["provenance"]["corpus_fingerprint"]

    def allowed(key: str) -> bool:
        before, after = then.get(key), now.get(key)
        shorter = isinstance(before, int) and isinstance(after, int) and 0 <= after < before
        return before == after or (key in _EXTENDABLE and not shorter)

    return [f"{k} was {then.get(k)}, is {now.get(k)}" for k in then | now if not allowed(k)]
