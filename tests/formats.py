"""One small data set, written in every format that task=prepare reads."""

import base64
import csv
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from groundtell.datamodules.corpus import Corpus
from groundtell.tasks import prepare
from tests.support import write

SIZE = (64, 48)
CAPTIONS = {
    101: ["A man in a hat , waving .", "Two men and a dog 's ball ."],
    202: ["A dog runs ; a café is near .", 'A " big " dog .'],
    303: ["A cat sleeps .", "The cat , again ."],
    404: ["A man rides .", "A hat ."],
}
SPLITS = {101: "train", 202: "train", 303: "val", 404: "test"}
PAIRS = [(image, text) for image, texts in CAPTIONS.items() for text in texts]
COUNTS = {101: 3, 202: 1, 303: 2, 404: 3}
_random = np.random.default_rng(0)
FEATURES = {i: _random.normal(size=(n, 5)).astype(np.float32) for i, n in COUNTS.items()}
BOXES = {
    i: np.float32([[0, 0, 63, 47], [10, 5, 30, 25], [40, 30, 50, 40]][:n])
    for i, n in COUNTS.items()
}
SHUFFLED = (404, 101, 303, 202)


def prepared(**options):
    """The corpus of task=prepare, without the wait for Hydra."""
    config = {"min_count": 1, "out": "corpus.h5"} | options
    config["captions"] = options.get("captions") or table()
    config["features"] = options.get("features") or hdf5()
    plain = {key: str(v) if isinstance(v, Path) else v for key, v in config.items()}
    prepare.run(prepare.Settings.of(plain))
    return Corpus(config["out"])


def folder(name):
    Path(name).mkdir(parents=True, exist_ok=True)
    return Path(name)


def text(name, content):
    Path(name).write_text(content, encoding="utf-8", newline="")
    return name


def splits():
    for split in set(SPLITS.values()):
        text(
            folder("splits") / f"{split}.txt",
            "".join(f"{i}\n" for i in SPLITS if SPLITS[i] == split),
        )
    return "splits"


def table(delimiter=",", header=("image", "caption")):
    with open("captions.csv", "w", encoding="utf-8", newline="") as file:
        rows = [(f"{image}.jpg", caption) for image, caption in PAIRS]
        csv.writer(file, delimiter=delimiter).writerows([header, *rows] if header else rows)
    return "captions.csv"


def kaggle():
    rows = "".join(f"{image}.jpg| {n % 2}| {caption}\n" for n, (image, caption) in enumerate(PAIRS))
    return text(
        "results.csv",
        "image_name| comment_number| comment\n" + rows.replace("0| A cat", "0   A cat"),
    )


def tokens():
    return text(
        "c.token", "".join(f"{i}.jpg#{n % 2}\t{caption}\n" for n, (i, caption) in enumerate(PAIRS))
    )


def json_lines():
    return text(
        "c.jsonl",
        "".join(json.dumps({"image_id": i, "captions": c}) + "\n" for i, c in CAPTIONS.items()),
    )


def json_list():
    return write(
        "list.json", [{"image": str(image), "caption": caption} for image, caption in PAIRS]
    )


def coco():
    images = [
        {"id": i, "file_name": f"COCO_val2014_{i:012}.jpg", "width": 64, "height": 48}
        for i in SHUFFLED
    ]
    return write(
        "coco.json",
        {"images": images, "annotations": [{"image_id": i, "caption": c} for i, c in PAIRS]},
    )


def karpathy():
    images = [
        {
            "filename": f"{image}.jpg",
            "imgid": serial,
            "split": "restval" if image == 202 else SPLITS[image],
            "sentences": [
                {"raw": caption, "tokens": caption.split()[:2]} for caption in CAPTIONS[image]
            ],
        }
        for serial, image in enumerate(SHUFFLED)
    ]
    return write("karpathy.json", {"images": images})


def mdetr(boxes=()):
    """`boxes` has the number of an entry, a phrase's first and last characters, and its corners."""
    images = [
        {"id": n, "file_name": f"{i}.jpg", "width": "64", "height": "48", "caption": caption}
        | {"sentence_id": n % 2, "original_img_id": i}
        for n, (i, caption) in enumerate(PAIRS)
    ]
    annotations = [
        {"image_id": n, "bbox": [x1, y1, x2 - x1, y2 - y1], "tokens_positive": [[start, end]]}
        for n, start, end, (x1, y1, x2, y2) in boxes
    ]
    return write("mdetr.json", {"images": images[::-1], "annotations": annotations})


def entities(marked=None, objects=""):
    """`marked` replaces image 101's sentences, and `objects` goes into its XML."""
    for image, captions in CAPTIONS.items():
        lines = marked if marked and image == 101 else captions
        text(folder("entities/Sentences") / f"{image}.txt", "\n".join(lines) + "\n")
        size = "<size><width>64</width><height>48</height></size>"
        text(
            folder("entities/Annotations") / f"{image}.xml",
            f"<annotation>{size}{objects * (image == 101)}</annotation>",
        )
    text("entities/train.txt", "101\n")
    return "entities"


