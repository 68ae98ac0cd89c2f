"""VOC's files, and rows that hold an image's objects as Hugging Face and GRIT keep them."""

import csv
import io
import json

import pytest

from groundtell.errors import InputError
from tests import formats
from tests.containers import packed, parquet
from tests.datamodules.test_annotations import HAT, LEFT, RIGHT, RIGHT_WORDS, annotated, lines
from tests.formats import CAPTIONS, prepared
from tests.support import write

OBJECTS = [("hat", HAT), ("Men", LEFT), ("Men", RIGHT), ("tree", HAT)]


def voc(picture="101.jpg", size=(64, 48), objects=OBJECTS, number=str):
    def tags(names, values):
        return "".join(
            f"<{n}>\n {number(v)} </{n}>" for n, v in zip(names.split(), values, strict=True)
        )

    def named(name, box):
        return f"<name>{name}</name><bndbox>{tags('xmin ymin xmax ymax', box)}</bndbox>"

    part = f"<part>{named('hat', LEFT)}</part>"
    boxes = "".join(f"<object>{part}{named(*own)}</object>" for own in objects)
    sides = tags("width height", size)
    return f"<annotation><filename>{picture}</filename><size>{sides}</size>{boxes}</annotation>"


def hub_row(categories=tuple(name for name, _ in OBJECTS)):
    objects = {"id": [7, 8, 9, 10], "bbox": [box for _, box in OBJECTS], "category": categories}
    return {"file_name": "101.jpg", "text": CAPTIONS[101][0], "objects": objects}


def hub_table():
    row = hub_row()
    csv.writer(table := io.StringIO()).writerows([row, ["101.jpg", "", json.dumps(row["objects"])]])
    return table.getvalue()


def grit():
    def chunk(start, end, box):
        return [start, end, *(v / side for v, side in zip(box, (64, 48) * 2, strict=True)), 0.9]

    chunks = [[chunk(9, 14, HAT)], [chunk(0, 7, LEFT), chunk(0, 7, RIGHT)]]
    rows = zip(CAPTIONS[101], chunks, strict=True)
    return lines(
        {"id": 101, "caption": c, "width": 64, "height": 48, "noun_chunks": n} for c, n in rows
    )


EMPTY = {"file_name": "202.jpg", "text": "A dog.", "objects": {"bbox": [], "category": []}}
FILES = {
    "VOC": lambda: packed("set", {"a/101.xml": voc(), "202.xml": voc("202.jpg", objects=[])}),
    "VOC in a zip": lambda: packed("set.zip", {"101.jpg.XML": voc().encode("utf-16")}),
    "one VOC file": lambda: packed("set", {"101.xml": voc(number=float)}) + "/101.xml",
    "VOC without a size": lambda: packed("set", {"101.xml": voc("", (0, 0))}),
    "VOC, renamed with its picture": lambda: packed("set", {"101.xml": voc("IMG_7.jpg")}),
    "VOC, numbered apart": lambda: packed("set", {"ann_1.xml": voc()}),
    "objects": lambda: lines([hub_row(), EMPTY]),
    "objects in Parquet": lambda: parquet("set/train.parquet", [hub_row()]) and "set",
    "objects in an imagefolder": lambda: packed("set", {"train/metadata.csv": hub_table()}),
    "objects in a shard": lambda: packed("0.tar", {"101.jpg": b"", "101.json": hub_row()}),
    "GRIT": grit,
    "printed objects in a cell": lambda: formats.text(
        "b.csv", f'image,objects\n101,"{[{"label": n, "box": b} for n, b in OBJECTS]}"'
    ),
    "Label Studio's labels": lambda: lines(
        [{"id": 101, "label": [{"rectanglelabels": [n], "box": b} for n, b in OBJECTS]}]
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_objects_give_their_words_boxes(name):
    assert annotated(FILES[name](), box_format="xyxy") == RIGHT_WORDS


def test_numbered_categories_need_names():
    rows = lines([hub_row([1, 0, 0, 2])])
    with pytest.raises(InputError, match="category 1 has no name. Give label_names"):
        annotated(rows, box_format="xyxy")
    names = formats.text("names.txt", "men\nhat\ntree")
    assert annotated(rows, box_format="xyxy", label_names=names) == RIGHT_WORDS


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"101.xml": voc("202.jpg"), "202.xml": voc()}, "match_by.annotations"),
        ({"101.xml": voc(size=(640, 480))}, "640×480"),
        ({"101.xml": f"<annotation>{formats.xml_object([7], HAT)}</annotation>"}, "Entities"),
        ({"101.xml": voc().replace("xmin", "x")}, "101.xml: its box"),
        ({"all.xml": "<annotations><image/></annotations>"}, "CVAT"),
        ({"101.txt": "0 0.5 0.5 0.1 0.1"}, "YOLO"),
        ({"train/_annotations.coco.json": "{}"}, "holds train/_annotations.coco.json"),
        ({"101.jpg": b"", "101.json": {"shapes": []}}, r"no box under any of its keys .*shapes"),
    ],
)
def test_doubtful_box_files_are_refused(files, cause):
    with pytest.raises(InputError, match=cause):
        annotated(packed("set", files))


def test_voc_files_label_the_regions_as_ground_truth():
    corpus = prepared(detections=packed("set", {"101.xml": voc(objects=[("Dog", LEFT)])}))
    labels = corpus.regions(corpus.positions["101"]).labels
    assert (corpus.info.label_names[labels[1]], corpus.supervision) == ("dog", ["labels"])


def instances(name, crowd=0):
    notes = [
        {"image_id": 101, "category_id": 1, "bbox": [1, 2, 20, 30]},
        {"image_id": 202, "category_id": 1, "bbox": [1, 2, 20, 30], "iscrowd": crowd},
    ]
    return write("i.json", {"annotations": notes, "categories": [{"id": 1, "name": name}]})


@pytest.mark.parametrize("name", ["traffic_light", "traffic-light", "TrafficLight"])
def test_a_name_whose_words_are_joined_finds_them_apart(name, caplog):
    rows = "image,caption,split\n101,A bus at a traffic light,train\n202,Two traffic lights,train"
    captions = formats.text("c.csv", rows)
    for crowd, positions in ((0, [5, 2]), (1, [5])):
        corpus = prepared(captions=captions, annotations=instances(name, crowd), out=f"{crowd}.h5")
        references = (caption for (caption,) in corpus.references("train").values())
        assert [word.position for c in references for word in c.annotations] == positions
        assert ("1 of its 2 boxes are marked iscrowd" in caplog.text) == crowd


def test_the_key_for_the_images_column_serves_the_boxes_too():
    rows = [{"study": image, "caption": text} for image in CAPTIONS for text in CAPTIONS[image]]
    boxes = lines({"id": 7, "study": 101, "label": name, "box": box} for name, box in OBJECTS)
    assert annotated(boxes, captions=write("c.json", rows), image_column="study") == RIGHT_WORDS
