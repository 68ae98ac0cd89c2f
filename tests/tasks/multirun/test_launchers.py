"""What a job asks of a cluster, and how much of a machine it takes."""

import os
from pathlib import Path

import pytest
import torch

from groundtell.acceleration.cpus import keep_to_share, usable_cpus
from groundtell.acceleration.memory import free_memory
from groundtell.tasks.multirun import launchers
from tests.support import QUICK
from tests.wandb_files import read_offline_run


def defaults(*arguments, trainers=()):
    added = launchers.launcher_defaults([*arguments], Path("runs"), trainers)[len(arguments) :]
    return dict(override.removeprefix("hydra.launcher.").split("=", 1) for override in added)


def test_a_slurm_job_asks_for_a_task_with_cpus_and_memory_for_each_device():
    slurm = "hydra/launcher=submitit_slurm"
    asked = defaults(slurm, "trainer.devices=2", "trainer.num_nodes=3")
    wanted = {"tasks_per_node": "2", "nodes": "3", "cpus_per_task": "4", "mem_gb": "32"}
    assert asked.items() >= wanted.items()
    own = defaults(slurm, "hydra.launcher.mem_per_gpu=8G", "hydra.launcher.cpus_per_task=9")
    assert not own.keys() & {"mem_gb", "cpus_per_task"}


@pytest.mark.parametrize(
    ("typed", "trainers", "jobs"),
    [
        ([], (), "4"),
        (["trainer.devices=2"], (), "2"),
        (["++trainer.devices=2"], (), "2"),
        ([], [{"devices": 1}, {"devices": 2}], "2"),  # from a row or an experiment
        (["trainer.devices=[0,1]"], (), "1"),
    ],
)
def test_joblib_starts_as_many_jobs_as_have_their_devices(typed, trainers, jobs, monkeypatch):
    monkeypatch.setattr(launchers, "present_gpus", lambda: 4)
    assert defaults("hydra/launcher=joblib", *typed, trainers=trainers)["n_jobs"] == jobs


def test_a_job_keeps_to_its_share_of_the_machine(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4096")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    torch.set_num_threads(2)
    keep_to_share()
    assert usable_cpus() == torch.get_num_threads() == 1
    assert free_memory() < 4 * 2**30


def test_a_tag_is_text_and_one_that_wandb_refuses_is_explained(cli):
    run = [a for a in QUICK if a != "logger=csv"] + ["evaluate_on=[]"]
    assert "1 to 64 characters" in cli.refuses(*run, f"logger.tags=[{'x' * 65}]")
    cli(*run, "logger.tags=[2024,a]", "out=run")
    assert sorted(read_offline_run("run").tags) == ["2024", "a"]
