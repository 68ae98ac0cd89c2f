"""The default launcher. Its workers are real processes, on GPUs that only have names."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.multirun import launchers, launching, pool
from groundtell.tasks.multirun.jobs import attempt
from groundtell.tasks.multirun.pool import GB, Plan, plan_for_gpus
from tests.support import ROOT, assert_same_weights, on


@pytest.mark.parametrize(
    ("free", "each", "need", "host", "plan"),
    [
        ([79], 1, 5.2, 8, Plan({"0": 15}, 8)),
        ([23, 11], 1, 5.2, 32, Plan({"0": 4, "1": 2}, 6)),
        ([79, 2, 79], 1, 5, 1, Plan({"0": 15, "2": 15}, 2)),  # one is taken, and cores are few
        ([11, 11], 1, 40, 8, Plan({"0": 1, "1": 1}, 2)),  # a corpus that will stream
        ([79] * 5, 2, 5, 8, Plan({"0,1": 1, "2,3": 1}, 2)),
    ],
)
def test_runs_go_at_once_as_far_as_memory_and_cores_allow(free, each, need, host, plan):
    named = {str(gpu): gigabytes * GB for gpu, gigabytes in enumerate(free)}
    assert plan_for_gpus(named, each, need * GB, host) == plan


def test_gpus_keep_the_names_that_the_scheduler_gave_them(monkeypatch):
    monkeypatch.setattr(pool, "_ASK_GPUS", "print('a banner'); print(7); print(0)")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-3f, 5")
    assert pool.free_gpu_memory() == {"GPU-3f": 7, "5": 0}
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert pool.free_gpu_memory() == {"0": 7, "1": 0}


@pytest.mark.parametrize(
    ("trainer", "gpus"),
    [
        ({}, 1),
        ({"devices": 2}, 2),
        ({"devices": [1]}, 0),
        ({"accelerator": "cpu"}, 0),
        ({"num_nodes": 2}, 0),
    ],
)
def test_the_default_launcher_gives_gpus_to_runs_that_leave_it_the_choice(
    trainer, gpus, monkeypatch
):
    monkeypatch.setattr(launchers, "present_gpus", lambda: 4)
    launchers.complete(hydra := Composer().compose().config.hydra, (), [trainer])
    assert hydra.launcher.gpus_per_run == gpus


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Runs `work(folder)` for each name, on two GPUs that hold two runs each."""
    monkeypatch.setattr(launchers, "present_gpus", lambda: 2)
    monkeypatch.setattr(pool, "free_gpu_memory", lambda: {"3": 11 * GB, "6": 11 * GB})
    monkeypatch.setattr("groundtell.acceleration.cpus.usable_cpus", lambda: 16)
    monkeypatch.setattr("groundtell.acceleration.memory.free_memory", lambda: 64 * GB)
    monkeypatch.delenv("OMP_NUM_THREADS")

    def launch(work, *names):
        composed, folders = Composer().compose(), [tmp_path / f"{name}-seed1" for name in names]
        with launching.launching(composed, tmp_path, [{}], ()) as context:
            jobs = {f: partial(attempt, f, partial(work, f)) for f in folders}
            launching.launch(composed, context, jobs)

    return launch


