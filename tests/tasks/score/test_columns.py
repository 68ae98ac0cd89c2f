"""References are never scored against themselves, and no box is dropped unread."""

import json
from pathlib import Path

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


@pytest.fixture
def rouge(cli):
    """Scores p.json, and returns ROUGE-L over that of WRITTEN."""

    def scored(*keys):
        cli(*SCORE, *keys)
        return read("scored/metrics.json")["rouge_l"]

    write("r.json", TEXTS)
    write("p.json", rows())
    right = scored()
    return lambda *keys: scored(*keys) / right


def test_the_user_names_the_column_that_we_do_not_know(cli, rouge):
    lines = (f"{image}.jpg,{TEXTS[image]},{WRITTEN[image]}\n" for image in TEXTS)
    Path("p.json").write_text("image,caption,BLIP 2\n" + "".join(lines))
    assert "has both caption and BLIP 2" in cli.refuses(*SCORE)
    assert rouge("prediction_column=BLIP 2") == 1
    write("p.json", [{"image_id": image, "mine": text} for image, text in WRITTEN.items()])
    assert "(image_id, mine)" in cli.refuses(*SCORE)
    assert "has no column ours" in cli.refuses(*SCORE, "prediction_column=ours")


def test_other_columns_that_are_no_output_are_no_obstacle(rouge):
    others = {"model": "my best model yet", "token_ids": [1, 2, 3, 4], "box_threshold": 0.35}
    write(
        "p.json",
        [
            row
            | others
            | {"ground_truth": TEXTS[row["image_id"]], "gt_boxes": [BOX]}
            | {"tokens": row["caption"].split()}
            for row in rows()
        ],
    )
    assert rouge() == 1


@pytest.mark.parametrize(("images", "others"), [(3, {"result": {"text": "a bird"}}), (20, {})])
def test_copies_of_the_references_are_refused(images, others, cli):
    texts = {image: f"a dog with {image} balls" for image in range(1, images + 1)}
    write("r.json", texts)
    write("p.json", [row | others for row in rows({i: t.title() + "." for i, t in texts.items()})])
    assert f"{images} of its {images} captions are copies" in cli.refuses(*SCORE)


def test_given_rows_get_no_caption_scores_however_they_spell_their_box(cli):
    boxed_references()
    write("p.json", [answer(image, key="bbox") for image in (1, 2, 3)])
    assert "box_format=" in cli.refuses(*SCORE)
    cli(*SCORE, *PIXELS)
    scores = read("scored/metrics.json")
    assert scores["box_acc"] == 100 and "cider" not in scores


def test_given_captions_are_not_taken_for_generated_ones(cli):
    boxed_references()
    write("p.json", [answer(image, given=None) for image in (1, 2, 3)])
    assert "add mode=given" in cli.refuses(*SCORE, *PIXELS)
    write("p.json", [answer(image, phrases=[]) for image in (1, 2, 3)])
    assert "the system was given" in cli.refuses(*SCORE)


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"phrases": [{"phrase": "a", "where": BOX}]}, "phrases.where"),
        ({"grounding": {"bboxes": [BOX], "labels": ["a"]}}, "grounding.bboxes"),
        ({"entities": [["a", [0, 1], [[0.1, 0.1, 0.5, 0.5]]]]}, "entities"),
        ({"objects": [{"xmin": 1, "ymin": 1, "xmax": 9, "ymax": 9}]}, "objects.xmin"),
        ({"x": 1, "y": 1, "w": 9, "h": 9}, "x, y, w, h"),
        ({"found": json.dumps([BOX])}, "found"),
        ({"bbox": "1 1 9 9"}, "bbox"),
    ],
)
def test_boxes_under_any_key_are_refused(fields, key, cli):
    write("r.json", TEXTS)
    *plain, last = rows()
    write("p.json", [*plain, last | fields])
    assert f"entry 4: has boxes under {key}" in cli.refuses(*SCORE)


