"""The files of a run or a multirun that was stored before output folders listed their files."""

from collections.abc import Iterable, Sequence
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
    """Glob patterns for the files of the run or multirun whose record is in `folder`, so that it
    can go on. `names` are those that `task` writes today. Any other folder's files are no one's."""
    with suppress(InputError, yaml.YAMLError, LookupError, TypeError):  # it has no such record
        if task == "train":
            return _of_run(folder, names)
        if task in ("multirun", "report"):
            return _of_sweep(folder) if (folder / "sweeps.json").exists() else _of_multirun(folder)
    return []


def _is_run(folder: Path) -> bool:
    config = yaml.safe_load(read_text(folder / "config.yaml"))
    return has(config, "provenance.format") and get(config, "task") == "train"


def _of_multirun(folder: Path) -> list[str]:
    """Hydra's own files beside the runs, and the report that ends a search."""
    if not any(_is_run(file.parent) for file in folder.glob("*-seed*/config.yaml")):
        return []
    files = ["multirun.yaml", searched := "optimization_results.yaml", "failures/*"]
    if (folder / searched).is_file():
        files += _of_report(folder, ["comparison"], has_tables=True)
    return files


def _of_run(folder: Path, names: Sequence[str]) -> list[str]:
    if not _is_run(folder):
        return []
    files = ["config.yaml", ".unfinished", "wandb_id", "details/code.diff", *_CHECKPOINTS]
    if any(any(folder.glob(name)) for name in _CHECKPOINTS) and (folder / "details").is_dir():
        files += [name for name in names if "*" not in name]  # it was scored
        pairs = product(("val", "test"), _ALIGNMENTS.split())
        files += [f"grounding_{split}_{alignment}.json" for split, alignment in pairs]
    return files


def _of_sweep(folder: Path) -> list[str]:
    record = read_json(folder / "sweeps.json")
    report = _of_report(folder, record["sweeps"], has_tables=record["format"] > 1)
    return ["sweeps.json", "multirun.yaml", "failures/*", *report]


def _of_report(folder: Path, titles: Iterable[str], has_tables: bool) -> list[str]:
    figures = [f"figures/{kind}_{title}.*" for title in titles for kind in _FIGURES]
    files = ["report.*", *figures, *["captions.csv", "misses.csv"] * has_tables]
    return files if (folder / "report.csv").is_file() else []
