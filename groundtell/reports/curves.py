"""Learning curves, from the runs' logs. A dashed line is always a baseline's."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.patches import Patch
from numpy.typing import NDArray

from groundtell.evaluation.result import Result
from groundtell.metrics import built_in
from groundtell.reports.figures import Panels

History = dict[str, dict[int, float]]  # metric → update → value
_NO_LOSS_TERMS = re.compile(r"train/(beta|reward|lr([-/].*)?|updates_at_.*)")
_FAR_SMALLER = 20  # than the total loss, beside which a term would look flat
_TERMS = {"loss": "total", "ceiling": "oracle", "cider": "CIDEr", "kl": "KL", "beta": "β"}
_TERMS |= dict.fromkeys(("word_loss", "cross_entropy"), "cross-entropy")
_MARKERS = "os^D"
# The tables ask a detector for whole phrases, so their box accuracy is another measure.
_BOX_ACCURACY = "Validation box accuracy, by single words"
_LOSS = "Validation loss, in nats per word"
_OF_SWEEPS = {"Validation CIDEr": "val/cider", _BOX_ACCURACY: "val/box_acc", _LOSS: "val/word_loss"}
_WINDOWS = 15  # a running mean is over this fraction of a curve's points
_BASELINES = [f"val/box_acc/{name}" for name in built_in.BASELINES]


class _CurvePanel(NamedTuple):
    title: str
    history: History
    names: list[str]


def _updates(synthetic: bool) -> str:
    return "updates (synthetic data)" if synthetic else "updates"


def read_history(folder: Path) -> History:
    """A run's CSV logs. A later attempt replaces the steps that it repeated."""
    history: History = {}
    paths = folder.glob("logs/version_*/metrics.csv")
    for path in sorted(paths, key=lambda path: int(path.parent.name.rpartition("_")[2])):
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                if None in row or None in row.values():  # cut short by a kill
                    continue
                for name, value in row.items():
                    if value and "/" in name:
                        history.setdefault(name, {})[int(row["step"]) + 1] = float(value)
    return history


def _history(folder: Path) -> History:
    """A run's logs with the validation loss, which is the logarithm of the perplexity."""
    history = read_history(folder)
    if perplexity := history.get("val/perplexity"):
        history["val/word_loss"] = {update: math.log(p) for update, p in perplexity.items()}
    return history


