"""task=score replaces only its own files, and records what it scored against."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from groundtell.datamodules.demo.module import write_demo_corpus
from tests.support import ROOT, read, write
from tests.tasks.score.support import PIXELS, SCORE, TEXTS, WRITTEN, answer, boxed_references, rows


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def record(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())["provenance"]


@pytest.fixture
def captions(cli):
    write("r.json", TEXTS)
    write("p.json", rows())


@pytest.mark.parametrize("name", ["metrics.json", "coverage.json"])
def test_a_users_file_of_the_same_name_stays(name, cli, captions):
    Path("scored").mkdir()
    write(f"scored/{name}", {"mine": 1})
    assert name in cli.refuses(*SCORE)
    assert [*files("scored").values()] == [b'{"mine": 1}']


def test_scoring_again_replaces_its_own_files_alone(cli, captions):
    cli(*SCORE)
    mine = write("scored/details/per_image_notes.json", "mine")
    boxed_references()
    write("p.json", [answer(image) for image in (1, 2, 3)])
    cli(*SCORE, *PIXELS)
    assert Path(mine).exists() and not Path("scored/details/per_image_test.json").exists()


def test_another_tasks_scores_stay(cli, captions, quick_run):
    shutil.copytree(quick_run, "scored", ignore=shutil.ignore_patterns("*.ckpt", "wandb"))
    before = read("scored/metrics.json")
    assert "Choose another out=" in cli.refuses(*SCORE)
    assert read("scored/metrics.json") == before


def test_the_record_knows_its_inputs_by_content(cli, captions):
    cli(*SCORE)
    first = record("scored")
    modules = "metrics.text.ngrams", "evaluation.readers.markers", "readers.tables"
    assert {f"groundtell.{name}" for name in modules} <= first["code"]["scores"].keys()
    respelled = {f"{image:03}.jpg": f"{text.title()}." for image, text in reversed(TEXTS.items())}
    cli(*SCORE, f"references={write('other.json', respelled)}")
    assert all(record("scored")[part] == first[part] for part in ("inputs", "conditions"))

    write("r.json", TEXTS | {4: "a blue bus"})
    write("p.json", rows(WRITTEN | {4: "a bus"}))
    cli(*SCORE)
    then, now = first["conditions"]["test"], record("scored")["conditions"]["test"]
    assert [name for name in then if then[name] != now[name]] == ["reference captions"]
    assert record("scored")["inputs"]["predictions"] != first["inputs"]["predictions"]


def test_a_runs_data_gives_the_runs_conditions(cli, quick_run):
    write_demo_corpus(Path("demo.h5"), {"train": 40, "val": 9, "test": 7})
    run = record(quick_run)["conditions"]["test"]
    command = (*SCORE, f"predictions={quick_run}/grounding_test_generated.json")
    cli(*command, "references=demo.h5")
    assert record("scored")["conditions"] == {"test": run} and len(run) == 6
    cli(*command, f"references={quick_run}/details/references_test.json")
    assert record("scored")["conditions"]["test"].items() <= run.items()


def test_scoring_does_not_wait_for_torch(cli):
    """Importing it takes several times as long as scoring thousands of captions."""
    boxed_references()
    write("p.json", [answer(i) for i in (1, 2, 3)] + rows({i: WRITTEN[i] for i in (1, 2, 3)}))
    program = "import sys, groundtell.tasks.cli as c; c.main(); sys.exit('torch' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", program, *SCORE, *PIXELS], env=environment, check=True)
    assert {"cider", "box_acc", "f1_all"} <= read("scored/metrics.json").keys()


def test_without_out_no_other_systems_scores_are_replaced(cli, captions):
    command = [key for key in SCORE if not key.startswith("out=")]
    cli(*command)
    first = files("runs")
    cli(*command)
    assert files("runs").keys() == first.keys()
    write("p.json", rows(TEXTS))  # another system, saved under the same name
    cli(*command)
    scores = [read(path)["rouge_l"] for path in Path("runs").rglob("metrics.json")]
    assert len(scores) == 2 and min(scores) < max(scores) == 100


def test_a_models_training_images_are_not_scored_as_held_out(cli, quick_run):
    write_demo_corpus(Path("demo.h5"), {"train": 40, "val": 9, "test": 7})
    for split in ("train", "test"):
        cli(
            "task=caption",
            f"checkpoint={quick_run}",
            f"split={split}",
            "draw=false",
            f"out={split}",
        )
    trained = {row["image_id"]: "a red ball" for row in read("train/captions.json")}
    for predictions in ("train/captions.json", "train"):
        keys = f"predictions={predictions}", f"references={write('r.json', trained)}"
        assert "trained on 40 of the 40 images" in cli.refuses(*SCORE, *keys)
    shutil.copy("train/captions.json", "p.json")
    assert "not held out" in cli.refuses(*SCORE)
    cli(*SCORE, "predictions=train/captions.json", "references=demo.h5")
    assert read("scored/details/about.json")["scored_split"] == "train"
    cli(*SCORE, "predictions=test/captions.json", "references=demo.h5")
    carried, run = record("scored"), record(quick_run)
    assert carried["trained_on"] == 40 and carried["code"]["weights"] == run["code"]["weights"]
