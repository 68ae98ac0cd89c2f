"""A sweep's tables as numbers, ready for any format."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from groundtell.metrics import built_in
from groundtell.metrics.score import Score, find
from groundtell.provenance.conditions import conditions_for
from groundtell.reports.bootstrap import Bootstrap, interval
from groundtell.reports.comparable import other_origins, require_averageable, require_comparable
from groundtell.reports.definition import Line, Row, Started, Table
from groundtell.reports.remarks import SPLIT_NAMES, marked
from groundtell.reports.results import Cell, Kind, Result, Results, cautions
from groundtell.reports.runs import Run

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


class SweepResults:
    """Refuses rows whose runs may not be averaged, and tables whose rows may not be compared."""

    def __init__(
        self,
        name: str,
        started: Started,
        runs: Mapping[str, Run],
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

    def all_runs(self) -> list[Run]:
        return [run for runs in self.runs.values() for run in runs]

    def first_runs(self) -> dict[str, Run]:
        """Each row's first finished run by its marked label, the baseline's first."""
        rows = sorted(self.rows, key=lambda row: row.name != self.baseline)
        found = {self.marked_label(row): self._finished(row) for row in rows}
        return {label: runs[0] for label, runs in found.items() if runs}

    def _finished(self, row: Row) -> list[Run]:
        return [run for run in self.runs[row.name, row.scenario] if run.scores]

    def arguments(self) -> dict[str, str]:
        """What the sweep's file gives each row, by its marked label."""
        return {self.marked_label(row): self.sweep.rows[row.name] for row in self.rows}

    def label(self, row: Row) -> str:
        return f"{self.sweep.scenarios[row.scenario]}: {row.name}" if row.scenario else row.name

    def marked_label(self, row: Row) -> str:
        marks = (mark for run in self._finished(row) for mark in run.marks(self.split))
        return marked(self.label(row), dict.fromkeys(marks))

    def table_of(self, metric: str) -> Results:
        return self.table(Table(title="", columns={"": metric}))

    def table(self, table: Table) -> Results:
        split = table.split if self.split == "test" else self.split
        lines = self._lines(table)
        results = [self._result(table, split, line, row) for line, row in lines]
        wanted = self.baseline or table.baseline or next(iter(self.sweep.rows))
        bases: dict[str | None, Result] = {}
        for (line, _), result in zip(lines, results, strict=True):
            if line.row == wanted and bases.setdefault(result.scenario, result) is result:
                result.kind = "baseline"
        notes = self._notes(table, split, results)
        # Each scenario has a corpus of its own, and is never compared with another.
        for scenario in dict.fromkeys(result.scenario for result in results):
            rows = [r for r in results if r.scenario == scenario and r.finished]
            require_comparable(_conditions_shown(rows), split)
            notes += other_origins({row.label: row.finished[0] for row in rows})
            results += self._training_free(table, split, rows)
        for result in results:
            if result.kind != "baseline" and result.scenario in bases:
                self._compare(result, bases[result.scenario], split)
        self._mark_best(results)
        return Results(
            sweep=self.name,
            title=table.title,
            split=split,
            split_is_known=self.split_is_known,
            columns=[*table.columns],
            lines=results,
            notes=notes + cautions(results, split, table.lines != []),
            baseline=", or ".join(base.label for base in bases.values() if base.runs) or wanted,
            other_data=self._published_on_other_data(table),
            by_seeds=[
                h for h, m in table.columns.items() if self.describe(m).resampling == "seeds"
            ],
            ours=self.ours,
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

    def _mark_best(self, results: Sequence[Result]) -> None:
        """Within each scenario. The oracle is an upper bound, and no rival."""
        rivals = defaultdict[tuple[str | None, int], list[Cell]](list)
        for result in (result for result in results if result.kind != "oracle"):
            for column, cell in enumerate(result.cells):
                if cell.mean is not None:
                    rivals[result.scenario, column].append(cell)
        for cells in rivals.values():
            sign = {"max": 1, "min": -1, None: 0}[self.describe(cells[0].metric).direction]
            if sign and len(cells) > 1 and all(cell.draws is not None for cell in cells):
                top = max(cells, key=lambda cell: sign * (cell.mean or 0))
                for cell in cells:
                    assert top.draws is not None and cell.draws is not None
                    cell.best = not cell.leaves_out_zero(interval(top.draws - cell.draws))

    def _lines(self, table: Table) -> list[tuple[Line, Row | None]]:
        """Each line with its runs. The corpus of data= stands beside the first scenario."""
        if not table.lines:
            return [(Line(label=self.label(row), row=row.name), row) for row in self.rows]
        first, pairs = next(iter(self.sweep.scenarios), None), list[tuple[Line, Row | None]]()
        for line in table.lines:
            own = [row for row in self.rows if row.name == line.row]
            rows: list[Row | None] = [
                r for r in own if line.scenario in (None, r.scenario or first)
            ]
            if not rows and (line.published or not line.scenario):
                rows = [None]
            for row in rows:
                label, scenario = line.label, self.sweep.scenarios.get(line.scenario or "")
                if scenario and row and not row.scenario:
                    label += f" (published: {scenario})"
                elif scenario:
                    label = f"{scenario}: {label}"
                pairs.append((line.model_copy(update={"label": label}), row))
        return pairs

    def _result(self, table: Table, split: str, line: Line, row: Row | None) -> Result:
        runs = self.runs[row.name, row.scenario] if row else []
        published = line.published if split == table.split else []
        cells = [
            self._cell(runs, split, metric) for metric in (table.columns | line.metrics).values()
        ]
        for cell, value in zip(cells, published, strict=False):
            cell.published = None if value is None else str(value)
        scenario = row.scenario if row else line.scenario
        result = Result(line.label, cells, runs, "row" if line.row else "published", scenario)
        for run in result.finished:
            result.marks = list(dict.fromkeys(result.marks + run.marks(split)))
            result.remarks = list(dict.fromkeys(result.remarks + run.remarks(split)))
        return result

    def _cell(self, runs: Sequence[Run], split: str, metric: str | None) -> Cell:
        key = metric if metric and metric.startswith("train/") else f"{split}/{metric}"
        if not (scored := [run for run in runs if key in run.scores]) or metric is None:
            return Cell(metric)
        values = [run.scores[key] for run in scored]
        draws = self.bootstrap.draws(scored, split, metric, key)
        return Cell(
            metric,
            mean=statistics.fmean(values),
            deviation=statistics.stdev(values) if len(values) > 1 else None,
            seeds=len(values),
            interval=None if draws is None else interval(draws),
            draws=draws,
            digits=scored[0].describe(metric).digits,
        )

    def _training_free(self, table: Table, split: str, rows: Sequence[Result]) -> Iterator[Result]:
        """The training-free baselines and the oracle. They depend on a row's regions, evidence
        and pointing options, so rows share a line only where they found the same values."""
        families = [self.describe(metric).family for metric in table.columns.values()]
        for name, label in built_in.RULES.items():
            metrics = [f"{family}/{name}" if family else None for family in families]
            keys = [f"{split}/{metric}" for metric in metrics if metric]
            groups = _agreeing(rows, keys)
            for runs, labels in groups:
                own, scenario = label, rows[0].scenario
                if len(groups) > 1 or len(labels) < len(_with_regions(rows)):
                    own += f" (for {', '.join(labels)})"
                own = f"{self.sweep.scenarios[scenario]}: {own}" if scenario else own
                cells = [self._cell(runs, split, metric) for metric in metrics]
                kind: Kind = "oracle" if name == "ceiling" else "training-free"
                line = Result(own, cells, runs, kind, scenario)
                if {"labels", "regions"} & {*(runs[0].record.supervision or ())}:
                    line.marks, line.remarks = ["supervised"], [_ON_GROUND_TRUTH]
                yield line

    def _compare(self, result: Result, baseline: Result, split: str) -> None:
        for cell, base in zip(result.cells, baseline.cells, strict=True):
            if base.mean is None and (own := self.describe(cell.metric).family):
                base = self._cell(baseline.runs, split, own)  # it lacks this alignment
            if cell.mean is not None and base.mean is not None:
                cell.difference = cell.mean - base.mean
                if cell.draws is not None and base.draws is not None:
                    cell.difference_interval = interval(cell.draws - base.draws)

    def _notes(self, table: Table, split: str, results: Sequence[Result]) -> list[str]:
        images = (
            f"{SPLIT_NAMES[split]} split" if self.split_is_known else "images of no known split"
        )
        if self.split_is_known and any("partial" in result.marks for result in results):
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


def _conditions_shown(rows: Sequence[Result]) -> dict[Run, set[str]]:
    """For each run, the conditions of scoring that its cells depend on."""
    found = defaultdict[Run, set[str]](set)
    for row in rows:
        metrics = (cell.metric for cell in row.cells if cell.seeds and cell.metric)
        names = {name for m in metrics if not m.startswith("train/") for name in conditions_for(m)}
        for run in row.finished:
            found[run] |= names
    return found


def _with_regions(rows: Sequence[Result]) -> set[Run]:
    """The first run of each row that is a model of groundtell's."""
    return {row.finished[0] for row in rows if not row.finished[0].is_foreign}


def _agreeing(rows: Sequence[Result], keys: Sequence[str]) -> list[tuple[list[Run], list[str]]]:
    """Groups rows by their values for `keys`. A group is runs that have them, and its labels."""

    def values(run: Run) -> dict[str, float]:
        return {key: round(run.scores[key], 6) for key in keys if key in run.scores}

    groups: list[tuple[list[Run], list[str]]] = []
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
