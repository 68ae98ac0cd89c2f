"""A stored result is reused only if its code, its inputs and its settings are the same."""

import csv
import importlib
import math
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from pytorch_lightning import Callback

from groundtell.datamodules.demo.module import write_demo_corpus
from groundtell.lightning_modules.captioner import CaptionerModule
from groundtell.provenance.rules import changed_checks
from groundtell.tasks.cli.composing import Composer
from groundtell.tasks.cli.validation import validated
from groundtell.tasks.training.code_checks import code_checks
from groundtell.tasks.training.recording import data_of
from tests.support import MODELS, ROOT, SCORED, config_of, logged, on, read, write

SOURCE = ("groundtell", "callbacks", "conf", "datamodules", "lightning_modules", "sweeps", "tasks")


def sweep(corpus, row="model=butd"):
    Path("s.yaml").write_text(f"rows: {{a: {row}}}")
    return ("-m", "sweep=s.yaml", *on(corpus), "evaluate_on=[test]", "out=sweep")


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
    trained = checkpoints("sweep")
    places = "callbacks/progress.py tasks/cli groundtell/metrics groundtell/evaluation"
    places += " groundtell/decoding groundtell/readers datamodules/readers groundtell/extraction"
    for place in map(Path, places.split()):
        for file in place.rglob("*.py") if place.is_dir() else [place]:
            append(file, "len('a statement that counts wherever its module does')\n")
    status, output = command(*run, "seed=1", "retrain=true")
    assert (status, "earlier scores are kept" in output) == (0, True), output
    assert checkpoints("sweep") == trained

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
    assert "optim.lr" in cli.refuses(*sweep(corpus), "seed=2", "optim.lr=0.1")
    assert not Path("sweep/a-seed2").exists()


def test_a_checkpoint_that_was_replaced_is_another_evaluation(cli, quick_run, corpus):
    cli(*on(corpus), "model=butd", "evaluate_on=[]", "out=run")
    shutil.copy("run/best.ckpt", "model.ckpt")
    run = ("task=evaluate", "checkpoint=model.ckpt", *SCORED, "out=scored")
    cli(*run)
    shutil.copy(quick_run / "best.ckpt", "model.ckpt")
    assert "the content of checkpoint changed" in cli.refuses(*run)


PARTS = """
from pathlib import Path

import torch
from groundtell.networks.butd import Butd
from groundtell.objectives.batch_loss import BatchLoss

class Network(Butd):
    def embed(self, words):
        return torch.{activation}(super().embed(words))

class First(BatchLoss):
    def __init__(self, table: Path | None = None):
        super().__init__()

    def forward(self, network, images, batch):
        return {first}

class Second(BatchLoss):
    def forward(self, network, images, batch):
        return 1e-3 * images.objects.abs().sum()
"""
SQUARES = "1e-3 * images.objects.square().sum()"
WITH_LOSS = "model=butd losses.terms.a._target_=own_parts.First"


