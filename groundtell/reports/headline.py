"""A run's scores as its page shows them: a few beside their baselines, and the rest in groups."""

from typing import NamedTuple

from groundtell.evaluation.result import Result
from groundtell.metrics import built_in
from groundtell.metrics.phrases import FIRST_MERGED
from groundtell.metrics.score import find
from groundtell.reports.bootstrap import Bootstrap
from groundtell.reports.results import Cell
from groundtell.reports.scores import by_name
from groundtell.reports.tables import score_cell

_FIRST = ("cider", "bleu4", "f1_all", "f1_loc", "box_acc", FIRST_MERGED)
_ORACLE = "ceiling"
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


class Listed(NamedTuple):
    name: str  # in metrics.json, without the split
    label: str
    values: dict[str, float]  # by split


def _label(run: Result, name: str) -> str:
    """`box_acc/grd` has no description of its own, and is called after `box_acc`."""
    score, (above, _, last) = run.describe(name), name.rpartition("/")
    parent = find(above, run.described) if above else None
    if parent and (score.name != name or score.label in ("", parent.label)):
        return f"{_label(run, above)}: {built_in.BASELINES.get(last, last.replace('_', ' '))}"
    if score.label:
        return f"{score.label}, without options" if name.startswith("plain/") else score.label
    words = name.replace("_", " ").replace("/", ", ")
    return words[0].upper() + words[1:]


def _headline(run: Result, name: str, split: str, bootstrap: Bootstrap) -> Headline:
    score, cells = run.describe(name), by_name(run.scores)
    cell, baseline, oracle = Cell(name, cells[name][split], digits=score.digits), None, None
    metrics = {last: f"{score.family}/{last}" for last in built_in.BASELINES if score.family}
    values = {last: cells[m][split] for last, m in metrics.items() if split in cells.get(m, ())}
    if _ORACLE in values:
        oracle = built_in.BASELINES[_ORACLE], Cell(mean=values.pop(_ORACLE), digits=score.digits)
    if values:
        strongest = max(values, key=lambda last: (values[last], last))
        cell, theirs = (score_cell([run], split, m, bootstrap) for m in (name, metrics[strongest]))
        cell.difference, baseline = cell.minus(theirs), (built_in.BASELINES[strongest], theirs)
    is_helped = cells.get(f"plain/{name}", cells[name]) != cells[name]
    parts = (key.rpartition("/") for key, own in cells.items() if own == cells[name])
    same = [last for above, _, last in parts if above == name and last not in built_in.BASELINES]
    notes = [f"by the {same[0].replace('_', ' ')}"] if name == "box_acc" and len(same) == 1 else []
    notes += ["with this run's options"] if is_helped else []
    return Headline(_label(run, name), cell, baseline, oracle, ", ".join(notes))


def headline(run: Result, split: str) -> tuple[list[Headline], list[Headline]]:
    """The scores that a run is judged by, a user's too, and those of its other headline scores
    that say something else."""
    cells = {name: own for name, own in by_name(run.scores).items() if split in own}
    placed = sorted((s for s in run.described if s.headline), key=lambda score: score.headline)
    names = [s.name for s in placed if s.name.rpartition("/")[2] not in built_in.BASELINES]
    own = [name for name in names if not find(name, built_in.ALL)]
    first = [name for name in (*_FIRST, *own) if name in cells]
    others = [
        name
        for name in names
        if name in cells
        and not any(other in name and cells[name] == cells[other] for other in first)
    ]
    bootstrap = Bootstrap()
    shown = {name: _headline(run, name, split, bootstrap) for name in (*first, *others)}
    return [shown[name] for name in first], [shown[name] for name in others]


def grouped_scores(run: Result) -> dict[str, list[Listed]]:
    cells, groups = by_name(run.scores), {title: list[Listed]() for title in (*_GROUPS, "Others")}
    ranks = {score: rank for rank, score in enumerate(run.described)}
    for name in sorted(cells, key=lambda name: ranks.get(run.describe(name), len(ranks))):
        if (score := run.describe(name)).listed or score.headline:
            title = next((t for t, own in _GROUPS.items() if find(name, own)), "Others")
            groups[title].append(Listed(name, _label(run, name), cells[name]))
    return {title: own for title, own in groups.items() if own}
