"""The error analysis as figures for a paper."""

from itertools import cycle
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from groundtell.data.info import Box
from groundtell.data.phrases import union
from groundtell.metrics.boxes.misses import OUTCOMES
from groundtell.reports.drawing import COLOURS
from groundtell.reports.misses import Analysis, Case

_PANEL_INCHES, _LINE_INCHES = 3.2, 0.17


def kinds_figure(analysis: Analysis, synthetic: bool) -> Figure:
    rows = [tally.overall for tally in analysis.tallies.values()]
    figure = Figure(figsize=(8, 1.3 + 0.35 * len(rows)), layout="constrained")
    unit = "% of phrases (synthetic data)" if synthetic else "% of phrases"
    axes = figure.add_subplot(xlim=(0, 100), xlabel=unit)
    starts, colours = [0.0] * len(rows), dict(zip(OUTCOMES, ("#cfcfcf", *COLOURS), strict=False))
    for key, label in analysis.outcomes.items():
        shares = [100 * row[key] / max(row.total(), 1) for row in rows]
        axes.barh(range(len(rows)), shares, left=starts, label=label, color=colours[key])  # type: ignore[index]
        starts = [start + share for start, share in zip(starts, shares, strict=True)]
    axes.set_yticks(range(len(rows)), [*analysis.tallies], parse_math=False)
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4, fontsize=8, frameon=False)
    return figure


def _outline(box: Box, colour: str, style: str) -> Rectangle:
    return Rectangle(
        box[:2], box[2] - box[0], box[3] - box[1], fill=False, ec=colour, ls=style, lw=1.6
    )


def case_figure(case: Case) -> Figure:
    """A panel for each row. A ground-truth box is dashed."""
    (width, height), lines = case.size, max(map(len, case.panels.values()))
    tall = _PANEL_INCHES * min(height / width, 2) + _LINE_INCHES * (lines + 4)
    figure = Figure(figsize=(_PANEL_INCHES * len(case.panels), tall), layout="constrained")
    figure.suptitle(" ".join(case.tokens).replace("$", r"\$"), fontsize=9, wrap=True)
    for place, (label, phrases) in enumerate(case.panels.items(), 1):
        axes = figure.add_subplot(1, len(case.panels), place, xticks=[], yticks=[], aspect="equal")
        axes.set_title(label, fontsize=9, parse_math=False)
        if case.picture:
            axes.imshow(case.picture, extent=(0, width, height, 0))
        axes.set(xlim=(0, width), ylim=(height, 0))
        for line, ((phrase, _, box, outcome), colour) in enumerate(zip(phrases, cycle(COLOURS))):
            axes.add_patch(_outline(union(phrase.boxes), colour, "--"))
            if box:
                axes.add_patch(_outline(box, colour, "-"))
            text = f"{' '.join(case.tokens[phrase.start : phrase.stop])}: {OUTCOMES[outcome]}"
            below: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
            axes.annotate(
                text,
                (0, 0),
                (0, -11 * (line + 1)),
                **below,
                color=colour,
                fontsize=8,
                parse_math=False,
            )
    return figure
