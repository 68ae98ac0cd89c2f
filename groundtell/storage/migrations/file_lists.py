"""Recognises a task's files in a folder from before commands listed what they wrote."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import yaml

from groundtell.errors import InputError
from groundtell.settings import Node
from groundtell.settings.dotted import get, has
from groundtell.storage.files import read_json, read_text

_HEADERS = {
    "report.csv": "sweep,table,split,",
    "captions.csv": "image,by,caption",
    "misses.csv": "sweep,row,by,",
    "caption_statistics.csv": "row,captions,words,",
}
_CARD_PARAGRAPH = re.compile(
    r"# \S+|## Scores|(A grounded image|To caption pictures|No scores|On its own corpus).*\."
    r"|```python\nimport groundtell|model = .*\nprint.*\n```|(- \w+: .*\n?){4}|\|.*(\n\|.*)*"
)
_IsOwn = Callable[[str], bool]  # for a file's name


def written_before_lists(folder: Path, task: str, found: Sequence[str]) -> list[str]:
    """Those of the files `found` that `task` wrote, in a folder that has no list of them: one of
    an earlier release, or a copy without its hidden files. They are known by their content."""
    kind, _, name = task.partition(" ")
    with suppress(InputError, OSError, yaml.YAMLError, LookupError, TypeError, AttributeError):
        return [*filter(_RECOGNISERS[kind](folder / name), found)]
    return []


def _config_in(folder: Path, task: str) -> Node | None:
    path = folder / "config.yaml"
    stored = yaml.safe_load(read_text(path)) if path.is_file() else None
    return stored if has(stored, "provenance.format") and get(stored, "task") == task else None


def _of_corpus(file: Path) -> _IsOwn:
    import h5py

    with h5py.File(file, locking=False) as corpus:
        is_corpus = corpus.attrs["format"] == "groundtell-corpus"
    return lambda _: is_corpus


def _of_run(task: str, folder: Path) -> _IsOwn:
    """Of a training run or an evaluation. A config alone may have been copied there."""
    stored, was_scored = _config_in(folder, task), (folder / "details").is_dir()
    is_finished = was_scored and (folder / "metrics.json").is_file()
    scores = read_json(folder / "metrics.json") if is_finished else {}

    def is_own(name: str) -> bool:
        if name in ("config.yaml", ".unfinished", "wandb_id") or name.endswith(".ckpt"):
            return True
        if is_finished and (part := re.fullmatch(r"[a-z]+_([a-z]+)(?:_(.+))?\.json", name)):
            split, alignment = part.groups()
            start = "" if alignment in (None, "generated") else f"box_acc/{alignment}"
            return any(key.startswith(f"{split}/{start}") for key in scores)
        return was_scored

    return lambda name: stored is not None and is_own(name)


def _of_scores(folder: Path) -> _IsOwn:
    is_ours = {"missing", "repeated"} <= read_json(folder / "coverage.json").keys()
    return lambda name: is_ours and (name != "config.yaml" or bool(_config_in(folder, "score")))


def _of_export(folder: Path) -> _IsOwn:
    def is_unedited_card() -> bool:
        paragraphs = read_text(folder / "README.md").strip().split("\n\n")
        return all(map(_CARD_PARAGRAPH.fullmatch, paragraphs))

    is_ours = bool(read_json(folder / "config.json")["export"])
    return lambda name: is_ours and (name != "README.md" or is_unedited_card())


def _of_sentences(file: str, folder: Path) -> _IsOwn:
    entries = read_json(folder / file)
    is_ours = bool(entries) and all({"alignment", "words"} <= entry.keys() for entry in entries)
    names = {file, *(entry.get("picture") for entry in entries)}
    return lambda name: is_ours and name in names


def _of_report(folder: Path) -> _IsOwn:
    def has_header(name: str) -> bool:
        return name not in _HEADERS or read_text(folder / name).startswith(_HEADERS[name])

    return lambda name: has_header("report.csv") and has_header(name)


def _of_timings(file: str, folder: Path) -> _IsOwn:
    is_ours = {"hardware", "torch", "config"} <= read_json(folder / file).keys()
    return lambda _: is_ours


def _of_multirun(folder: Path) -> _IsOwn:
    def is_own(name: str) -> bool:
        if name == "sweeps.json":
            return has(read_json(folder / name), "sweeps")
        if name == "multirun.yaml":
            return "groundtell.conf" in read_text(folder / name)
        runs = (path.parent for path in folder.glob("*-seed*/config.yaml"))
        beside = (own for own in ("sweeps.json", "multirun.yaml") if (folder / own).is_file())
        return any(map(is_own, beside)) or any(_config_in(run, "train") for run in runs)

    return is_own


_RECOGNISERS: dict[str, Callable[[Path], _IsOwn]] = {  # of the tasks that those releases had
    "prepare": _of_corpus,
    "train": partial(_of_run, "train"),
    "evaluate": partial(_of_run, "evaluate"),
    "score": _of_scores,
    "export": _of_export,
    "caption": partial(_of_sentences, "captions.json"),
    "ground": partial(_of_sentences, "groundings.json"),
    "report": _of_report,
    "bench": partial(_of_timings, "bench.json"),
    "check": partial(_of_timings, "check.json"),
    "multirun": _of_multirun,
}
