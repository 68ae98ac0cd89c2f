"""What earlier releases stored opens with the same scores, and their unfinished runs go on.

Each archive of tests/data/ has folders that a release left finished or half-way. Its
`unbroken.json` has their commands, and the scores that the release gave when nothing stopped it.
"""

import csv
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import torch

import groundtell
from groundtell.datamodules.corpus import Corpus
from tests.support import NO_JAVA, ROOT, on, read, weights

NOTES = ("notes.txt", "captions_mine.json", "figures/mine.png", "details/mine.json")


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def unpack(name):
    with tarfile.open(ROOT / f"tests/data/{name}.tar.xz") as archive:
        archive.extractall(filter="data")


def stored_command(release, name):
    """Unpacks a release, and gives one of its commands with each folder's unbroken scores."""
    unpack(f"release_{release}")
    stored = read("unbroken.json")[name]
    return stored["arguments"], stored["scores"]


def assert_scores(folder, expected):
    found = read(Path(folder, "metrics.json"))
    assert {key: found.get(key) for key in expected} == pytest.approx(expected, rel=1e-3, abs=1e-2)


def add_notes(folder):
    paths = [Path(folder, name) for name in NOTES]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    return paths


def first_caption(checkpoint):
    corpus = Corpus("corpus.h5")
    model = groundtell.load(checkpoint, device="cpu")
    return model.caption(corpus.regions(corpus.images("val")[0])).text


