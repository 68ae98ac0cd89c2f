"""Rows are compared only under the same conditions of scoring."""

import tarfile
from pathlib import Path

import pytest

from tests.support import NO_JAVA, ROOT, read, write
from tests.tasks.report.folders import CAPTIONS, REPORT, column, copy_run, rows_of, score_captions


def test_other_references_are_refused_though_the_images_are_the_same(cli):
    score_captions(cli, "first")
    score_captions(cli, "same", {i: f"{text.title()}." for i, text in reversed(CAPTIONS.items())})
    score_captions(cli, "other", CAPTIONS | {3: "the blue sea"})
    cli(*REPORT, "runs=[first,same]", "out=out")
    assert float(column("out", "cider")["same"]["difference"]) == pytest.approx(0)
    assert "reference captions" in cli.refuses(*REPORT, "runs=[first,same,other]")
    assert not Path("runs").exists()


@pytest.mark.exhaustive
def test_other_chair_lists_are_refused_only_where_chair_is_shown(cli):
    instances = {
        "images": [{"id": image} for image in CAPTIONS],
        "categories": [{"id": 18, "name": "dog"}],
        "annotations": [{"image_id": 1, "category_id": 18}],
    }
    for name, words in (("short", "dog\nbed\n"), ("long", "dog, puppy\nbed\n")):
        Path("words.txt").write_text(words)
        chair = f"instances={write('instances.json', instances)}", "synonyms=words.txt"
        score_captions(cli, name, CAPTIONS, *chair)
    assert "word list" in cli.refuses(*REPORT, "runs=[short,long]")
    cli(*REPORT, "runs=[short,long]", "columns=[cider]", "out=out")
    assert [*column("out", "cider")] == ["short", "long"]


def move_a_box(references):
    captions = references["annotations"][0]["captions"]
    next(c for c in captions if c["process_bnd_box"])["process_bnd_box"][0][2] += 5


def test_other_ground_truth_boxes_are_refused(cli, quick_run):
    references = read(quick_run / "details/references_test.json")
    for name in ("first", "moved"):
        given = f"predictions={quick_run}/grounding_test_prior.json", *NO_JAVA
        cli("task=score", *given, f"references={write('truth.json', references)}", f"out={name}")
        move_a_box(references)
    cli(*REPORT, f"runs=[{quick_run},first]", "examples=0", "out=out")
    assert "ground-truth boxes" in cli.refuses(*REPORT, "runs=[first,moved]")


def as_sweep(folders):
    rows = [{"name": name, "folders": {1: name}} for name in folders]
    sweep = {"sweep": {"rows": dict.fromkeys(folders, "")}, "rows": rows}
    write("runs/sweeps.json", {"format": 2, "sweeps": {"mine": sweep}})


def test_folders_of_runs_and_sweeps_are_checked_as_lists_are(cli, quick_run):
    def other_classes(config):
        config["provenance"].setdefault("conditions", {"test": {}})["test"]["classes"] = "0" * 12

    copy_run(quick_run, "runs/first")
    copy_run(quick_run, "runs/second", edit=other_classes)
    assert "classes" in cli.refuses(*REPORT, "runs=runs")
    as_sweep(["first", "second"])
    assert "classes" in cli.refuses(*REPORT, "runs=runs")
    cli(*REPORT, "runs=runs", "columns=[box_acc]")
    assert float(column("runs", "box_acc")["second"]["difference"]) == 0


def test_rows_with_other_regions_have_training_free_baselines_of_their_own(cli, quick_run):
    scores = read(quick_run / "metrics.json")
    copy_run(quick_run, "coarse")
    write(copy_run(quick_run, "fine") / "metrics.json", scores | {"test/box_acc/largest": 12.5})
    cli(*REPORT, "runs=[coarse,fine]", "columns=[box_acc]", "out=out")
    largest = column("out", "box_acc/largest")
    assert [float(row["mean"]) for row in largest.values()] == [
        scores["test/box_acc/largest"],
        12.5,
    ]
    assert [line.rpartition("(")[2] for line in largest] == ["for coarse)", "for fine)"]
    (shared,) = column("out", "box_acc/top_score")
    assert "(for" not in shared


@pytest.fixture
def older(cli):
    """Folders from before results had a record."""
    with tarfile.open(ROOT / "tests/data/release_2.tar.xz") as archive:
        archive.extractall(filter="data")


@pytest.mark.exhaustive
def test_older_folders_are_compared_with_new_ones_and_shown_as_unknown(cli, older):
    for name, file in (("captions", "captions_val"), ("boxes", "grounding_val_prior")):
        given = f"predictions=evaluation/{file}.json", "references=corpus.h5", *NO_JAVA
        cli("task=score", *given, f"name={name}", f"out={name}")
    output = cli(*REPORT, "runs=[evaluation,scored,scored_boxes,captions,boxes]", "out=out")
    assert float(column("out", "cider")["captions"]["difference"]) == pytest.approx(0)
    assert "images trained on, conditions of scoring (evaluation)" in output
    assert "Unknown: code" in rows_of("out/report.csv")[0]["remarks"]
