"""Ground-truth boxes reach the words that they are of, and nothing that a model reads."""

import json

import pytest

from groundtell.errors import InputError
from tests import formats
from tests.formats import prepared, text
from tests.support import write

HAT, LEFT, RIGHT, BOTH = (1, 2, 9, 8), (10, 5, 30, 25), (40, 30, 50, 40), (10, 5, 50, 40)
BOXED = [("a hat", HAT), ("Two men", LEFT), ("Two men", RIGHT)]
RIGHT_WORDS = [[(4, 4, "hat", HAT)], [(1, 1, "man", BOTH)]]


def annotated(annotations, image="101", **options):
    corpus = prepared(annotations=annotations, splits=formats.splits(), **options)
    return [r.annotations for r in corpus.references(formats.SPLITS[int(image)])[image]]


def sized(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def table(header, row):
    rows = (";".join(map(str, row(phrase, box))) for phrase, box in BOXED)
    return text("a.csv", "\n".join([header, *rows]))


def lines(rows):
    return text("a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def instances(*found):
    names = sorted({name for name, _ in found})
    document = {
        "images": [{"id": 1, "file_name": "101.jpg", "width": 64, "height": 48}],
        "annotations": [
            {"image_id": 1, "category_id": names.index(name), "bbox": sized(box)}
            for name, box in found
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(names)],
    }
    return write("instances.json", document)


FORMS = {
    "corners": lambda: table("image;phrase;x1;y1;x2;y2", lambda p, b: ("101.jpg", p, *b)),
    "sides": lambda: table("Image ID;Phrase;X;Y;Width;Height", lambda p, b: (101, p, *sized(b))),
    "corners beside the image's size": lambda: table(
        "filename;width;height;phrase;xmin;ymin;xmax;ymax", lambda p, b: (101, 64, 48, p, *b)
    ),
    "positions": lambda: table(
        "image;caption_index;word_index;box",
        lambda p, b: (101, *((0, 4) if p == "a hat" else (1, 1)), list(b)),
    ),
    "JSON lines": lambda: lines({"image": 101, "phrase": p, "box": b} for p, b in BOXED),
    "nested": lambda: lines(
        [{"image": 101, "objects": [{"id": 1, "phrase": p, "box": b} for p, b in BOXED]}]
    ),
    "parallel lists": lambda: lines(
        [{"image": 101, "phrases": [p for p, _ in BOXED], "boxes": [b for _, b in BOXED]}]
    ),
    "MDETR": lambda: formats.mdetr([(0, 9, 14, HAT), (1, 0, 7, LEFT), (1, 0, 7, RIGHT)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_phrases_last_word_takes_the_union_of_its_boxes(form):
    assert annotated(FORMS[form]()) == RIGHT_WORDS


def test_mdetrs_file_brings_its_boxes_as_captions_too():
    corpus = prepared(captions=FORMS["MDETR"](), splits=formats.splits())
    assert [r.annotations for r in corpus.references("train")["101"]] == RIGHT_WORDS


def test_ground_truth_boxes_change_nothing_of_the_regions():
    plain = prepared().dataset("regions")
    corpus = prepared(annotations=instances(("hat", HAT)), out="annotated.h5")
    assert corpus.info.label_names == []
    assert all((corpus.dataset("regions")[name][:] == plain[name][:]).all() for name in plain)


def test_categories_find_their_words_by_lemma_or_synonym(caplog):
    found = instances(("person", LEFT), ("person", RIGHT), ("dog", HAT), ("kite", HAT))
    classes = text("classes", "person,man\ndog")
    first, second = annotated(found, classes=classes)
    assert (first, second) == ([], [(1, 1, "person,man", BOTH), (4, 4, "dog", HAT)])
    assert "2 ground-truth boxes are ambiguous" in caplog.text  # which of the two is "a man"?
    assert "1 ground-truth boxes name a word that none" in caplog.text
    first, _ = annotated(found, classes=classes, ambiguous_words="union")
    assert first == [(1, 1, "person,man", BOTH)]


def test_a_word_that_stands_twice_needs_its_index(caplog):
    captions = text("c.csv", 'image,caption\n404,"A (dog), a hat, and a Dog."\n101,a cat\n')
    rows = [{"image": 404, "word": word, "box": LEFT} for word in ("dog", "hat")]
    assert annotated(lines(rows), "404", captions=captions) == [[(3, 5, "hat", LEFT)]]
    assert "word_index" in caplog.text
    rows[0] |= {"caption_index": 0, "word_index": 1}
    assert annotated(lines(rows), "404", captions=captions)[0][0] == (1, 2, "dog", LEFT)


def test_one_table_may_hold_both_captions_and_boxes():
    rows = [f'101,"{formats.CAPTIONS[101][p != "a hat"]}",{p},{str(b)[1:-1]}' for p, b in BOXED]
    both = text("both.csv", "\n".join(["image,caption,phrase,x1,y1,x2,y2", *rows]))
    assert annotated(both, captions=both) == RIGHT_WORDS


def test_a_bbox_that_could_be_either_needs_box_format():
    either = lines([{"image": 101, "word": "hat", "bbox": HAT}])
    with pytest.raises(InputError, match="Add box_format=xyxy or box_format=xywh"):
        annotated(either)
    for form, box in {"xyxy": HAT, "xywh": (1, 2, 10, 10), "cxcywh": (-3.5, -2, 5.5, 6)}.items():
        assert annotated(either, box_format=form)[0] == [(4, 4, "hat", box)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("101,,hat,9,9,3,3", "line 2: its box .* is inverted"),
        ("101,,hat,0.1,0.1,0.5,0.5", "line 2: the boxes lie within 0 to 1"),
        ("101,,hat,70,5,80,9", "line 2: box .* lies outside the 64×48 image"),
        ("101,,hat,1,2,,4", "line 2: its box is"),
        ("101,1,hat,1,2,3,4", 'line 2: caption 1 of its image\'s 2 does not have "hat"'),
        ("101,,,1,2,3,4", "line 2: says of no word"),
        ("101,,zebra,1,2,3,4", "none of its boxes belongs to a word"),
        ("7,,hat,1,2,3,4", "none of the captioned images"),
    ],
)
def test_bad_annotations_are_named(row, message):
    with pytest.raises(InputError, match=message):
        annotated(text("a.csv", f"image,caption_index,word,x1,y1,x2,y2\n{row}\n"))
