"""The files of a run or a sweep that was stored before output folders listed their files."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import yaml

from groundtell.errors import InputError
from groundtell.settings.dotted import get, has
from groundtell.storage.files import read_json, read_text

_CHECKPOINTS = ("best.ckpt", "last.ckpt", "stages/*/best.ckpt", "stages/*/last.ckpt")
_FIGURES = ("curves", "misses")
_ALIGNMENTS = "generated attention prior posterior exact_posterior tempered prototype grd"


def written_before_lists(folder: Path, task: str, names: Sequence[str]) -> list[str]:
    """Glob patterns for the files of the run or sweep that `folder` has the record of, so that it
    can go on. `names` are those that `task` writes today. Any other folder's files are no one's."""
    with suppress(InputError, yaml.YAMLError, LookupError, TypeError):  # it has no such record
        if task == "train":
            return _of_run(folder, names)
        if task in ("multirun", "report"):
            return _of_sweep(folder)
    return []


def _of_run(folder: Path, names: Sequence[str]) -> list[str]:
    config = yaml.safe_load(read_text(folder / "config.yaml"))
    if not (has(config, "provenance.format") and get(config, "task") == "train"):
        return []
    files = ["config.yaml", ".unfinished", "wandb_id", "details/code.diff", *_CHECKPOINTS]
    if any(any(folder.glob(name)) for name in _CHECKPOINTS) and (folder / "details").is_dir():
        files += [name for name in names if "*" not in name]  # it was scored
        pairs = product(("val", "test"), _ALIGNMENTS.split())
        files += [f"grounding_{split}_{alignment}.json" for split, alignment in pairs]
    return files


def _of_sweep(folder: Path) -> list[str]:
    record = read_json(folder / "sweeps.json")
    figures = [f"figures/{kind}_{name}.*" for name in record["sweeps"] for kind in _FIGURES]
    files = ["sweeps.json", "multirun.yaml", "failures/*"]
    if (folder / "report.csv").is_file():
        files += ["report.*", *figures]
        files += ["captions.csv", "misses.csv"] if record["format"] > 1 else []
    return files
