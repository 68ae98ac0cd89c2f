"""A search, a launcher or a sweep that an experiment file chooses acts as the typed one does."""

import os
from pathlib import Path

import pytest
import yaml

from groundtell.tasks.multirun import launchers, sweep
from tests.support import on, read

SPACE = "tag(log,interval(1e-4,1e-1))"


def experiment(text):
    Path("conf/experiment").mkdir(parents=True, exist_ok=True)
    Path("conf/experiment/x.yaml").write_text(f"# @package _global_\n{text}")
    return "--config-dir", "conf", "+experiment=x"


@pytest.mark.parametrize("typed", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_search_follows_the_monitored_score_and_never_sees_the_test_split(
    typed, cli, corpus, request
):
    Path("conf/hydra/sweeper").mkdir(parents=True)
    own = f"defaults: [optuna]\nn_trials: 3\nsampler: {{seed: 1}}\nparams:\n  optim.lr: {SPACE}"
    Path("conf/hydra/sweeper/mine.yaml").write_text(own)
    search = experiment("defaults: [override /hydra/sweeper: mine]\nhydra: {mode: MULTIRUN}")
    if typed:
        search = ("-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", f"optim.lr={SPACE}")
        search += ("hydra.sweeper.sampler.seed=1",)
    else:
        request.getfixturevalue("no_report")
    Path("search/other-seed1-run").mkdir(parents=True)
    Path("search/other-seed1-run/config.yaml").write_text("not a trial")
    cli(*search, *on(corpus), "model=butd", "monitor=val/box_acc", "out=search")
    trials = [read(path) for path in Path("search").glob("*/metrics.json")]
    found = yaml.safe_load(Path("search/optimization_results.yaml").read_text())
    reached = sorted(scores["val/box_acc"] for scores in trials)
    assert (len(reached), [*found["best_params"]]) == (3, ["optim.lr"])
    assert found["best_value"] == reached[-1] > reached[0]
    assert not [key for scores in trials for key in scores if key.startswith("test/")]
    assert not typed or "Validation split" in Path("search/report.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hydra: {sweeper: {direction: minimize}}", "must maximize val/cider"),
        ("monitor: val/perplexity\nhydra: {sweeper: {direction: maximize}}", "must minimize"),
        ("evaluate_on: [val, test]", "validation data alone"),
    ],
)
def test_a_search_against_its_score_or_on_the_test_split_is_refused(text, message, cli):
    chosen = experiment(f"defaults: [override /hydra/sweeper: optuna]\n{text}")
    assert message in cli.refuses("-m", *chosen, f"optim.lr={SPACE}")
    assert os.listdir() == ["conf"]


def test_a_sweep_is_planned_from_its_experiment_file(cli, monkeypatch, no_report):
    jobs = []
    monkeypatch.setattr(sweep, "run_in_multirun", lambda job: jobs.append(job))
    text = "sweep: cvae_estimators\nrows: [soft_attention, exact]\nseed: 1\nout: here\n"
    text += "data: {train_images: 2, val_images: 2, test_images: 2}\n"
    chosen = (*experiment(text + "beta_clip: 0.3"), "logger=csv")
    assert "Add -m" in cli.refuses(*chosen)
    cli("-m", *chosen)
    assert {job.out: job.config.get("beta_clip") for job in jobs} == {
        "here/soft_attention-seed1": None,
        "here/exact-seed1": 0.3,
    }
    assert "nearest valid key is beta_clip" in cli.refuses("-m", *experiment(text + "beta_clp: 1"))


def test_a_launcher_is_completed_around_what_its_file_sets(cli, monkeypatch):
    launched = {}

    def note(launcher, root):
        launched.update(launcher)
        raise SystemExit(0)

    monkeypatch.setattr(launchers, "outliving_failed_jobs", note)
    text = "defaults: [override /hydra/launcher: submitit_slurm]\ntrainer: {devices: 2}\n"
    cli("-m", *experiment(text + "hydra: {launcher: {timeout_min: 60}}"), "seed=1,2")
    wanted = {"timeout_min": 60, "max_num_timeout": 20, "tasks_per_node": 2, "mem_gb": 32}
    assert launched.items() >= wanted.items()