def test_one_phrase_with_another_key_is_no_miss(cli):
    boxed_references(images=(1, 2))
    both = answer(2, phrases=[{"phrase": "mat", "box": BOX}, {"phrase": "cat", "rect": BOX}])
    write("p.json", [answer(1), both])
    assert "entry 2: has boxes under phrases.rect" in cli.refuses(*SCORE, *PIXELS)


def test_the_boxes_of_task_caption_are_scored(cli):
    boxed_references(images=(1, 2))
    write("p.json", [captioned(1, WRITTEN[1], 0), captioned(2, WRITTEN[2], 0, [0, 0, 9, 9])])
    cli(*SCORE)
    assert read("scored/metrics.json").get("f1_loc") == 50


@pytest.mark.parametrize(
    "caption",
    [
        "<loc0426><loc0096><loc0938><loc0480> dog",
        "<phrase>a dog</phrase> runs",
        "<|box_start|>(93,416),(468,916)<|box_end|>",
        "a dog [0.1,0.2,0.5,0.9] runs",
    ],
)
def test_markup_is_never_scored_as_words(caption, cli):
    write("r.json", TEXTS)
    write("p.json", rows(WRITTEN | {2: caption}))
    assert "entry 2: its caption holds markup" in cli.refuses(*SCORE)


def test_a_decoders_markers_are_no_words(rouge):
    forms = ("<start> {} <end> a a", "</s><s>{}</s><pad>", "[CLS] {} [SEP]", "{}<|im_end|>")
    write("p.json", rows({i: form.format(WRITTEN[i]) for i, form in enumerate(forms, 1)}))
    assert rouge() == 1


def test_chairs_results_are_predictions(rouge):
    write("p.json", {"sentences": rows(), "overall_metrics": {"CHAIRs": 0.0}})
    assert rouge() == 1


def test_an_unquoted_comma_does_not_cut_the_caption(cli, rouge):
    lines = [f"{image},{text.replace(' ', ', ', 1)}" for image, text in WRITTEN.items()]
    Path("p.json").write_text("\n".join(["image,caption", *lines]))
    assert rouge() == 1
    Path("p.json").write_text("image,caption,score\n1,a dog, running,0.5\n")
    assert "line 2: has 4 cells for 3 columns" in cli.refuses(*SCORE)


def test_a_number_for_each_of_four_words_is_no_box(rouge):
    write("p.json", [row | {"seq": [*map(len, row["caption"].split())]} for row in rows()])
    assert rouge() == 1


def test_the_references_markers_are_no_words(rouge):
    write("r.json", {image: f"startseq {text} endseq" for image, text in TEXTS.items()})
    assert rouge() == 1


def test_an_answer_without_boxes_is_a_miss(cli):
    boxed_references(images=(1, 2))
    write("p.json", [answer(1), {"image_id": 2, "caption": TEXTS[2], "given": True}])
    cli(*SCORE, *PIXELS)
    assert read("scored/metrics.json")["box_acc"] == 50
    entry = {"clss": ["dog"], "idx_in_sent": [1], "bbox": [BOX]}
    write("p.json", {"results": {1: [entry], 2: []}})
    for mode, score in (("given", "box_acc"), ("generated", "recall_all")):
        cli(*SCORE, f"mode={mode}")
        assert read("scored/metrics.json")[score] == 50


@pytest.mark.parametrize(
    "size", [{"img_w": 800, "img_h": 600}, {"size": {"width": 800, "height": 600}}]
)
def test_a_stated_size_is_checked_however_it_is_spelled(size, cli):
    boxed_references(images=(1,))
    (image,) = read("r.json")["annotations"]
    write("r.json", {"annotations": [image | {"width": 400, "height": 300}]})
    write("p.json", [answer(1, **size)])
    assert "800×600, but it is 400×300" in cli.refuses(*SCORE, *PIXELS)


def test_an_accent_counts_alike_on_or_beside_its_letter(cli):
    write("r.json", {1: "un cafe\u0301", 2: "le th\u00e9"})
    write("p.json", rows({1: "un caf\u00e9", 2: "le the\u0301"}))
    cli(*SCORE)
    assert read("scored/metrics.json")["rouge_l"] == pytest.approx(100)
