"""What a job asks of a cluster, and how much of a machine it takes."""

import os

import pytest
import torch

from groundtell.acceleration.cpus import keep_to_share, usable_cpus
from groundtell.acceleration.memory import free_memory
from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.multirun import launchers


def completed(launcher, *arguments, trainers):
    composed = Composer().compose(f"hydra/launcher={launcher}", *arguments)
    launchers.complete(composed.config.hydra.launcher, composed.given, trainers)
    return dict(composed.config.hydra.launcher)


def test_a_slurm_job_asks_for_a_task_with_cpus_and_memory_for_each_device():
    asked = completed("submitit_slurm", trainers=[{"devices": 2, "num_nodes": 3}])
    wanted = {"tasks_per_node": 2, "nodes": 3, "cpus_per_task": 4, "mem_gb": 32}
    assert asked.items() >= wanted.items()
    typed = ("hydra.launcher.mem_per_gpu=8G", "hydra.launcher.cpus_per_task=9")
    own = completed("submitit_slurm", *typed, trainers=[{}])
    assert (own["mem_gb"], own["cpus_per_task"]) == (None, 9)


@pytest.mark.parametrize(("devices", "jobs"), [([1], 4), ([2], 2), ([1, 2], 2), ([[0, 1]], 1)])
def test_joblib_starts_as_many_jobs_as_have_their_devices(devices, jobs, monkeypatch):
    monkeypatch.setattr(launchers, "present_gpus", lambda: 4)
    assert completed("joblib", trainers=[{"devices": own} for own in devices])["n_jobs"] == jobs


def test_a_job_keeps_to_its_share_of_the_machine(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4096")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    torch.set_num_threads(2)
    keep_to_share()
    assert usable_cpus() == torch.get_num_threads() == 1
    assert free_memory() < 4 * 2**30
