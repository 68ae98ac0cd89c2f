"""Builds a sweep's tables from the results of its runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from groundtell.evaluation.result import Result
from groundtell.metrics import built_in
from groundtell.metrics.score import Score, find
from groundtell.reports.bootstrap import Bootstrap
from groundtell.reports.comparable import other_origins, require_averageable, require_comparable
from groundtell.reports.definition import Line, Started, SweepRow, Table
from groundtell.reports.remarks import SPLIT_NAMES, footnotes, remarks, with_footnotes
from groundtell.reports.tables import (
    Cell,
    Difference,
    Kind,
    ScoreTable,
    TableLine,
    number,
    score_cell,
)

_DEFAULT_COLUMNS = {
    "BLEU-4": "bleu4",
    "CIDEr": "cider",
    "Box acc.": "box_acc",
    "F1_all": "f1_all",
    "F1_loc": "f1_loc",
    "Phrase R@1": "phrase/merged/recall1",
    **{score.label: score.name for score in built_in.CHAIR},
}
_ON_GROUND_TRUTH = "Supervised: its regions or their labels come from ground-truth boxes."
_EVERY_BASELINE = Line(training_free="all")


class SweepResults:
    """A sweep's rows with their runs, and its tables. Refuses runs that may not be averaged, and
    rows that may not be compared."""

    def __init__(
        self,
        name: str,
        started: Started,
        runs: Mapping[str, Result],
        bootstrap: Bootstrap,
        baseline: str | None,
        split: str | None = None,
        columns: Sequence[str] = (),
        ours: bool = False,
    ) -> None:
        """`runs` go by the rows' folders. `columns` names the metrics of a table
        that takes the place of the sweep's own."""
        self.name, self.sweep = name, started.sweep
        # The record has the rows as they were begun, which `rows=` changes.
        names, scenarios = [*self.sweep.rows], [None, *self.sweep.scenarios]
        self.rows = sorted(
            started.rows, key=lambda row: (names.index(row.name), scenarios.index(row.scenario))
        )
        self.bootstrap, self.ours, self._runs = bootstrap, ours and not columns, runs
        self.all_runs = [run for row in self.rows for run in self.runs(row)]
        for row in self.rows:
            require_averageable(self.label(row), self.finished(row))
        self.synthetic = any(row.synthetic for row in self.rows)
        self.baseline = baseline if baseline in self.sweep.rows else None
        keys = [key.partition("/")[::2] for run in self.all_runs for key in run.scores]
        self.split = split or ("test" if not keys or "test" in dict(keys) else "val")
        self.scored = {metric for start, metric in keys if start == self.split}  # by any row
        named = {self._heading(metric): metric for metric in columns}
        default = Table(title="Scores", columns=named or self._default_columns())
        tables = [default] if named else self.sweep.tables or [default]
        self.columns = tables[0].columns  # metrics, by their headings
        self.tables = [*map(self.table, tables)]

    def _heading(self, metric: str) -> str:
        score = self.describe(metric)
        return score.label if score.name == metric and score.label else metric

    def _default_columns(self) -> dict[str, str]:
        """The usual scores that any row has, and the headline scores of a user's metrics."""
        usual = {h: metric for h, metric in _DEFAULT_COLUMNS.items() if metric in self.scored}
        described = (score for run in self.all_runs for score in run.described if score.headline)
        users = {s.label or s.name: s.name for s in described if not find(s.name, built_in.ALL)}
        return (usual or {"CIDEr": "cider"}) | users

    def describe(self, metric: str | None) -> Score:
        described = [*built_in.ALL, *(s for run in self.all_runs[::-1] for s in run.described)]
        return find((metric or "").removeprefix("train/"), described) or Score("", direction=None)

    def runs(self, row: SweepRow) -> list[Result]:
        return [self._runs[folder] for folder in row.folders.values()]

    def finished(self, row: SweepRow) -> list[Result]:
        return [run for run in self.runs(row) if run.scores]

    def first_runs(self) -> dict[str, Result]:
        """Each row's first finished run by its full label, the baseline's first."""
        rows = sorted(filter(self.finished, self.rows), key=lambda row: row.name != self.baseline)
        return {self.full_label(row): self.finished(row)[0] for row in rows}

    def first_seeds(self) -> dict[str, str]:
        """For each row of several runs, by its full label, which seed `first_runs` gives."""
        rows = (row for row in self.rows if len(row.folders) > 1 and self.finished(row))
        return {self.full_label(row): f"seed {self.finished(row)[0].seed}" for row in rows}

    def arguments(self) -> dict[str, str]:
        """What the sweep's file gives each row, by its full label."""
        return {self.full_label(row): self.sweep.rows[row.name] for row in self.rows}

    def label(self, row: SweepRow) -> str:
        return f"{self.sweep.scenarios[row.scenario]}: {row.name}" if row.scenario else row.name

    def full_label(self, row: SweepRow) -> str:
        """The label with its footnotes, such as [supervised]."""
        words = _each_once(
            footnotes(run.record, run.about, self.split) for run in self.finished(row)
        )
        return with_footnotes(self.label(row), words)

    def table(self, table: Table) -> ScoreTable:
        return _TableBuilder(self, table).build()

    def problems(self) -> list[str]:
        failed = (run for run in self.all_runs if run.state == "failed")
        return [f"{run.folder.name} failed: {run.reason}" for run in failed]


