"""A random corpus of a paper's shape, for task=bench and task=check."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from groundtell.bench.workload import Workload
from groundtell.data.regions import ImageRegions
from groundtell.datamodules.prepare.builder import CorpusBuilder
from groundtell.datamodules.records import (
    Caption,
    CaptionSet,
    FeatureRow,
    FeatureSet,
    Mention,
    Problems,
)

_SIDE, _DISTINCT_IMAGES, _CLASSES = 500, 32, 480


def _regions(workload: Workload, random: np.random.Generator) -> ImageRegions:
    count = workload.regions
    features = random.standard_normal((count, workload.feature_size), np.float32).clip(0)
    boxes = np.sort(random.uniform(2, _SIDE - 1, (count, 4)))
    labels = random.integers(0, len(workload.info().label_names), count)
    return ImageRegions(features, boxes, labels, random.random(count), (_SIDE, _SIDE))


def write_random_corpus(path: Path, workload: Workload, batches: dict[str, int]) -> None:
    """`batches` gives the size of each split. About a quarter of the words have a box."""
    random, info = np.random.default_rng(0), workload.info()
    pool = [_regions(workload, random) for _ in range(_DISTINCT_IMAGES)]
    captions = CaptionSet("random", classes=info.words[2 : 2 + _CLASSES])
    rows, splits = list[FeatureRow](), dict[str, str]()
    places = np.random.default_rng(1)

    def regions(number: int) -> ImageRegions:
        """Numbered in its first values, so that no image is a copy of another."""
        image = pool[number % len(pool)]
        features = image.features.copy()
        features.flat[:2] = divmod(number, 1024)
        return replace(image, features=features)

    def caption(words: list[int]) -> Caption:
        boxed = range(1, len(words), 4)
        names = [
            info.words[2 + (w - 2) % _CLASSES if t in boxed else w] for t, w in enumerate(words)
        ]
        corners = np.sort(places.integers(2, _SIDE, (len(boxed), 4))).tolist()
        mentions = [Mention(t, tuple(box)) for t, box in zip(boxed, corners, strict=True)]
        return Caption(" ".join(names), mentions)

    for split, count in batches.items():
        for sentences in (image for _ in range(count) for image in workload.sentences(random)):
            splits[name := f"image{len(rows)}"] = split
            captions.image(name).captions = [caption(words) for words in sentences]
            rows.append(FeatureRow(name, name, partial(regions, len(rows))))
    # One image names every word, so that the vocabulary has its full size.
    words, step = info.words[2:], round(workload.mean_words)
    every_word = [Caption(" ".join(words[i : i + step]), []) for i in range(0, len(words), step)]
    captions.image("image0").captions += every_word
    features = FeatureSet("random", rows, label_names=info.label_names)
    options = {"min_count": 1, "synthetic": True, "show_progress": False}
    CorpusBuilder(captions, features, Problems(), lambda _: splits, **options).build(path)  # type: ignore[arg-type]
