"""A sweep after its user has changed the code or the settings of some rows."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from groundtell.tasks.multirun import jobs
from tests.support import ROOT, config_of, on

SOURCE = ("groundtell", "callbacks", "conf", "datamodules", "lightning_modules", "sweeps", "tasks")


def checkpoints():
    return {path.parent.name: path.read_bytes() for path in Path().glob("sweep/*/last.ckpt")}


def retrained(before):
    return {name for name, content in checkpoints().items() if content != before[name]}


def test_every_stale_run_is_named_and_retraining_covers_a_rows_other_seeds(cli, corpus, no_report):
    def sweep(rate, *more):
        rows = f"{{a: model=butd optim.lr={rate}, b: model=butd, c: model=gvd optim.lr={rate}}}"
        Path("s.yaml").write_text(f"rows: {rows}")
        return ("-m", "sweep=s.yaml", *on(corpus), "evaluate_on=[]", "out=sweep", *more)

    cli(*sweep(0.01, "seed=1"))
    cli(*sweep(0.01, "seed=2", "rows=a"))
    before = checkpoints()
    refusal = cli.refuses(*sweep(0.02, "seed=1"))
    assert {name for name in before if name in refusal} == {"a-seed1", "a-seed2", "c-seed1"}
    assert "retrain=true" in refusal and checkpoints() == before

    cli(*sweep(0.02, "seed=1", "retrain=true"))
    assert retrained(before) == {"a-seed1", "a-seed2", "c-seed1"}
    assert config_of("sweep/a-seed2")["optim"]["lr"] == 0.02
    assert cli(*sweep(0.02, "seed=1", "retrain=true")).count("Finished already") == 4


@pytest.mark.exhaustive
def test_editing_one_rows_loss_retrains_that_row_alone(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for folder in SOURCE:
        shutil.copytree(ROOT / folder, folder, symlinks=True)
    shutil.copytree(ROOT / "examples/my_project/mine", "mine")
    for file in ("run.py", "pyproject.toml"):
        shutil.copy(ROOT / file, file)
    own_loss = "losses.terms.own._target_=mine.loss.Coverage losses.terms.own.weight=0.1"
    rows = f"{{a: model=butd, b: model=butd {own_loss} losses.terms.own.most=0.1, c: model=gvd}}"
    Path("s.yaml").write_text(f"seeds: [1]\nrows: {rows}")

    def sweep(*more, status=0):
        run = ("run.py", "-m", "sweep=s.yaml", *on(corpus), "evaluate_on=[test]", "out=sweep")
        done = subprocess.run([sys.executable, *run, *more], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr

    sweep()
    before, scores = checkpoints(), Path("sweep/b-seed1/metrics.json").read_bytes()
    harmless = ("callbacks/progress.py", "tasks/cli/console.py", "groundtell/metrics/text/rouge.py")
    harmless += ("datamodules/readers/captions/coco.py", "groundtell/extraction/owlvit.py")
    for file in map(Path, harmless):
        file.write_text(file.read_text("utf-8") + "EDITED = True\n", "utf-8")
    loss = Path("mine/loss.py")
    loss.write_text(loss.read_text().replace(".relu()", ".relu().square()"))
    refusal = sweep(status=2)
    assert [name for name in before if name in refusal] == ["b-seed1"]

    sweep("retrain=true")
    assert retrained(before) == {"b-seed1"}
    (kept,) = Path("sweep").glob("*/stale/*")
    assert (kept / "last.ckpt").read_bytes() == before["b-seed1"]
    assert (kept / "metrics.json").read_bytes() == scores
    assert Path("sweep/report.csv").is_file()


def test_a_run_in_a_process_of_its_own_is_told_to_train_again(cli, corpus, no_report, monkeypatch):
    Path("s.yaml").write_text("rows: {a: model=butd}")
    run = ("-m", "sweep=s.yaml", *on(corpus), "evaluate_on=[]", "seed=1", "out=sweep")
    cli(*run)
    commands = []
    monkeypatch.setattr(jobs, "_train_apart", commands.append)
    cli(*run, "trainer.devices=2", "optim.lr=0.1", "retrain=true")
    assert "retrain=True" in commands[0]