def test_runs_share_the_gpus_and_one_that_lacks_memory_is_tried_alone(launch, tmp_path, caplog):
    def work(folder):
        name, log = folder.name.removesuffix("-seed1"), logging.getLogger("groundtell.any")
        seen = [os.environ["CUDA_VISIBLE_DEVICES"], os.environ["OMP_NUM_THREADS"]]
        with (tmp_path / f"{name}.tries").open("a") as file:
            file.write(json.dumps(seen) + "\n")
        deadline = time.monotonic() + 120
        while len([*tmp_path.glob("*.tries")]) < 4:  # so all four do run at once
            assert time.monotonic() < deadline
            time.sleep(0.05)
        print("a long table")
        log.info("a sample")
        log.warning("No Java.")
        is_first_try = len((tmp_path / f"{name}.tries").read_text().splitlines()) == 1
        if name == "huge" or (name == "large" and is_first_try):
            raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
        if name == "crashing":
            os._exit(11)
        return True

    caplog.set_level(logging.INFO, "groundtell")
    launch(work, "small", "large", "huge", "crashing")
    tries = {
        p.stem: [*map(json.loads, p.read_text().splitlines())] for p in tmp_path.glob("*.tries")
    }
    assert sorted(own[0] for own in tries.values()) == [["3", "4"]] * 2 + [["6", "4"]] * 2
    assert {name: len(own) for name, own in tries.items()} == {
        "small": 1,
        "large": 2,
        "huge": 3,
        "crashing": 1,
    }
    assert tries["large"][1][0] != tries["huge"][1][0] and tries["huge"][2][1] == "16"
    failures = {path.stem: path.read_text() for path in tmp_path.glob("failures/*")}
    assert failures.keys() == {"huge-seed1", "crashing-seed1"}
    assert "Out of memory" in failures["huge-seed1"]
    assert "status 11" in failures["crashing-seed1"] and "a sample" in failures["crashing-seed1"]
    assert "small-seed1: Run 1 of 4" in caplog.text
    assert caplog.text.count("No Java.") == 1 and "a sample" not in caplog.text


def test_a_run_that_is_killed_takes_no_other_with_it(launch, tmp_path):
    def work(folder):
        if folder.name.startswith("killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        folder.mkdir()

    launch(work, "killed", "other")
    assert "was killed" in (tmp_path / "failures/killed-seed1.txt").read_text()
    assert (tmp_path / "other-seed1").is_dir()


_LAUNCHER = """
import sys, time
from functools import partial
from pathlib import Path
from groundtell.tasks.cli import set_up_process
from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.multirun import launching, pool
sys.modules["groundtell.acceleration.cpus"] = type("WithoutTorch", (), {"usable_cpus": lambda: 2})
pool.Pool.plan = lambda _: pool.Plan({None: 2}, 2)
def work(folder):
    try:
        folder.with_suffix(".began").touch()
        time.sleep(100)
    finally:
        folder.with_suffix(".saved").touch()
set_up_process()
root, composed = Path(sys.argv[1]), Composer().compose("hydra.launcher.n_jobs=2")
with launching.launching(composed, root, [{"accelerator": "cpu"}], ()) as context:
    launching.launch(composed, context, {root / n: partial(work, root / n) for n in "abc"})
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_runs_save_and_stop_when_their_launcher_ends(ending, tmp_path):
    def wait_for_two(pattern):
        deadline = time.monotonic() + 60
        while len([*tmp_path.glob(pattern)]) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    with subprocess.Popen([sys.executable, "-c", _LAUNCHER, tmp_path], cwd=ROOT) as launcher:
        try:
            wait_for_two("*.began")
        finally:
            launcher.send_signal(ending)
    wait_for_two("*.saved")
    assert not (tmp_path / "c.began").exists()


def test_a_count_of_runs_that_makes_no_sense_is_refused(cli):
    refusal = cli.refuses("-m", "seed=1,2", "hydra.launcher.n_jobs=0")
    assert "hydra.launcher.n_jobs=0 is out of range" in refusal


def test_runs_side_by_side_reach_the_weights_of_runs_in_turn(cli, corpus):
    run = (*on(corpus), "model=butd", "evaluate_on=[val]", "data.resident=false", "data.workers=1")
    output = cli("-m", *run, "seed=2,2,1", "hydra.launcher.n_jobs=2")
    assert output.count("with val/cider") == 2 and len(output.splitlines()) == 7, output
    assert output.count("Finished already") == 1
    (folder,) = Path("runs").glob("*-seed2-*")
    assert "Scores" in (folder / "logs/console.txt").read_text()
    cli(*run, "seed=2", "out=alone")
    assert_same_weights("alone", folder)
