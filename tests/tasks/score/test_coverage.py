"""Which images are scored, and which of an image's predictions."""

import pytest

from tests.support import read, write
from tests.tasks.score.support import (
    BOX,
    PIXELS,
    SCORE,
    TEXTS,
    WRITTEN,
    answer,
    boxed_references,
    captioned,
    rows,
)

FAR = [0, 0, 20, 20]


def ranked(image, box=BOX):
    return {"image_id": image, "sentence_id": 0, "boxes": [[box]]}


def with_splits(*splits):
    images = [
        {"filename": f"{image}.jpg", "split": split, "sentences": [{"raw": text}]}
        for (image, text), split in zip(TEXTS.items(), splits, strict=True)
    ]
    write("r.json", {"images": images})


@pytest.mark.parametrize(("row", "keys"), [(ranked, ()), (answer, PIXELS)])
def test_leaving_out_a_failure_does_not_raise_recall(row, keys, cli):
    boxed_references(images=(1, 2))
    write("p.json", [row(1), row(2, FAR)])
    cli(*SCORE, *keys)
    write("p.json", [row(1)])
    assert "lacks 1 of the 2 images of r.json (2)" in cli.refuses(*SCORE, *keys)
    assert read("scored/metrics.json")["phrase/merged/recall1"] == 50


def test_part_of_a_split_must_be_asked_for_and_is_shown(cli):
    with_splits("val", "val", "val", "restval")
    write("p.json", rows()[:2])
    assert "lacks 1 of the 3 images of the val split" in cli.refuses(*SCORE)
    assert "2 of 3 val images" in cli(*SCORE, "partial=true")
    about = read("scored/details/about.json")
    assert (about["partial"], about["split_is_known"]) == ({"val": [2, 3]}, True)
    assert read("scored/coverage.json")["missing"] == ["3"]
    assert list(read("scored/details/per_image_val.json")["cider"]) == ["1", "2"]


def test_references_without_splits_are_one_whole_that_splits_may_divide(cli):
    write("r.json", TEXTS)
    write("p.json", rows()[:2])
    assert "with splits=" in cli.refuses(*SCORE)
    cli(*SCORE, "partial=true")
    assert not read("scored/details/about.json")["split_is_known"]
    cli(*SCORE, f"splits={write('splits.json', {'test': [1, 2], 'train': [3, 4]})}")
    about = read("scored/details/about.json")
    assert (about["data"], about["partial"]) == ("r.json, 2 test images", {})


def test_predictions_that_span_splits_are_scored_on_a_chosen_one(cli):
    with_splits("train", "train", "test", "test")
    write("p.json", rows())
    assert "(2 in train, 2 in test)" in cli.refuses(*SCORE)
    cli(*SCORE, "split=train")
    assert read("scored/details/about.json")["scored_split"] == "train"
    assert list(read("scored/details/per_image_train.json")["cider"]) == ["1", "2"]


def test_an_image_without_boxes_needs_no_answer(cli):
    boxed_references()
    references = read("r.json")
    references["annotations"][2]["captions"][0] |= dict.fromkeys(
        ("process_clss", "process_idx", "process_bnd_box"), ()
    )
    write("r.json", references)
    write("p.json", [ranked(1), ranked(2, FAR)])
    assert "r.json, 3 images" in cli(*SCORE)
    assert read("scored/metrics.json")["phrase/merged/recall1"] == 50


def test_the_official_submission_counts_missing_images_as_misses(cli):
    boxed_references(images=(1, 2))
    write("p.json", {"results": {"1": [{"idx_in_sent": [1], "bbox": [BOX]}]}})
    assert "1 of 2 images (the rest count as misses)" in cli(*SCORE, "mode=given")
    assert read("scored/metrics.json") == {"box_acc": 50}
    cli(*SCORE, "mode=given", "partial=true")
    assert read("scored/metrics.json") == {"box_acc": 100}


def test_a_submission_cannot_raise_f1_by_leaving_out_classes(cli):
    boxed_references(images=(1, 2))
    found = {"1": [{"clss": ["dog"], "bbox": [BOX]}]}
    write("p.json", found)
    assert "1 of the 2 classes" in cli.refuses(*SCORE, "mode=generated")
    write("p.json", found | {"2": [{"bbox": []}]})
    cli(*SCORE, "mode=generated")
    assert read("scored/metrics.json")["f1_all"] == 50


def test_given_rows_do_not_stand_in_for_generated_captions(cli):
    boxed_references(images=(1, 2))
    write("p.json", [answer(1), answer(2), answer(1, caption=WRITTEN[1], given=False)])
    assert "no generated one for 1 of its images (2)" in cli.refuses(*SCORE, *PIXELS)


@pytest.mark.parametrize(
    ("predictions", "keys"),
    [
        ([{"image_id": 1, "caption": "a dog"}, {"image_id": "001.jpg", "caption": "a cat"}], ()),
        ([ranked(1), ranked(1, FAR)], ()),
        ([answer(1), answer(1, FAR)], PIXELS),
        (
            [answer(1, phrases=[{"phrase": "dog", "start": 2, "box": b} for b in (BOX, FAR)])],
            PIXELS,
        ),
        ([captioned(1, TEXTS[1], 0, box) | {"given": True} for box in (BOX, FAR)], ()),
        ({"1": [{"idx_in_sent": [1, 1], "bbox": [BOX, FAR]}]}, ["mode=given"]),
        (
            {image: [{"idx_in_sent": [1], "bbox": [b]}] for image, b in (("1", BOX), ("01", FAR))},
            ["mode=given"],
        ),
    ],
    ids=["captions", "mdetr", "plain", "phrase", "ground", "word", "submission"],
)
def test_two_different_predictions_are_refused(predictions, keys, cli):
    boxed_references(images=[1])
    write("p.json", predictions)
    assert "Keep " in cli.refuses(*SCORE, *keys)


def test_a_captions_phrases_may_come_in_several_rows(cli):
    boxed_references(images=[1])
    other = answer(1, phrases=[{"phrase": "grass", "box": FAR}])
    write("p.json", [other, answer(1), answer(1)])
    cli(*SCORE, *PIXELS)
    assert read("scored/metrics.json")["box_acc"] == 100


def test_of_the_n_best_captions_the_best_counts_in_any_order(cli):
    write("r.json", {1: TEXTS[1], 2: TEXTS[2]})
    best = [captioned(image, TEXTS[image], -1.0) for image in (1, 2)]
    write("p.json", [captioned(1, "a bus", -3.0), *best, captioned(2, "a bus", -2.0)])
    cli(*SCORE)
    assert read("scored/details/per_image_test.json")["rouge_l"] == {"1": 100, "2": 100}


def test_extra_repeated_and_empty_predictions_are_listed(cli):
    write("r.json", TEXTS)
    write("p.json", rows(TEXTS | {3: "", 9: "extra", "COCO_val2014_000000000002.jpg": TEXTS[2]}))
    cli(*SCORE)
    listed = {"missing": [], "extra": ["9"], "repeated": ["2"], "empty": ["3"]}
    assert read("scored/coverage.json") == listed
    assert read("scored/details/per_image_test.json")["rouge_l"] == {
        "1": 100,
        "2": 100,
        "3": 0,
        "4": 100,
    }


def test_one_image_gets_no_cider(cli):
    write("r.json", {1: TEXTS[1]})
    write("p.json", rows()[:1])
    assert "meaningless for a single image" in cli(*SCORE)
    assert "cider" not in read("scored/metrics.json")
