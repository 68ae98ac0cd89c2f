"""A run's scores as its page shows them: a few beside their baselines, and the rest in groups."""

from collections.abc import Mapping
from typing import NamedTuple

from groundtell.metrics import built_in
from groundtell.metrics.phrases import FIRST_MERGED
from groundtell.metrics.score import find
from groundtell.reports.runs import Run
from groundtell.reports.scores import by_name

_FIRST = ("cider", "bleu4", "f1_all", "f1_loc", "box_acc", FIRST_MERGED)
_ORACLE = "ceiling"
_GROUPS = {
    "Captions": [*built_in.CAPTIONS, *built_in.CHAIR],
    "Boxes of words": built_in.GROUNDING,
    "Boxes of phrases": built_in.PHRASES,
    "The objects' space": built_in.STRUCTURE,
    "The posterior": built_in.POSTERIOR,
}


class Shown(NamedTuple):
    name: str  # in metrics.json, without the split
    label: str
    values: dict[str, str]  # by split
    beside: list[tuple[str, str]]  # labels and values: the strongest baseline, and the oracle
    note: str = ""


def _label(run: Run, name: str) -> str:
    """`box_acc/grd` has no description of its own, and is called after `box_acc`."""
    score, (above, _, last) = run.describe(name), name.rpartition("/")
    parent = find(above, run.described) if above else None
    if parent and (score.name != name or score.label in ("", parent.label)):
        return f"{_label(run, above)}: {built_in.RULES.get(last, last.replace('_', ' '))}"
    if score.label:
        return f"{score.label}, without options" if name.startswith("plain/") else score.label
    words = name.replace("_", " ").replace("/", ", ")
    return words[0].upper() + words[1:]


def _shown(run: Run, name: str, split: str, cells: Mapping[str, Mapping[str, float]]) -> Shown:
    score = run.describe(name)

    def number(value: float) -> str:
        return f"{value:.{score.digits}f}"

    keys = {rule: f"{split}/{score.family}/{rule}" for rule in built_in.RULES if score.family}
    rules = {rule: run.scores[key] for rule, key in keys.items() if key in run.scores}
    free = sorted(rules.keys() - {_ORACLE}, key=lambda rule: (rules[rule], rule))
    beside = [(built_in.RULES[r], number(rules[r])) for r in (*free[-1:], _ORACLE) if r in rules]
    is_helped = cells.get(f"plain/{name}", cells[name]) != cells[name]
    values = {own: number(value) for own, value in cells[name].items()}
    parts = (key.rpartition("/") for key, own in cells.items() if own == cells[name])
    same = [last for above, _, last in parts if above == name and last not in built_in.RULES]
    notes = [f"by the {same[0].replace('_', ' ')}"] if name == "box_acc" and len(same) == 1 else []
    notes += ["with this run's options"] if is_helped else []
    return Shown(name, _label(run, name), values, beside, ", ".join(notes))


def headline(run: Run, split: str) -> tuple[list[Shown], list[Shown]]:
    """The scores that a run is judged by, a user's too, and those of its other headline scores
    that say something else."""
    cells = {name: own for name, own in by_name(run.scores).items() if split in own}
    placed = sorted((s for s in run.described if s.headline), key=lambda score: score.headline)
    names = [s.name for s in placed if s.name.rpartition("/")[2] not in built_in.RULES]
    own = [name for name in names if not find(name, built_in.ALL)]
    first = [name for name in (*_FIRST, *own) if name in cells]
    others = [
        name
        for name in names
        if name in cells
        and not any(other in name and cells[name] == cells[other] for other in first)
    ]
    shown = {name: _shown(run, name, split, cells) for name in (*first, *others)}
    return [shown[name] for name in first], [shown[name] for name in others]


def grouped_scores(run: Run) -> dict[str, list[Shown]]:
    cells, groups = by_name(run.scores), {title: list[Shown]() for title in (*_GROUPS, "Others")}
    ranks = {score: rank for rank, score in enumerate(run.described)}
    for name in sorted(cells, key=lambda name: ranks.get(run.describe(name), len(ranks))):
        if (score := run.describe(name)).listed or score.headline:
            title = next((t for t, own in _GROUPS.items() if find(name, own)), "Others")
            values = {split: f"{value:.2f}" for split, value in cells[name].items()}
            groups[title].append(Shown(name, _label(run, name), values, []))
    return {title: own for title, own in groups.items() if own}
