"""SCAN's precomp files: `x_caps.txt`, `x_ims.npy` and `x_ids.txt`, paired by position."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from groundtell.data.regions import ImageRegions
from groundtell.datamodules.readers.features.hdf5 import flatten_grid
from groundtell.datamodules.records import Caption, CaptionSet, FeatureRow, FeatureSet
from groundtell.errors import InputError
from groundtell.readers.problems import Problems, progress
from groundtell.readers.split_names import SPLIT_NAMES
from groundtell.storage.arrays import map_array
from groundtell.storage.files import read_text

_CAPTIONS, _ARRAY, _IDS = "_caps.txt", "_ims.npy", "_ids.txt"
_USUAL_CAPTIONS = 5


def _part(path: Path) -> str:
    """`train` of `train_ims.npy`."""
    return re.sub(r"_(caps|ims)$", "", path.stem, flags=re.IGNORECASE)


def _beside(path: Path, ending: str) -> Path | None:
    name = (_part(path) + ending).lower()
    return next((p for p in path.parent.iterdir() if p.name.lower() == name), None)


def scan_files(path: Path, captions: bool) -> list[Path]:
    """The caption files or the arrays that `path` is or holds."""
    ending = _CAPTIONS if captions else _ARRAY
    if not path.is_dir():
        named = path.is_file() and path.name.lower().endswith(ending)
        return [path] if named and (_beside(path, _ARRAY) or _beside(path, _IDS)) else []
    files = [p for p in sorted(path.iterdir()) if p.name.lower().endswith(ending)]
    files = [p for p in files if not p.name.startswith(".")]
    # COCO's `testall` holds its `test` and 4,000 more.
    parts = {_part(p).lower() for p in files}
    return [p for p in files if not (_part(p).lower() == "test" and "testall" in parts)]


def _lines(path: Path) -> list[str]:
    return read_text(path).rstrip().split("\n")


def _ids(path: Path) -> list[str]:
    """A name for each image or for each caption."""
    if (listing := _beside(path, _IDS)) is not None:
        if not (names := [line.strip() for line in _lines(listing) if line.strip()]):
            raise InputError(f"{listing}: holds no ids. Write one for each image, or remove it.")
        return names
    array, captions = _beside(path, _ARRAY), _beside(path, _CAPTIONS)
    if array is None or captions is None:
        raise InputError(
            f"{path}: one array for all images has no image ids. Put them in "
            f"{_part(path)}{_IDS} beside it, one a line."
        )
    rows, number, names = map_array(array), -1, []
    repeated = len(rows) == len(_lines(captions))  # SCAN's dev and test hold a row per caption
    for row in range(len(rows)):
        number += not (repeated and row and np.array_equal(rows[row], rows[row - 1]))
        names.append(f"{_part(path)}_{number}")
    return names


def _owners(count: int, ids: list[str], path: Path, things: str) -> list[str]:
    """The image of each of `count` captions or rows."""
    images = [name for at, name in enumerate(ids) if not at or name != ids[at - 1]]
    if count == len(ids):
        return ids
    if not count or count % len(images):
        raise InputError(
            f"{path}: its {count:,} {things} cannot be paired by position with {len(images):,} "
            "images. Use SCAN's files of one split, whole."
        )
    return [name for name in images for _ in range(count // len(images))]


def read_scan_captions(paths: list[Path], problems: Problems) -> CaptionSet:
    caption_set = CaptionSet("SCAN's precomp files")
    for path in paths:
        ids, lines = _ids(path), list(enumerate(_lines(path), 1))
        images = len(set(ids))
        if len(lines) != len(ids) and len(lines) != _USUAL_CAPTIONS * images:
            lines = [(number, line) for number, line in lines if line.strip()]
        owners = _owners(len(lines), ids, path, "captions")
        if len(lines) != len(ids) and len(lines) != _USUAL_CAPTIONS * images:
            note = f"{path.name} is read as {len(lines) // images} captions for each image, where "
            caption_set.notes[note + "SCAN has five. Check that it is whole."] = None
        split = SPLIT_NAMES.get(_part(path).lower().removesuffix("all")) if len(paths) > 1 else None
        for (number, line), name in zip(progress(lines, "Captions"), owners, strict=True):
            with problems.at(f"{path}, line {number}"):
                caption = Caption.of(line, problems.for_scoring, problems.tokenizer)
                if split is not None:
                    caption_set.image(name).put_in(split)
                caption_set.image(name).captions.append(caption)
    return caption_set


def read_scan_features(paths: list[Path], boxes: Path | None = None) -> FeatureSet:
    """`boxes` is an array with the same rows."""
    rows = []
    for path in paths:
        array, corners = map_array(path), map_array(boxes) if boxes else None
        if array.ndim < 2 or (corners is not None and corners.shape[:1] != array.shape[:1]):
            raise InputError(f"{boxes or path}: needs a row for each image. Use one extraction.")
        positions: dict[str, list[int]] = {}
        for row, name in enumerate(_owners(len(array), _ids(path), path, "rows")):
            positions.setdefault(name, []).append(row)
        rows += [
            FeatureRow(
                name, f"{path}, row {at[0]} (image {name})", partial(_load, array, corners, at)
            )
            for name, at in positions.items()
        ]
    return FeatureSet("SCAN's arrays", rows, len(rows))


def _load(array: Any, boxes: Any, rows: list[int]) -> ImageRegions:
    features = np.array(array[rows[0]])
    if len(rows) > 1 and features.tobytes() != array[rows[-1]].tobytes():
        raise InputError(f"row {rows[-1]} has the same id, but other features. Check the ids file.")
    corners = None if boxes is None else np.array(boxes[rows[0]])
    return ImageRegions(np.atleast_2d(flatten_grid(features)), corners)
