"""What a table of scores marks and says, from made-up scores of each image."""

from dataclasses import replace

import numpy as np
import pytest

from groundtell.errors import InputError
from groundtell.evaluation.details import Details
from groundtell.evaluation.result import Result
from groundtell.metrics import built_in
from groundtell.metrics.boxes.trials import Trials
from groundtell.reports.bootstrap import Bootstrap
from groundtell.reports.definition import Started, Sweep, SweepRow, read_sweep
from groundtell.reports.sweep_tables import SweepResults
from groundtell.reports.text_formats import latex, markdown
from groundtell.tasks.multirun.sweep_plan import built_in as our_sweeps
from tests.support import write

RECALL = "phrase/merged/recall1"
SIDES = [f"{side}_{mode}" for side in ("precision", "recall") for mode in ("all", "loc")]
RANGES = {RECALL: 100, "box_acc": 100, "f1_all": 100, "rouge_l": 100, "cider": 1000}


def result_with(seed, rate, random, images=200):
    """Each trial is a hit at this rate. The baseline `largest` hits every other image."""
    details, ids = Details("test"), [*map(str, range(images))]
    hits, every = random.random(images) < rate, np.arange(images)
    trials = np.stack([every, every % 3, hits]).astype(np.int32)
    details.trials = Trials(ids, [*"abc"], dict.fromkeys(["box_acc", *SIDES], trials))
    pooled = {RECALL: hits, f"{RECALL}/largest": every % 2}
    details.ratios = Trials(ids, [], {m: np.stack([h, every >= 0]) for m, h in pooled.items()})
    details.per_image = {
        m: dict(zip(ids, hits * RANGES[m], strict=True)) for m in ("cider", "rouge_l")
    }
    result = Result({}, built_in.ALL, [details])
    result.seed = seed
    for metric in (*RANGES, f"{RECALL}/largest"):
        score = result.weighted("test", metric).score(np.ones((images, 1)))
        result.scores[f"test/{metric}"] = float(score[0])
    return result


def table_of(rates, random=None, images=200, **table):
    """`rates` has a rate for each seed of each row."""
    random, runs, rows = random or np.random.default_rng(0), {}, []
    for name, own in rates.items():
        rows.append(
            SweepRow(name=name, folders={seed: f"{name}{seed}" for seed in range(len(own))})
        )
        runs |= {f"{name}{n}": result_with(n, rate, random, images) for n, rate in enumerate(own)}
    table = {"title": "T", "columns": {"R": RECALL}} | table
    sweep = Sweep.model_validate({"rows": dict.fromkeys(rates, ""), "tables": [table]})
    return SweepResults("s", Started(sweep=sweep, rows=rows), runs, Bootstrap(200), None).tables[0]


def test_no_interval_leaves_its_scores_range():
    random, at_an_end = np.random.default_rng(0), 0
    for _ in range(25):
        rates = {name: random.beta(0.4, 0.4, random.integers(1, 5)) for name in "abc"}
        table = table_of(rates, random, random.integers(3, 40), columns={m: m for m in RANGES})
        for line in table.lines:
            for cell, most in zip(line.cells, RANGES.values(), strict=True):
                if cell.seeds:
                    assert 0 <= cell.interval.low <= cell.interval.high <= most
                    at_an_end += cell.interval.low == 0 < cell.mean
                for difference in filter(None, (cell.difference, cell.lead)):
                    assert -most <= difference.interval.low <= difference.interval.high <= most
    assert at_an_end > 20


def test_only_the_best_is_bold_and_its_lead_is_over_the_runner_up():
    table = table_of({"weak": [0.1] * 5, "strong": [0.52] * 5})
    assert [line.cells[0].place for line in table.lines] == ["", "best", "runner-up"]
    _, strong, largest = (line.cells[0] for line in table.lines)
    assert strong.difference.beyond_noise
    assert strong.lead.value == pytest.approx(strong.mean - largest.mean)
    assert [*table.footer()][1:] == [["95% interval", strong.lead.span], ["Beyond noise", "no"]]
    assert latex([table], []).count(r"\textbf") == 1
    assert [*table_of({"a": [0.9] * 5}).footer()][2][1] == "yes"
    assert "$^{*}$" in latex([table], []) and "(*)" not in latex([table], [])
    once = table_of({"a": [0.9]})
    assert [*once.footer()][2][1] == "for one seed" and "$^{(*)}$" in latex([once], [])


