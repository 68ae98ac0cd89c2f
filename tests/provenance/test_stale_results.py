"""A stored result is reused only if its code, its inputs and its settings are the same."""

import csv
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch

from groundtell.provenance.code import code_digests
from tests.support import ROOT, SCORED, config_of, on, read

SOURCE = ("groundtell", "callbacks", "conf", "datamodules", "lightning_modules", "sweeps", "tasks")


def sweep(corpus, row="model=butd"):
    Path("s.yaml").write_text(f"rows: {{a: {row}}}")
    return ("-m", "sweep=s.yaml", *on(corpus), "evaluate_on=[test]", "out=sweep")


def test_the_weights_code_has_the_loss_and_no_report(quick_run):
    code = config_of(quick_run)["provenance"]["code"]
    assert {"groundtell.objectives.variational", "groundtell.datamodules.batches"} <= {
        *code["weights"]
    }
    assert "groundtell.metrics.phrases" in code["scores"].keys() - code["weights"].keys()
    assert not [name for kind in code.values() for name in kind if ".reports" in name]


def test_a_module_counts_by_its_code_even_if_a_function_imports_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "outer_part.py").write_text("def f():\n    import inner_part")

    def digests(text, time):
        (tmp_path / "inner_part.py").write_text(text)
        os.utime(tmp_path / "inner_part.py", (time, time))
        return code_digests(["outer_part"])

    first = digests("x = 1", 1)
    assert digests('"""Why."""\nx = (1)  # one', 2) == first != digests("x = 2", 3)
    assert "inner_part" not in sys.modules


def test_an_installed_part_is_known_by_its_package_and_torch_by_its_version():
    assert [*code_digests([safetensors.torch.save, torch.optim.Adam])] == ["installed safetensors"]


