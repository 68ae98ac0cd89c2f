"""Files in the shapes of public ones give the corpus that a clean table gives."""

import csv
import gzip
import json
import unicodedata
from pathlib import Path

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from groundtell.errors import InputError
from groundtell.storage import files
from groundtell.text import split_words
from groundtell.text.vocabulary import SPECIAL_WORDS, Vocabulary
from tests import formats
from tests.formats import BOXES, CAPTIONS, FEATURES, PAIRS, SPLITS, folder, prepared, text
from tests.support import write


@pytest.fixture
def clean():
    return prepared(splits=formats.splits()).fingerprint


def table(header, rows):
    with open("t.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return "t.csv"


def cells(spell):
    rows = [(spell(own), "[0, 1]", f"{i}.jpg", n) for n, (i, own) in enumerate(CAPTIONS.items())]
    return table(("raw", "sentids", "filename", "img_id"), rows)


def lines(rows):
    return text("c.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def gzipped(name):
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    return f"{name}.gz"


def parquet(name="c.parquet", images=tuple(CAPTIONS)):
    pictures = [{"bytes": b"\xff\xd8", "path": f"{i}.jpg"} for i in images]
    columns = {"image": pictures, "caption": [CAPTIONS[i] for i in images]}
    pyarrow.parquet.write_table(pyarrow.table(columns), name)
    return name


def textcaps():
    rows = [
        {"image_id": str(i), "image_path": f"train/{i}.jpg", "caption_id": n, "caption_str": c}
        | {"caption_tokens": c.split(), "reference_strs": CAPTIONS[i]}
        for n, (i, c) in enumerate(PAIRS)
    ]
    return write("c.json", {"dataset_name": "textcaps", "data": rows})


def vizwiz():
    notes = [{"image_id": i, "caption": c, "is_precanned": False} for i, c in PAIRS]
    notes.insert(1, {"image_id": 101, "caption": "Quality issues.", "is_precanned": True})
    notes.append({"id": 3, "image_id": 202, "caption": "", "is_rejected": True})
    images = [{"id": i, "file_name": f"VizWiz_val_{i:08}.jpg"} for i in CAPTIONS]
    return write("c.json", {"images": images, "annotations": notes})


ROWS = [{"image": f"{i}.jpg", "caption": c} for i, c in PAIRS]
CAPTION_SHAPES = {
    "JSON list cells": lambda: cells(json.dumps),
    "Python list cells": lambda: cells(repr),
    "NumPy list cells": lambda: cells(lambda own: str(np.array(own))),
    "cells of token lists": lambda: cells(lambda own: repr([c.split() for c in own])),
    "token lists": lambda: lines(
        {"image": i, "caption": ["<start>", *c.split(), "<end>"]} for i, c in PAIRS
    ),
    "tokens in a cell": lambda: table(("image", "tokens"), [(i, c.split()) for i, c in PAIRS]),
    "numbered columns": lambda: table(
        ("image", "Caption 1", "Caption 2", "Caption 3"), [(i, *c) for i, c in CAPTIONS.items()]
    ),
    "repeated columns": lambda: table(
        ("caption", "caption", "image"), [(*c, i) for i, c in CAPTIONS.items()]
    ),
    "numbered keys": lambda: lines(
        {"id": i, "caption": a, "caption2": b, "caption3": None} for i, (a, b) in CAPTIONS.items()
    ),
    "a time in the first column": lambda: table(
        ("when", "image", "caption"), [("2020-01-01 10:00", i, c) for i, c in PAIRS]
    ),
    "id-keyed": lambda: write("c.json", CAPTIONS),
    "id-keyed objects": lambda: write(
        "c.json", {i: [{"caption": c} for c in own] for i, own in CAPTIONS.items()}
    ),
    "repeated ids": lambda: text(
        "c.json", "{" + ",".join(f'"{i}.jpg": {json.dumps(c)}' for i, c in PAIRS) + "}"
    ),
    "data-wrapped": lambda: write("c.json", {"version": 1, "data": ROWS}),
    "pandas' columns": lambda: write(
        "c.json", {key: {n: row[key] for n, row in enumerate(ROWS)} for key in ROWS[0]}
    ),
    "keyed by split": lambda: write("c.json", {"train": ROWS[:4], "val": ROWS[4:]}),
    "gzipped JSON": lambda: gzipped(formats.coco()),
    "gzipped table": lambda: gzipped(formats.table()),
    "gzipped tar": lambda: formats.archive("gztar"),
    "Parquet": parquet,
    "BLIP": lambda: write(
        "c.json",
        [{"image": f"val/COCO_val2014_{i:012}.jpg", "caption": c} for i, c in CAPTIONS.items()],
    ),
    "MDETR": formats.mdetr,
    "TextCaps": textcaps,
    "VizWiz": vizwiz,
    "a space": lambda: text("d.txt", "".join(f"{i}.jpg {c}\n" for i, c in PAIRS)),
    "a space after ids": lambda: text("d.txt", "".join(f"{i} {c}\n" for i, c in PAIRS)),
}


@pytest.mark.parametrize("shape", CAPTION_SHAPES)
def test_caption_shapes(shape, clean):
    assert prepared(captions=CAPTION_SHAPES[shape](), splits="splits").fingerprint == clean


@pytest.mark.parametrize("tokenizer", ["ptb", "given"])
def test_accents_apart_from_their_letters_give_the_same_corpus(tokenizer):
    corpora = {}
    for form in ("NFC", "NFD"):
        rows = [(image, unicodedata.normalize(form, caption)) for image, caption in PAIRS]
        boxes = unicodedata.normalize(form, "image,word,x1,y1,x2,y2\n202,café,1,1,9,9")
        corpora[form] = prepared(
            captions=table(("image", "caption"), rows),
            classes=text("classes.txt", unicodedata.normalize(form, "dog\ncafé")),
            annotations=text("boxes.csv", boxes),
            splits=formats.splits(),
            tokenizer=tokenizer,
            out=f"{form}.h5",
        )
    assert corpora["NFD"].fingerprint == corpora["NFC"].fingerprint
    reference = corpora["NFD"].references("train")["202"][0]
    assert reference.text == CAPTIONS[202][0]
    assert [word.name for word in reference.annotations] == ["café"]


def test_a_stored_vocabulary_with_accents_apart_still_knows_its_words():
    vocabulary = Vocabulary([*SPECIAL_WORDS, "cafe\u0301"])
    assert vocabulary.encode(split_words("cafe\u0301 caf\u00e9", "given")) == [2, 2]


@pytest.mark.parametrize("suffix", ["", ".jpg"])
def test_ids_in_full_width_digits(suffix, clean):
    wide = {ord(digit): ord(digit) + 0xFEE0 for digit in "0123456789"}
    rows = [(f"{image}{suffix}".translate(wide), caption) for image, caption in PAIRS]
    corpus = prepared(captions=table(("image", "caption"), rows), splits=formats.splits())
    assert corpus.fingerprint == clean


def test_blips_training_file_finds_cocos_features():
    rows = [
        {"image": f"val/COCO_val2014_{i:012}.jpg", "image_id": f"coco_{i}", "caption": c}
        for i, c in PAIRS
    ]
    corpus = prepared(captions=write("c.json", rows))
    assert corpus.texts() == [c for _, c in PAIRS]
    np.testing.assert_array_equal(corpus.regions(1).features, FEATURES[202].astype("f2"))


def test_parquet_shards_bring_their_splits(clean):
    for name, images in {
        "train-0": [101],
        "train-1": [202],
        "validation": [303],
        "test": [404],
    }.items():
        parquet(folder("hub/data") / f"{name}-of-2.parquet", images)
    assert prepared(captions="hub").fingerprint == clean


@pytest.mark.parametrize(
    ("captions", "said"),
    [
        (vizwiz, "1 captions are flagged is_precanned"),
        (lambda: lines([{"id": 101, "caption": "a dog 🐕"}]), "drops 🐕 from 1 captions"),
        (lambda: text("c", "id,caption,Caption DE\n101,a dog,ein Hund"), "=[caption,Caption DE]"),
        (lambda: text("c", "id,caption,x,y,w,h\n101,a dog,1,1,5,5"), "annotations="),
        (lambda: lines([{"id": 101, "caption": ["dog", "puppy"]}]), "caption_lists=captions"),
    ],
)
def test_what_is_left_out_or_in_doubt_is_said(captions, said, caplog):
    prepared(captions=captions())
    assert said in caplog.text


def test_lists_of_tokens_and_of_captions_in_one_file_stay_what_they_are():
    lists = [["a", "dog"], ["a", "cat"], ["one hat", "two hats"]]
    assert prepared(captions=lines({"id": 101, "caption": own} for own in lists)).texts() == [
        "a dog", "a cat", "one hat", "two hats",
    ]  # fmt: skip
    lists = [
        ["a b", "c d"],
        ["e f", "g h"],
        ["dog", "pup"],
        ["a", "dog", "runs", "to", "the", "sea"],
    ]
    texts = prepared(captions=lines({"id": 101, "caption": own} for own in lists)).texts()
    assert texts[4:] == ["dog", "pup", "a dog runs to the sea"]


def test_keys_settle_columns_and_lists():
    captions = text("c", "id,caption,de\n101,a dog,\"['Hund', 'Welpe']\"")
    options = {"caption_columns": ["de", "caption"], "caption_lists": "captions"}
    assert prepared(captions=captions, **options).texts() == ["a dog", "Hund", "Welpe"]
    with pytest.raises(InputError, match="has no column fr"):
        prepared(captions=captions, caption_columns=["de", "fr"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,caption\n101,a dog\n101,???\n", "line 3: the caption has no words"),
        (b"id,caption\n101,\"['a dog', 'a c\"\n", "line 2: the list"),
        (b"id,legend\n101,a dog\n", r"caption_columns=\[NAME\]"),
        (gzip.compress(b"id,caption\n" * 999, mtime=0)[:-9], "gzip data is damaged"),
        (b"PAR1 cut", "cannot be read as Parquet"),
        (b'```json\n{"101": "a dog"}\n```', "line 1, column 1: .* comments and code fences"),
        (b'/* my\nlist */ // new\n[{"id": 101}]', "line 1, column 1: .* comments and code fences"),
        (b'{\n// a pet\n"101": "a dog"}', "line 2, column 1: .* comments and code fences"),
    ],
)
def test_bad_shapes_are_named(content, message):
    Path("bad").write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepared(captions="bad", tokenizer="neuraltalk")


def test_text_past_the_limit_is_refused_while_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 50)
    with pytest.raises(InputError, match="exceeds 2 GB"):
        files.read_text(Path(gzipped(formats.table())))


def meshed_memory():
    with h5py.File("m2.hdf5", "w") as file:
        for i in CAPTIONS:
            file[f"{i}_features"], file[f"{i}_boxes"] = FEATURES[i], BOXES[i]
            file[f"{i}_cls_prob"] = np.tile([0.5, 0.125, 0.375], (len(BOXES[i]), 1))
    return "m2.hdf5"


def test_meshed_memorys_datasets_are_one_images_regions():
    for names in ("cat\ndog", "__background__\ncat\ndog"):
        corpus = prepared(features=meshed_memory(), label_names=text("names", names))
        regions = corpus.regions(2)
        np.testing.assert_array_equal(regions.features, FEATURES[303].astype("f2"))
        np.testing.assert_array_equal(regions.boxes, BOXES[303])
        assert [corpus.info.label_names[label] for label in regions.labels] == ["dog", "dog"]
        assert regions.scores.tolist() == [0.375, 0.375]


def test_npz_files_give_their_size_beside_a_pickled_member(clean):
    for i in CAPTIONS:
        parts = {"x": FEATURES[i], "bbox": BOXES[i], "image_w": 64, "image_h": 48}
        np.savez(folder("bua") / f"{i}.npz", info={"objects": [1]}, **parts)
    assert prepared(features="bua", splits="splits").fingerprint == clean
    np.savez("bua/101.npz", feat={"pickled": 1}, bbox=BOXES[101])
    with pytest.raises(InputError, match="its feat is pickled"):
        prepared(features="bua")


def test_a_gzipped_tsv(clean):
    assert prepared(features=gzipped(formats.tsv()), splits="splits").fingerprint == clean


@pytest.mark.parametrize("ids", ["per image", "per caption", None])
def test_scans_files_are_paired_by_position(ids):
    for part, images, copies in (("train", [7, 3], 1), ("dev", [5, 4], 5)):
        rows = np.repeat(np.float32(images), copies)[:, None, None] + np.zeros((2, 3), "f4")
        np.save(folder("precomp") / f"{part}_ims.npy", rows)
        text(f"precomp/{part}_caps.txt", "".join(f"of {i}\n" * 5 for i in images))
        if ids:
            repeats = 5 if ids == "per caption" else 1
            text(f"precomp/{part}_ids.txt", "".join(f"{i}\n" * repeats for i in images))
    corpus = prepared(captions="precomp", features="precomp")
    found = {
        (int(corpus.regions(i).features[0, 0]), int(corpus.splits[i])): [
            corpus.texts()[c] for c in corpus.captions(i)
        ]
        for i in range(len(corpus.ids))
    }
    assert found == {(i, split): [f"of {i}"] * 5 for i, split in ((7, 0), (3, 0), (5, 1), (4, 1))}
    text("precomp/train_caps.txt", "a dog\n" * 9)
    with pytest.raises(InputError, match="9 captions cannot be paired by position with 2"):
        prepared(captions="precomp/train_caps.txt", features="precomp/train_ims.npy")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("flickr8k{}.txt", "{0}\n"),
        ("karpathy_{}_images.txt", "val2014/COCO_val2014_{0:012}.jpg {0}\n"),
        ("retrieval_{}2014.lst", "{0}\tpictures/{0}.jpg\n"),
        ("{}list.txt", "pictures/{0}.jpg 0\n"),
        ("{}.csv", "{0}.jpg,a caption of it\n"),
        ("coco_{}.jsonl", '{{"image_id": {0}}}\n'),
    ],
)
def test_split_lists_as_people_name_and_write_them(name, line, clean, caplog):
    for split in ("train", "val", "test"):
        listed = "".join(line.format(i) for i in SPLITS if SPLITS[i] == split)
        text(folder("lists") / name.format(split), listed)
    text("lists/trainval.txt", "101\n202\n303\n")
    assert prepared(splits="lists").fingerprint == clean
    assert "trainval.txt is not read" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        SPLITS,
        [{"image_id": i, "split": split} for i, split in SPLITS.items()],
        {"train_ids": [101, 202], "val_ids": [{"file_name": "303.jpg"}], "test_ids": [404]},
    ],
)
def test_splits_as_json(content, clean):
    assert prepared(splits=write("s.json", content)).fingerprint == clean


@pytest.mark.parametrize("marked", ["in the lists", "in a table", "in Karpathy's file"])
def test_test_images_need_no_captions(marked):
    rows = [(i, c, SPLITS[i]) for i, c in PAIRS if i != 404]
    options = {"captions": table(("image", "caption", "split"), [*rows, (404, "", "test")])}
    if marked == "in the lists":
        options = {
            "captions": table(("image", "caption", "split"), rows),
            "splits": formats.splits(),
        }
    elif marked == "in Karpathy's file":
        document = json.loads(Path(formats.karpathy()).read_text())
        del document["images"][0]["sentences"]
        options = {"captions": write("k.json", document)}
    corpus = prepared(**options)
    assert corpus.references("test") == {"404": []}
    np.testing.assert_array_equal(corpus.regions(3).boxes, BOXES[404])