@pytest.fixture
def write_parts(cli, monkeypatch):
    """Writes a user's package anew, as an edit between two commands would."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("own_parts").mkdir()

    def forget():
        for name in [name for name in sys.modules if name.startswith("own_parts")]:
            del sys.modules[name]

    def write(first=SQUARES, activation="relu", module="parts"):
        forget()
        Path(f"own_parts/{module}.py").write_text(PARTS.format(first=first, activation=activation))
        Path("own_parts/__init__.py").write_text(f"from own_parts.{module} import *")
        importlib.invalidate_caches()

    write()
    yield write
    forget()


def checkpoints(folder):
    return {path.parent.name: path.read_bytes() for path in Path(folder).glob("*/last.ckpt")}


def test_a_loss_is_known_by_the_module_that_passes_it_on_and_by_its_file(write_parts, cli, corpus):
    Path("table.txt").write_text("1")
    run = (*on(corpus), *WITH_LOSS.split(), "evaluate_on=[]", "losses.terms.a.table=table.txt")
    cli(*run, "out=run")
    write_parts(module="moved")
    assert "the code of own_parts" in cli.refuses(*run, "out=run")
    write_parts()
    Path("table.txt").write_text("2")
    assert "content of losses.terms.a.table changed" in cli.refuses(*run, "out=run")


def test_of_two_losses_in_one_file_only_the_edited_ones_row_is_trained_again(
    write_parts, cli, corpus, no_report
):
    write("s.yaml", {"rows": {"a": WITH_LOSS, "b": WITH_LOSS.replace("First", "Second")}})
    run = ("-m", "sweep=s.yaml", *on(corpus), "evaluate_on=[]", "seed=1", "out=sweep")
    cli(*run)
    before = checkpoints("sweep")
    Path("sweep/a-seed1/notes.txt").write_text("mine")
    write_parts(f"-{SQUARES}")
    assert "and so did its loss term a" in cli.refuses(*run, "same_code=true")
    assert cli(*run, "retrain=true").count("Finished already") == 1
    after = checkpoints("sweep")
    assert [name for name in after if after[name] != before[name]] == ["a-seed1"]
    assert checkpoints("sweep/a-seed1/stale") == {"1": before["a-seed1"]}
    assert Path("sweep/a-seed1/notes.txt").exists()
    new, old = (logged(f"sweep/a-seed1/{place}", "train/a") for place in ("", "stale/1"))
    assert max(new) < 0 < min(old)
    shutil.copy("sweep/a-seed1/stale/1/best.ckpt", "sweep/a-seed1")
    assert "its loss term a changed" in cli.refuses(
        "from_config=sweep/a-seed1", "out=sweep/a-seed1"
    )


def test_same_code_keeps_only_what_computes_the_same_and_the_report_says_so(
    write_parts, cli, corpus
):
    run = (*sweep(corpus, f"{WITH_LOSS} model._target_=own_parts.Network"), "seed=1")
    cli(*run)
    assert "same_code" not in Path("sweep/report.md").read_text("utf-8").replace("\\", "")
    for edit, changed in (
        ({"activation": "tanh"}, "loss term"),
        ({"first": SQUARES.replace("objects", "objects.detach()")}, "gradient"),
    ):
        write_parts(**edit)
        for seed in (1, 2):  # whether or not the command names the stored seed
            assert f"so did its {changed}" in cli.refuses(*run, f"seed={seed}", "same_code=true")
    write_parts("images.objects.pow(2).sum() / 1000")
    assert "same_code=true" in cli.refuses(*run)
    assert "Finished already" in cli(*run, "same_code=true")
    assert "Finished already" in cli(*run)
    for report in ("report.md", "report.html"):
        assert "same_code=true" in Path("sweep", report).read_text("utf-8").replace("\\", "")


@pytest.mark.exhaustive
def test_without_out_each_version_of_the_code_has_its_own_folder(write_parts, cli, corpus):
    run = (*on(corpus), *WITH_LOSS.split(), "evaluate_on=[]")
    cli(*run)
    (first,) = Path("runs").iterdir()
    write_parts(f"2 * {SQUARES}")
    assert f"Training into {first.resolve()}-2" in cli(*run, "same_code=true")
    write_parts(f"1 * {SQUARES}")
    assert f"Resuming {first.resolve()}\n" in cli(*run, "same_code=true")
    write_parts(f"2 * {SQUARES}")
    assert f"Resuming {first.resolve()}-2" in cli(*run)
    assert "the code of own_parts.parts" in cli.refuses(f"from_config={first}", f"out={first}")


@pytest.mark.skipif(not shutil.which("git"), reason="no git")
def test_the_record_has_the_commit_of_the_users_project(write_parts, cli, corpus):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for command in ("init -q", "add own_parts", "commit -qm first", "rev-parse --short HEAD"):
        commit = subprocess.check_output([*git, *command.split()], text=True).strip()
    write_parts(activation="sigmoid")
    cli(*on(corpus), "model=butd", "model._target_=own_parts.Network", "evaluate_on=[]", "out=run")
    assert config_of("run")["provenance"]["project_commit"] == commit
    assert "+        return torch.sigmoid" in Path("run/details/project.diff").read_text()
    write_parts(activation="tanh")
    message = cli.refuses("task=evaluate", "checkpoint=run", "imports=[own_parts]")
    assert f"(your project's commit {commit})" in message


def test_a_corpus_with_other_features_is_another_corpus(cli, corpus):
    run = (*on(shutil.copy(corpus, "corpus.h5")), "model=butd", "evaluate_on=[]", "out=run")
    cli(*run)
    with h5py.File(shutil.copy(corpus, "copy.h5"), "r+") as file:
        file["regions/features"][0] = 1
    assert "the content of the corpus changed" in cli.refuses(*run, "data.path=copy.h5")


def test_a_run_that_moved_with_its_corpus_is_evaluated_and_goes_on(cli, corpus):
    Path("project/data").mkdir(parents=True)
    cli(*on(shutil.copy(corpus, "project/data/corpus.h5")), "model=butd", "out=project/runs/a")
    Path("project").rename("moved")
    Path("project/data").mkdir(parents=True)  # another corpus has taken its place
    write_demo_corpus(Path("project/data/corpus.h5"), {"train": 3, "test": 2}, seed=7)
    cli("task=evaluate", "checkpoint=moved/runs/a", *SCORED, "out=scored")
    assert (
        read("scored/metrics.json")["test/cider"] == read("moved/runs/a/metrics.json")["test/cider"]
    )
    assert "Resuming" in cli("from_config=moved/runs/a", "out=moved/runs/a", "trainer.max_epochs=2")


@pytest.mark.exhaustive
def test_seeds_that_each_start_from_their_own_run_are_averaged(cli, corpus):
    run = sweep(corpus)[:-1]
    cli(*run, "seed=1,2", "out=base")
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/x.yaml").write_text("# @package _global_\nstart_from: base/a-seed${seed}")
    cli("--config-dir", "conf", *run, "+experiment=x", "seed=1,2", "out=tuned")
    with open("tuned/report.csv", newline="", encoding="utf-8") as file:
        assert next(csv.DictReader(file))["runs"] == "2"


@pytest.mark.parametrize(
    "model", [pytest.param(m, marks=[pytest.mark.exhaustive] * (m != "gvd_cvae")) for m in MODELS]
)
def test_every_model_has_checks_that_no_seed_changes(model, corpus):
    def checks(seed):
        arguments = (*on(corpus), f"model={model}", f"seed={seed}", "self_critical.epochs=1")
        settings = validated(Composer().compose(*arguments))
        state = torch.get_rng_state()
        found = code_checks(settings, data_of(settings))
        assert torch.equal(torch.get_rng_state(), state)
        return found

    first = checks(1)
    assert (
        first["gradient in stage likelihood"] > 0 > first["word probabilities in stage likelihood"]
    )
    assert all(map(math.isfinite, first.values()))
    assert model != "gvd_cvae" or checks(2) == first


class Counted(Callback):
    built = 0

    def __init__(self):
        Counted.built += 1


def test_a_callback_is_built_once(cli, corpus):
    cli(*on(corpus), "model=butd", "evaluate_on=[]", f"callbacks.own._target_={__name__}.Counted")
    assert Counted.built == 1


def test_a_limit_may_be_lifted_but_not_set_afterwards(cli, corpus):
    run = (*on(corpus), "model=butd", "evaluate_on=[]", "out=run")
    cli(*run, "patience=1")
    assert "max_steps was -1, is 1" in cli.refuses(*run, "patience=1", "trainer.max_steps=1")
    assert "Resuming" in cli(*run, "patience=null")
    assert "patience was None, is 1" in cli.refuses(*run, "patience=1")


def test_a_callbacks_output_is_no_input_and_a_last_stage_may_grow(cli, corpus):
    Path("more").mkdir()
    saver = "callbacks.more._target_=pytorch_lightning.callbacks.ModelCheckpoint"
    run = (*on(corpus), "model=butd", "evaluate_on=[]", saver, "callbacks.more.dirpath=more")
    cli(*run, "out=run", "self_critical.epochs=1")
    assert "Resuming" in cli(*run, "out=run", "self_critical.epochs=2")


def test_same_code_does_not_keep_a_loss_that_its_batch_leaves_at_zero(write_parts, cli, corpus):
    hinge = "(images.objects.abs().sum() - 1e9).relu()"
    run = (*on(corpus), *WITH_LOSS.split(), "evaluate_on=[]", "out=run")
    write_parts(hinge)
    cli(*run)
    write_parts(f"-{hinge}")
    assert "same_code" not in cli.refuses(*run)
    assert "its loss term a is 0" in cli.refuses(*run, "same_code=true")


def test_the_checks_have_the_learning_rates_of_a_modules_groups(corpus, monkeypatch):
    settings = validated(Composer().compose(*on(corpus), "model=butd"))
    before = code_checks(settings, data_of(settings))
    groups = lambda self: [{"params": [*self.parameters()], "lr": 0.5}]  # noqa: E731
    monkeypatch.setattr(CaptionerModule, "parameter_groups", groups)
    assert changed_checks(before, code_checks(settings, data_of(settings))) == ["learning rates"]