@pytest.mark.exhaustive
def test_an_edit_in_a_clone_counts_if_it_can_change_a_result(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in SOURCE:
        shutil.copytree(ROOT / folder, folder, symlinks=True)
    for file in ("run.py", "pyproject.toml"):
        shutil.copy(ROOT / file, file)

    def command(*arguments):
        done = subprocess.run(
            [sys.executable, "run.py", *arguments], capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    def append(file, text):
        Path(file).write_text(Path(file).read_text("utf-8") + text, "utf-8")

    run = sweep(corpus)
    assert command(*run, "seed=1")[0] == 0
    scores = read("sweep/a-seed1/metrics.json")
    append("groundtell/networks/butd.py", "# a comment\n")
    append("groundtell/reports/page.py", "WIDER = True\n")
    append("groundtell/metrics/built_in.py", "LABEL = 'CIDEr-D'\n")
    assert "Finished already" in command(*run, "seed=1")[1]

    forgetful = "lambda self, images, state, words: old(self, images, state, words * 0)"
    append("groundtell/networks/butd.py", f"old, Butd.step = Butd.step, {forgetful}\n")
    for arguments, message in (
        ((*run, "seed=2"), "the code of groundtell.networks.butd"),
        (("task=evaluate", "checkpoint=sweep/a-seed1", *SCORED), "trained by other code"),
    ):
        status, output = command(*arguments)
        assert (status, message in output) == (2, True), output
    assert read("sweep/a-seed1/metrics.json") == scores


def test_start_from_is_known_by_its_content_and_not_by_its_path(cli, corpus):
    run = (*on(corpus), "model=butd", "evaluate_on=[]")
    for seed in (1, 2):
        cli(*run, f"seed={seed}", f"out=first{seed}")
    shutil.copy("first1/best.ckpt", "start.ckpt")
    assert "Training into" in cli(*run, "start_from=start.ckpt")
    (tuned,) = Path("runs").iterdir()
    assert "Resuming" in cli(*run, "start_from=first1")
    shutil.copy("first2/best.ckpt", "start.ckpt")
    message = cli.refuses(*run, "start_from=start.ckpt", f"out={tuned}")
    assert "the content of start_from changed" in message
    assert "Training into" in cli(*run, "start_from=start.ckpt")


def test_a_corrected_phrase_box_scores_a_finished_run_again(cli, corpus, no_report):
    shutil.copy(corpus, "corpus.h5")
    run = (*sweep("corpus.h5"), "seed=1")
    cli(*run)
    before = read("sweep/a-seed1/metrics.json")
    with h5py.File("corpus.h5", "r+", locking=False) as file:
        file["phrases/boxes"][:] = np.array([0, 0, 1, 1])
    assert "Finished already" not in cli(*run)
    after, key = read("sweep/a-seed1/metrics.json"), "test/phrase/merged/recall10"
    assert after[key] == 0 < before[key]
    assert [read(path) for path in Path("sweep").glob("*/evaluations/*/metrics.json")] == [before]


def test_a_new_seed_with_other_settings_does_not_join_a_row(cli, corpus, no_report):
    cli(*sweep(corpus), "seed=1")
    assert "more than its seed (optim.lr)" in cli.refuses(*sweep(corpus), "seed=2", "optim.lr=0.1")
    assert not Path("sweep/a-seed2").exists()


def test_a_checkpoint_that_was_replaced_is_another_evaluation(cli, quick_run, corpus):
    cli(*on(corpus), "model=butd", "evaluate_on=[]", "out=run")
    shutil.copy("run/best.ckpt", "model.ckpt")
    run = ("task=evaluate", "checkpoint=model.ckpt", *SCORED, "out=scored")
    cli(*run)
    shutil.copy(quick_run / "best.ckpt", "model.ckpt")
    assert "the content of checkpoint changed" in cli.refuses(*run)


LOSS = """
from pathlib import Path
from groundtell.objectives.batch_loss import BatchLoss

class Extra(BatchLoss):
    def __init__(self, table: Path | None = None):
        super().__init__()

    def forward(self, network, images, batch):
        return {} * images.objects.square().sum()
"""


@pytest.fixture
def with_loss(cli, corpus, monkeypatch):
    """Writes a user's loss with this factor, and gives the arguments that train with it."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("own_loss").mkdir()

    def forget():
        for name in [name for name in sys.modules if name.startswith("own_loss")]:
            del sys.modules[name]

    def arguments(factor, module="first"):
        forget()
        Path(f"own_loss/{module}.py").write_text(LOSS.format(factor))
        Path("own_loss/__init__.py").write_text(f"from own_loss.{module} import Extra")
        importlib.invalidate_caches()
        return (
            *on(corpus),
            "model=butd",
            "evaluate_on=[]",
            "losses.terms.a._target_=own_loss.Extra",
        )

    yield arguments
    forget()


def test_a_loss_is_known_by_the_module_that_passes_it_on_and_by_its_file(with_loss, cli):
    Path("table.txt").write_text("1")
    own = ("losses.terms.a.table=table.txt", "out=run")
    cli(*with_loss("1e-3"), *own)
    assert "the code of own_loss changed" in cli.refuses(*with_loss("2e-3", "second"), *own)
    Path("table.txt").write_text("2")
    assert "content of losses.terms.a.table changed" in cli.refuses(*with_loss("1e-3"), *own)


@pytest.mark.exhaustive
def test_same_code_waives_one_change_of_one_run(with_loss, cli):
    cli(*with_loss("1e-3"))
    (first,) = Path("runs").iterdir()
    assert "Resuming" in cli(*with_loss("1e-3 * 1"), "same_code=true")
    assert "Resuming" in cli(*with_loss("1e-3 * 1"))
    cli(*with_loss("1e-3 * 1"), "same_code=true")
    assert "Training into" in cli(*with_loss("2e-3"))
    assert "the code of own_loss.first" in cli.refuses(f"from_config={first}", f"out={first}")
    assert "fits several runs" in cli.refuses(*with_loss("2e-3 * 1"), "same_code=true")


@pytest.mark.exhaustive
def test_seeds_that_each_start_from_their_own_run_are_averaged(cli, corpus):
    run = sweep(corpus)[:-1]
    cli(*run, "seed=1,2", "out=base")
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/x.yaml").write_text("# @package _global_\nstart_from: base/a-seed${seed}")
    cli("--config-dir", "conf", *run, "+experiment=x", "seed=1,2", "out=tuned")
    with open("tuned/report.csv", newline="", encoding="utf-8") as file:
        assert next(csv.DictReader(file))["runs"] == "2"
