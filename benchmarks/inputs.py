"""Made-up inputs, written into the current folder."""

import json
from pathlib import Path

import h5py
import numpy as np

REFERENCES = 5  # captions of an image
_WORDS, _SIDE = 8000, 500


def random_captions(count: int, random: np.random.Generator) -> list[str]:
    """About 11 words each at Zipf's frequencies, with capitals, commas and full stops."""
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    spelling = np.random.default_rng(0)
    words = np.array(
        ["".join(spelling.choice(letters, spelling.integers(2, 9))) for _ in range(_WORDS)]
    )
    frequency = 1 / np.arange(1, _WORDS + 1) ** 1.2
    drawn = random.choice(words, (count, 14), p=frequency / frequency.sum()).tolist()
    endings = random.choice(["", ",", "'s"], (count, 14), p=[0.98, 0.015, 0.005]).tolist()
    return [
        " ".join(map(str.__add__, row[:length], ends)).capitalize() + "."
        for row, ends, length in zip(drawn, endings, random.integers(8, 15, count), strict=True)
    ]


def _rows(images: int, each: int, random: np.random.Generator) -> list[dict[str, object]]:
    captions = enumerate(random_captions(images * each, random))
    return [{"image_id": at // each, "caption": text} for at, text in captions]


def write_captions(images: int) -> None:
    """predictions.json and references.json."""
    random = np.random.default_rng(1)
    for name, each in (("predictions", 1), ("references", REFERENCES)):
        Path(f"{name}.json").write_text(json.dumps(_rows(images, each, random)))


def write_downloads(images: int, regions: int, width: int) -> None:
    """captions.json in COCO's format, and features.h5."""
    random, block = np.random.default_rng(0), 256
    listed = [{"id": image} for image in range(images)]
    document = {"images": listed, "annotations": _rows(images, REFERENCES, random)}
    Path("captions.json").write_text(json.dumps(document))
    with h5py.File("features.h5", "w") as file:
        file["image_ids"], file["image_sizes"] = np.arange(images), np.full((images, 2), _SIDE)
        file["boxes"] = np.sort(random.uniform(2, _SIDE - 1, (images, regions, 4)))
        stored = file.create_dataset("features", (images, regions, width), np.float32)
        for start in range(0, images, block):
            shape = min(block, images - start), regions, width
            stored[start : start + block] = random.standard_normal(shape, np.float32)


def write_corpus(path: str, test_images: int) -> None:
    from groundtell.bench.workload import Workload
    from groundtell.datamodules.random_corpus import write_random_corpus

    workload = Workload(1, REFERENCES, 12, 1024, vocabulary=600, mean_words=12, max_words=20)
    write_random_corpus(Path(path), workload, {"train": 100, "test": test_images})
