"""What a job asks of a cluster, and how much of a machine it takes."""

import os

import torch

from groundtell.acceleration.cpus import keep_to_share, usable_cpus
from groundtell.acceleration.memory import free_memory
from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.multirun import launchers


def completed(launcher, *arguments, trainers):
    composed = Composer().compose(f"hydra/launcher={launcher}", *arguments)
    launchers.complete(composed.config.hydra, composed.given, trainers)
    return dict(composed.config.hydra.launcher)


def test_a_slurm_job_asks_for_a_task_with_cpus_and_memory_for_each_device():
    asked = completed("submitit_slurm", trainers=[{"devices": 2, "num_nodes": 3}])
    wanted = {"tasks_per_node": 2, "nodes": 3, "cpus_per_task": 4, "mem_gb": 32}
    assert asked.items() >= wanted.items()
    typed = ("hydra.launcher.mem_per_gpu=8G", "hydra.launcher.cpus_per_task=9")
    own = completed("submitit_slurm", *typed, trainers=[{}])
    assert (own["mem_gb"], own["cpus_per_task"]) == (None, 9)


def test_on_gpus_the_default_launcher_does_joblibs_work(monkeypatch):
    assert completed("joblib", trainers=[{"accelerator": "cpu"}])["n_jobs"] == 1
    monkeypatch.setattr(launchers, "present_gpus", lambda: 4)
    assert completed("joblib", trainers=[{}]) == completed("pool", trainers=[{}])
    own = completed("joblib", "hydra.launcher.n_jobs=3", trainers=[{"devices": 2}])
    assert (own["n_jobs"], own["gpus_per_run"]) == (3, 2)


def test_a_job_keeps_to_its_share_of_the_machine(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4096")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    torch.set_num_threads(2)
    keep_to_share()
    assert usable_cpus() == torch.get_num_threads() == 1
    assert free_memory() < 4 * 2**30
