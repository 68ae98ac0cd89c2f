"""A sweep's tables as numbers, ready for any format."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from groundtell.evaluation.result import Result
from groundtell.metrics import built_in
from groundtell.metrics.score import Score, find
from groundtell.provenance.conditions import conditions_for
from groundtell.reports.bootstrap import Bootstrap
from groundtell.reports.comparable import other_origins, require_averageable, require_comparable
from groundtell.reports.definition import Line, Row, Started, Table
from groundtell.reports.remarks import SPLIT_NAMES, marked, marks, remarks
from groundtell.reports.results import (
    Cell,
    Kind,
    Lead,
    Place,
    ScoreTable,
    TableLine,
    cautions,
    number,
)

_DEFAULT_COLUMNS = {
    "BLEU-4": "bleu4",
    "CIDEr": "cider",
    "Box acc.": "box_acc",
    "F1_all": "f1_all",
    "F1_loc": "f1_loc",
}
_COLUMNS_IF_SCORED = {
    "Phrase R@1": "phrase/merged/recall1",
    **{score.label: score.name for score in built_in.CHAIR},
}
_ON_GROUND_TRUTH = "Supervised: its regions or their labels come from ground-truth boxes."
_EVERY_BASELINE = Line(training_free="all")


def score_cell(
    runs: Sequence[Result], split: str, metric: str | None, bootstrap: Bootstrap
) -> Cell:
    """A score over those of the runs that have it."""
    key = metric if metric and metric.startswith("train/") else f"{split}/{metric}"
    if not (scored := [run for run in runs if key in run.scores]) or metric is None:
        return Cell(metric)
    values = [run.scores[key] for run in scored]
    return Cell(
        metric,
        mean=statistics.fmean(values),
        deviation=statistics.stdev(values) if len(values) > 1 else None,
        seeds=len(values),
        draws=bootstrap.draws(scored, split, metric, key),
        digits=scored[0].describe(metric).digits,
    )


class SweepResults:
    """Refuses rows whose runs may not be averaged, and tables whose rows may not be compared."""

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
        self.bootstrap, self.ours = bootstrap, ours and not columns
        self.runs = {
            (row.name, row.scenario): [runs[folder] for folder in row.folders.values()]
            for row in self.rows
        }
        for row in self.rows:
            require_averageable(self.label(row), self.runs[row.name, row.scenario])
        self.synthetic = any(row.synthetic for row in self.rows)
        self.baseline = baseline if baseline in self.sweep.rows else None
        tested = any(key.startswith("test/") for run in self.all_runs() for key in run.scores)
        unscored = not any(run.scores for run in self.all_runs())
        self.split = split or ("test" if tested or unscored else "val")
        named = {self._heading(metric): metric for metric in columns}
        default = Table(title="Scores", columns=named or self._default_columns())
        own = [default] if named else self.sweep.tables or [default]
        self.columns = own[0].columns  # the first table's metrics, by their headings
        self.tables = [self.table(table) for table in own]

    def _heading(self, metric: str) -> str:
        score = self.describe(metric)
        return score.label if score.name == metric and score.label else metric

    def scored(self) -> set[str]:
        """The metrics that any row has on the split."""
        keys = (key.partition("/") for run in self.all_runs() for key in run.scores)
        return {metric for split, _, metric in keys if split == self.split}

    def _default_columns(self) -> dict[str, str]:
        described = (score for run in self.all_runs() for score in run.described)
        ours = {score.name for score in built_in.ALL}
        own = {s.label or s.name: s.name for s in described if s.headline and s.name not in ours}
        scored = self.scored()
        had = {h: m for h, m in (_DEFAULT_COLUMNS | _COLUMNS_IF_SCORED).items() if m in scored}
        return (had or _DEFAULT_COLUMNS) | own

    def describe(self, metric: str | None) -> Score:
        described = [*built_in.ALL, *(s for run in self.all_runs()[::-1] for s in run.described)]
        return find((metric or "").removeprefix("train/"), described) or Score("")

    def all_runs(self) -> list[Result]:
        return [run for runs in self.runs.values() for run in runs]

    def first_runs(self) -> dict[str, Result]:
        """Each row's first finished run by its marked label, the baseline's first."""
        rows = sorted(self.rows, key=lambda row: row.name != self.baseline)
        found = {self.marked_label(row): self._finished(row) for row in rows}
        return {label: runs[0] for label, runs in found.items() if runs}

    def first_seeds(self) -> dict[str, str]:
        """For each row of several runs, by its marked label, which seed `first_runs` gives."""
        rows = (row for row in self.rows if len(row.folders) > 1 and self._finished(row))
        return {self.marked_label(row): f"seed {self._finished(row)[0].seed}" for row in rows}

    def _finished(self, row: Row) -> list[Result]:
        return [run for run in self.runs[row.name, row.scenario] if run.scores]

    def arguments(self) -> dict[str, str]:
        """What the sweep's file gives each row, by its marked label."""
        return {self.marked_label(row): self.sweep.rows[row.name] for row in self.rows}

    def label(self, row: Row) -> str:
        return f"{self.sweep.scenarios[row.scenario]}: {row.name}" if row.scenario else row.name

    def marked_label(self, row: Row) -> str:
        every = (marks(run.record, run.about, self.split) for run in self._finished(row))
        return marked(self.label(row), dict.fromkeys(chain(*every)))

    def table_of(self, metric: str) -> ScoreTable:
        return self.table(Table(title="", columns={"": metric}))

    def table(self, table: Table) -> ScoreTable:
        split = table.split if self.split == "test" else self.split
        # By each of the table's lines, which may stand for several.
        listed = table.lines or [Line(label=self.label(row), row=row.name) for row in self.rows]
        made = [self._lines(table, split, line) for line in table.lines] or [
            [self._line(table, split, *pair)] for pair in zip(listed, self.rows, strict=True)
        ]
        wanted = self.baseline or table.baseline or next(iter(self.sweep.rows))
        bases: dict[str | None, TableLine] = {}
        for line in chain(*(own for n, own in zip(listed, made, strict=True) if n.row == wanted)):
            bases.setdefault(line.scenario, line).kind = "baseline"
        # Each scenario has a corpus of its own, and is never compared with another.
        scenarios = defaultdict[str | None, list[TableLine]](list)
        for line in (line for line in chain(*made) if line.finished):
            scenarios[line.scenario].append(line)
        notes = self._notes(table, split, [*chain(*made)])
        for rows in scenarios.values():
            require_comparable(_conditions_shown(rows), split)
            notes += other_origins({row.label: row.finished[0] for row in rows})
            if not table.lines:
                made.append([*self._training_free(table, split, _EVERY_BASELINE, rows)])
            elif not any(line.training_free for line in listed):
                notes += self._unlisted_baseline(table, split, rows)
            for asked, own in zip(table.lines, made, strict=False):
                if asked.training_free and asked.scenario in (None, self._scenario_of(rows[0])):
                    own += self._training_free(table, split, asked, rows)
        lines = [*chain(*made)]
        for line in lines:
            if line.kind != "baseline" and line.scenario in bases:
                self._compare(line, bases[line.scenario], split)
        leads = {
            self.sweep.scenarios.get(name or "", ""): self._rank(lines, name) for name in scenarios
        }
        latex = [table.title, table.note, *table.columns] if table.latex else []
        latex += [line.label for line in table.lines if line.latex or table.latex]
        return ScoreTable(
            sweep=self.name,
            title=table.title,
            split=split,
            split_is_known=self.split_is_known,
            columns=[*table.columns],
            lines=lines,
            leads={name: own for name, own in leads.items() if any(own)},
            notes=notes + cautions(lines, split, table.lines != []),
            baseline=", or ".join(base.label for base in bases.values() if base.runs) or wanted,
            other_data=self._published_on_other_data(table),
            by_seeds=[
                h for h, m in table.columns.items() if self.describe(m).resampling == "seeds"
            ],
            ours=self.ours,
            latex=[text for text in latex if text.strip()],
        )

    @property
    def split_is_known(self) -> bool:
        """The rows share their images, so one that knows their split tells it for all."""
        return any(not run.about or run.about.names_its_split for run in self.all_runs())

    def _published_on_other_data(self, table: Table) -> bool:
        return (source := table.source) is not None and not all(
            row.preset == source.preset and abs(row.train_images / source.train_images - 1) < 0.05
            for row in self.rows
        )

    def _rank(self, lines: Sequence[TableLine], scenario: str | None) -> list[Lead | None]:
        """Marks each column's best and runner-up. The oracle is an upper bound, and no rival."""
        rivals = [line for line in lines if line.scenario == scenario and line.kind != "oracle"]
        return [self._lead(rivals, column) for column in range(len(rivals[0].cells))]

    def _lead(self, rivals: Sequence[TableLine], column: int) -> Lead | None:
        cells = {line: line.cells[column] for line in rivals if line.cells[column].seeds}
        printed = {line: round(cell.mean or 0, cell.digits) for line, cell in cells.items()}
        if len({*printed.values()}) < 2:
            return None
        if (direction := self.describe(next(iter(cells.values())).metric).direction) is None:
            return None
        first, second, *_ = sorted(
            cells, key=lambda line: cells[line].mean or 0, reverse=direction == "max"
        )
        best, runner_up = cells[first], cells[second]
        places: dict[float, Place] = {printed[second]: "runner-up", printed[first]: "best"}
        for line, cell in cells.items():  # lines may share a score, as two of one run do
            cell.place = places.get(printed[line], "")
        best.lead = best.minus(runner_up) if direction == "max" else runner_up.minus(best)
        return Lead(best.lead, first.has_one_seed or second.has_one_seed) if best.lead else None

    def _scenario_of(self, row: Row | TableLine) -> str | None:
        """The corpus of data= stands beside the first scenario."""
        return row.scenario or next(iter(self.sweep.scenarios), None)

    def _lines(self, table: Table, split: str, line: Line) -> list[TableLine]:
        """What a listed line stands for: its row on each corpus, or only its published values."""
        rows: list[Row | None] = [
            row
            for row in self.rows
            if row.name == line.row and line.scenario in (None, self._scenario_of(row))
        ]
        if not (rows or line.training_free) and (line.published or not line.scenario):
            rows = [None]
        lines = [self._line(table, split, line, row) for row in rows]
        scenario = self.sweep.scenarios.get(line.scenario or "")
        for made, row in zip(lines, rows, strict=True):
            if scenario and row and not row.scenario:
                made.label += f" (published: {scenario})"
            elif scenario:
                made.label = f"{scenario}: {made.label}"
        return lines

    def _line(self, table: Table, split: str, line: Line, row: Row | None) -> TableLine:
        runs = self.runs[row.name, row.scenario] if row else []
        cells = self._cells(table, split, line, runs, (table.columns | line.metrics).values())
        scenario = row.scenario if row else line.scenario
        made = TableLine(line.label, cells, runs, "row" if line.row else "published", scenario)
        for run in made.finished:
            made.marks = list(dict.fromkeys(made.marks + marks(run.record, run.about, split)))
            made.remarks = list(dict.fromkeys(made.remarks + remarks(run.record, run.about, split)))
        return made

    def _cells(
        self,
        table: Table,
        split: str,
        line: Line,
        runs: Sequence[Result],
        metrics: Iterable[str | None],
    ) -> list[Cell]:
        cells = [score_cell(runs, split, metric, self.bootstrap) for metric in metrics]
        for cell, value in zip(cells, line.published if split == table.split else [], strict=False):
            cell.published = None if value is None else str(value)
        return cells

    def _training_free(
        self, table: Table, split: str, line: Line, rows: Sequence[TableLine]
    ) -> Iterator[TableLine]:
        """The training-free baselines, or the oracle, that `line` names. They depend on a row's
        regions, evidence and pointing options, so rows share one only where their values agree."""
        families = [self.describe(m).family for m in (table.columns | line.metrics).values()]
        scenario = rows[0].scenario
        for name, default in built_in.BASELINES.items():
            kind: Kind = "oracle" if name == "ceiling" else "training-free"
            if line.training_free not in ("all", name, kind):
                continue
            metrics = [f"{family}/{name}" if family else None for family in families]
            groups = _agreeing(rows, [f"{split}/{metric}" for metric in metrics if metric])
            for runs, labels in groups or ([] if line.training_free == "all" else [([], [])]):
                label = line.label or default
                if len(groups) > 1 or 0 < len(labels) < len(_with_regions(rows)):
                    label += f" (for {', '.join(labels)})"
                label = f"{self.sweep.scenarios[scenario]}: {label}" if scenario else label
                cells = self._cells(table, split, line, runs, metrics)
                made = TableLine(label, cells, runs, kind, scenario)
                if runs and {"labels", "regions"} & {*(runs[0].record.supervision or ())}:
                    made.marks, made.remarks = ["supervised"], [_ON_GROUND_TRUTH]
                yield made

    def _unlisted_baseline(self, table: Table, split: str, rows: Sequence[TableLine]) -> list[str]:
        """A note for a table that lists no training-free baseline, which may beat all its lines."""
        lines = self._training_free(table, split, _EVERY_BASELINE, rows)
        columns = zip(*(line.cells for line in lines if line.kind != "oracle"), strict=True)
        strongest = [
            f"{heading} {number(max(means), cells[0].digits)}"
            for heading, cells in zip(table.columns, columns, strict=False)
            if (means := [cell.mean for cell in cells if cell.mean is not None])
        ]
        where = f" on {self.sweep.scenarios[name]}" if (name := rows[0].scenario) else ""
        note = f"The strongest training-free baseline{where}, not listed: {', '.join(strongest)}."
        return [note] if strongest else []

    def _compare(self, line: TableLine, baseline: TableLine, split: str) -> None:
        for cell, base in zip(line.cells, baseline.cells, strict=True):
            if base.mean is None and (family := self.describe(cell.metric).family):
                # The baseline lacks this alignment.
                base = score_cell(baseline.runs, split, family, self.bootstrap)
            cell.difference = cell.minus(base)

    def _notes(self, table: Table, split: str, lines: Sequence[TableLine]) -> list[str]:
        images = (
            f"{SPLIT_NAMES[split]} split" if self.split_is_known else "images of no known split"
        )
        if self.split_is_known and any("partial" in line.marks for line in lines):
            images = f"part of the {images}"
        notes = [f"{images.capitalize()}; mean ± standard deviation over the finished seeds."]
        notes.append(table.note)
        if self.synthetic:
            notes.append("Our scores are from synthetic data, and say nothing about real images.")
        if source := table.source:
            notes.append(f"(pub. …) is the value published by {source.paper}, on {source.data}.")
        if self._published_on_other_data(table):
            notes.append("That is another data set than ours, so the two cannot be compared.")
        return [note for note in notes if note]

    def problems(self) -> list[str]:
        failed = (run for run in self.all_runs() if run.state == "failed")
        return [f"{run.folder.name} failed: {run.reason}" for run in failed]


