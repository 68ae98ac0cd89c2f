"""A picture is known in another corpus, and another picture is not taken for it."""

import h5py
import numpy as np
import pytest

from groundtell.datamodules.corpus import Corpus
from tests import formats
from tests.formats import collection, own_features, prepared
from tests.support import write

FEATURES = {n: own_features(n) for n in (1, 2, 3)}
CAPTIONS = {1: ["A dog runs.", "A pet."], 2: ["A cat sleeps.", "A pet."], 3: ["A hat.", "A cap."]}
OTHER = {1: "a pet", 2: "a tree", 3: "a house"}


def hashes(features, captions, version=3, **options):
    """Each image's hashes, by its id."""
    splits = write("s.json", {"train": list(features)})
    prepared(**collection(features, captions), splits=splits, out="hashed.h5", **options)
    with h5py.File("hashed.h5", "r+") as file:
        for name in ("marks", "images/names")[: 3 - version]:
            del file[name]
    corpus = Corpus("hashed.h5")
    images, values = corpus.image_hashes("train")
    assert not len(corpus.image_hashes("test")[0])
    return {name: set(values[images == image]) for image, name in enumerate(corpus.ids)}


def shared(ours, theirs):
    return [(a, b) for a in ours for b in theirs if ours[a] & theirs[b]]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_image_is_known_by_its_features_or_by_its_name_with_a_caption(version):
    ours = hashes(FEATURES, CAPTIONS, version)
    assert shared(ours, hashes({7: FEATURES[2], 2: own_features(9)}, {7: "x", 2: "y"})) == [
        ("2", "7")
    ]
    assert shared(ours, hashes({"0001.jpg": FEATURES[1] + 0.01}, {1: "a dog runs"})) == [("1", "1")]
    assert shared(ours, hashes({n: own_features(n + 5) for n in OTHER}, OTHER)) == []


def test_an_image_is_known_by_its_pixels():
    formats.noise(1).save(formats.folder("album") / "1.png")
    formats.noise(1).save("album/8.tif")
    ours = hashes(FEATURES, CAPTIONS, images="album")
    assert shared(ours, hashes({8: own_features(8)}, None, images="album")) == [("1", "8")]


@pytest.mark.parametrize("placeholder", [np.zeros((3, 5), "f4"), own_features(0)])
def test_placeholder_features_are_no_hash(placeholder):
    same = dict.fromkeys(FEATURES, placeholder)
    assert shared(hashes(same, CAPTIONS), hashes(same, OTHER)) == []


def test_hashes_never_change():
    """Checkpoints store them."""
    features = {1: np.arange(15, dtype="f4").reshape(3, 5)}
    assert hashes(features, {1: "a dog"}) == {"1": {925180842569517105, 13079356832192700243}}
