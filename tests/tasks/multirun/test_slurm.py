"""Sweeps on a real SLURM: `.ci/slurm pytest tests/tasks/multirun/test_slurm.py`. They skip on any
other, so that no test submits to a cluster that people share."""

import os
from pathlib import Path

import pytest

from tests.support import ROOT, on, read, run_process

pytestmark = pytest.mark.skipif(
    not os.environ.get("GROUNDTELL_TEST_SLURM"), reason="no SLURM that .ci/slurm started"
)
SLURM = ("hydra/launcher=submitit_slurm", "hydra.launcher.signal_delay_s=10")


def sweep(corpus, out, *more):
    rows = ("-m", "sweep=cvae_objectives", "rows=gvd_cvae", *on(corpus), "trainer.max_epochs=3")
    return (*rows, "callbacks.mishaps._target_=tests.helpers.SlurmMishaps", f"out={out}", *more)


def logs(folder):
    return "".join(path.read_text() for path in folder.glob(".submitit/*/*.err"))


def test_a_sweep_with_a_kill_and_requeues_gives_the_table_of_an_unbroken_one(
    cli, corpus, tmp_path, monkeypatch
):
    cli(*sweep(corpus, "whole", "seed=1,2,3"))
    monkeypatch.setenv("MISHAPS", "killed,preempted,requeued")
    command = sweep(corpus, broken := tmp_path / "broken", "seed=1,2,3", *SLURM)
    result = run_process(*command, cwd=ROOT)
    assert "1 of the runs failed (gvd_cvae-seed1)" in result.stderr
    assert "ended without a result" in (broken / "failures/gvd_cvae-seed1.txt").read_text()
    assert len(list(broken.glob("*/metrics.json"))) == logs(broken).count("Resuming") == 2
    asked = read(broken / "gvd_cvae-seed2/asked.json")
    assert asked == {"CPUS_PER_TASK": "4", "MEM_PER_NODE": "16384"}

    result = run_process(*command, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert (broken / "report.csv").read_text() == Path("whole/report.csv").read_text()


def test_a_requeued_job_of_two_tasks_is_no_failure(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("MISHAPS", "preempted")
    result = run_process(*sweep(corpus, tmp_path, "seed=1", "trainer.devices=2", *SLURM), cwd=ROOT)
    assert result.returncode == 0, result.stderr + logs(tmp_path)
    assert (tmp_path / "gvd_cvae-seed1/preempted-1").exists()
    assert "Resuming" in logs(tmp_path)
    assert " failed: " not in logs(tmp_path)
    assert read(tmp_path / "gvd_cvae-seed1/metrics.json")["train/updates_at_stop"] == 9


def test_a_request_that_the_cluster_cannot_meet_is_explained(cli, corpus):
    command = sweep(corpus, "runs", "seed=1", *SLURM, "hydra.launcher.partition=absent")
    assert "SLURM refused the jobs" in cli.refuses(*command)
