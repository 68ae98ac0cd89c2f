"""A cell or a column means the same among references and among predictions."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from groundtell.datamodules.readers.captions.references import read_references
from groundtell.datamodules.readers.captions.rows import CaptionOptions
from groundtell.errors import InputError
from groundtell.evaluation.readers.base import Options
from groundtell.evaluation.readers.predictions import read_predictions
from tests.support import read, write
from tests.tasks.score.support import SCORE, TEXTS, WRITTEN


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_references(path, image=None, **options):
    references = read_references(Path(path), CaptionOptions(image=image, **options))
    return {int(references.ids[key]): " / ".join(references.texts(key)) for key in references.ids}


def as_predictions(path, image=None):
    references = read_references(Path(write("r.json", TEXTS)))
    truth = references.ground_truth([*references.ids])
    predictions = read_predictions(Options(Path(path), image_column=image))
    return {int(s.image): s.text for s in predictions.sentences(references.ids, truth)}


both = pytest.mark.parametrize("captions_in", [as_references, as_predictions])


def table(spell=str, header=("image", "caption"), name="{}.jpg"):
    rows = [(name.format(image), spell(text)) for image, text in WRITTEN.items()]
    with open("t.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *rows] if header else rows)
    return "t.csv"


def lines(form):
    Path("t.txt").write_text("".join(form.format(*item) + "\n" for item in WRITTEN.items()))
    return "t.txt"


def text_files():
    Path("each").mkdir()
    for image, text in WRITTEN.items():
        Path(f"each/{image}.txt").write_text(text + "\n")
    return "each"


def parquet():
    columns = {"image_id": [*WRITTEN], "caption": [text.split() for text in WRITTEN.values()]}
    pyarrow.parquet.write_table(pyarrow.table(columns), "t.parquet")
    return "t.parquet"


SHAPES = {
    "no header": lambda: table(header=None),
    "a tab": lambda: lines("{}.jpg\t{}"),
    "a space": lambda: lines("{}.jpg {}"),
    "Flickr's tokens": lambda: lines("{}.jpg#0\t{}"),
    "a printed object": lambda: table(lambda text: [{"generated_text": text}]),
    "a printed object with a score": lambda: table(lambda t: {"text": t, "p": np.float32(0.5)}),
    "a printed batch": lambda: table(lambda text: [[{"generated_text": text}]]),
    "an object as JSON": lambda: table(lambda text: json.dumps({"caption": text})),
    "a printed tuple": lambda: table(lambda text: (text,)),
    "printed bytes": lambda: table(str.encode),
    "printed tokens": lambda: table(lambda text: np.array(text.split())),
    "tokens": lambda: write(
        "t.json", {i: ["<sos>", *t.split(), "<eos>", "a"] for i, t in WRITTEN.items()}
    ),
    "tokens in Parquet": parquet,
    "a text file each": text_files,
    "a list of one picture": lambda: write(
        "t.json", [{"image": [f"{i}.jpg"], "caption": text} for i, text in WRITTEN.items()]
    ),
    "under any key": lambda: write(
        "t.json",
        {"name": "mine", "outputs": [{"image_id": i, "text": t} for i, t in WRITTEN.items()]},
    ),
    "under a split": lambda: write(
        "t.json", {"val": [{"id": i, "text": text} for i, text in WRITTEN.items()]}
    ),
}


@both
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_plain_captions(shape, captions_in):
    assert captions_in(SHAPES[shape]()) == WRITTEN


@both
@pytest.mark.parametrize(
    ("spell", "cause"),
    [
        ("{0} | {0}".format, r"joined by '\|'"),
        ("{0} <sep> {0}".format, "joined by '<sep>'"),
        ("start {} end".format, 'begin with "start"'),
        ("<startofseq> {}".format, 'begin with "<startofseq>"'),
        ("[{}]".format, "stand in brackets"),
        ("tf.Tensor(b'{}', shape=())".format, "a printed object"),
        ("Output(text='{}')".format, "a printed object"),
        ("{} eos".format, 'end with "eos"'),
        ("[{{'generated_text': '{}".format, "cut short"),
        (lambda text: [f"Ġ{word}" for word in text.split()], "pieces of words"),
        (lambda text: {"en": text, "de": "ein Hund"}, "has the keys en, de"),
    ],
)
def test_what_would_be_scored_as_words_is_refused(spell, cause, captions_in):
    with pytest.raises(InputError, match=cause):
        captions_in(table(spell))


@pytest.mark.parametrize("separator", [" | ", "\n", "; ", "., "])
def test_a_key_says_whether_joined_references_are_several(separator):
    path = table(lambda text: f"{text}{separator}one more caption")
    with pytest.raises(InputError, match="caption_lists=captions"):
        as_references(path)
    assert (
        as_references(path, lists="captions")[1].replace(".", "") == "a dog runs / one more caption"
    )
    assert "/" not in as_references(path, lists="tokens")[1]


@both
def test_a_key_names_the_images_column_and_a_refusal_lists_the_choices(captions_in):
    rows = [{"id": 9 - i, "study": i, "caption": text} for i, text in WRITTEN.items()]
    assert captions_in(write("t.json", rows), "study") == WRITTEN
    with pytest.raises(InputError, match="no column studio.* from id, study, caption"):
        captions_in("t.json", "studio")
    views = [{"id": 1, "image_path": ["1/0.png", "1/1.png"], "caption": "clear lungs"}]
    with pytest.raises(InputError, match="image_path lists .*image_column= from id, image_path"):
        captions_in(write("t.json", views))
    with pytest.raises(InputError, match=r"\(study, caption\).*image_column="):
        captions_in(table(header=("study", "caption"), name="{}"))
    assert captions_in("t.csv", "study") == WRITTEN


def test_each_of_the_two_files_has_its_key(cli):
    write("r.json", [{"study": image, "caption": text} for image, text in TEXTS.items()])
    write("p.json", [{"sample": image, "caption": text} for image, text in WRITTEN.items()])
    cli(*SCORE, "image_column=study", "prediction_image_column=sample")
    assert [*read("scored/details/per_image_test.json")["rouge_l"]] == [*"1234"]


def test_boxes_inside_the_captions_cell_are_not_dropped():
    with pytest.raises(InputError, match="has boxes under caption.bbox"):
        as_predictions(table(lambda text: {"text": text, "bbox": [1, 2, 30, 40]}))


def test_boxes_without_any_caption_are_sent_to_the_plain_format():
    rows = [{"image": "1.jpg", "annotations": [{"class_name": "dog", "bbox": [1, 2, 30, 40]}]}]
    with pytest.raises(InputError, match="boxes under annotations.bbox.*plain format"):
        as_predictions(write("t.json", rows))
