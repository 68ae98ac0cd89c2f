"""Finds which images of a corpus in the making are the same picture."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from groundtell.acceleration.cpus import usable_cpus
from groundtell.data.image_hashes import name_hashes, picture_hash
from groundtell.data.pictures import open_picture
from groundtell.datamodules.records import CaptionSet
from groundtell.errors import InputError
from groundtell.readers.packed_files import PictureFile
from groundtell.readers.problems import progress

if TYPE_CHECKING:  # SciPy is slow to import, and only pictures need it
    from groundtell.data.near_copies import Signature


class HashedPicture(NamedTuple):
    """What tells a picture's exact copies, and what tells its near ones."""

    pixel_hash: int
    signature: "Signature | None"  # None for a blank picture, which resembles every other


def hashed_picture(file: PictureFile | bytes | None) -> HashedPicture | None:
    """Opens and hashes a picture. None if it cannot be read: what needs its pixels reports that."""
    if not isinstance(file, PictureFile):
        return None
    from groundtell.data.near_copies import Signature

    try:
        picture = open_picture(file)
    except InputError:
        return None
    is_blank = picture.getcolors(1) is not None
    return HashedPicture(picture_hash(picture), None if is_blank else Signature.of(picture))


class Copies(NamedTuple):
    """What is known of the images' copies, by the captions' keys."""

    hashes: dict[str, list[int]]  # by which an image is known in other corpora
    firsts: dict[str, str]  # the first image that is the same picture, mostly the image itself


def find_copies(
    captions: CaptionSet,
    keys: Sequence[str],
    pictures: Sequence[HashedPicture | None],
    feature_hashes: Sequence[int | None] = (),
) -> Copies:
    """Groups images by name and caption, features and picture. Each list follows `keys`."""
    images = [captions.images[key] for key in keys]
    files = captions.id_index.names.get("file_name", {})
    hashes = name_hashes(
        [(image.id, files.get(key, "")) for key, image in zip(keys, images, strict=True)],
        [[caption.text for caption in image.captions] for image in images],
    )
    by_pixels = [picture.pixel_hash if picture else None for picture in pictures]
    groups = _near_copy_groups(pictures)
    # Features, or a blank picture, that all images have are a placeholder for missing ones.
    for content, may_be_placeholder in ((feature_hashes, True), (by_pixels, not groups)):
        if not (may_be_placeholder and len(keys) > 1 and len({*content}) == 1):
            for image, value in enumerate(content):
                hashes[image] += [value] if value else []
    labels = (
        [*values, ("near", groups[pixels])] if pixels in groups else values
        for values, pixels in zip(hashes, by_pixels, strict=True)
    )
    firsts = (keys[image] for image in _first_copies(labels))
    return Copies(dict(zip(keys, hashes, strict=True)), dict(zip(keys, firsts, strict=True)))


def _near_copy_groups(pictures: Iterable[HashedPicture | None]) -> dict[int | None, int]:
    """Each pixel hash's group. They are taken in order, so that no name changes the result."""
    signatures = {pixels: signature for pixels, signature in filter(None, pictures) if signature}
    if not (distinct := dict(sorted(signatures.items()))):
        return {}
    from groundtell.data.near_copies import near_copies

    return dict(zip(distinct, near_copies(list(distinct.values())), strict=True))


def _first_copies(labels: Iterable[Iterable[Hashable]]) -> list[int]:
    """For each image, the first that shares a label with it, if only by way of a third."""
    parents, owners = list[int](), dict[Hashable, int]()

    def root(image: int) -> int:
        while parents[image] != image:
            image = parents[image]
        return image

    for image, its_labels in enumerate(labels):
        parents.append(image)
        for label in its_labels:
            if (owner := owners.setdefault(label, image)) != image:
                first, second = sorted((root(image), root(owner)))
                parents[second] = first
    return [root(image) for image in range(len(parents))]


def training_only(captions: CaptionSet, pictures: Mapping[str, PictureFile]) -> list[str]:
    """The keys of the training images that are no copy of a held-out one, for what is fitted
    before any features exist."""
    keys = sorted(
        key
        for key, image in captions.images.items()
        if image.is_wanted and (image.split or key in pictures)
    )
    with ThreadPoolExecutor(usable_cpus()) as pool:
        hashed = pool.map(hashed_picture, pictures.values())  # a container is best read in order
        by_key = dict(zip(pictures, progress(hashed, "Pictures", len(pictures)), strict=True))
    firsts = find_copies(captions, keys, [by_key.get(key) for key in keys]).firsts
    held_out = {firsts[key] for key in keys if captions.images[key].split in ("val", "test")}
    return [k for k in keys if captions.images[k].split == "train" and firsts[k] not in held_out]