def reported(folder, metric):
    with Path(folder, "report.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == metric]
    return [float(row["mean"]) for row in rows if row["mean"]]


@pytest.mark.parametrize(
    ("release", "name"),
    [
        (1, "gvd_cvae"),
        exhaustive(1, "gvd"),
        exhaustive(1, "dpa"),
        exhaustive(1, "sweep"),
        (2, "unfinished"),
        exhaustive(2, "early_stage"),
        exhaustive(2, "last_stage"),
        exhaustive(2, "sweep"),
        (3, "unfinished"),
        exhaustive(3, "early_stage"),
        exhaustive(3, "sweep"),
    ],
)
def test_an_unfinished_run_goes_on_by_the_same_command_to_its_unbroken_scores(release, name, cli):
    arguments, scores = stored_command(release, name)
    notes = [path for folder in scores if Path(folder).exists() for path in add_notes(folder)]
    assert "Resuming" in cli(*arguments)
    for folder, unbroken in scores.items():
        assert_scores(folder, unbroken)
    checkpoints = {path: path.stat().st_mtime_ns for path in Path().rglob("*.ckpt")}
    cli(*arguments)
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*.ckpt")} == checkpoints
    assert {path.read_text() for path in notes} == {"mine"}


@pytest.mark.parametrize(
    ("release", "name"),
    [exhaustive(1, "plus"), (2, "finished"), exhaustive(2, "multirun"), (3, "finished")],
)
def test_a_finished_run_is_not_trained_again(release, name, cli):
    arguments, scores = stored_command(release, name)
    checkpoints = {path: path.read_bytes() for path in Path().rglob("*.ckpt")}
    cli(*arguments)
    assert {path: path.read_bytes() for path in Path().rglob("*.ckpt")} == checkpoints
    for folder, stored in scores.items():
        assert_scores(folder, stored)


@pytest.fixture(params=[(1, "plus"), (2, "finished"), (3, "finished")], ids=["1", "2", "3"])
def finished(request, cli):
    """A finished run's command, folder and scores."""
    arguments, scores = stored_command(*request.param)
    ((folder, scores),) = scores.items()
    return arguments, folder, scores


def test_a_checkpoint_and_its_export_give_the_stored_captions_and_scores(finished, cli):
    _, run, scores = finished
    cli("task=export", f"checkpoint={run}", "out=shared")
    stored = read(f"{run}/captions_val.json")[0]["caption"]
    assert first_caption(run) == first_caption("shared") == stored
    evaluate = ("task=evaluate", "data.path=corpus.h5", "callbacks.structure.maps=false", *NO_JAVA)
    cli(*evaluate, f"checkpoint={run}", "callbacks.gallery.images=0", "out=again")
    assert_scores("again", {key: value for key, value in scores.items() if key.startswith("test/")})


def test_a_run_is_reported_with_its_stored_scores(finished, cli):
    _, run, scores = finished
    cli("task=report", f"runs=[{run}]", "split=val", "examples=0", "logger=csv", "out=table")
    assert reported("table", "box_acc")[0] == pytest.approx(scores["val/box_acc"], abs=1e-3)


@pytest.mark.exhaustive
def test_a_stored_config_repeats_its_run(finished, cli):
    _, run, scores = finished
    cli(f"from_config={run}/config.yaml", "data.path=corpus.h5", "out=again")
    assert_scores("again", scores)


@pytest.mark.exhaustive
def test_a_new_run_starts_from_a_stored_ones_weights(finished, cli):
    arguments, run, _ = finished
    frozen = ("optim.lr=1e-12", "self_critical.epochs=0", "evaluate_on=[]", "out=tuned")
    cli(*(a for a in arguments if not a.startswith("out=")), f"start_from={run}/best.ckpt", *frozen)
    torch.testing.assert_close(weights("tuned/last.ckpt"), weights(f"{run}/best.ckpt"))


def test_the_first_releases_gvd_cvae_is_todays_literal_one(cli):
    _, (run,) = stored_command(1, "gvd_cvae")
    assert groundtell.load(run, device="cpu").network.evidence is None


@pytest.mark.parametrize("release", [2, 3])
def test_a_stored_export_gives_its_runs_captions_and_scores(release, cli):
    arguments, scores = stored_command(release, "evaluation")
    (run,) = read("unbroken.json")["finished"]["scores"]
    assert first_caption("export") == read(f"{run}/captions_val.json")[0]["caption"]
    plain = ("callbacks.structure.maps=false", "callbacks.gallery.images=0")
    kept = (a for a in arguments if not a.startswith(("checkpoint=", "out=")))
    cli(*kept, *plain, "checkpoint=export", "out=again")
    assert_scores("again", scores["evaluation"])


@pytest.mark.parametrize(
    ("release", "split", "names"),
    [
        (2, "val", "evaluation,scored"),
        (3, "val", "evaluation,scored"),
        (3, "test", "own_evaluation,pretrained_evaluation,mixed_evaluation,own_scored"),
    ],
)
def test_stored_evaluations_and_scored_folders_are_reported(release, split, names, cli):
    unpack(f"release_{release}")
    cli("task=report", f"runs=[{names}]", f"split={split}", "logger=csv", "out=table")
    stored = [read("unbroken.json")[name]["scores"][name] for name in names.split(",")]
    ciders = [scores.get("cider", scores.get(f"{split}/cider")) for scores in stored]
    assert reported("table", "cider") == pytest.approx(ciders, abs=1e-3)


def test_a_users_system_gets_its_stored_scores_on_a_stored_corpus(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    arguments, scores = stored_command(3, "own_evaluation")
    cli(*arguments[:-1], "out=again")
    assert_scores("again", scores["own_evaluation"])


@pytest.mark.parametrize(
    "name",
    [
        "export",
        "scored",
        "scored_boxes",
        "captioned",
        "grounded",
        exhaustive("evaluation"),
        exhaustive("report"),
    ],
)
def test_a_command_writes_again_into_its_old_folder_and_keeps_a_users_files(name, cli):
    arguments, scores = stored_command(2, name)
    for config in Path(name).glob("config.yaml"):  # as if the checkpoint had never been moved
        config.write_text(
            re.sub(r"(?<=checkpoint: ).*(?=/runs/)", str(Path.cwd()), config.read_text())
        )
    before = shutil.copytree(name, "before")
    notes = add_notes(name)
    cli(*arguments)
    assert {path.read_text() for path in notes} == {"mine"}
    for folder, stored in scores.items():
        assert_scores(folder, stored)
    written = [path.relative_to(before) for path in Path(before).iterdir() if path.is_file()]
    assert any(
        Path(name, path).stat().st_mtime_ns != Path(before, path).stat().st_mtime_ns
        for path in written
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "model"),
    [
        (
            "gvd_cvae-corpus-seed1-64dfab",
            "model=gvd_cvae model.appearance_size=4 model.location_size=2",
        ),
        ("updown_cluster-corpus-seed1-306feb", "model=updown_cluster model.object_size=4"),
    ],
)
def test_a_finished_run_of_format_1_opens_and_trains_on_for_more_epochs(name, model, cli):
    unpack("format_1")
    folder = Path("runs", name)
    stored = read(folder / "metrics.json")
    assert first_caption(folder) == read(folder / "captions_val.json")[0]["caption"]
    cli("task=report", "runs=runs", "logger=csv", "examples=0", "out=report")
    assert pytest.approx(stored["val/cider"], abs=1e-3) in reported("report", "cider")

    sizes = "model.hidden_size=4 model.embedding_size=3 model.attention_size=2"
    run = [a for a in on("corpus.h5") if "eval_batch_images" not in a and "log_every" not in a]
    run += f"{model} {sizes}".split()
    cli(*run)
    assert len(list(Path("runs").iterdir())) == 2
    assert_scores(folder, stored)
    cli(*run, "trainer.max_epochs=2", f"out={folder}")
    assert read(folder / "metrics.json")["train/updates_at_stop"] == 2


def test_a_folder_without_a_list_gives_up_only_what_is_known_to_be_ours(cli):
    arguments, _ = stored_command(2, "export")
    (run,) = read("unbroken.json")["finished"]["scores"]
    with Path("export/README.md").open("a") as card:
        card.write("\nMy own notes.\n")
    assert "README.md was not written" in cli.refuses(*arguments)
    Path(run, "grounding_val_by_hand.json").write_text("{}")
    assert "by_hand.json was not written" in cli.refuses(f"from_config={run}", f"out={run}")
    Path("copy").mkdir()
    shutil.copy(Path(run, "config.yaml"), "copy")
    Path("copy/captions_val.json").write_text("[]")
    assert "captions_val.json was not written" in cli.refuses("from_config=copy", "out=copy")
