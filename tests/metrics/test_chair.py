"""CHAIR, against cases worked out from its rules."""

from pathlib import Path

import pytest

from groundtell.datamodules.readers.boxes.detections import COCO_NAMES
from groundtell.metrics.chair import Chair
from tests.support import NO_JAVA, read, write


@pytest.mark.parametrize(
    ("caption", "classes"),
    [
        ("Two MEN, a woman and their puppies.", ["person", "person", "dog"]),
        ("hot dogs for a dog", ["hot dog", "dog"]),
        ("a teddy bear and wine glasses", ["teddy bear", "wine glass"]),
        ("a baby elephant, a baby and a passenger train", ["elephant", "person", "train"]),
        ("train tracks by home plate", []),
        ("a bow tie on a seat", ["tie", "chair"]),
        ("a toilet seat, and a seat", ["toilet"]),
        ("buses, skis, knives and scissors", ["bus", "skis", "knife", "scissors"]),
    ],
)
def test_mentions_follow_the_rules(caption, classes):
    assert Chair().mentions(caption) == classes


def test_our_list_has_cocos_classes_and_no_name_that_cannot_match():
    chair = Chair()
    assert set(chair.classes.values()) == set(COCO_NAMES) - {""}
    assert all(chair.mentions(name) == [own] for name, own in chair.classes.items())


@pytest.fixture
def command(cli):
    captions = {1: "a dog, a cat and a cat on a bed", 2: "a puppy", 3: "the sky"}
    references = {1: "something on a mattress", 2: "an animal", 3: "blue"}
    instances = {
        "images": [{"id": image} for image in captions],
        "categories": [{"id": 18, "name": "dog"}],
        "annotations": [{"image_id": i, "category_id": 18, "iscrowd": i - 1} for i in (1, 2)],
    }
    files = {
        key: [{"image_id": image, "caption": text} for image, text in own.items()]
        for key, own in (("predictions", captions), ("references", references))
    } | {"instances": instances}
    given = (f"{key}={write(f'{key}.json', value)}" for key, value in files.items())
    return "task=score", *given, *NO_JAVA, "out=scored"


def test_mentions_are_pooled_and_captions_counted(cli, command):
    cli(*command)
    scores = read("scored/metrics.json")
    assert (scores["chair_i"], scores["chair_s"]) == pytest.approx((100 * 2 / 5, 100 / 3))
    assert read("scored/invented.json") == {"1": ["cat", "cat"]}


def test_the_official_list_keeps_its_faults_and_other_files_must_fit(cli, command):
    Path("names.txt").write_bytes(b"dog,  puppy\r\ncat\r\nbed\r\n")
    assert "' puppy' never match" in cli(*command, "synonyms=names.txt")
    assert read("scored/metrics.json")["chair_i"] == 75
    Path("names.txt").write_text("cat\n")
    assert "dog have no line" in cli.refuses(*command, "synonyms=names.txt")
    write("instances.json", read("instances.json") | {"images": []})
    assert "lacks 1 of the captioned images" in cli.refuses(*command)