def _smoothed(values: Sequence[float]) -> NDArray[np.float64]:
    """A centred running mean. Its window is narrower at the start, where a loss falls steeply."""
    places, sums = np.arange(len(values)), np.concatenate([[0], np.cumsum(values)])
    reach = np.minimum(len(values) // (2 * _WINDOWS), places)
    starts, stops = places - reach, np.minimum(places + reach + 1, len(values))
    return np.asarray((sums[stops] - sums[starts]) / (stops - starts))


def _loss_panels(history: History) -> dict[str, list[str]]:
    """The logged terms of the loss, a user's too, by the title of their panel."""
    terms = [n for n in history if n.startswith("train/") and not _NO_LOSS_TERMS.fullmatch(n)]
    sizes = {name: median(map(abs, history[name].values())) for name in terms}
    apart = [name for name in terms if sizes[name] * _FAR_SMALLER < max(sizes.values())]
    together = sorted((n for n in terms if n not in apart), key=lambda n: n != "train/loss")
    return {"Training loss and its terms, per sentence": together} | {
        f"Loss term: {name.partition('/')[2]}": [name] for name in apart
    }


def _run_panels(run: Result) -> Iterator[_CurvePanel]:
    ours = {score.name for score in built_in.ALL}
    users = {
        f"Validation {score.label or score.name}": [f"val/{score.name}"]
        for score in run.described
        if score.name not in ours and score.headline
    }
    stages = sorted(run.folder.glob("stages/*/"))
    for folder in (*stages, run.folder):
        history = _history(folder)
        panels = _loss_panels(history) | {
            "Self-critical reward": ["train/reward"],
            _LOSS: ["val/word_loss"],
            "Validation CIDEr": ["val/cider"],
        }
        if folder == run.folder:
            boxes = sorted(name for name in history if name.startswith("val/box_acc/"))
            panels[_BOX_ACCURACY] = sorted(boxes, key=_BASELINES.__contains__)
            panels["β, and nats per word"] = ["train/beta", "val/kl", "val/posterior_gap"]
            panels |= users
        for title, names in panels.items():
            if names := [name for name in names if name in history]:
                stage = f", {folder.name} stage" if folder != run.folder else ""
                yield _CurvePanel(title + stage, history, names)


def _label(name: str) -> str:
    label = _TERMS.get(last := name.rpartition("/")[2], last.replace("_", " "))
    return f"baseline: {label}" if name in _BASELINES and last != "ceiling" else label


def run_curves(run: Result, synthetic: bool) -> Panels | None:
    if not (contents := [*_run_panels(run)]):
        return None
    panels = Panels(len(contents), max(len(panel.names) for panel in contents) // 2 + 2)
    for title, history, names in contents:
        axes, entries = panels.add(title, _updates(synthetic)), dict[str, Artist]()
        for name in names:
            if (same := [other for other in names if history[other] == history[name]])[0] != name:
                continue  # it would hide the first
            updates, values = zip(*sorted(history[name].items()), strict=True)
            label = " = ".join(map(_label, same))
            if name in _BASELINES:  # it does not change during training
                entries[label] = axes.axhline(values[-1], c=f"C{len(entries)}", ls="--", lw=1)
                continue
            style: dict[str, Any] = {"marker": "."} if name.startswith("val/") else {}
            style |= {"color": "k", "lw": 2.2} if name == "train/loss" else {}
            if name.startswith("train/") and name != "train/beta" and len(values) >= 2 * _WINDOWS:
                values, label = tuple(_smoothed(values)), f"{label}, smoothed"
            (entries[label],) = axes.plot(updates, values, **style)
        if title == "Validation CIDEr" and (best := run.scores.get("train/updates_at_best")):
            entries["the best checkpoint"] = axes.axvline(best, color="grey", linestyle=":")
        panels.legend(entries)
    return panels


def sweep_curves(
    rows: Mapping[str, Sequence[Result]], baseline: str | None, synthetic: bool
) -> Panels | None:
    """For each row, the mean and the range of its seeds, as far as all of them trained."""
    histories = {label: [_history(run.folder) for run in runs] for label, runs in rows.items()}
    every = [history for seeds in histories.values() for history in seeds]
    if not (
        keys := {
            t: key for t, key in _OF_SWEEPS.items() if any(key in history for history in every)
        }
    ):
        return None
    panels, entries, extra = Panels(len(keys)), dict[str, Artist](), dict[str, Artist]()
    for title, key in keys.items():
        axes = panels.add(title, _updates(synthetic))
        for index, (label, seeds) in enumerate(histories.items()):
            if not (series := [history[key] for history in seeds if key in history]):
                continue
            updates = sorted(set.intersection(*map(set, series)))
            values = np.array([[one[update] for update in updates] for one in series])
            style: dict[str, Any] = {"color": f"C{index}", "ms": 3}
            style |= {"marker": _MARKERS[index // 10 % 4], "ls": "--" if label == baseline else "-"}
            name = f"{label} (baseline)" if label == baseline else label
            (entries[name],) = axes.plot(updates, values.mean(0), **style)
            axes.fill_between(updates, values.min(0), values.max(0), fc=f"C{index}", alpha=0.15)
            if len(series) > 1:
                extra["range of the seeds"] = Patch(fc="0.85")
        baselines = [name for name in _BASELINES if key == "val/box_acc" and "ceiling" not in name]
        if levels := [
            max(history[name].values())
            for history in every
            for name in baselines
            if name in history
        ]:
            line = axes.axhline(max(levels), color="0.3", ls="--", lw=1)
            extra["best training-free baseline"] = line
    panels.legend(entries | extra, of_all=True)
    return panels
