"""The pictures of the split that task=evaluate scores."""

import logging

from PIL import Image

from groundtell.data.pictures import open_picture
from groundtell.datamodules.corpus_module import CorpusModule
from groundtell.datamodules.readers.pictures import named_pictures
from groundtell.errors import InputError, examples
from groundtell.readers.problems import Problems
from groundtell.storage.files import existing

log = logging.getLogger(__name__)
_SAME_SHAPE = 0.02  # by which a resized picture's ratio of sides may differ


def narrow(data: CorpusModule, split: str, images: str) -> None:
    """Leaves out the split's images that have no picture in `images`."""
    corpus, problems, path = data.corpus, Problems(for_scoring=True), existing(images, "images")
    id_index, files = named_pictures(path, problems)
    wanted = {corpus.keys[image]: corpus.ids[image] for image in corpus.images(split)}
    pairs = problems.join(corpus.image_names(), id_index.names, path, "images", [wanted]).pairs
    pictures = {wanted[pairs[key]]: file for key, file in files.items() if pairs.get(key) in wanted}
    if not pictures:
        raise InputError(
            f"{path}: has none of the {split} images of {corpus.path}. Its pictures are "
            f"{examples(map(id_index.id, files))}, and those are {examples(wanted.values())}. "
            "Check images= and split=."
        )
    log.info("%s has %s of the %s %s images.", path, len(pictures), len(wanted), split)
    data.narrow(split, pictures)


def require_pictures(data: CorpusModule, split: str) -> None:
    images = data.references(split)
    if lacking := [image for image in images if not data.has_picture(image)]:
        raise InputError(
            f"{data.corpus.path}: has no picture of {len(lacking):,} of its {len(images):,} "
            f"{split} images ({examples(lacking)}), and a system reads pictures. Add images=, a "
            "folder with those that are to be scored."
        )


def checked_picture(data: CorpusModule, image: str) -> Image.Image:
    """It may be a resized copy of the one that the corpus's boxes belong to."""
    with Problems(for_scoring=True).at(f"The picture of image {image}"):
        width, height = (picture := open_picture(data.picture(image) or b"")).size
        size = data.corpus.known_size(data.corpus.positions[image]) or picture.size
        if abs(width * size[1] / (height * size[0]) - 1) > _SAME_SHAPE:
            raise InputError(
                f"is {width}×{height}, but the corpus's boxes are of one that is "
                f"{size[0]}×{size[1]}. Give the original, neither cropped nor turned."
            )
    return picture