class _TableBuilder:
    """Fills one table of a sweep's file with scores."""

    def __init__(self, results: SweepResults, table: Table) -> None:
        self.results, self.table, self.scenarios = results, table, results.sweep.scenarios
        self.split = table.split if results.split == "test" else results.split
        self.scores = {heading: results.describe(m) for heading, m in table.columns.items()}
        # The rows share their images, so one that knows their split tells it for all.
        self.split_is_known = any(not r.about or r.about.names_its_split for r in results.all_runs)
        self.other_data = (source := table.source) is not None and not all(
            row.preset == source.preset and abs(row.train_images / source.train_images - 1) < 0.05
            for row in results.rows
        )

    def build(self) -> ScoreTable:
        results, table = self.results, self.table
        # Each line that is listed, with the table's lines that it stands for.
        listed = [(line, self._lines(line)) for line in table.lines]
        if not listed:
            for row in results.rows:
                line = Line(label=results.label(row), row=row.name)
                listed.append((line, [self._line(line, row)]))
            listed.append((_EVERY_BASELINE, []))
        # Each scenario has a corpus of its own, and is never compared with another.
        by_scenario = defaultdict[str | None, list[TableLine]](list)
        for system in (line for _, lines in listed for line in lines if line.finished):
            by_scenario[system.scenario].append(system)
        notes = [*self._notes([line for _, lines in listed for line in lines])]
        for scenario, rows in by_scenario.items():
            require_comparable(rows, self.split)
            notes += other_origins({row.label: row.finished[0] for row in rows})
            if not any(line.training_free for line, _ in listed):
                notes += self._unlisted_baseline(rows)
            for line, lines in listed:
                if line.training_free and self._is_for(line, scenario):
                    lines += self._training_free(line, rows)

        baseline = results.baseline or table.baseline or next(iter(results.sweep.rows))
        bases: dict[str | None, TableLine] = {}
        for base in chain(*(lines for line, lines in listed if line.row == baseline)):
            bases.setdefault(base.scenario, base).kind = "baseline"
        filled = [line for _, lines in listed for line in lines]
        for other in filled:
            if other.kind != "baseline" and other.scenario in bases:
                self._compare(other, bases[other.scenario])
        leads = {self.scenarios.get(s or "", ""): self._leads(filled, s) for s in by_scenario}
        latex = [table.title, table.note, *table.columns] if table.latex else []
        latex += [line.label for line in table.lines if line.latex or table.latex]
        return ScoreTable(
            sweep=results.name,
            title=table.title,
            split=self.split,
            split_is_known=self.split_is_known,
            columns=[*table.columns],
            lines=filled,
            leads={name: columns for name, columns in leads.items() if any(columns)},
            notes=[*filter(None, notes), *self._cautions([*chain(*by_scenario.values())])],
            baseline=", or ".join(base.label for base in bases.values() if base.runs) or baseline,
            other_data=self.other_data,
            by_seeds=[h for h, score in self.scores.items() if score.resampling == "seeds"],
            ours=results.ours,
            latex=[text for text in latex if text.strip()],
        )

    def _is_for(self, line: Line, scenario: str | None) -> bool:
        """Whether a line belongs to a scenario. The corpus of data= stands beside the first."""
        return line.scenario in (None, scenario or next(iter(self.scenarios), None))

    def _lines(self, line: Line) -> list[TableLine]:
        """What a listed line stands for: its row on each corpus, or only its published values."""
        rows: list[SweepRow | None] = [
            row
            for row in self.results.rows
            if row.name == line.row and self._is_for(line, row.scenario)
        ]
        if not (rows or line.training_free) and (line.published or not line.scenario):
            rows = [None]
        return [self._line(line, row) for row in rows]

    def _line(self, line: Line, row: SweepRow | None) -> TableLine:
        label, runs = line.label, self.results.runs(row) if row else []
        if name := self.scenarios.get(line.scenario or ""):
            is_beside = row and not row.scenario
            label = f"{label} (published: {name})" if is_beside else f"{name}: {label}"
        finished = [(run.record, run.about, self.split) for run in runs if run.scores]
        return TableLine(
            label,
            self._cells(line, runs, (self.table.columns | line.metrics).values()),
            runs,
            "row" if line.row else "published",
            row.scenario if row else line.scenario,
            _each_once(footnotes(*run) for run in finished),
            _each_once(remarks(*run) for run in finished),
        )

    def _cells(self, line: Line, runs: list[Result], metrics: Iterable[str | None]) -> list[Cell]:
        cells = [score_cell(runs, self.split, metric, self.results.bootstrap) for metric in metrics]
        published = line.published if self.split == self.table.split else []
        for cell, value in zip(cells, published, strict=False):
            cell.published = None if value is None else str(value)
        return cells

    def _training_free(self, line: Line, rows: Sequence[TableLine]) -> Iterator[TableLine]:
        """The training-free baselines, or the oracle, that `line` names. They depend on a row's
        regions, evidence and pointing options, so rows share one only where their values agree."""
        columns, scenario = self.table.columns | line.metrics, rows[0].scenario
        families = [self.results.describe(metric).family for metric in columns.values()]
        models = {row.finished[0] for row in rows if not row.finished[0].is_foreign}
        for name, default in built_in.BASELINES.items():
            kind: Kind = "oracle" if name == "ceiling" else "training-free"
            if line.training_free not in ("all", name, kind):
                continue
            metrics = [f"{family}/{name}" if family else None for family in families]
            groups = _agreeing(rows, [f"{self.split}/{metric}" for metric in metrics if metric])
            for runs, labels in groups or ([] if line.training_free == "all" else [([], [])]):
                label = line.label or default
                if len(groups) > 1 or 0 < len(labels) < len(models):
                    label += f" (for {', '.join(labels)})"
                label = f"{self.scenarios[scenario]}: {label}" if scenario else label
                filled = TableLine(label, self._cells(line, runs, metrics), runs, kind, scenario)
                if runs and {"labels", "regions"} & {*(runs[0].record.supervision or ())}:
                    filled.footnotes, filled.remarks = ["supervised"], [_ON_GROUND_TRUTH]
                yield filled

    def _unlisted_baseline(self, rows: Sequence[TableLine]) -> list[str]:
        """A note for a table that lists no training-free baseline, which may beat all its lines."""
        lines = self._training_free(_EVERY_BASELINE, rows)
        columns = zip(*(line.cells for line in lines if line.kind != "oracle"), strict=True)
        strongest = [
            f"{heading} {number(max(means), score.digits)}"
            for (heading, score), cells in zip(self.scores.items(), columns, strict=False)
            if (means := [cell.mean for cell in cells if cell.mean is not None])
        ]
        where = f" on {self.scenarios[name]}" if (name := rows[0].scenario) else ""
        note = f"The strongest training-free baseline{where}, not listed: {', '.join(strongest)}."
        return [note] if strongest else []

    def _compare(self, line: TableLine, baseline: TableLine) -> None:
        for cell, base in zip(line.cells, baseline.cells, strict=True):
            if base.mean is None and (family := self.results.describe(cell.metric).family):
                # The baseline lacks this alignment.
                base = score_cell(baseline.runs, self.split, family, self.results.bootstrap)
            cell.difference = cell.minus(base)

    def _leads(self, lines: Sequence[TableLine], scenario: str | None) -> list[Difference | None]:
        """Ranks each column. The oracle is an upper bound, and no rival."""
        rivals = [line for line in lines if line.scenario == scenario and line.kind != "oracle"]
        return [_lead(rivals, at, score.direction) for at, score in enumerate(self.scores.values())]

    def _notes(self, lines: Sequence[TableLine]) -> Iterator[str]:
        images = "images of no known split"
        if self.split_is_known:
            part = "part of the " if any("partial" in line.footnotes for line in lines) else ""
            images = f"{part}{SPLIT_NAMES[self.split]} split"
        averages = any(cell.seeds > 1 for line in lines for cell in line.cells)
        spread = "; mean ± standard deviation over the finished seeds" if averages else ""
        yield f"{images.capitalize()}{spread}."
        yield self.table.note
        if lower := [heading for heading, score in self.scores.items() if score.direction == "min"]:
            yield f"Lower is better for {', '.join(lower)}."
        if self.results.synthetic:
            yield "Our scores are from synthetic data, and say nothing about real images."
        if source := self.table.source:
            yield f"(pub. …) is the value published by {source.paper}, on {source.data}."
        if self.other_data:
            yield "That is another data set than ours, so the two cannot be compared."

    def _cautions(self, rows: Sequence[TableLine]) -> Iterator[str]:
        """Notes that keep a reader from taking supervision or an option for a finding."""
        for remark in _each_once(row.remarks for row in rows):
            labels = [row.label for row in rows if remark in row.remarks]
            whose = "all rows" if len(labels) == len(rows) > 1 else ", ".join(labels)
            yield f"{remark.removesuffix('.')} ({whose})."
        if len({row.scenario for row in rows}) > 1:
            yield "Rows are compared only within their scenario."
        helped = [row.label for row in rows if _has_options(row, self.split)]
        if helped and not self.table.lines:  # an author's labels name the options themselves
            yield f"With pointing options or rare classes favoured: {', '.join(helped)}."


