"""Box accuracy by class, for the lines of a report's first grounding table."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from groundtell.evaluation.result import Result
from groundtell.reports.comparable import scored_alike
from groundtell.reports.results import Cell
from groundtell.reports.tables import SweepResults


class ByClass(NamedTuple):
    columns: list[str]
    classes: list[tuple[str, int, list[float | None]]]  # a name, its words, and each accuracy


def accuracy_by_class(sweep: SweepResults) -> ByClass:
    def by_class(cell: Cell) -> bool:
        return sweep.describe(cell.metric).resampling == "classes"

    tables = [
        table for table in sweep.tables if any(by_class(c) for n in table.systems for c in n.cells)
    ]
    if not tables and scored_alike([*sweep.first_runs().values()], sweep.split, "box_acc"):
        tables = [sweep.table_of("box_acc")]
    for table in tables:
        columns, words = dict[str, dict[str, float]](), dict[str, int]()
        for line in table.lines:
            if grounding := [cell for cell in line.cells if cell.seeds and by_class(cell)]:
                metric = str(grounding[-1].metric)
                columns[line.marked] = _class_means(line.runs, table.split, metric, words)
        if words:
            ranked = sorted(words, key=lambda name: (-words[name], name))
            classes = [(c, words[c], [own.get(c) for own in columns.values()]) for c in ranked]
            return ByClass([*columns], classes)
    return ByClass([], [])


def _class_means(
    runs: Sequence[Result], split: str, metric: str, words: dict[str, int]
) -> dict[str, float]:
    """Also fills `words` with each class's number of annotated words."""
    rates: dict[str, list[float]] = {}
    for run in runs:
        if run.scores and (trials := run.details(split).trials) and metric in trials.by_metric:
            _, kinds, hits = trials.by_metric[metric]
            for kind in set(kinds.tolist()):
                own, name = hits[kinds == kind], trials.classes[kind]
                words[name] = len(own)
                rates.setdefault(name, []).append(100 * float(own.mean()))
    return {name: statistics.fmean(values) for name, values in rates.items()}
