"""Writes the page of one run or evaluation, from what its folder holds."""

from collections.abc import Sequence
from typing import NamedTuple

from groundtell.evaluation.result import Result
from groundtell.metrics import built_in
from groundtell.metrics.phrases import FIRST_MERGED
from groundtell.metrics.score import find
from groundtell.reports.bootstrap import Bootstrap
from groundtell.reports.caption_statistics import NOTE, caption_statistics
from groundtell.reports.curves import run_curves
from groundtell.reports.explorer import Explorer
from groundtell.reports.gallery import run_scenes
from groundtell.reports.misses import Choice, analyse
from groundtell.reports.page import write_page
from groundtell.reports.remarks import SPLIT_NAMES, remarks
from groundtell.reports.scores import by_name, ordered_scores
from groundtell.reports.sources import Sources
from groundtell.reports.tables import Cell, number, score_cell

_FIRST = ("cider", "bleu4", "f1_all", "f1_loc", "box_acc", FIRST_MERGED)
_GROUPS = {
    "Captions": [*built_in.CAPTIONS, *built_in.CHAIR],
    "Boxes of words": built_in.GROUNDING,
    "Boxes of phrases": built_in.PHRASES,
    "The objects' space": built_in.STRUCTURE,
    "The posterior": built_in.POSTERIOR,
}


class Headline(NamedTuple):
    """A score, beside the strongest training-free baseline and the oracle, with their labels."""

    label: str
    cell: Cell  # with its difference to that baseline
    baseline: tuple[str, Cell] | None
    oracle: tuple[str, Cell] | None
    note: str


def write_run_report(
    run: Result,
    split: str,
    notes: Sequence[str],
    sources: Sources,
    synthetic: bool,
    with_curves: bool = True,
    maps: bytes | None = None,
) -> None:
    """Writes report.html and its curves. `notes` are the evaluation's, and `maps` t-SNE's PNG."""
    title = run.about and run.about.name or run.folder.name
    rows, curves = {title: run}, run_curves(run, synthetic) if with_curves else None
    # A test split without references has captions to show, and no scores.
    scored = split if any(key.startswith(f"{split}/") for key in run.scores) else "val"
    write_page(
        run.folder,
        "run.html",
        title=title,
        run=run,
        split=scored,
        split_name=SPLIT_NAMES[scored],
        synthetic=synthetic,
        headline=_headlines(run, scored),
        groups=_grouped_scores(run),
        remarks=remarks(run.record, run.about),
        notes=notes,
        curves=curves.save(run.folder, "curves") if curves else None,
        statistics=caption_statistics(rows, split, sources),
        statistics_note=NOTE,
        misses=analyse(rows, split, Choice(), sources.pictures),
        gallery=run_scenes(run, split),
        maps=maps,
        number=number,
        explorer=Explorer(rows, split, sources),
    )


def _label(run: Result, name: str) -> str:
    """A score's label. One without a description, as `box_acc/grd`, is called after its parent."""
    score, (above, _, last) = run.describe(name), name.rpartition("/")
    parent = find(above, run.described) if above else None
    if parent and (score.name != name or score.label in ("", parent.label)):
        return f"{_label(run, above)}: {built_in.BASELINES.get(last, last.replace('_', ' '))}"
    if score.label:
        return f"{score.label}, without options" if name.startswith("plain/") else score.label
    words = name.replace("_", " ").replace("/", ", ")
    return words[0].upper() + words[1:]


def _headline(run: Result, name: str, split: str, bootstrap: Bootstrap) -> Headline:
    values, family = by_name(run.scores), run.describe(name).family
    cell, others = score_cell([run], split, name, bootstrap), {}
    for last, label in built_in.BASELINES.items():
        if family and split in values.get(f"{family}/{last}", ()):
            others[last] = label, score_cell([run], split, f"{family}/{last}", bootstrap)
    oracle = others.pop("ceiling", None)
    if baseline := max(others.values(), key=lambda pair: pair[1].mean or 0, default=None):
        cell.difference = cell.minus(baseline[1])
    equal = (key.rpartition("/") for key in values if values[key] == values[name])
    same = [last for above, _, last in equal if above == name and last not in built_in.BASELINES]
    notes = [f"by the {same[0].replace('_', ' ')}"] if name == "box_acc" and len(same) == 1 else []
    if values.get(f"plain/{name}", values[name]) != values[name]:
        notes.append("with this run's options")
    return Headline(_label(run, name), cell, baseline, oracle, ", ".join(notes))


def _headlines(run: Result, split: str) -> list[list[Headline]]:
    """The scores that a run is judged by, a user's too, and those of its other headline scores
    that say something else."""
    values = {name: splits for name, splits in by_name(run.scores).items() if split in splits}
    placed = sorted((s for s in run.described if s.headline), key=lambda score: score.headline)
    names = [s.name for s in placed if s.name.rpartition("/")[2] not in built_in.BASELINES]
    users = [name for name in names if not find(name, built_in.ALL)]
    first = [name for name in (*_FIRST, *users) if name in values]
    others = [
        name
        for name in names
        if name in values
        and not any(other in name and values[name] == values[other] for other in first)
    ]
    bootstrap = Bootstrap()
    return [[_headline(run, name, split, bootstrap) for name in part] for part in (first, others)]


def _grouped_scores(run: Result) -> dict[str, list[tuple[str, str, dict[str, float]]]]:
    """For each group, its scores' keys, labels and values by split."""
    groups: dict[str, list[tuple[str, str, dict[str, float]]]] = {}
    for name, score, values in ordered_scores(run.scores, run.described):
        if score.listed or score.headline:
            title = next((t for t, members in _GROUPS.items() if find(name, members)), "Others")
            groups.setdefault(title, []).append((name, _label(run, name), values))
    return groups
