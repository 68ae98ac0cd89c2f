"""Systems in task=caption, task=ground, task=evaluate and sweeps."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub.constants
import pytest
import torch
from PIL import Image

import groundtell
from benchmarks import pretrained as bench
from groundtell.errors import InputError
from groundtell.reports.drawing import COLOURS
from groundtell.systems.captioner import PretrainedCaptioner
from tests import stand_ins
from tests.conftest import call_main
from tests.stand_ins import BOXES, HELD_OUT
from tests.support import BRIEF, NO_JAVA, config_of, read, write
from tests.systems import own_system

pytestmark = pytest.mark.usefixtures("stand_in_files")
OWN = "system._target_=tests.systems.own_system.Knowing"
PREPARE = ["task=prepare", "captions=captions.csv", "annotations=boxes.csv", "splits=splits"]
PREPARE += ["features=regions.h5", "classes=classes.txt", "min_count=1"]
DATA = ("data=corpus", "data.path=corpus.h5")
EVALUATE = ("task=evaluate", *DATA, *NO_JAVA, "trainer.accelerator=cpu")


def folder_of(name, images):
    Path(name).mkdir()
    for image in images:
        shutil.copy(f"photos/{image}.jpg", name)
    return f"images={name}"


def test_one_command_draws_captions_and_python_gives_the_same(cli):
    images = folder_of("three", HELD_OUT)
    assert "Not found in their picture" in cli("task=caption", images, "system.max_tokens=6")
    entries = read("runs/caption/captions.json")
    assert all(Path("runs/caption", entry["picture"]).is_file() for entry in entries)
    system = groundtell.load(max_tokens=6)
    ours = system.caption_all(sorted(Path("three").iterdir()))
    assert [own.text for own in ours] == [entry["caption"] for entry in entries]
    assert "images is required" in cli.refuses("task=caption")
    assert "it is for a checkpoint" in cli.refuses("task=caption", images, "n_best=2")
    ground = ("task=ground", "images=dog.jpg", "sentences=lines.txt")
    assert "does not write the captions" in cli.refuses(*ground, "system.prompt=Say what")
    cli(*ground, "system.min_score=0")
    ((entry),) = read("runs/ground/groundings.json")
    assert [(p["phrase"], p["found"]) for p in entry["phrases"]] == [
        ("a dog", True),
        ("a ball", True),
    ]


def test_plurals_and_phrases_that_are_not_found(cli):
    assert "1 of 3 phrases (33.3%): a unicorn" in cli("task=caption", "images=dog.jpg", OWN)
    (entry,) = read("runs/caption/captions.json")
    assert entry["caption"] == "A man and two dogs, near a unicorn."
    assert {p["phrase"]: (p["found"], p["instances"]) for p in entry["phrases"]} == {
        "a man": (True, BOXES[:1]),
        "two dogs": (True, BOXES[:2]),
        "a unicorn": (False, []),
    }
    assert {w["word"]: w["box"] for w in entry["words"] if w["box"]} == {
        "man": BOXES[0],
        "dogs": BOXES[2],
    }
    drawn = Image.open(Path("runs/caption", entry["picture"]))
    edges = [drawn.getpixel((round(box[2] * 520 / 64) - 4, 300)) for box in BOXES[:1]]
    edges.append(drawn.getpixel((round(BOXES[1][2] * 520 / 64) - 1, 300)))
    assert {f"#{bytes(colour).hex()}" for colour in edges} == {COLOURS[1]}


@pytest.mark.parametrize("images", ["pictures", "pictures.tar"])
def test_each_caption_names_its_picture(images, cli):
    Path("pictures").mkdir()
    folder_of("pictures/some", [42])
    shutil.make_archive("pictures", "tar", "pictures")
    cli("task=caption", f"images={images}", OWN, "draw=false", "out=out")
    assert read("out/captions.json")[0]["source"] == str(Path.cwd() / images / "some/42.jpg")
    assert read("out/captions_coco.json")["images"][0]["file_name"] == "some/42.jpg"


def test_an_interrupted_command_goes_on_and_never_reuses_other_answers(cli):
    command = ("task=caption", folder_of("some", [101, 102, 103]), OWN, "batch_images=2")
    Image.new("RGB", (1, 1)).save("some/103.jpg")
    assert call_main(*command) == 130
    with Path("runs/caption/.groundtell/answers.cache").open("a") as file:
        file.write('\n["cut sho')
    shutil.copy("photos/103.jpg", "some")
    own_system.calls.clear()
    cli(*command)
    assert own_system.calls == [1]
    cli(*command, "system.caption=A dog")
    assert [entry["caption"] for entry in read("runs/caption/captions.json")] == ["A dog"] * 3


def test_a_system_is_scored_on_the_pictures_that_are_given(cli):
    cli(*PREPARE)
    assert "a system reads pictures. Add images=" in cli.refuses(*EVALUATE, OWN)
    assert "none of the test images" in cli.refuses(*EVALUATE, OWN, folder_of("other", [101]))
    images = folder_of("two", [42, 43, 101])
    Image.open("photos/43.jpg").resize((128, 96)).save("two/43.jpg")
    assert re.search(r"Phrases not found +33.3", cli(*EVALUATE, OWN, images, "out=own"))
    scores = read("own/metrics.json")
    assert scores["test/phrase/merged/recall1"] == scores["test/box_acc"] == 100
    assert scores["test/unfound_phrases"] == pytest.approx(100 / 3)
    assert [row["image_id"] for row in read("own/captions_test.json")] == [42, 43]
    assert read("own/details/about.json")["partial"] == {"test": [2, 3]}

    cli("task=caption", folder_of("same", [42, 43]), OWN, "out=captioned")
    scoring = ("predictions=captioned/captions.json", "references=corpus.h5", "partial=true")
    cli("task=score", *scoring, *NO_JAVA, "out=scored")
    for name in ("cider", "f1_all", "f1_loc"):
        assert scores[f"test/{name}"] == read("scored/metrics.json")[name]

    write(
        "theirs.json", [{"image_id": i, "caption": f"A {stand_ins.nouns(i)[0]}."} for i in (42, 43)]
    )
    cli(*EVALUATE, OWN, images, "predictions=theirs.json", "out=theirs")
    assert read("theirs/metrics.json")["test/precision_loc"] > 0
    assert read("theirs/metrics.json")["test/unfound_phrases"] == 0
    Image.open("photos/43.jpg").rotate(90, expand=True).save("two/43.jpg")
    assert "neither cropped nor turned" in cli.refuses(*EVALUATE, OWN, images, "out=turned")


def test_a_system_on_a_corpus_without_boxes_says_what_cannot_be_scored(cli):
    cli(*(key for key in PREPARE if not key.startswith("annotations")))
    images = folder_of("two", [42, 43])
    assert "No grounding scores: the test split has no annotations" in cli(*EVALUATE, OWN, images)
    assert "nothing can be scored" in cli.refuses(*EVALUATE, "system.captioner=null", images)


@pytest.mark.exhaustive
def test_a_sweep_sets_systems_beside_trained_rows_on_the_same_images(cli):
    cli(*PREPARE)
    rows = {"ours": "model=butd", "mixed": "checkpoint=ours system=pretrained"}
    write("mine.yaml", {"seeds": [1, 2], "rows": rows | {"theirs": "system=pretrained"}})
    sweep = ("-m", "sweep=mine.yaml", *DATA, *BRIEF, "size=tiny", "out=table")
    assert "none of the test images" in cli.refuses(*sweep, folder_of("other", [101]))
    assert not Path("table/ours-seed1").exists()

    sweep += (folder_of("two", [42, 43]), "system.max_tokens=4")
    table = cli(*sweep).replace("\\", "")
    assert "theirs [pretrained]" in table and "mixed [pretrained]" in table
    written = [read(f"table/{row}-on-two-seed2/captions_test.json") for row in rows]
    whole = read("table/ours-seed2/captions_test.json")
    assert written[0] == written[1] == [row for row in whole if row["image_id"] != 116]
    assert {"system.captioner", "pictures"} <= {
        *config_of("table/theirs-on-two")["provenance"]["inputs"]
    }
    assert cli(*sweep, "rows=theirs").count("Finished already") == 1

    mixed = ("task=caption", "checkpoint=table/ours-seed1", "system=pretrained")
    assert "a system reads pictures" in cli.refuses(*mixed)


def test_an_export_is_fetched_by_its_hub_name(cli, quick_run, monkeypatch):
    constants = huggingface_hub.constants
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for name in ("mine", "other"):
        Path(repository := f"hub/models--someone--{name}", "refs").mkdir(parents=True)
        Path(repository, "refs/main").write_text(commit := "0" * 40)
    cli(
        "task=export",
        f"checkpoint={quick_run}",
        f"out=hub/models--someone--mine/snapshots/{commit}",
    )
    shutil.copytree("microsoft/resnet-50", f"{repository}/snapshots/{commit}")

    assert groundtell.load("someone/mine").info == groundtell.load(quick_run).info
    with pytest.raises(InputError, match="is no export of groundtell's"):
        groundtell.load("someone/other")
    assert "no export on the Hugging" in cli.refuses("task=caption", "checkpoint=someone/absent")
    assert "Hugging" not in cli.refuses("task=caption", "checkpoint=photos/absent")


def test_a_checkpoints_captions_get_the_detectors_boxes(cli, quick_run):
    command = ("task=caption", f"checkpoint={quick_run}", "draw=false")
    cli(*command, "out=alone")
    cli(*command, "system.grounder=google/owlvit-base-patch32", "out=mixed")
    alone, mixed = read("alone/captions.json"), read("mixed/captions.json")
    assert [(e["caption"], e["score"]) for e in alone] == [
        (e["caption"], e["score"]) for e in mixed
    ]
    assert {entry["alignment"] for entry in mixed} == {"detector"} != {alone[0]["alignment"]}
    assert "captions come from elsewhere" in cli.refuses(*command, "system.captioner=other")


def test_the_benchmark_sets_the_system_beside_plain_calls(monkeypatch):
    """In this process, as a new one for each turn would import torch again."""
    monkeypatch.setattr(bench, "ProcessPoolExecutor", lambda *_, **__: ThreadPoolExecutor(1))
    monkeypatch.setattr(PretrainedCaptioner, "dtype", torch.float32)  # as the stand-in is stored
    found = bench.bench_pretrained(Path("photos"), 1, torch.device("cpu"), 1)
    plain, ours = found["seconds/pretrained/plain"], found["seconds/pretrained"]
    assert found["speedup/pretrained"] == plain / ours
    assert found["same_captions_percent/pretrained"] == 100