def _each_once(lists: Iterable[Iterable[str]]) -> list[str]:
    return [*dict.fromkeys(chain(*lists))]


def _lead(rivals: Sequence[TableLine], column: int, direction: str | None) -> Difference | None:
    """Gives a column's best and runner-up their places, and returns the lead of one over the other.

    Lines that print the same score share its place. Two lines of the same runs and metric are one
    measurement, and neither is the other's runner-up.
    """
    scored = [(line, cell) for line in rivals if (cell := line.cells[column]).seeds]
    cells = {(*line.finished, cell.metric): cell for line, cell in scored}
    if direction is None or len(cells) < 2:
        return None
    best, second, *_ = sorted(cells.values(), key=lambda c: c.mean or 0, reverse=direction == "max")

    def printed(cell: Cell) -> float:
        return round(cell.mean or 0, cell.digits)

    if all(printed(cell) == printed(best) for _, cell in scored):
        return None
    lead = best.minus(second) if direction == "max" else second.minus(best)
    for _, cell in scored:
        if printed(cell) == printed(best):
            cell.place, cell.lead = "best", lead
        elif printed(cell) == printed(second):
            cell.place = "runner-up"
    return lead


def _has_options(row: TableLine, split: str) -> bool:
    """Whether pointing or decoding options change scores that the row shows."""
    pairs = [(f"{split}/{name}", f"{split}/plain/{name}") for name in ("box_acc", "cider")]
    return not all((cell.metric or "").startswith("plain/") for cell in row.cells) and any(
        plain in run.scores and run.scores.get(key) != run.scores[plain]
        for run in row.runs
        for key, plain in pairs
    )


def _agreeing(
    rows: Sequence[TableLine], keys: Sequence[str]
) -> list[tuple[list[Result], list[str]]]:
    """Groups rows by their values for `keys`. A group is runs that have them, and its labels."""

    def values_of(run: Result) -> dict[str, float]:
        return {key: round(run.scores[key], 6) for key in keys if key in run.scores}

    groups: list[tuple[list[Result], list[str]]] = []
    distinct = {row.finished[0]: row for row in reversed(rows)}  # a row may fill several lines
    for first in sorted(distinct, key=lambda r: (-len(values_of(r)), rows.index(distinct[r]))):
        row, values = distinct[first], values_of(first)
        if any(values_of(run) != values for run in row.finished):
            groups.append((row.finished, [row.label]))
        elif values:
            steady = (group for group in groups if len(group[0]) == 1)
            alike = (group for group in steady if values.items() <= values_of(group[0][0]).items())
            if (group := next(alike, None)) is None:
                groups.append(group := ([first], []))
            group[1].append(row.label)
    return groups
