"""A table of scores: its cells and lines, as every format reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from groundtell.evaluation.result import Result
from groundtell.reports.bootstrap import LEVEL, Draws, Interval
from groundtell.reports.remarks import marked

Kind = Literal["row", "baseline", "published", "training-free", "oracle"]
Place = Literal["best", "runner-up", ""]
MINUS, ABSENT = "\N{MINUS SIGN}", "–"


def number(value: float, digits: int, sign: str = "") -> str:
    """A number as it is printed, with a minus sign and not a hyphen."""
    return f"{value:{sign}z.{digits}f}".replace("-", MINUS)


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


@dataclass
class Cell:
    """One score of one line, over its seeds."""

    metric: str | None = None
    mean: float | None = None
    deviation: float | None = None  # over seeds; none for one
    seeds: int = 0
    draws: Draws | None = field(default=None, repr=False)
    digits: int = 1
    published: str | None = None
    difference: Difference | None = None  # to the baseline
    place: Place = ""  # in its column
    lead: Difference | None = None  # of the best, over the runner-up

    def minus(self, other: "Cell") -> Difference | None:
        if self.mean is None or other.mean is None:
            return None
        interval = self.draws.minus(other.draws).interval if self.draws and other.draws else None
        return Difference(self.mean - other.mean, interval, self.digits)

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


@dataclass(eq=False)
class TableLine:
    """A line of a table: a row of the sweep, a training-free baseline, or published values."""

    label: str
    cells: list[Cell]
    runs: list[Result] = field(default_factory=list)
    kind: Kind = "row"
    scenario: str | None = None
    marks: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def marked(self) -> str:
        return marked(self.label, self.marks)

    @property
    def finished(self) -> list[Result]:
        return [run for run in self.runs if run.scores]

    @property
    def is_system(self) -> bool:
        return self.kind not in ("training-free", "oracle")

    @property
    def has_one_seed(self) -> bool:
        """Whether it was trained here, and only once, so that nothing tells how its seeds vary."""
        return self.is_system and len(self.finished) == 1 and not self.finished[0].is_foreign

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
class Lead:
    """How far a column's best line is ahead of its runner-up."""

    difference: Difference
    one_seed: bool  # of either line

    @property
    def verdict(self) -> str:
        if self.difference.interval is None:
            return "unknown"
        if not self.difference.beyond_noise:
            return "no"
        return "for one seed" if self.one_seed else "yes"


@dataclass
class ScoreTable:
    sweep: str
    title: str
    split: str
    split_is_known: bool  # if not, `split` only names files
    columns: list[str]
    lines: list[TableLine]
    leads: dict[str, list[Lead | None]]  # by the scenario's label, which may be empty, and column
    notes: list[str]
    baseline: str  # its label
    other_data: bool  # whether the published values are from another data set
    by_seeds: list[str] = field(default_factory=list)  # columns not resampled over images
    ours: bool = False  # whether groundtell wrote its labels, which may then hold maths
    latex: list[str] = field(default_factory=list)  # the texts that its author wrote in LaTeX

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
                (lead.difference.text, lead.difference.span or ABSENT, lead.verdict)
                if lead
                else (ABSENT,) * 3
                for lead in leads
            ]
            first = (
                f"{scenario}: lead over the runner-up" if scenario else "Lead over the runner-up"
            )
            labels = first, f"{LEVEL}% interval", "Beyond noise"
            yield from map(list, zip(labels, *texts, strict=True))

    @property
    def caption(self) -> list[str]:
        """The notes, and what the table's own marks mean."""
        if not self.leads:
            return self.notes
        leads = ([lead.difference if lead else None for lead in own] for own in self.leads.values())
        legend = "The best is bold, and the runner-up in italics."
        return [*self.notes, legend, *self._about_intervals([*leads])]

    @property
    def comparison_caption(self) -> list[str]:
        differences = [[cell.difference for cell in line.cells] for line in self.compared]
        legend = (
            f"Difference to {self.baseline}, with its {LEVEL}% interval from a paired bootstrap "
            "over images and seeds. A star marks one that is beyond noise."
        )
        return [legend, *self._about_intervals(differences)]

    def _about_intervals(self, lines: Sequence[Sequence[Difference | None]]) -> Iterator[str]:
        if wide := [
            column
            for column, *differences in zip(self.columns, *lines, strict=True)
            if any(own and own.interval and own.interval.few_seeds for own in differences)
        ]:
            yield f"Too few seeds are what makes the intervals wide for {', '.join(wide)}."
        if once := dict.fromkeys(line.label for line in self.lines if line.has_one_seed):
            yield f"With one seed, an interval lacks the noise of seeds ({', '.join(once)})."
        if self.by_seeds:
            yield f"Resampled over seeds alone: {', '.join(self.by_seeds)}."


def cautions(lines: Sequence[TableLine], split: str, labelled: bool) -> list[str]:
    """Notes that keep a reader from taking supervision or an option for a finding. A table that
    is `labelled` by a sweep's file names its options itself."""
    rows = [line for line in lines if line.is_system and line.finished]
    notes = []
    for remark in dict.fromkeys(remark for row in rows for remark in row.remarks):
        labels = [row.label for row in rows if remark in row.remarks]
        whose = "all rows" if len(labels) == len(rows) > 1 else ", ".join(labels)
        notes.append(f"{remark.removesuffix('.')} ({whose}).")
    if len({row.scenario for row in rows}) > 1:
        notes.append("Rows are compared only within their scenario.")
    pairs = [(f"{split}/{name}", f"{split}/plain/{name}") for name in ("box_acc", "cider")]
    helped = [
        r.label
        for r in rows
        if not labelled
        and not all((c.metric or "").startswith("plain/") for c in r.cells)
        and any(
            run.scores.get(a) != run.scores.get(b, run.scores.get(a))
            for run in r.runs
            for a, b in pairs
        )
    ]
    if helped:
        notes.append(f"With pointing options or rare classes favoured: {', '.join(helped)}.")
    return notes
