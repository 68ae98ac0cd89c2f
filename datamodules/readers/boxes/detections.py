"""Labelled boxes: COCO instances, COCO detection results, or VOC's or Entities' XML files."""

import dataclasses
import logging
import re
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundtell.data.identity import IdIndex, Names
from groundtell.data.info import NO_LABEL, Box
from groundtell.data.regions import check_boxes
from groundtell.datamodules.readers.boxes.xml_files import parse_chains, parse_voc
from groundtell.datamodules.records import CaptionSet
from groundtell.errors import InputError
from groundtell.readers.archives import holds_files, members
from groundtell.readers.cells import field, is_box, optional_list, size_of, whole_number
from groundtell.readers.problems import Problems, progress
from groundtell.storage.files import read_json, reading
from groundtell.text.lemmas import lemma

log = logging.getLogger(__name__)
# Detection results carry ids alone. These are COCO's; "" marks an id that it never used.
COCO_NAMES = (
    ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,"  # noqa: SIM905
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,"
    "backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,cell phone,"
    "microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,hair drier,"
    "toothbrush".split(",")
)

XmlFiles = list[tuple[PurePosixPath, bytes]]


class LabelledBox(NamedTuple):
    box: Box
    label: int
    score: float


@dataclasses.dataclass
class Detections:
    label_names: list[str]
    images: dict[str, list[LabelledBox]] = dataclasses.field(default_factory=dict)  # by key
    sizes: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    id_index: IdIndex = dataclasses.field(default_factory=IdIndex, compare=False, repr=False)
    unscored: bool = False  # some box has no score

    @property
    def is_ground_truth(self) -> bool:
        """A detector scores every box, and is not sure of them all."""
        return self.unscored or all(d.score == 1 for boxes in self.images.values() for d in boxes)

    def arrays(
        self, key: str
    ) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.float32]]:
        """An image's boxes, labels and scores, the most confident first."""
        ranked = sorted(self.images.get(key, []), key=lambda detection: -detection.score)
        return (
            np.array([d.box for d in ranked], np.float32).reshape(-1, 4),
            np.array([d.label for d in ranked], np.int64),
            np.array([d.score for d in ranked], np.float32),
        )


def read_detections(
    path: Path,
    problems: Problems,
    captions: CaptionSet,
    label_names: list[str] | None = None,
    option: str = "detections",
) -> Detections:
    """By the keys of `captions`, if it has images. `label_names` names the category ids 0, 1, ...
    of a results file that is not COCO's own."""
    if not (files := xml_files(path)):
        if holds_files(path):
            raise InputError(f"{path}: holds no XML file. Give VOC's or Entities', or a COCO file.")
        detected = coco_detections(read_json(path), path, problems, label_names)
    elif are_chains(files):
        return _read_entities(files, path, problems, captions, option)
    else:
        detected = voc_detections(files, path, problems)
    return _rekeyed(detected, _keys(detected.id_index, captions, path, problems, option))


def _keys(
    id_index: IdIndex, captions: CaptionSet, path: Path, problems: Problems, option: str
) -> dict[str, str]:
    if not captions.id_index.names:
        return {key: key for names in id_index.names.values() for key in names}
    return problems.join(captions.id_index.names, id_index.names, path, option).pairs


def _rekeyed(detected: Detections, keys: dict[str, str]) -> Detections:
    return Detections(
        detected.label_names,
        {keys[key]: boxes for key, boxes in detected.images.items() if key in keys},
        {keys[key]: size for key, size in detected.sizes.items() if key in keys},
        unscored=detected.unscored,
    )


def coco_detections(
    document: Any, path: Path, problems: Problems, label_names: list[str] | None = None
) -> Detections:
    """Instances or detection results, by the keys of their own `id_index`."""
    detected = Detections([])
    if isinstance(document, list):
        names = {i: name for i, name in enumerate(label_names or COCO_NAMES) if name}
        return _read_coco(document, names, detected, path, problems)
    with Problems(for_scoring=True).at(str(path)):
        records, categories = (
            field(document, "annotations", list),
            field(document, "categories", list),
        )
        names = {
            whole_number(field(c, "id"), "id"): str(field(c, "name")).lower() for c in categories
        }
        for image in field(document, "images", list) if document.get("images") else []:
            key = detected.id_index.add(field(image, "id"), file_name=image.get("file_name"))
            if size := size_of(image):
                detected.sizes[key] = size
    return _read_coco(records, names, detected, path, problems)


def _read_coco(
    records: list[Any], names: dict[int, str], detected: Detections, path: Path, problems: Problems
) -> Detections:
    labels = {category: label for label, category in enumerate(sorted(names))}
    detected.label_names = [names[category] for category in labels]
    for number, record in enumerate(progress(records, "Boxes"), 1):
        with problems.at(f"{path}, entry {number}"):
            box, key = field(record, "bbox"), detected.id_index.add(field(record, "image_id"))
            if not is_box(box) or min(box[2:]) < 0:
                raise InputError(f"its bbox is {str(box)[:60]}. Give x, y, width, height.")
            category = whole_number(field(record, "category_id"), "category_id")
            if category not in labels:
                raise InputError(f"category {category} has no name. Give label_names=FILE.")
            score = field(record, "score", (int, float)) if "score" in record else 1.0
            if not abs(score) <= 1e30:  # it is stored in 32 bits
                raise InputError(f"its score is {str(score)[:40]}. Give the detector's confidence.")
            detected.unscored |= "score" not in record
            x, y, width, height = box
            if not record.get("iscrowd"):  # a crowd is no one object
                detection = LabelledBox((x, y, x + width, y + height), labels[category], score)
                detected.images.setdefault(key, []).append(detection)
    if crowds := sum(isinstance(r, dict) and bool(r.get("iscrowd")) for r in records):
        log.warning(
            "%s: %d of its %d boxes are marked iscrowd, and are left out. If each is one thing, "
            "set its iscrowd to 0.",
            path,
            crowds,
            len(records),
        )
    for key in list(detected.images):
        detections = detected.images.pop(key)
        with problems.at(f"{path}, image {key}"):
            check_boxes(np.array([d.box for d in detections]), detected.sizes.get(key))
            detected.images[key] = detections
    return detected


