"""A table's cells and lines, as every format reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from groundtell.reports.bootstrap import LEVEL, Floats
from groundtell.reports.remarks import marked
from groundtell.reports.runs import Run

Span = tuple[float, float]
Kind = Literal["row", "baseline", "published", "training-free", "oracle"]


@dataclass
class Cell:
    metric: str | None = None
    published: str | None = None
    mean: float | None = None
    deviation: float | None = None  # over seeds; none for one
    seeds: int = 0
    interval: Span | None = None
    difference: float | None = None  # to the baseline
    difference_interval: Span | None = None
    draws: Floats | None = field(default=None, repr=False)
    digits: int = 1
    best: bool = False  # of its column, or within noise of the best

    def _number(self, value: float, sign: str = "") -> str:
        return f"{round(value, self.digits) + 0.0:{sign}.{self.digits}f}"

    @property
    def ours(self) -> str:
        if self.mean is None:
            return "–"
        spread = "" if self.deviation is None else f" ± {self._number(self.deviation)}"
        return self._number(self.mean) + spread

    @property
    def span(self) -> str:
        return "[{}, {}]".format(*map(self._number, self.interval)) if self.interval else ""

    @property
    def change(self) -> str:
        if self.difference is None:
            return "–"
        ends = [self._number(end, "+") for end in self.difference_interval or ()]
        return self._number(self.difference, "+") + (f" [{', '.join(ends)}]" if ends else "")

    @property
    def clear(self) -> bool:
        """Whether the difference's interval leaves out zero."""
        return self.leaves_out_zero(self.difference_interval or (0, 0))

    def leaves_out_zero(self, span: Span) -> bool:
        """As it is printed."""
        return round(span[0], self.digits) > 0 or round(span[1], self.digits) < 0


@dataclass(eq=False)
class Result:
    """A line of a table."""

    label: str
    cells: list[Cell]
    runs: list[Run] = field(default_factory=list)
    kind: Kind = "row"
    scenario: str | None = None
    marks: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def marked(self) -> str:
        return marked(self.label, self.marks)

    @property
    def finished(self) -> list[Run]:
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
class Results:
    sweep: str
    title: str
    split: str
    split_is_known: bool  # if not, `split` only names files
    columns: list[str]
    lines: list[Result]
    notes: list[str]
    baseline: str  # its label
    other_data: bool  # whether the published values are from another data set
    by_seeds: list[str] = field(default_factory=list)  # columns not resampled over images
    ours: bool = False  # whether groundtell wrote its labels, which may then hold maths

    @property
    def systems(self) -> list[Result]:
        return [line for line in self.lines if line.is_system and line.finished]

    @property
    def compared(self) -> list[Result]:
        return [n for n in self.lines if any(cell.difference is not None for cell in n.cells)]

    @property
    def comparison_note(self) -> str:
        note = (
            f"Difference to {self.baseline}, with its {LEVEL}% interval from a paired bootstrap "
            "over images and seeds. Only a difference in bold is larger than that noise."
        )
        if self.by_seeds:
            note += f" Resampled over seeds alone: {', '.join(self.by_seeds)}."
        return note


def cautions(results: Sequence[Result], split: str, labelled: bool) -> list[str]:
    """Notes that keep a reader from taking supervision, noise or an option for a finding. A table
    that is `labelled` by a sweep's file names its options itself."""
    rows = [result for result in results if result.is_system and result.finished]
    notes = []
    for remark in dict.fromkeys(remark for row in rows for remark in row.remarks):
        labels = [row.label for row in rows if remark in row.remarks]
        whose = "all rows" if len(labels) == len(rows) > 1 else ", ".join(labels)
        notes.append(f"{remark.removesuffix('.')} ({whose}).")
    if any(cell.best for result in results for cell in result.cells):
        notes.append("Bold marks a column's best, and all that are within noise of it.")
    trained = [r for r in rows if not any(run.is_foreign for run in r.runs)]
    if len(rows) > 1 and any(max(cell.seeds for cell in r.cells) == 1 for r in trained):
        notes.append("For a row of one seed that noise is of the images alone: seeds add more.")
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
