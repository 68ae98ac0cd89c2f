"""What earlier releases stored opens with the same scores, and their unfinished runs go on.

Each archive of tests/data/ has folders that a release left finished or half-way. Its
`unbroken.json` has their commands, and the scores that the release gave when nothing stopped it.
"""

import csv
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import torch

import groundtell
from groundtell.datamodules.corpus import Corpus
from groundtell.networks.gvd_cvae import GvdCvae
from tests.provenance.test_held_out import reshuffled
from tests.support import NO_JAVA, ROOT, SCORED, config_of, read, weights

# The releases computed these unasked.
EXTRA = "extra_scores=[box_prior,expected_iou,refined,favoured,structure,posterior]"
NOTES = ("notes.txt", "captions_mine.json", "figures/mine.png", "details/mine.json")


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def unpack(name):
    sys.modules.pop("stopper", None)  # each archive has its own
    with tarfile.open(ROOT / f"tests/data/{name}.tar.xz") as archive:
        archive.extractall(filter="data")


def stored_command(release, name):
    """Unpacks a release, and gives one of its commands with each folder's unbroken scores."""
    unpack(f"release_{release}")
    stored = read("unbroken.json")[name]
    return stored["arguments"], stored["scores"]


def going_on(release, arguments, scores):
    """The commands that go on with stored runs. The first release's models had other defaults."""
    if release == 1:
        return [(f"from_config={run}", f"out={run}") for run in scores if Path(run).exists()]
    return [(*arguments, EXTRA)]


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
def test_an_unfinished_run_goes_on_to_its_unbroken_scores(release, name, cli):
    arguments, scores = stored_command(release, name)
    notes = [path for folder in scores if Path(folder).exists() for path in add_notes(folder)]
    commands = going_on(release, arguments, scores)
    assert "Resuming" in "".join(cli(*command) for command in commands)
    for folder in (folder for folder in scores if release > 1 or Path(folder).exists()):
        assert_scores(folder, scores[folder])
    checkpoints = {path: path.stat().st_mtime_ns for path in Path().rglob("*.ckpt")}
    cli(*commands[0])
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*.ckpt")} == checkpoints
    assert {path.read_text() for path in notes} == {"mine"}


@pytest.mark.parametrize(
    ("release", "name"),
    [exhaustive(1, "plus"), (2, "finished"), (3, "finished"), exhaustive(3, "multirun")],
)
def test_a_finished_run_is_not_trained_again(release, name, cli):
    arguments, scores = stored_command(release, name)
    checkpoints = {path: path.read_bytes() for path in Path().rglob("*.ckpt")}
    cli(*going_on(release, arguments, scores)[0])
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
    cli(*evaluate, f"checkpoint={run}", "callbacks.gallery.images=0", EXTRA, "out=again")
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
    _, run, _ = finished
    frozen = ("optim.lr=1e-12", "self_critical.epochs=0", "evaluate_on=[]", "out=tuned")
    cli(f"from_config={run}", f"start_from={run}/best.ckpt", *frozen)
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
    cli(*kept, *plain, EXTRA, "checkpoint=export", "out=again")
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
    arguments, scores = stored_command(3, name)
    arguments += [EXTRA] * (name == "evaluation")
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
    "name", ["gvd_cvae-corpus-seed1-64dfab", "updown_cluster-corpus-seed1-306feb"]
)
def test_a_finished_run_of_format_1_opens_and_trains_on_for_more_epochs(name, cli):
    unpack("format_1")
    folder = Path("runs", name)
    stored = read(folder / "metrics.json")
    assert first_caption(folder) == read(folder / "captions_val.json")[0]["caption"]
    cli("task=report", "runs=runs", "logger=csv", "examples=0", "out=report")
    assert pytest.approx(stored["val/cider"], abs=1e-3) in reported("report", "cider")

    cli(f"from_config={folder}", "trainer.max_epochs=2", f"out={folder}")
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


def test_an_old_sweep_is_kept_and_later_edits_are_noticed(cli, no_report):
    arguments, _ = stored_command(3, "sweep")
    row = [a for a in arguments if not a.startswith("rows=")] + ["rows=soft_attention"]
    assert "Finished already" in cli(*row)
    record = config_of("sweep/soft_attention-seed1")["provenance"]
    assert (record["begun_in"], record["precision"], record["same_code"]) == (3, "32-true", [])
    assert "groundtell.objectives.variational" in record["code"]["weights"]
    assert record["code"]["checks"]["loss"] > 0
    cli("task=report", "runs=[sweep/soft_attention-seed1]", "logger=csv", "out=table")
    assert "Begun under an earlier release" in Path("table/report.md").read_text("utf-8")


def test_an_old_run_is_stale_if_its_weights_or_a_users_module_mean_something_else(cli, monkeypatch):
    arguments, (run,) = stored_command(3, "finished")
    with monkeypatch.context() as patch:
        step = GvdCvae.step
        patch.setattr(GvdCvae, "step", lambda *given: step(*given[:3], given[3] * 0))
        assert "other word probabilities" in cli.refuses(*arguments, f"out={run}")
    monkeypatch.delitem(sys.modules, "stopper")
    monkeypatch.syspath_prepend(Path.cwd())
    Path("stopper.py").write_text(Path("stopper.py").read_text() + "EDITED = True\n")
    assert "cannot check" in cli.refuses(*arguments, f"out={run}", "same_code=true")


def test_an_old_checkpoint_is_not_scored_on_its_data_in_another_split(cli):
    _, (run,) = stored_command(2, "finished")
    reshuffled(cli, "corpus.h5", also_train="test")
    evaluate = ("task=evaluate", "data.path=other.h5", *SCORED, "out=scored_again")
    assert "6 of its 6 test images" in cli.refuses(*evaluate, f"checkpoint={run}")
    Path("corpus.h5").rename("kept.h5")
    for checkpoint in (run, "export"):
        assert "in another split" in cli.refuses(*evaluate, f"checkpoint={checkpoint}")
    assert "in another split" in cli.refuses(
        f"from_config={run}", "data.path=other.h5", f"start_from={run}"
    )
    Path("export/corpus.h5").symlink_to(Path("kept.h5").resolve())
    assert "6 of its 6 test images" in cli.refuses(*evaluate, "checkpoint=export")


def test_a_multirun_from_before_the_lists_goes_on(cli):
    arguments, _ = stored_command(2, "multirun")
    assert cli(*arguments).count("Finished already") == 2
