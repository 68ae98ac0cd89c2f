"""Runs are averaged only if they differ in their seed alone."""

from pathlib import Path

import pytest

from tests.support import read, write
from tests.tasks.report.folders import REPORT, column, copy_run


def other_loss(config):
    for kind in ("weights", "sources"):
        config["provenance"]["code"][kind]["groundtell.objectives.variational"] = "0123456789ab"


def other_corpus(config):
    config["provenance"].setdefault("inputs", {})["corpus"] = "0123456789ab"


def other_rate(config):
    config["optim"]["lr"] = 0.123


EXHAUSTIVE = pytest.mark.exhaustive
CHANGES = [
    (other_loss, "code=", "the code of groundtell.objectives.variational"),
    pytest.param(other_corpus, "corpus=012345", "the content of the corpus", marks=EXHAUSTIVE),
    pytest.param(other_rate, "optim.lr=0.123", "optim.lr", marks=EXHAUSTIVE),
]


def three_seeds(run, edit):
    for seed in (1, 2, 3):
        folder = copy_run(run, f"runs/cvae-seed{seed}", seed, edit if seed == 3 else None)
        write(folder / "metrics.json", read(folder / "metrics.json") | {"test/cider": 10.0 * seed})


@pytest.mark.parametrize(("edit", "name", "part"), CHANGES)
def test_a_seed_that_differs_otherwise_is_a_row_of_its_own(edit, name, part, cli, quick_run):
    three_seeds(quick_run, edit)
    cli(*REPORT, "runs=runs", "columns=[cider]")
    rows = column("runs", "cider")
    assert [(row["seeds"], float(row["mean"])) for row in rows.values()] == [("2", 15), ("1", 30)]
    assert name in [*rows][1]


@pytest.mark.parametrize(("edit", "name", "part"), CHANGES)
def test_a_sweeps_row_of_such_seeds_is_refused(edit, name, part, cli, quick_run):
    three_seeds(quick_run, edit)
    row = {"name": "cvae", "folders": {seed: f"cvae-seed{seed}" for seed in (1, 2, 3)}}
    sweep = {"sweep": {"rows": {"cvae": "model=gvd_cvae"}}, "rows": [row]}
    write("runs/sweeps.json", {"format": 2, "sweeps": {"mine": sweep}})
    message = cli.refuses(*REPORT, "runs=runs")
    assert part in message and "cvae-seed3" in message
    assert not Path("runs/report.md").exists()