def xml_files(path: Path) -> XmlFiles:
    """Those that `path` is or holds."""
    if holds_files(path):
        return list(members(path, (".xml",)))
    if path.suffix.lower() != ".xml":
        return []
    with reading(path) as file:
        return [(PurePosixPath(path.name), file.read())]


def are_chains(files: XmlFiles) -> bool:
    """Entities' files have VOC's layout, with the number of a phrase in the place of a class."""
    names = (
        name
        for _, content in files[:200]
        for name in re.findall(rb"(?s)<object>.*?<name>([^<]*)", content.replace(b"\0", b""))
    )
    return {name.strip().isdigit() for name in names} == {True}


def voc_detections(files: XmlFiles, path: Path, problems: Problems) -> Detections:
    """By the keys of their own `id_index`, whose `id` is the XML file's name and whose
    `file_name` is the one inside."""
    detected, objects = Detections([], unscored=True), dict[str, list[tuple[str, Box]]]()
    for name, content in progress(files, "Boxes"):
        with problems.at(str(path / name if path.name != str(name) else path)):
            voc = parse_voc(content)
            check_boxes(np.array([box for _, box in voc.objects]).reshape(-1, 4), voc.size)
            key = detected.id_index.add(voc.own_name(name), file_name=voc.picture)
            if key in objects:
                raise InputError("is the second XML file of its picture. Keep one.")
            objects[key] = [(label.lower(), box) for label, box in voc.objects]
            if voc.size:
                detected.sizes[key] = voc.size
    detected.label_names = sorted({label for boxes in objects.values() for label, _ in boxes})
    labels = {label: number for number, label in enumerate(detected.label_names)}
    for key, boxes in objects.items():
        if boxes:
            detected.images[key] = [LabelledBox(box, labels[label], 1.0) for label, box in boxes]
    return detected


def _read_entities(
    files: XmlFiles, path: Path, problems: Problems, captions: CaptionSet, option: str
) -> Detections:
    """The XML files name no class. A box takes the last word of a phrase that refers to it,
    if that word names a box of the training split."""
    named: dict[str, dict[Box, str | None]] = {}
    sizes, id_index = {}, IdIndex(name.stem for name, _ in files)
    keys = _keys(id_index, captions, path, problems, option)
    for name, data in progress(files, "Boxes"):
        if (key := keys.get(id_index.add(name.stem))) is None:
            continue
        with problems.at(f"{path}/{name}"):
            chains = parse_chains(data)
            written = captions.images[key].captions if key in captions.images else []
            words = {
                mention.chain: lemma(caption.text.split(" ")[mention.position])
                for caption in reversed(written)
                for mention in caption.mentions
            }
            sizes[key], named[key] = chains.size, {}
            for chain, boxes in chains.boxes.items():
                named[key] |= {box: named[key].get(box) or words.get(chain) for box in boxes}
    training = [
        key for key in named if key in captions.images and captions.images[key].split == "train"
    ]
    names = sorted({word for key in training for word in named[key].values() if word})
    labels: dict[str | None, int] = {word: label for label, word in enumerate(names)}
    images = {
        key: [LabelledBox(box, labels.get(word, NO_LABEL), 1.0) for box, word in boxes.items()]
        for key, boxes in named.items()
    }
    return Detections(names, images, sizes)


def read_instance_classes(path: Path, problems: Problems, names: Names) -> dict[str, set[str]]:
    """The classes that each image of COCO's instances shows, crowds included, by the keys of
    `names`."""
    document, index, shown = read_json(path), IdIndex(), dict[str, set[str]]()
    with problems.at(str(path)):
        records, listed = (field(document, key, list) for key in ("annotations", "categories"))
        classes = {
            whole_number(field(c, "id"), "id"): str(field(c, "name")).lower() for c in listed
        }
    for number, image in enumerate(optional_list(document, "images", path), 1):
        with problems.at(f"{path}, image {number}"):
            shown[index.add(field(image, "id"), file_name=image.get("file_name"))] = set()
    for number, record in enumerate(records, 1):
        with problems.at(f"{path}, annotation {number}"):
            if (kind := whole_number(field(record, "category_id"), "category_id")) not in classes:
                raise InputError(f"category {kind} has no name. Add it to categories.")
            shown.setdefault(index.add(field(record, "image_id")), set()).add(classes[kind])
    pairs = problems.join(names, index.names, path, "instances").pairs
    return {pairs[key]: image_classes for key, image_classes in shown.items() if key in pairs}
