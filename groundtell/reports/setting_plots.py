"""Scores against a setting that a report's rows vary."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib.artist import Artist

from groundtell.evaluation.result import Result
from groundtell.reports.bootstrap import LEVEL
from groundtell.reports.comparable import Differences, as_typed
from groundtell.reports.figures import Panels
from groundtell.reports.tables import ScoreTable, TableLine
from groundtell.settings.dotted import get

_LEAST_VALUES = 3  # for a plot that nobody asked for
_MOST_SERIES, _SETTINGS_IN_A_LABEL = 8, 2
_LOGARITHMIC_FROM = 30  # the largest value, as a multiple of the smallest


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def swept_settings(rows: Mapping[str, Result], differences: Mapping[str, Differences]) -> list[str]:
    """The keys that have several numbers among the rows of one model."""
    values = defaultdict[tuple[str, str | None], set[object]](set)
    for label, settings in differences.items():
        for key in (key for key in settings if _is_number(settings[key])):
            values[key, rows[label].record.chosen.get("model")].add(settings[key])
    return [
        *dict.fromkeys(key for (key, _), numbers in values.items() if len(numbers) >= _LEAST_VALUES)
    ]


def _value(run: Result, key: str) -> Any:
    return run.record.chosen.get(key, get(run.config, key))


def _series(
    lines: Sequence[TableLine], key: str, others: Collection[str]
) -> dict[str, list[TableLine]]:
    """Groups the lines that differ in `key` alone, by their label in the legend."""

    def setting(line: TableLine, name: str) -> str:
        return f"{name}={as_typed(_value(line.finished[0], name))}"

    varied = [n for n in others if n != key and len({setting(line, n) for line in lines}) > 1]
    series = defaultdict[str, list[TableLine]](list)
    for line in lines:
        names = [line.scenario or "", *(setting(line, name) for name in varied)]
        series[" ".join(filter(None, names))].append(line)
    is_brief = len(varied) <= _SETTINGS_IN_A_LABEL
    return {name if is_brief else group[0].full_label: group for name, group in series.items()}


def setting_plot(
    table: ScoreTable, key: str, others: Collection[str], synthetic: bool
) -> Panels | None:
    """A panel for each column of a table. `others` are all the keys in which rows differ."""
    lines = [line for line in table.systems if _value(line.finished[0], key) is not None]
    columns = [at for at, _ in enumerate(table.columns) if any(n.cells[at].seeds for n in lines)]
    xs = {line: _value(line.finished[0], key) for line in lines}
    if not (numeric := all(map(_is_number, xs.values()))):
        xs = {line: as_typed(value).replace("$", r"\$") for line, value in xs.items()}
    if not columns or len(set(xs.values())) < 2:
        return None
    series = _series(sorted(lines, key=xs.__getitem__), key, others)
    levels = [line for line in table.systems if line not in xs]
    panels, entries = Panels(len(columns)), dict[str, Artist]()
    for at in columns:
        axes = panels.add(table.columns[at], f"{key} (synthetic data)" if synthetic else key)
        for index, (name, group) in enumerate(series.items()):
            if len(series) > _MOST_SERIES:  # as in a search, where each trial differs in several
                index, name = 0, "other settings differ too"
            group = [line for line in group if line.cells[at].seeds]
            points = [xs[line] for line in group], [line.cells[at].mean or 0 for line in group]
            label = name or "mean over seeds"
            (entries[label],) = axes.plot(*points, "o-" if numeric else "o", c=f"C{index}", ms=4)
            for line in group:
                if span := line.cells[at].interval:
                    axes.plot([xs[line]] * 2, span[:2], color=f"C{index}", marker="_", lw=1)
        for line, colour in zip(levels, cycle(f"C{9 - n}" for n in range(9))):
            if (mean := line.cells[at].mean) is not None:
                entries[line.full_label] = axes.axhline(mean, color=colour, ls="--", lw=1.2)
        baselines = [line.cells[at].mean for line in table.lines if line.kind == "training-free"]
        if means := [mean for mean in baselines if mean is not None]:
            level = axes.axhline(max(means), color="k", ls="--", lw=1.2)
            entries["best training-free baseline"] = level
        if numeric and 0 < _LOGARITHMIC_FROM * min(xs.values()) <= max(xs.values()):
            axes.set_xscale("log")
        axes.set_xmargin(0.05 if numeric else 0.3)
    if any(line.cells[at].interval for line in lines for at in columns):
        (bar,) = axes.plot([], [], "|", color="0.3", ms=9)
        entries[f"{LEVEL}% bootstrap interval"] = bar
    panels.legend(entries, of_all=True)
    return panels
