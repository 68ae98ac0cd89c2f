"""Ground-truth boxes reach a model only from the training split, and never unmarked."""

import pytest

from groundtell.errors import InputError
from tests import formats
from tests.formats import prepared, text
from tests.support import on, read, write

HAT = {"image_id": 101, "category_id": 1, "bbox": [10, 5, 20, 20]}
TRAINING, TEST = "101,hat,10,5,30,25\n", "404,man,10,5,30,25\n404,hat,1,1,9,9\n"


def annotated(rows, **options):
    boxes = text("a.csv", f"image,word,x1,y1,x2,y2\n{rows}")
    return prepared(annotations=boxes, splits=formats.splits(), **options)


def scored_words(corpus):
    return [
        word.name for caption in corpus.references("test")["404"] for word in caption.annotations
    ]


def test_held_out_annotations_choose_no_class_of_the_model_and_are_still_scored():
    corpus = annotated(TRAINING + TEST)
    assert corpus.info == annotated(TRAINING, out="training.h5").info
    assert corpus.info.classes == ["hat"]
    assert scored_words(corpus) == ["man", "hat"]
    moved = annotated(TRAINING + TEST.replace("30,25", "31,25"), out="moved.h5")
    assert moved.fingerprint != corpus.fingerprint


def test_a_corpus_annotated_only_in_test_trains_as_a_plain_one_and_scores_its_words(cli):
    """The model knows one word, and its test image has one region."""
    files = {
        "captions": write("c.json", dict.fromkeys(formats.CAPTIONS, "man man")),
        "splits": write("s.json", {"train": [101, 303, 404], "test": [202]}),
    }
    boxes = text("a.csv", "image,caption_index,word_index,x1,y1,x2,y2\n202,0,0,0,0,63,47\n")
    assert prepared(**files, annotations=boxes).info == prepared(**files, out="plain.h5").info
    cli(*on("corpus.h5"), "model=soft_attention", "out=run")
    scores = read("run/metrics.json")
    assert (scores["test/box_acc"], scores["test/f1_all"]) == (100, 100)


def test_a_supervised_model_without_boxes_is_told_to_add_annotations(cli):
    prepared(splits=formats.splits())
    assert "with annotations=" in cli.refuses(*on("corpus.h5"), "model=gvd_supervised")


def test_official_references_without_a_class_list_take_it_from_the_training_split():
    def image(number, word):
        boxed = {"process_idx": [1], "process_clss": [word], "process_bnd_box": [[1, 1, 9, 9]]}
        return {"image_id": number, "captions": [{"tokens": ["a", word], **boxed}]}

    captions = write("c.json", {"annotations": [image(101, "hat"), image(404, "man")]})
    corpus = prepared(captions=captions, splits=formats.splits())
    assert (corpus.info.classes, scored_words(corpus)) == (["hat"], ["man"])


def test_held_out_phrases_name_no_label():
    entities, splits = formats.boxed_entities(), {"train": [202, 303], "test": [101]}
    corpus = prepared(captions=entities, detections=entities, splits=write("s.json", splits))
    assert corpus.info.label_names == []


@pytest.mark.parametrize(
    ("key", "boxes", "supervision"),
    [
        ("detections", [HAT], ["labels"]),
        ("detections", [HAT | {"score": 1.0}], ["labels"]),
        ("detections", [HAT | {"score": 0.9}, HAT], ["labels"]),
        (
            "detections",
            {"annotations": [HAT], "categories": [{"id": 1, "name": "hat"}]},
            ["labels"],
        ),
        ("boxes", [HAT | {"score": 0.9}], []),
        ("detections", [HAT | {"score": 0.9}], []),
        ("annotations", {"annotations": [HAT], "categories": [{"id": 1, "name": "hat"}]}, []),
    ],
)
def test_boxes_without_a_detectors_scores_mark_the_corpus(key, boxes, supervision, capsys):
    corpus = prepared(**{key: write("boxes.json", boxes)})
    assert ("as supervised" in capsys.readouterr().out) == bool(supervision)
    assert corpus.supervision == supervision


def test_ground_truth_beside_features_must_say_what_it_is_for():
    with pytest.raises(InputError, match="as annotations= .* or as detections="):
        prepared(boxes=write("boxes.json", [HAT]))
