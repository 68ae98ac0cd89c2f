"""Derives what corpus files before version 3 lack. Version 4 only added optional parts."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import h5py
import numpy as np
from numpy.typing import NDArray

from groundtell.data import image_hashes


def known_sizes(file: h5py.File, has_boxes: bool) -> NDArray[np.int32]:
    """Each image's size, or zeros where the stored one is only the extent of its boxes."""
    sizes = file["images/sizes"][:]
    if "images/pictures" in file or _sizes_were_stated(file, has_boxes):
        return np.asarray(sizes)
    return np.asarray(sizes * (file["images/paths"][:] != b"")[:, None])


def _sizes_were_stated(file: h5py.File, has_boxes: bool) -> bool:
    """A guess shows only in that every size is the extent of the boxes. It is right all the same
    if a region covers each whole image and no annotated box leaves it."""
    sizes, offsets = file["images/sizes"][:], file["images/region_offsets"][:]
    boxes, starts = file["regions/boxes"][:], offsets[:-1]
    if (np.ceil(np.maximum.reduceat(boxes, starts)[:, 2:]) + 1 != sizes).any():
        return True
    last = np.repeat(sizes - 1, np.diff(offsets), 0)
    whole = (boxes[:, :2] == 0).all(1) & (boxes[:, 2:] == last).all(1)
    captions = file["annotations/captions"][:]
    owners = file["images/caption_offsets"][:].searchsorted(captions, "right") - 1
    inside = (file["annotations/boxes"][:][:, 2:] <= sizes[owners]).all()
    return bool(has_boxes and np.maximum.reduceat(whole, starts).all() and inside)


def hashes_of(file: h5py.File, images: Sequence[int]) -> image_hashes.ImageHashes:
    """The hashes of the images at these positions, from their names, captions and features."""
    ids, texts = file["images/ids"].asstr()[:], file["captions/texts"].asstr()[:]
    files = file["images/names/file_name"].asstr()[:] if "images/names/file_name" in file else ids
    captions = [texts[start:end] for start, end in pairwise(file["images/caption_offsets"][:])]
    by_name = image_hashes.name_hashes(list(zip(ids, files, strict=True)), captions)
    features, offsets = file["regions/features"], file["images/region_offsets"][:]
    by_features = _without_placeholders(
        [image_hashes.feature_hash(features[offsets[i] : offsets[i + 1]]) for i in images]
    )
    pairs = zip(images, by_features, strict=True)
    return image_hashes.packed(images, ([*by_name[image], value] for image, value in pairs))


def _without_placeholders(hashes: Sequence[int | None]) -> list[int | None]:
    """Features that most images have, or over ten where copies are otherwise rare, stood for
    missing ones. Those releases let them cross the splits, and their runs must still be scored."""
    counts = Counter(value for value in hashes if value is not None)
    most = min(max(10, 4 * median(counts.values() or [1])), max(2, len(hashes) / 2))
    return [None if counts[value or 0] > most else value for value in hashes]
