"""The images of task=caption and task=ground: pictures, or a corpus's."""

import logging
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import h5py
from PIL import Image
from tqdm import tqdm

from groundtell.api import Model
from groundtell.data.identity import Names
from groundtell.data.pictures import open_picture, picture_if_readable
from groundtell.data.regions import ImageRegions
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.prepare.extracting import Extraction, named_pictures
from groundtell.datamodules.readers.boxes.detections import read_detections
from groundtell.datamodules.records import CaptionSet, Problems
from groundtell.errors import InputError
from groundtell.settings import Count, PathText
from groundtell.storage.files import existing
from groundtell.tasks.inference.checkpoints import data_for, trained_for
from groundtell.tasks.inference.extractors import ExtractorSettings
from groundtell.tasks.settings import Data, EnsembleSettings

log = logging.getLogger(__name__)


class SourceSettings(EnsembleSettings):
    data: Data = {}
    extractor: ExtractorSettings = ExtractorSettings()
    images: PathText | None = None
    boxes: PathText | None = None
    device: str = "auto"
    batch_images: Count = 8
    draw: Literal[True, False, "nouns", "all"] = True
    skip_bad: bool = False
    out: PathText


class Item(NamedTuple):
    key: str
    regions: ImageRegions
    picture: Image.Image | None


class Source:
    """The checkpoint's model, and the images that the settings name."""

    def __init__(self, settings: SourceSettings, problems: Problems) -> None:
        self.settings, self.problems = settings, problems
        trained, extractor = trained_for(settings), None
        if settings.extractor.is_named:
            extractor = settings.extractor.build(trained.info.label_names, bool(settings.boxes))
        self.model = Model(trained, extractor, settings.device)
        self.corpus: Corpus | None = None
        path = existing(settings.images, "images") if settings.images else None
        if path is None or (path.is_file() and h5py.is_hdf5(path)):
            self._data = data_for(trained, settings.data | ({"path": str(path)} if path else {}))
            self.corpus = self._data.corpus
            self.ids = dict(zip(self.corpus.keys, self.corpus.ids, strict=True))
        else:
            self._id_index, self._paths = named_pictures(path, problems)
            self.ids = {key: self._id_index.id(key) for key in self._paths}

    def has_known_size(self, key: str) -> bool:
        corpus = self.corpus
        return corpus is None or bool(corpus.known_size(corpus.positions[self.ids[key]]))

    def names(self) -> Names:
        return self.corpus.image_names() if self.corpus else self._id_index.names

    def batches(self, keys: Sequence[str]) -> Iterator[list[Item]]:
        with tqdm(total=len(keys), unit=" images", leave=False, mininterval=1) as bar:
            for batch in self._stored(self.corpus, keys) if self.corpus else self._extracted(keys):
                bar.update(len(batch))
                if batch:
                    yield batch

    def _stored(self, corpus: Corpus, keys: Sequence[str]) -> Iterator[list[Item]]:
        def item(key: str) -> Item:
            name = self.ids[key]
            picture = picture_if_readable(corpus.picture(name)) if self.settings.draw else None
            return Item(key, corpus.regions(corpus.positions[name]), picture)

        if self.settings.draw and not all(corpus.has_picture(self.ids[key]) for key in keys):
            log.info("Where the corpus has no picture of an image, the boxes are drawn alone.")
        size = self.settings.batch_images
        for start in range(0, len(keys), size):
            yield [item(key) for key in keys[start : start + size]]

    def _extracted(self, keys: Sequence[str]) -> Iterator[list[Item]]:
        settings, boxes = self.settings, None
        extractor = settings.extractor.with_precision(self.model.extractor)
        if extractor.needs_boxes:
            if not settings.boxes:
                raise InputError("This model was trained on given boxes. Add boxes=.")
            path = existing(settings.boxes, "boxes")
            pictures = CaptionSet("", id_index=self._id_index)
            boxes = read_detections(path, self.problems, pictures, option="boxes")
        elif settings.boxes:
            raise InputError("This model finds its own. Drop boxes=.")
        labels = boxes.label_names if boxes else extractor.label_names()
        network = self.model.network
        if (network.needs_labels or network.reads_labels) and labels != self.model.info.label_names:
            raise InputError(
                "This model reads labels, and these are not its own. Use a corpus's images."
            )
        extraction = Extraction(extractor, self.problems, boxes, None, self.settings.batch_images)
        for batch in extraction.batches({key: self._paths[key] for key in keys}):
            draw = self.settings.draw
            yield [
                Item(k, r, open_picture(self._paths[k]) if draw else None) for k, r in batch.items()
            ]
