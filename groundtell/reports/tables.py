"""A table of scores: its cells and lines, as every format reads them."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from groundtell.evaluation.result import Result
from groundtell.metrics.built_in import BASELINES
from groundtell.reports.bootstrap import LEVEL, Bootstrap, Draws, Interval
from groundtell.reports.remarks import with_footnotes

Kind = Literal["row", "baseline", "published", "training-free", "oracle"]
MINUS, ABSENT = "\N{MINUS SIGN}", "–"


def number(value: float, digits: int, sign: str = "") -> str:
    """A number as it is printed: with a minus sign and not a hyphen, and zero without a sign."""
    return f"{value:{sign if round(value, digits) else ''}z.{digits}f}".replace("-", MINUS)


def _bracketed(interval: Interval | None, digits: int, sign: str = "") -> str:
    if interval is None:
        return ""
    return f"[{number(interval.low, digits, sign)}, {number(interval.high, digits, sign)}]"


@dataclass
class Difference:
    """One cell's score minus another's."""

    value: float
    interval: Interval | None
    digits: int
    one_seed: bool  # of either cell

    @property
    def text(self) -> str:
        return number(self.value, self.digits, "+")

    @property
    def span(self) -> str:
        return _bracketed(self.interval, self.digits, "+")

    @property
    def beyond_noise(self) -> bool:
        """Whether the interval, as it is printed, leaves out zero."""
        low, high, _ = self.interval or (0, 0, False)
        return round(low, self.digits) > 0 or round(high, self.digits) < 0

    @property
    def verdict(self) -> str:
        if not self.beyond_noise:
            return "no" if self.interval else "unknown"
        return "for one seed" if self.one_seed else "yes"

    @property
    def star(self) -> str:
        return {"yes": "*", "for one seed": "(*)"}.get(self.verdict, "")


@dataclass
class Cell:
    """One score of one line, over its seeds."""

    metric: str | None = None
    mean: float | None = None
    deviation: float | None = None  # over seeds; none for one
    seeds: int = 0
    one_seed: bool = False  # whether it was trained here, and only once
    draws: Draws | None = field(default=None, repr=False)
    digits: int = 1
    published: str | None = None
    difference: Difference | None = None  # to the baseline
    place: Literal["best", "runner-up", ""] = ""  # in its column
    lead: Difference | None = None  # of the best, over the runner-up

    def minus(self, other: "Cell") -> Difference | None:
        if self.mean is None or other.mean is None:
            return None
        interval = self.draws.minus(other.draws).interval if self.draws and other.draws else None
        one_seed = self.one_seed or other.one_seed
        return Difference(self.mean - other.mean, interval, self.digits, one_seed)

    @property
    def interval(self) -> Interval | None:
        return self.draws.interval if self.draws else None

    @property
    def text(self) -> str:
        if self.mean is None:
            return ABSENT
        spread = "" if self.deviation is None else f" ± {number(self.deviation, self.digits)}"
        return number(self.mean, self.digits) + spread

    @property
    def published_text(self) -> str:
        text = self.published or ""
        return MINUS + text[1:] if text.startswith("-") else text

    @property
    def span(self) -> str:
        return _bracketed(self.interval, self.digits)


def score_cell(
    runs: Sequence[Result], split: str, metric: str | None, bootstrap: Bootstrap
) -> Cell:
    """A score over those of the runs that have it."""
    key = metric if metric and metric.startswith("train/") else f"{split}/{metric}"
    if not (scored := [run for run in runs if key in run.scores]) or metric is None:
        return Cell(metric)
    values = [run.scores[key] for run in scored]
    is_trained = not (scored[0].is_foreign or metric.rpartition("/")[2] in BASELINES)
    return Cell(
        metric,
        mean=statistics.fmean(values),
        deviation=statistics.stdev(values) if len(values) > 1 else None,
        seeds=len(values),
        one_seed=is_trained and len(values) == 1,
        draws=bootstrap.draws(scored, split, metric, key),
        digits=scored[0].describe(metric).digits,
    )


@dataclass(eq=False)
class TableLine:
    """A line of a table: a row of the sweep, a training-free baseline, or published values."""

    label: str
    cells: list[Cell]
    runs: list[Result] = field(default_factory=list)
    kind: Kind = "row"
    scenario: str | None = None
    footnotes: list[str] = field(default_factory=list)  # words that follow the label
    remarks: list[str] = field(default_factory=list)  # sentences that explain those

    @property
    def full_label(self) -> str:
        return with_footnotes(self.label, self.footnotes)

    @property
    def finished(self) -> list[Result]:
        return [run for run in self.runs if run.scores]

    @property
    def is_system(self) -> bool:
        return self.kind not in ("training-free", "oracle")

    @property
    def status(self) -> str:
        if not self.is_system:
            return ""
        if not self.runs:
            return "published only" if self.kind == "published" else "not run"
        states = [run.state for run in self.runs]
        others = [f"{states.count(s)} {s}" for s in dict.fromkeys(states) if s != "finished"]
        done = str(states.count("finished"))
        return f"{done} of {len(states)} ({', '.join(others)})" if others else done


@dataclass
class ScoreTable:
    sweep: str
    title: str
    split: str
    split_is_known: bool  # if not, `split` only names files
    columns: list[str]
    lines: list[TableLine]
    leads: dict[str, list[Difference | None]]  # by the scenario's label, or "", and by column
    notes: list[str]
    baseline: str  # its label
    other_data: bool  # whether the published values are from another data set
    by_seeds: list[str]  # the columns that are not resampled over images
    ours: bool  # whether groundtell wrote its labels, which may then hold maths
    latex: list[str]  # the texts that its author wrote in LaTeX

    @property
    def systems(self) -> list[TableLine]:
        return [line for line in self.lines if line.is_system and line.finished]

    @property
    def compared(self) -> list[TableLine]:
        return [line for line in self.lines if any(cell.difference for cell in line.cells)]

    def footer(self) -> Iterator[list[str]]:
        """The lines under the scores, each with its label first."""
        for scenario, leads in self.leads.items():
            texts = [
                (lead.text, lead.span or ABSENT, lead.verdict) if lead else (ABSENT,) * 3
                for lead in leads
            ]
            start = f"{scenario}: lead" if scenario else "Lead"
            labels = f"{start} over the runner-up", f"{LEVEL}% interval", "Beyond noise"
            yield from map(list, zip(labels, *texts, strict=True))

    @property
    def caption(self) -> list[str]:
        """The notes, and how to read the table."""
        if not self.leads:
            return self.notes
        legend = "The best is bold, and the runner-up in italics."
        return [*self.notes, legend, *self._about_intervals([*self.leads.values()])]

    @property
    def comparison_caption(self) -> list[str]:
        differences = [[cell.difference for cell in line.cells] for line in self.compared]
        legend = (
            f"Difference to {self.baseline}, with its {LEVEL}% interval from a paired bootstrap "
            "over images and seeds. A star marks one that is beyond noise."
        )
        if any(d and d.star == "(*)" for line in differences for d in line):
            legend += " In brackets, it holds only for the one seed that was trained."
        return [legend, *self._about_intervals(differences)]

    def _about_intervals(self, lines: Sequence[Sequence[Difference | None]]) -> Iterator[str]:
        if wide := [
            column
            for column, *differences in zip(self.columns, *lines, strict=True)
            if any(d and d.interval and d.interval.few_seeds for d in differences)
        ]:
            yield f"Too few seeds are what makes the intervals wide for {', '.join(wide)}."
        once = (line.label for line in self.lines if any(cell.one_seed for cell in line.cells))
        if labels := ", ".join(dict.fromkeys(once)):
            yield f"With one seed, an interval lacks the noise of seeds ({labels})."
        if self.by_seeds:
            yield f"Resampled over seeds alone: {', '.join(self.by_seeds)}."
