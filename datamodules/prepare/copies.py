"""Which images of a corpus in the making are the same picture."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from groundtell.acceleration.cpus import usable_cpus
from groundtell.data import image_hashes
from groundtell.data.pictures import open_picture
from groundtell.datamodules.packed_files import PictureFile
from groundtell.datamodules.prepare.progress import progress
from groundtell.datamodules.records import CaptionSet
from groundtell.errors import InputError


def picture_hash(picture: PictureFile | bytes | None) -> int | None:
    """None unless it is a readable file. Whatever needs its pixels reports the fault."""
    if not isinstance(picture, PictureFile):
        return None
    try:
        return image_hashes.picture_hash(open_picture(picture))
    except InputError:
        return None


def hashes_of(
    captions: CaptionSet, keys: Sequence[str], *content: Sequence[int | None]
) -> list[list[int]]:
    """Each image's marks by name, and its own from each list of `content`."""
    images = [captions.images[key] for key in keys]
    files = captions.id_index.names.get("file_name", {})
    by_name = image_hashes.name_hashes(
        [(image.id, files.get(key, "")) for key, image in zip(keys, images, strict=True)],
        [[caption.text for caption in image.captions] for image in images],
    )
    kinds = zip(by_name, *map(image_hashes.without_placeholders, content), strict=True)
    return [[*named, *filter(None, others)] for named, *others in kinds]


def training_only(captions: CaptionSet, pictures: Mapping[str, PictureFile]) -> list[str]:
    """The keys of the training images that are no copy of a held-out one, for what is fitted
    before any features exist."""
    keys = sorted(
        key
        for key, image in captions.images.items()
        if image.is_wanted and (image.split or key in pictures)
    )
    with ThreadPoolExecutor(usable_cpus()) as pool:
        found = pool.map(picture_hash, pictures.values())  # a container is best read in order
        by_key = dict(zip(pictures, progress(found, "Pictures", len(pictures)), strict=True))
    by_pixels = [by_key.get(key) for key in keys]
    firsts = dict(
        zip(keys, image_hashes.first_copies(hashes_of(captions, keys, by_pixels)), strict=True)
    )
    held_out = {firsts[key] for key in keys if captions.images[key].split in ("val", "test")}
    return [k for k in keys if captions.images[k].split == "train" and firsts[k] not in held_out]