def _conditions_shown(rows: Sequence[TableLine]) -> dict[Result, set[str]]:
    """For each run, the conditions of scoring that its cells depend on."""
    found = defaultdict[Result, set[str]](set)
    for row in rows:
        metrics = (cell.metric for cell in row.cells if cell.seeds and cell.metric)
        names = {name for m in metrics if not m.startswith("train/") for name in conditions_for(m)}
        for run in row.finished:
            found[run] |= names
    return found


def _with_regions(rows: Sequence[TableLine]) -> set[Result]:
    """The first run of each row that is a model of groundtell's."""
    return {row.finished[0] for row in rows if not row.finished[0].is_foreign}


def _agreeing(
    rows: Sequence[TableLine], keys: Sequence[str]
) -> list[tuple[list[Result], list[str]]]:
    """Groups rows by their values for `keys`. A group is runs that have them, and its labels."""

    def values(run: Result) -> dict[str, float]:
        return {key: round(run.scores[key], 6) for key in keys if key in run.scores}

    groups: list[tuple[list[Result], list[str]]] = []
    distinct = {row.finished[0]: row for row in reversed(rows)}  # a row may fill several lines
    for first in sorted(distinct, key=lambda run: (-len(values(run)), rows.index(distinct[run]))):
        row, own = distinct[first], values(first)
        if any(values(run) != own for run in row.finished):
            groups.append((row.finished, [row.label]))
        elif own:
            alike = (g for g in groups if len(g[0]) == 1 and own.items() <= values(g[0][0]).items())
            if (group := next(alike, None)) is None:
                groups.append(group := ([first], []))
            group[1].append(row.label)
    return groups
