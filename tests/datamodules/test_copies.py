"""Copies of a picture never cross the splits, and pictures that only look alike stay apart."""

import io
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests import formats
from tests.formats import collection, own_features, prepared, splits_of
from tests.support import write


def scene(seed):
    """Detail at every scale, as a photograph has."""
    layers = [formats.noise(seed, (n, n)).resize((240, 180), Image.BICUBIC) for n in (3, 8, 24)]
    return Image.fromarray(np.average(layers, 0, [4, 2, 1]).astype(np.uint8))


def bottle(colour="brown", label="", width=50):
    picture = Image.new("RGB", (240, 240), "white")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((120 - width, 120 - 2 * width, 120 + width, 120 + 2 * width), colour)
    draw.text((85, 110), label, "white", ImageFont.load_default(20))
    return picture


def cropped(picture, left, top, right, bottom):
    width, height = picture.size
    return picture.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def saved_again(picture, quality=60):
    picture.save(encoded := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(encoded)


EDITS = [
    saved_again,
    lambda picture: saved_again(picture.reduce(2), 85),
    lambda picture: picture.resize((224, 224)),
    lambda picture: cropped(picture, 0.05, 0.05, 0.05, 0.05),
    lambda picture: cropped(picture, 0, 0, 0.1, 0),
    lambda picture: saved_again(cropped(picture, 0.02, 0.06, 0.04, 0).reduce(2), 85),
]


def corpus_of(pictures, test=None, **options):
    """The pictures are numbered from 0, and each has features of its own."""
    for number, picture in enumerate(pictures):
        picture.save(formats.folder("album") / f"{number}.png")
    numbers = range(len(pictures))
    if test is not None:
        train = [number for number in numbers if number not in test]
        options["splits"] = write("s.json", {"train": train, "test": list(test)})
    files = collection({number: own_features(number) for number in numbers}, sizes=False)
    return prepared(**files, images="album", **options)


@pytest.mark.parametrize("held_out", ["originals", "copies"])
def test_edited_copies_of_held_out_pictures_are_not_trained_on(held_out, capsys):
    colours = "red", "navy", "green", "black", "gold", "teal"
    originals = [*map(scene, range(6)), *map(bottle, colours)]
    copies = [edit(picture) for edit, picture in zip(EDITS * 2, originals, strict=True)]
    test = range(12) if held_out == "originals" else range(12, 24)
    corpus = corpus_of([*originals, *copies, scene(99)], test)
    assert corpus.ids == [*map(str, test), "24"]
    assert "copies of held out 12 images" in capsys.readouterr().out


def test_all_copies_share_a_seeded_split():
    random, pictures = Random(0), []
    for picture in map(scene, range(4)):
        crops = ([random.uniform(0, 0.05) for _ in range(4)] for _ in range(15))
        pictures += [cropped(picture, *crop) for crop in crops]
    splits = list(splits_of(corpus_of(pictures, val_share=0.3, test_share=0.3)).values())
    assert [len({*splits[start : start + 15]}) for start in range(0, 60, 15)] == [1] * 4


@pytest.mark.parametrize(
    ("picture", "count"), [(scene(0), 11), (scene(0), 25), (Image.new("RGB", (64, 48)), 11)]
)
def test_any_number_of_identical_files_are_copies(picture, count):
    corpus = corpus_of([picture] * count + [*map(scene, range(1, 6))], test=[0])
    assert len(corpus.images("train")) == 5


def test_a_blank_picture_that_all_images_have_is_a_placeholder():
    assert len(corpus_of([Image.new("RGB", (64, 48))] * 4, test=[0]).ids) == 4


def test_look_alikes_stay_apart():
    changed = scene(0)
    changed.paste(scene(1).resize((30, 30)), (100, 80))
    pictures = [
        *(bottle(), scene(0), Image.new("RGB", (64, 48), "grey")),
        *(bottle(colour) for colour in ("red", "firebrick", "navy")),
        *(bottle(label=label) for label in ("MILK", "SOAP")),
        *(bottle(width=width) for width in (47, 53)),
        *(changed, scene(0).transpose(Image.FLIP_LEFT_RIGHT), Image.new("RGB", (64, 48))),
    ]
    assert len(corpus_of(pictures, test=range(3)).ids) == len(pictures)


def test_a_model_that_trained_on_a_left_out_copy_is_known_by_the_held_out_picture():
    pictures = [scene(0), saved_again(scene(0)), scene(1)]
    trained_on = corpus_of(pictures[:1], test=[], out="other.h5").image_hashes("train")[1]
    assert np.isin(corpus_of(pictures, test=[1]).image_hashes("test")[1], trained_on).any()