def test_a_difference_to_a_perfect_score_cannot_be_positive():
    table = table_of({"perfect": [1.0], "unsteady": [0.5, 0.95]})
    assert table.lines[1].cells[0].difference.interval.high == 0
    assert [*table.footer()][1][1].startswith("[0.0, ")


def test_the_lowest_leads_where_lower_is_better(monkeypatch):
    scores = [replace(score, direction="min") for score in built_in.ALL]
    monkeypatch.setattr(built_in, "ALL", scores)
    table = table_of({"high": [0.9] * 4, "low": [0.1] * 4, "next": [0.3] * 4})
    assert [line.cells[0].place for line in table.lines] == ["", "best", "runner-up", ""]
    (lead,) = table.leads[""]
    assert 10 < lead.interval.low < lead.value < lead.interval.high < 30
    assert "Lower is better for R." in table.notes


def test_rows_that_tie_share_a_place_and_a_row_is_not_its_own_runner_up():
    rates = {"a": [1.0], "b": [1.0], "c": [0.2]}
    table = table_of(rates)
    assert [line.cells[0].place for line in table.lines] == ["best", "best", "", ""]
    assert [line[1] for line in table.footer()] == ["0.0", "[0.0, 0.0]", "no"]
    assert "±" not in " ".join(table.caption)
    table = table_of(rates, lines=[{"label": row, "row": row} for row in "aac"])
    assert [line.cells[0].place for line in table.lines] == ["best", "best", "runner-up"]
    assert table.leads[""][0].value > 70


def test_a_note_says_when_few_seeds_make_the_intervals_wide():
    assert "Too few seeds" in " ".join(table_of({"a": [0.7, 0.9]}).caption)
    assert "Too few seeds" not in " ".join(table_of({"a": [0.7, 0.9] * 3}).caption)


def test_an_authors_table_has_the_lines_that_they_list():
    rates, line = {"a": [0.3]}, {"label": "Ours", "row": "a"}
    table = table_of(rates, lines=[line])
    assert [line.label for line in table.lines] == ["Ours"]
    assert "The strongest training-free baseline, not listed: R 50.0." in table.notes
    table = table_of(rates, lines=[{"label": "Largest", "training_free": "largest"}, line])
    assert [(n.label, n.cells[0].place) for n in table.lines] == [
        ("Largest", "best"),
        ("Ours", "runner-up"),
    ]
    table = table_of(rates, lines=[line, {"training_free": "all"}])
    assert table.lines[1].label == built_in.BASELINES["largest"]


@pytest.mark.parametrize("line", [{"row": "a"}, {"row": "a", "training_free": "largest"}])
def test_a_line_that_is_unclear_is_refused(line, tmp_path):
    sweep = {"rows": {"a": ""}, "tables": [{"title": "T", "columns": {}, "lines": [line]}]}
    with pytest.raises(InputError, match="tables.0.lines.0: a line"):
        read_sweep(write(tmp_path / "sweep.yaml", sweep))


def test_each_of_our_tables_of_box_accuracy_lists_a_training_free_baseline():
    tables = [table for path in our_sweeps().values() for table in read_sweep(path).tables]
    boxed = [t for t in tables if t.lines and any("box_acc" in m for m in t.columns.values())]
    assert boxed and all(any(line.training_free for line in table.lines) for table in boxed)


def test_only_a_declared_label_is_latex_and_a_minus_is_a_minus():
    lines = [
        {"label": r"$\beta$-VAE", "row": "a", "latex": True},
        {"label": "$x$", "row": "b", "published": [-1.5]},
    ]
    source = {"paper": "P", "data": "D", "preset": "", "train_images": 1}
    table = table_of({"a": [0.9], "b": [0.1]}, lines=lines, source=source)
    written = latex([table], [])
    assert r"{$\beta$-VAE} &" in written and r"Difference to {$\beta$-VAE}," in written
    assert r"\$x\$ & $-$" in written and "pub. $-$1.5" in written
    assert "| \N{MINUS SIGN}" in markdown([table], [], [])