def xml_object(names, box):
    corners = "".join(
        f"<{t}>{v}</{t}>" for t, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    chains = "".join(f"<name>{name}</name>" for name in names)
    return f"<object>{chains}<bndbox>{corners}</bndbox></object>"


def boxed_entities():
    marked = [
        "[/EN#1/people A man] in [/EN#2/clothing/other a hat] , [/EN#0/notvisual waving] .",
        "[/EN#3/people Two men] and [/EN#4/animals a dog] 's [/EN#5/other ball] .",
    ]
    objects = xml_object([1, 3], (11, 6, 31, 26)) + xml_object([3], (41, 31, 51, 41))
    objects += xml_object([2], (1, 1, 5, 5)) + xml_object([5], (2, 2, 9, 9))
    return entities(marked, objects + "<object><name>4</name><nobndbox>1</nobndbox></object>")


def archive(kind):
    return shutil.make_archive("packed", kind, ".", entities())


def hdf5(name="features.h5", images=SHUFFLED):
    def padded(arrays):
        return np.stack([np.pad(arrays[i], ((0, 3 - COUNTS[i]), (0, 0))) for i in images])

    with h5py.File(name, "w") as file:
        file["image_ids"], file["image_sizes"] = list(images), [SIZE] * len(images)
        file["features"], file["boxes"] = padded(FEATURES), padded(BOXES)
        file["num_boxes"] = [COUNTS[image] for image in images]
    return name


def hdf5_groups():
    with h5py.File("groups.h5", "w") as file:
        for image in SHUFFLED:
            file[f"{image}.JPG/features"], file[f"{image}.JPG/boxes"] = (
                FEATURES[image],
                BOXES[image],
            )
    return "groups.h5"


def encoded(array):
    return base64.b64encode(array.tobytes()).decode()


def tsv_row(image, features=None, boxes=None):
    features = FEATURES[image] if features is None else features
    boxes = BOXES[image] if boxes is None else np.float32(boxes)
    return f"{image}\t64\t48\t{len(features)}\t{encoded(boxes)}\t{encoded(features)}\r\n"


def tsv():
    return text("features.tsv", "".join(map(tsv_row, SHUFFLED)))


def tsv_shards():
    for shard in range(2):
        text(folder("shards") / f"a.tsv.{shard}", "".join(map(tsv_row, SHUFFLED[shard::2])) + "\n")
    return "shards"


def lxmert():
    def row(image):
        labels, scores = (
            encoded(np.arange(COUNTS[image])),
            encoded(np.ones(COUNTS[image], np.float32)),
        )
        rest = tsv_row(image).rstrip().split("\t")[3:]
        return "\t".join(
            [
                f"COCO_val2014_{image:012}",
                "48",
                "64",
                labels,
                scores,
                labels,
                scores,
                *rest,
                "x",
                "y",
                "z",
            ]
        )

    return text("lxmert.tsv", "\n".join(map(row, SHUFFLED)))


def arrays(names=SHUFFLED):
    for name, image in zip(names, SHUFFLED, strict=True):
        np.savez_compressed(folder("bu/cocobu_att") / f"{name}.npz", feat=FEATURES[image])
        np.save(folder("bu/cocobu_box") / f"{name}.npy", BOXES[image])
        np.save(folder("bu/cocobu_fc") / f"{name}.npy", FEATURES[image].mean(0))
    return "bu/cocobu_att"


def gvd_bundle():
    root, words = folder("flickr30k"), ["a", "men", "hat", "dogs", "UNK"]
    box = [10, 5, 30, 25]
    images = [
        {"id": i, "file_path": f"{i}.jpg", "split": "rest" if i == 202 else SPLITS[i]}
        for i in SHUFFLED
    ]
    dictionary = {
        "ix_to_word": {str(i): word for i, word in enumerate(words, 1)},
        "wtod": {"hat": 1, "man": 0, "dog": 2},
        "wtol": {"a": "a", "men": "man", "man": "man", "hat": "hat", "dogs": "dog"},
        "images": images,
    }
    write(root / "dic_flickr30k.json", dictionary)
    caption = {"caption": ["UNK", "UNK", "men"], "clss": ["man"], "idx": [2], "bbox": [box]}
    write(root / "cap_flickr30k.json", [[caption]] * 4)
    original = {
        "tokens": ["Twelve", "", "men"],
        "process_clss": ["man"],
        "process_idx": [2],
        "process_bnd_box": [box],
    }
    annotations = [
        {"image_id": i, "image_size": list(SIZE), "captions": [original]} for i in CAPTIONS
    ]
    write(root / "flickr30k_cleaned_class.json", {"annotations": annotations})
    text(root / "vg_object_vocab.txt", "tree\nman,guy\n")
    proposals = np.zeros((4, 3, 6), np.float32)
    for row, image in enumerate(SHUFFLED):
        count = COUNTS[image]
        proposals[row, :count] = np.c_[BOXES[image], [2, 0, 1][:count], [0.9, 0.5, 0.1][:count]]
        np.save(
            folder(root / "x_feature") / f"{image}.npy",
            np.pad(FEATURES[image], ((0, 3 - count), (0, 0))),
        )
    with h5py.File(root / "x_100prop_box_only.h5", "w") as file:
        file["dets_labels"], file["nms_num"] = (
            proposals,
            [float(COUNTS[image]) for image in SHUFFLED],
        )
    return root


def own_features(number):
    """Three regions that no other number has."""
    return np.random.default_rng(number).normal(size=(3, 5)).astype(np.float32)


def collection(features, captions=None, sizes=True):
    """The captions= and features= of any images. Both arguments are by the images' names."""
    Path("collection.h5").unlink(missing_ok=True)  # a refusal's traceback may hold it open
    with h5py.File("collection.h5", "w") as file:
        file["image_ids"], file["features"] = [*map(str, features)], [*features.values()]
        file["boxes"] = [BOXES[101] // 2] * len(features)
        if sizes:
            file["image_sizes"] = [SIZE if sizes is True else sizes] * len(features)
    rows = captions or {name: f"a dog called {name}" for name in features}
    return {"captions": write("collection.json", rows), "features": "collection.h5"}


def splits_of(corpus):
    names = ("train", "val", "test")
    return {name: names[split] for name, split in zip(corpus.ids, corpus.splits, strict=True)}


def noise(seed, size=SIZE):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 255, (*size[::-1], 3), np.uint8))
