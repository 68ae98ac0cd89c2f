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


@pytest.mark.parametrize(
    ("caption", "classes"),
    [
        ("a bus and two buses", ["bus"]),
        ("ties, bow ties and a tie", ["tie", "tie"]),
        ("hot, dog. A hot dog's bun", ["dog", "hot dog"]),
        ("a dog/cat, a dog-like cat and (cats).", ["cat", "cat"]),
        ("wine glasses and a wine glass", ["wine glass", "wine glass"]),
        ("puppies, doggies, knives, mice and scissors", ["dog", "knife", "mouse", "scissors"]),
        ("policemen and people", ["person", "person"]),
    ],
)
def test_a_given_list_is_read_with_the_official_scorers_faults(caption, classes, tmp_path):
    """The expected classes are those that NLTK 3.2.5's and pattern 3.6's rules give."""
    lines = "bus|tie, bow|dog, puppy, doggy|hot dog|cat|wine glass|knife|mouse|scissors"
    (path := tmp_path / "names.txt").write_text("\n".join([*lines.split("|"), "person, policeman"]))
    assert Chair(path).mentions(caption) == classes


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
    found = {name: value for name, value in scores.items() if "chair" in name}
    assert found == pytest.approx({"chair_i_unofficial": 40, "chair_s_unofficial": 100 / 3})
    assert read("scored/invented.json") == {"1": ["cat", "cat"]}


def test_a_given_list_keeps_its_faults_and_other_files_must_fit(cli, command):
    Path("names.txt").write_bytes(b"dog,  puppy\r\ncat\r\nbed\r\n")
    output = cli(*command, "synonyms=names.txt")
    assert "' puppy' never match" in output and "custom word list" in output
    assert read("scored/metrics.json")["chair_i"] == 75
    Path("names.txt").write_text("cat\n")
    assert "dog have no line" in cli.refuses(*command, "synonyms=names.txt")
    write("instances.json", read("instances.json") | {"images": []})
    assert "lacks 1 of the captioned images" in cli.refuses(*command)
