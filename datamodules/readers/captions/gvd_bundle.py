"""The folder that GVD released for Flickr30k, with its vocabulary and classes."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from groundtell.data.ids import image_id, image_key
from groundtell.data.regions import ImageRegions
from groundtell.datamodules.corpus import open_hdf5
from groundtell.datamodules.readers.arrays import load_array
from groundtell.datamodules.readers.captions.gvd_annotations import (
    boxed_caption,
    read_gvd_annotations,
)
from groundtell.datamodules.readers.names import read_names
from groundtell.datamodules.records import CaptionSet, FeatureRow, FeatureSet
from groundtell.errors import InputError
from groundtell.readers.cells import field
from groundtell.readers.problems import Problems
from groundtell.readers.split_names import split_name
from groundtell.storage.files import read_json

log = logging.getLogger(__name__)
MIN_SCORE = 0.2  # GVD keeps the proposals above it
_LABELS = "vg_object_vocab.txt"  # in no download, but in the repository's data/
_AS_WRITTEN = "*cleaned_class.json"  # the captions with their rare words, and the images' sizes


def _find(folder: Path, pattern: str) -> Path | None:
    found = (p for p in sorted(folder.glob("*")) if Path(p.name.lower()).match(pattern))
    return next((path for path in found if not path.name.startswith(".")), None)


def _require(folder: Path, pattern: str) -> Path:
    if (path := _find(folder, pattern)) is None:
        raise InputError(
            f"{folder}: GVD's bundle lacks {pattern}. Unpack all of it into this folder."
        )
    return path


def is_bundle(path: Path) -> bool:
    return path.is_dir() and _find(path, "dic_*.json") is not None


def bundle_references(folder: Path) -> Path | None:
    """GVD scores captions against a file that is no part of its bundle, with other spellings."""
    if not is_bundle(folder):
        return None
    script_puts = folder.resolve().parent.parent / "tools/coco-caption/annotations"
    path = _find(folder, "caption_*.json") or _find(script_puts, "caption_flickr30k.json")
    if path is None:
        _require(folder, _AS_WRITTEN)  # or the references would keep their UNKs
        log.warning(
            "%s lacks caption_flickr30k.json, which GVD scores captions against. Without it, "
            "caption scores cannot be compared with published ones. Add it, or give references=.",
            folder,
        )
    return path


def _dictionary(folder: Path) -> dict[str, Any]:
    path = _require(folder, "dic_*.json")
    dictionary = read_json(path)
    with Problems(for_scoring=True).at(str(path)):
        for key in ("ix_to_word", "wtod", "wtol"):
            field(dictionary, key, dict)
        for record in field(dictionary, "images", list):
            field(record, "id")
            field(record, "split")
    return dict(dictionary)


def _originals(folder: Path, problems: Problems) -> CaptionSet:
    if problems.for_scoring:
        _require(folder, _AS_WRITTEN)
    if (path := _find(folder, _AS_WRITTEN)) is None:
        return CaptionSet("")
    document = read_json(path)
    with Problems(for_scoring=True).at(str(path)):
        field(document, "annotations", list)
    return read_gvd_annotations(document, path, problems)


def read_bundle_captions(folder: Path, problems: Problems) -> CaptionSet:
    """The model reads cap_*.json, in which rare words are UNK. Scores use the words as written."""
    dictionary, path = _dictionary(folder), _require(folder, "cap_*.json")
    rows = read_json(path)
    if not isinstance(rows, list) or len(rows) != len(dictionary["images"]):
        raise InputError(
            f"{path}: needs a row per image of the dictionary. Use files of one release."
        )
    originals = _originals(folder, problems)

    caption_set = CaptionSet("GVD's bundle", tokenizer="given")
    for number, (record, row) in enumerate(zip(dictionary["images"], rows, strict=True), 1):
        with problems.at(f"{path}, image {number}"):
            if not isinstance(row, list):
                raise InputError("is not a list of captions. Fetch the file again.")
            captions = [
                boxed_caption(field(c, "caption", list), c, "{}", "bbox", problems) for c in row
            ]
            split = None if record["split"] == "rest" else split_name(record["split"])
            image, original = (
                caption_set.new_image(record["id"], file_name=record.get("file_path")),
                originals.images.get(image_key(record["id"])),
            )
            image.captions, image.split = captions, split
            if original is not None:
                image.size = original.size
                for caption, written in zip(captions, original.captions, strict=False):
                    if len(words := caption.text.lower().split(" ")) == len(
                        written.text.split(" ")
                    ):
                        caption.words, caption.text = words, written.text

    by_id = sorted(dictionary["ix_to_word"].items(), key=lambda item: (len(item[0]), item[0]))
    caption_set.words = [word for _, word in by_id if word != "UNK"]
    caption_set.classes = classes = sorted(dictionary["wtod"], key=dictionary["wtod"].get)
    # As in GVD: a word names the class that has its lemma, and the later class wins a tie.
    lemmas = dictionary["wtol"]
    by_lemma = {lemmas[name]: i for i, name in enumerate(classes) if name in lemmas}
    caption_set.word_classes = {
        w: by_lemma[lemmas[w]] for w in caption_set.words if lemmas.get(w) in by_lemma
    }
    return caption_set


def read_bundle_features(folder: Path) -> FeatureSet:
    images, path = (
        _dictionary(folder)["images"],
        _find(folder, "*box_only.h5") or _require(folder, "*.h5"),
    )
    features, file = _require(folder, "*_feature"), open_hdf5(path)
    proposals, counts = file.get("dets_labels"), file.get("nms_num")
    if proposals is None or counts is None or not len(proposals) == len(counts) == len(images):
        raise InputError(
            f"{path}: needs dets_labels and nms_num, with a row per image of the dictionary. "
            "Use files of one release."
        )
    names = _find(folder, _LABELS) or _find(folder.resolve().parent, _LABELS)

    def load(row: int, array: Path) -> ImageRegions:
        count = int(np.ravel(counts[row])[0])
        found = proposals[row][:count]
        labels = found[:, 4].astype(np.int64) - 1  # 0 is the background
        return ImageRegions(load_array(array)[:count], found[:, :4], labels, found[:, 5])

    def rows() -> Iterator[FeatureRow]:
        for row, record in enumerate(images):
            if (array := features / f"{image_id(record['id'])}.npy").is_file():
                yield FeatureRow(
                    array.stem, f"{array} (row {row} of {path.name})", partial(load, row, array)
                )

    return FeatureSet(
        "GVD's bundle",
        list(rows()),
        len(images),
        read_names(names) if names else [],
        min_score=MIN_SCORE,
        # Its extraction script may take a proposal's label and score over the background too.
        background_scores=True,
        names_file=f"{_LABELS}, which is in data/ of GVD's repository",
    )
