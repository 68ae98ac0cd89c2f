"""Runs of two precisions are neither resumed nor averaged as one."""

import csv
from pathlib import Path

import pytest
import torch
import yaml

from groundtell.provenance.record import UNKNOWN_PRECISION, record_in
from groundtell.storage.migrations import configs
from groundtell.tasks.training import recording, trainers
from tests.support import SCORED, config_of, on, read


@pytest.fixture
def on_a_gpu(monkeypatch):
    """Makes new runs choose their precision as on a GPU with bfloat16, until it is undone."""
    plain = trainers.precision_of

    def precision_of(settings):
        is_open = getattr(settings, "leaves_precision_open", False)
        return "bf16-mixed" if is_open else plain(settings)

    with monkeypatch.context() as patch:
        for module in (trainers, recording):
            patch.setattr(module, "precision_of", precision_of)
        yield patch


class Noting(trainers.Callback):
    precisions = []

    def on_train_start(self, trainer, _):
        self.precisions.append(trainer.precision)


def test_a_run_goes_on_in_its_own_precision_and_is_scored_in_float32(cli, corpus, on_a_gpu):
    run = (*on(corpus), "model=butd", f"callbacks.noting._target_={__name__}.Noting", "out=run")
    cli(*run)
    assert config_of("run")["provenance"]["precision"] == "bf16-mixed"
    cli("task=evaluate", "checkpoint=run", *SCORED, "data.eval_batch_images=4", "out=scored")
    assert read("scored/metrics.json").items() <= read("run/metrics.json").items()
    for asked in ("gpu_tuning=false", "trainer.precision=32"):
        assert "the precision was bf16-mixed, is 32-true" in cli.refuses(*run, asked)
    on_a_gpu.undo()
    assert "in its own precision, bf16-mixed" in cli(*run, "trainer.max_epochs=2")
    assert Noting.precisions == ["bf16-mixed"] * 2
    assert torch.load("run/last.ckpt")["groundtell"]["config"]["provenance"]["precision"] == (
        "bf16-mixed"
    )


def test_seeds_of_two_precisions_are_not_averaged(cli, corpus, on_a_gpu, no_report):
    Path("s.yaml").write_text("rows: {a: model=butd}")
    run = (*on(corpus), "evaluate_on=[test]")
    sweep = ("-m", "sweep=s.yaml", *run, "out=sweep")
    cli(*sweep, "seed=1")
    on_a_gpu.undo()
    for seeds in ("2", "1,2"):
        assert "add trainer.precision=bf16-mixed" in cli.refuses(*sweep, f"seed={seeds}")
    cli(*sweep, "seed=2", "trainer.precision=bf16-mixed")
    cli(*run, "model=butd", "seed=3", "out=plain")
    cli("task=report", "runs=[sweep/a-seed1,sweep/a-seed2,plain]", "logger=csv", "out=table")
    with open("table/report.csv", newline="", encoding="utf-8") as file:
        counts = [row["runs"] for row in csv.DictReader(file) if row["metric"] == "cider"]
    assert sorted(counts) == ["1", "2"]


def test_without_out_another_precision_is_another_run(cli, corpus, on_a_gpu):
    run = (*on(corpus), "model=butd", "evaluate_on=[]")
    assert "Training into" in cli(*run, "gpu_tuning=false")
    assert "Training into" in cli(*run)
    assert "Resuming" in cli(*run, "trainer.precision=bf16")
    assert len([*Path("runs").iterdir()]) == 2


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        ("{trainer: {precision: auto}, gpu_tuning: false}", "32-true"),
        ("{trainer: {precision: auto, accelerator: cpu}, gpu_tuning: true}", "32-true"),
        ("{trainer: {precision: 16}, gpu_tuning: true}", "16-mixed"),
        ("{trainer: {precision: auto}, gpu_tuning: true}", UNKNOWN_PRECISION),
    ],
)
def test_an_older_runs_precision_is_known_where_its_settings_tell(settings, precision):
    stored = yaml.safe_load(settings) | {"task": "train", "provenance": {"format": 3}}
    assert record_in(configs.config(stored)).precision == precision
