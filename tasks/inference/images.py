"""The images of task=caption and task=ground: pictures, or a corpus's."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import h5py
from PIL import Image
from tqdm import tqdm

from groundtell.api import Model
from groundtell.data.identity import Names
from groundtell.data.ids import json_id
from groundtell.data.pictures import open_picture, picture_if_readable
from groundtell.data.regions import ImageRegions
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.prepare.extracting import Extraction, named_pictures
from groundtell.datamodules.readers.boxes.detections import read_detections
from groundtell.datamodules.records import CaptionSet, Problems
from groundtell.decoding.grounded import GroundedSentence
from groundtell.errors import InputError
from groundtell.extraction import OwlVitExtractor
from groundtell.settings import Count, PathText
from groundtell.storage.files import existing, replacing, write_json
from groundtell.tasks.inference.checkpoints import data_for, trained_for
from groundtell.tasks.inference.extractors import ExtractorNode, make_extractor
from groundtell.tasks.settings import Data, EnsembleSettings

log = logging.getLogger(__name__)


class SourceSettings(EnsembleSettings):
    data: Data
    extractor: ExtractorNode
    images: PathText | None
    boxes: PathText | None
    device: str
    batch_images: Count
    draw: Literal[True, False, "nouns", "all"]
    skip_bad: bool
    out: PathText


class Item(NamedTuple):
    key: str
    regions: ImageRegions
    picture: Image.Image | None


class Source:
    """The checkpoint's model, and the images that the config names."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config, extractor = config, None
        self.problems = Problems(config["skip_bad"], match_by=config.get("match_by"))
        trained = trained_for(config)
        if config["extractor_chosen"]:
            extractor = make_extractor(
                config["extractor"], trained.info.label_names, bool(config["boxes"])
            )
        self.model = Model(trained, extractor, config.get("device"))
        self.corpus: Corpus | None = None
        path = existing(config["images"], "images") if config["images"] else None
        if path is None or (path.is_file() and h5py.is_hdf5(path)):
            self._data = data_for(trained, config["data"] | ({"path": str(path)} if path else {}))
            self.corpus = self._data.corpus
            self.ids = dict(zip(self.corpus.keys, self.corpus.ids, strict=True))
        else:
            self._roster, self._paths = named_pictures(path, self.problems)
            self.ids = {key: self._roster.id(key) for key in self._paths}

    def names(self) -> Names:
        return self.corpus.image_names() if self.corpus else self._roster.names

    def batches(self, keys: Sequence[str]) -> Iterator[list[Item]]:
        with tqdm(total=len(keys), unit=" images", leave=False, mininterval=1) as bar:
            for batch in self._stored(self.corpus, keys) if self.corpus else self._extracted(keys):
                bar.update(len(batch))
                if batch:
                    yield batch

    def _stored(self, corpus: Corpus, keys: Sequence[str]) -> Iterator[list[Item]]:
        def item(key: str) -> Item:
            name = self.ids[key]
            picture = picture_if_readable(corpus.picture(name)) if self.config["draw"] else None
            return Item(key, corpus.regions(corpus.positions[name]), picture)

        if self.config["draw"] and not all(corpus.has_picture(self.ids[key]) for key in keys):
            log.info("Where the corpus has no picture of an image, the boxes are drawn alone.")
        size = self.config["batch_images"]
        for start in range(0, len(keys), size):
            yield [item(key) for key in keys[start : start + size]]

    def _extracted(self, keys: Sequence[str]) -> Iterator[list[Item]]:
        extractor, boxes = self.model.extractor, None
        if (precision := self.config["extractor"].get("precision", "float32")) != "float32":
            if not isinstance(extractor, OwlVitExtractor):
                raise InputError("extractor.precision is for OWL-ViT alone. Leave it out.")
            extractor.precision = precision
        if bool(self.config["boxes"]) != extractor.needs_boxes:
            remedy = (
                "was trained on given boxes. Add"
                if extractor.needs_boxes
                else "finds its own. Drop"
            )
            raise InputError(f"This model {remedy} boxes=.")
        if extractor.needs_boxes:
            path, pictures = (
                existing(self.config["boxes"], "boxes"),
                CaptionSet("", roster=self._roster),
            )
            boxes = read_detections(path, self.problems, pictures, option="boxes")
        labels = boxes.label_names if boxes else extractor.label_names()
        network = self.model.network
        if (network.needs_labels or network.reads_labels) and labels != self.model.info.label_names:
            raise InputError(
                "This model reads labels, and these are not its own. Use a corpus's images."
            )
        extraction = Extraction(extractor, self.problems, boxes, None, self.config["batch_images"])
        for batch in extraction.batches({key: self._paths[key] for key in keys}):
            draw = self.config["draw"]
            yield [
                Item(k, r, open_picture(self._paths[k]) if draw else None) for k, r in batch.items()
            ]


class Results:
    """Writes each sentence's picture as it comes, and the JSON at the end."""

    def __init__(self, source: Source, name: str, given: bool = False) -> None:
        """`given` marks sentences that the model did not write, so that none scores as its own."""
        self.given = given
        self.source, self.path = source, Path(source.config["out"]).expanduser() / name
        self._entries: list[dict[str, Any]] = []
        self._names: set[str] = set()

    def add(self, key: str, sentence: GroundedSentence) -> None:
        image = self.source.ids[key]
        entry = {"image_id": json_id(image), "given": self.given, **sentence.to_json()}
        if words := self.source.config["draw"]:
            entry["picture"] = f"drawn/{self._file_name(image)}.png"
            with replacing(self.path.parent / entry["picture"]) as partial:
                sentence.draw("classes" if words is True else words).save(partial, "PNG")
        self._entries.append(entry)

    def _file_name(self, image: str) -> str:
        name = stem = re.sub(r"[^\w-]", "_", image)[:60]  # an id is text, not a path
        copies = 1
        while name.casefold() in self._names:
            name = f"{stem}_{(copies := copies + 1)}"
        self._names.add(name.casefold())
        return name

    def save(self) -> None:
        for problem in self.source.problems.skipped:
            log.warning("Skipped %s", problem)
        if not self._entries:
            raise InputError("No image could be used. Put right what was skipped.")
        write_json(self.path, self._entries, indent=1)
        for entry in self._entries[:10]:
            print(f"{entry['image_id']}: {entry['caption']}")
        print(f"Saved {len(self._entries):,} to {self.path}")
