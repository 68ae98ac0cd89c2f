"""Boxes from two files are used together only if they mean the same pixels."""

import h5py
import pytest
from PIL import Image

from groundtell.datamodules.corpus import Corpus
from groundtell.errors import InputError
from tests import formats
from tests.formats import collection, own_features, prepared, text
from tests.support import write

DOG = {"label": "dog", "xmin": 4, "ymin": 4, "xmax": 20, "ymax": 20}
STUDIO = {"x": 25, "y": 50, "width": 50, "height": 25, "rotation": 0, "labels": ["dog"]}
STUDIO |= {"original_width": 64, "original_height": 48}


def corpus_of(rows=None, sizes=True, **options):
    if rows:
        options["annotations"] = write("a.json", [{"image": 101} | row for row in rows])
    return prepared(**collection({101: own_features(1)}, sizes=sizes), **options)


def box_of(corpus):
    return corpus.references("train")["101"][0].annotations[0].box


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (DOG | {"width": 32, "height": 24}, "32×24 here, but 64×48 .* resized"),
        (DOG | {"img_w": 48, "img_h": 64}, "EXIF"),
        (DOG | {"size": {"width": 128, "height": 96}}, "128×96 here"),
        ({"width": 32, "height": 24, "objects": [DOG]}, "32×24 here"),
        ({"word": "dog", "x": 1, "y": 1, "w": 9, "h": 9, "width": 32, "height": 24}, "32×24 here"),
        ({"label": [STUDIO | {"original_width": 48, "original_height": 64}]}, "EXIF"),
        ({"label": [STUDIO | {"rotation": 30}]}, "rotated"),
        (DOG | {"ymin": -90, "ymax": -10}, "outside the image"),
    ],
)
def test_a_row_for_other_pixels_is_refused(row, message):
    with pytest.raises(InputError, match=message):
        corpus_of([row])


@pytest.mark.parametrize("sides", [(64, 48), (16, 16), (17, 17), (0, 0)])
def test_a_width_and_height_may_be_the_images_or_the_boxs_own(sides):
    row = DOG | {"width": sides[0], "height": sides[1]}
    assert box_of(corpus_of([row])) == (4, 4, 20, 20)


def test_label_studios_per_cent_become_pixels():
    assert box_of(corpus_of([{"label": [STUDIO]}])) == (16, 24, 48, 36)


def test_boxes_that_state_no_size_must_still_fit_their_image():
    with pytest.raises(InputError, match="reaches far outside the 64×48 image"):
        corpus_of([DOG | {"xmax": 120}, DOG | {"ymax": 90}])
    with pytest.raises(InputError, match="per cent"):
        corpus_of([DOG | {"xmin": 4.5, "xmax": 80.25}, DOG | {"ymax": 61.5}], sizes=(640, 480))


def test_detections_and_features_for_other_pixels_are_refused():
    boxes = {
        "images": [{"id": 101, "width": 128, "height": 96}],
        "annotations": [{"image_id": 101, "category_id": 1, "bbox": [4, 4, 9, 9]}],
        "categories": [{"id": 1, "name": "dog"}],
    }
    with pytest.raises(InputError, match="64×48 here, but 128×96"):
        corpus_of(detections=write("d.json", boxes))
    exif = Image.Exif()
    exif[0x0112] = 6
    formats.noise(0).save(formats.folder("album") / "101.jpg", exif=exif)
    with pytest.raises(InputError, match="64×48 here, but 48×64 .* EXIF"):
        corpus_of(images="album")
    assert corpus_of(sizes=None, images="album").size(0) == (48, 64)


def test_the_boxes_extent_is_never_taken_for_the_size():
    assert corpus_of().known_size(0) == (64, 48)
    assert corpus_of([DOG | {"xmax": 60}], sizes=None).known_size(0) is None
    assert corpus_of([DOG | {"width": 99, "height": 70}], sizes=None).known_size(0) == (99, 70)
    with pytest.raises(InputError, match="by its regions' boxes"):
        corpus_of([DOG | {"width": 22, "height": 21}], sizes=None)


@pytest.mark.parametrize("size", [(64, 48), None])
def test_a_guess_is_recognised_in_a_corpus_of_version_2(size):
    corpus_of([DOG | {"xmax": 60}], sizes=size)
    with h5py.File("corpus.h5", "r+") as file:
        del file["images/known_sizes"]
    assert Corpus("corpus.h5").known_size(0) == size


def test_caption_numbers_that_may_count_from_one_are_refused():
    captions = text("c.csv", "image,caption\n101,a dog\n101,one dog\n101,the dog sees a cat\n")
    rows = [{"image": 101, "caption_index": n} | DOG for n in (1, 2)]
    with pytest.raises(InputError, match="no row means caption 0"):
        prepared(captions=captions, annotations=write("a.json", rows))
    rows[1]["label"] = "cat"
    assert prepared(captions=captions, annotations=write("a.json", rows)).info.classes == [
        "cat", "dog",
    ]  # fmt: skip


def test_a_picture_that_does_not_hold_its_regions_gives_no_size():
    options = collection({101: own_features(1)}, sizes=False)
    with h5py.File(options["features"], "a") as file:
        file["boxes"][0, 0] = 0, 0, 63, 47
    picture = formats.folder("album") / "101.jpg"
    formats.noise(0).resize((32, 24)).save(picture)
    assert prepared(**options, images="album").known_size(0) is None
    formats.noise(0).resize((48, 64)).save(picture)
    with pytest.raises(InputError, match="EXIF"):
        prepared(**options, images="album")
