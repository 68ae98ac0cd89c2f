"""Boxes are scored only in the frame of the upright original picture."""

import numpy as np
import pytest

from tests.support import read, write
from tests.tasks.score.support import BOX, PIXELS, SCORE, TEXTS, answer, boxed_references, captioned

SHARES = [100 / 399, 40 / 299, 300 / 399, 200 / 299]


@pytest.fixture
def sized(cli):
    """MDETR's JSON, which states the picture's size."""
    image = {"id": 0, "file_name": "1.jpg", "original_img_id": 1, "sentence_id": 0}
    image |= {"caption": TEXTS[1], "width": 400, "height": 300}
    box = {"image_id": 0, "bbox": [100, 40, 200, 160], "tokens_positive": [[2, 5]]}
    write("r.json", {"images": [image], "annotations": [box]})


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        (answer(1, [50, 20, 150, 100], width=200, height=150), PIXELS),
        (answer(1, SHARES, width=100, height=100), ("box_format=xyxy", "box_scale=1")),
        (answer(1, width=300, height=400), PIXELS),
        (answer(1, input_width=448, input_height=336), PIXELS),
        (answer(1, image_size=[224, 224]), PIXELS),
        ({"image_id": 1, "sentence_id": 0, "boxes": [[BOX]], "width": 800, "height": 600}, ()),
        (captioned(1, "a dog", 0, size=(224, 224)), ()),
    ],
    ids=["resized", "per cent", "turned", "input", "pair", "mdetr", "caption"],
)
def test_a_stated_size_must_be_the_pictures(row, keys, cli, sized):
    write("p.json", [row])
    assert "but it is 400×300" in cli.refuses(*SCORE, *keys)


def test_shares_do_not_depend_on_the_size_of_the_models_input(cli, sized):
    write("p.json", [answer(1, SHARES, width=400, height=300, input_width=448, input_height=448)])
    cli(*SCORE, "box_format=xyxy", "box_scale=1")
    assert read("scored/metrics.json")["phrase/merged/recall1"] == 100


def test_a_stated_size_must_hold_the_ground_truth_boxes(cli):
    boxed_references(images=[1])
    write("p.json", [answer(1, [25, 13, 75, 67], width=100, height=100)])
    assert "boxes reach to (300, 200)" in cli.refuses(*SCORE, *PIXELS)


def test_the_extent_of_a_corpuss_regions_is_not_its_pictures_size(cli, tmp_path):
    boxed_references()
    (tmp_path / "features").mkdir()
    for image in (1, 2, 3):
        features = np.random.default_rng(image).normal(size=(1, 4))
        np.savez(f"features/{image}.npz", features=features, boxes=[[5.0, 5.0, 310.0, 210.0]])
    splits = write("splits.json", {"test": [1], "val": [2], "train": [3]})
    files = "captions=r.json", "features=features", f"splits={splits}"
    cli("task=prepare", *files, "min_count=1", "out=corpus.h5")
    command = (*SCORE, "references=corpus.h5", "box_format=xyxy", "box_scale=1")
    write("p.json", [answer(1, SHARES)])
    assert "size is unknown" in cli.refuses(*command)
    write("p.json", [answer(1, SHARES, width=400, height=300)])
    cli(*command)
    assert read("scored/metrics.json")["box_acc"] == 100


def test_shares_are_refused_in_a_format_of_pixels(cli):
    boxed_references(images=[1])
    write("p.json", [{"image_id": 1, "sentence_id": 0, "boxes": [[SHARES]]}])
    assert "between 0 and 1" in cli.refuses(*SCORE)
