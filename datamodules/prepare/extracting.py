"""Extracts pictures in batches, keeping each result so that a second try goes on."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from groundtell.acceleration.cpus import usable_cpus
from groundtell.data.pictures import open_picture
from groundtell.data.regions import ImageRegions, check_boxes
from groundtell.data.sizes import require_same_size
from groundtell.datamodules.readers.boxes.detections import Detections
from groundtell.datamodules.records import FeatureRow
from groundtell.errors import InputError
from groundtell.extraction.extractor import PURPOSE, Boxes, Extractor
from groundtell.extraction.towers import precision_on
from groundtell.readers.packed_files import PictureFile, file_state
from groundtell.readers.problems import Problems
from groundtell.storage.arrays import load_arrays
from groundtell.storage.files import replacing
from groundtell.storage.pretrained import model_state

_CACHE_VERSION = 3  # rises when a picture or a model is read in a new way


def pictures_at_once(device: torch.device) -> int:
    return 8 if device.type == "cpu" else 32


@dataclass
class Extraction:
    """An extractor at work on picture files, with a folder of earlier results as its `cache`."""

    extractor: Extractor
    problems: Problems
    boxes: Detections | None = None
    cache: Path | None = None
    batch_images: int | None = None  # by default as suits the device
    on_open: Callable[[str, Image.Image], None] = lambda key, picture: None  # in any thread

    def __post_init__(self) -> None:
        self.batch_images = self.batch_images or pictures_at_once(self.extractor.device)
        if self.cache is not None:
            recipe, device = self.extractor.recipe(), self.extractor.device
            recipe["precision"] = precision_on(device, recipe.get("precision", "float32"))
            models = [model_state(name, PURPOSE) for name in self.extractor.models()]
            state = _CACHE_VERSION, recipe, models
            self._recipe = hashlib.sha256(json.dumps(state, sort_keys=True).encode())

    def rows(
        self, pictures: Mapping[str, PictureFile], problems: Problems | None = None
    ) -> Iterator[FeatureRow]:
        for batch in self.batches(pictures, problems):
            for key, regions in batch.items():
                yield FeatureRow.ready(key, str(pictures[key]), regions)

    def batches(
        self, pictures: Mapping[str, PictureFile], problems: Problems | None = None
    ) -> Iterator[dict[str, ImageRegions]]:
        """`problems` stands in for its own."""
        for jobs in self._read_ahead(pictures):
            found: dict[str, ImageRegions] = {}
            opened: dict[str, Any] = {}
            for key, job in jobs.items():
                with (problems or self.problems).at(str(pictures[key])):
                    if isinstance(result := job.result(), ImageRegions):
                        found[key] = result
                    else:
                        opened[key] = result
            if opened:
                given = [Boxes(*self.boxes.arrays(key)) for key in opened] if self.boxes else None
                extracted = self.extractor(list(opened.values()), given)
                for key, regions in zip(opened, extracted, strict=True):
                    found[key] = regions
                    self._keep(key, pictures[key], regions)
            yield {key: found[key] for key in jobs if key in found}

    def _read_ahead(self, pictures: Mapping[str, PictureFile]) -> Iterator[dict[str, Future[Any]]]:
        """Batches of cached regions or resized pictures. Threads prepare the next batch while the
        models work."""
        resize = self.extractor.resizer()

        def read(key: str) -> Any:
            return self._recall(key, pictures[key]) or resize(self._open(key, pictures[key]))

        remaining = iter(pictures)
        chunks = iter(lambda: list(islice(remaining, self.batch_images)), [])
        with ThreadPoolExecutor(usable_cpus()) as pool:
            started = ({key: pool.submit(read, key) for key in chunk} for chunk in chunks)
            yield from (jobs for jobs, _ in pairwise(chain(started, [{}])))

    def _open(self, key: str, file: PictureFile) -> Image.Image:
        picture = open_picture(file)
        if self.boxes:
            if not self.boxes.images.get(key):
                raise InputError(
                    "the image has no box, so no region. Give it one, or leave it out."
                )
            require_same_size(picture.size, self.boxes.sizes.get(key), "in its boxes' file")
            check_boxes(self.boxes.arrays(key)[0], picture.size)
        self.on_open(key, picture)
        return picture

    def _entry(self, key: str, file: PictureFile) -> Path | None:
        """Named by all that decides the result, so that a stale one is never found."""
        if self.cache is None:
            return None
        digest = self._recipe.copy()
        boxes = self.boxes.images.get(key) if self.boxes else None
        size = self.boxes.sizes.get(key) if self.boxes else None
        digest.update(repr((*file_state(file), boxes, size)).encode())
        return self.cache / f"{digest.hexdigest()[:32]}.npz"

    def _recall(self, key: str, file: PictureFile) -> ImageRegions | None:
        if (entry := self._entry(key, file)) is None or not entry.is_file():
            return None
        try:
            parts = load_arrays(entry)
        except InputError:
            return None
        width, height = parts.pop("size").tolist()
        return ImageRegions(**parts, size=(width, height))

    def _keep(self, key: str, file: PictureFile, regions: ImageRegions) -> None:
        # A file of that name which cannot be read as an entry may be anyone's, so it stays.
        if (entry := self._entry(key, file)) and not os.path.lexists(entry):
            with replacing(entry) as partial, partial.open("wb") as stored:
                parts = {**vars(regions), "extras": None}
                np.savez(stored, **{name: v for name, v in parts.items() if v is not None})
