"""task=export: a small folder to share, which `load` and `checkpoint=` accept."""

from pathlib import Path
from typing import Any

from groundtell.errors import InputError
from groundtell.reports.model_card import model_card
from groundtell.reports.runs import Run
from groundtell.settings import RequiredPath
from groundtell.storage.checkpoint import KEY, header, load_trained, read_checkpoint
from groundtell.storage.exports import is_export, write_export
from groundtell.tasks.settings import CheckpointSettings

_LOCAL = (
    "out",
    "logger",
    "start_from",
    "from_config",
    "scoring",
    "callbacks",
)  # of the machine that trained it


class Settings(CheckpointSettings):
    out: RequiredPath


def run(config: dict[str, Any]) -> None:
    checkpoint, folder = (Path(config[key]).expanduser().resolve() for key in ("checkpoint", "out"))
    network, info, stored = load_trained(checkpoint, config["imports"])
    if folder.exists() and (
        not folder.is_dir() or (any(folder.iterdir()) and not is_export(folder))
    ):
        raise InputError(f"{folder}: holds other files, which stay. Give out= a new folder.")
    shared = {key: value for key, value in stored.items() if key not in _LOCAL}
    shared["data"] = stored["data"] | ({"path": None} if "path" in stored["data"] else {})
    shared["model"] = {k: v for k, v in stored.get("model", {}).items() if k != "detector_weights"}
    described = header(network, read_checkpoint(checkpoint)[KEY]["settings"], info, shared)
    # A run's scores are those of its best checkpoint alone.
    run = Run(checkpoint.parent if checkpoint.name == "best.ckpt" else checkpoint, 0)
    write_export(folder, described, network.state_dict(), model_card(network, info, shared, run))
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"Saved: {folder} ({size / 1e6:.1f} MB)")
