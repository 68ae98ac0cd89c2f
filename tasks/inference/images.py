"""The images of task=caption and task=ground: pictures, or a corpus's."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import h5py
from annotated_types import Le
from PIL import Image
from tqdm import tqdm

from groundtell.acceleration.devices import named_device
from groundtell.data.identity import Names
from groundtell.data.image_hashes import picture_hash
from groundtell.data.pictures import open_picture, picture_if_readable
from groundtell.datamodules.corpus import Corpus
from groundtell.datamodules.prepare.extracting import Extraction, pictures_at_once
from groundtell.datamodules.readers.boxes.detections import read_detections
from groundtell.datamodules.readers.pictures import named_pictures
from groundtell.datamodules.records import CaptionSet
from groundtell.errors import InputError, examples
from groundtell.readers.problems import Problems
from groundtell.reports.drawing import drawn_size
from groundtell.settings import Count, Node, PathText
from groundtell.storage.files import existing
from groundtell.systems.model import Model
from groundtell.systems.system import ImageInput, Joined, System
from groundtell.tasks.inference.checkpoints import data_for, trained_for
from groundtell.tasks.inference.extractors import ExtractorSettings
from groundtell.tasks.inference.systems import (
    NO_CHECKPOINT,
    SystemSettings,
    cached,
    system_for,
)
from groundtell.tasks.settings import Data
from groundtell.tasks.training.lineage import origin_of

log = logging.getLogger(__name__)


class SourceSettings(SystemSettings):
    images: PathText | None = None
    """A picture, a folder or archive of them, or a corpus; by default the checkpoint's."""
    data: Annotated[Data, NO_CHECKPOINT] = {}
    """The checkpoint's corpus, or the one at data.path."""
    extractor: Annotated[ExtractorSettings, NO_CHECKPOINT] = ExtractorSettings()
    """What turns a picture into regions; by default the checkpoint's."""
    boxes: Annotated[PathText | None, NO_CHECKPOINT] = None
    """The pictures' boxes, for a model that was trained on given ones."""
    device: str = "auto"
    """A CUDA GPU if there is one; or cpu, cuda:1, mps."""
    batch_images: Annotated[Count, Le(1024)] | None = None
    """Pictures that are read at once; by default 8 on a CPU and 32 on a GPU."""
    draw: Literal[True, False, "nouns", "all"] = True
    """Whose boxes are drawn; true is the nouns that name a class, or a system's phrases."""
    skip_bad: bool = False
    """Goes on without a picture or a sentence that cannot be read."""
    out: PathText
    """The folder for the results."""


class Item(NamedTuple):
    key: str
    image: ImageInput


class ImageSource:
    """The system and the images that the settings name. `options` are a checkpoint's decoding."""

    def __init__(self, settings: SourceSettings, problems: Problems, **options: Any) -> None:
        self.settings, self.problems = settings, problems
        self.model: Model | None = None  # the checkpoint, which reads regions
        self.system: System
        self.corpus: Corpus | None = None
        self._hashes: dict[str, int] = {}  # of the pictures that the checkpoint has read
        if not (settings.checkpoint or settings.images):
            raise InputError("images is required. Add images=, a picture or a folder of them.")
        if settings.checkpoint:
            trained = trained_for(settings)
            extractor = settings.extractor.for_checkpoint(trained.info, bool(settings.boxes))
            model = Model(trained, extractor, settings.device)
            self.system = self.model = model.with_options(**options)
        if settings.has_system:
            system = system_for(settings).to(settings.device)
            system = cached(system, settings, Path(settings.out).expanduser())
            self.system = Joined(self.model, system) if self.model else system
        self.batch_images = settings.batch_images or pictures_at_once(named_device(settings.device))
        path = existing(settings.images, "images") if settings.images else None
        if path and not (path.is_file() and h5py.is_hdf5(path)):
            self._id_index, self._paths = named_pictures(path, problems)
            self.ids = {key: self._id_index.id(key) for key in self._paths}
            return
        if self.model:
            self._data = data_for(trained, settings.data | ({"path": str(path)} if path else {}))
        self.corpus = self._data.corpus if self.model else Corpus(str(path))
        self.ids = dict(zip(self.corpus.keys, self.corpus.ids, strict=True))

    def has_known_size(self, key: str) -> bool:
        corpus = self.corpus
        return corpus is None or bool(corpus.known_size(corpus.positions[self.ids[key]]))

    def picture_file(self, key: str) -> tuple[str | None, str]:
        """The path of an image's picture, if known, and its name in its folder or archive."""
        file = self.corpus.picture_file(self.ids[key]) if self.corpus else self._paths[key]
        if file is None:
            return None, self.ids[key]
        folder, name = Path(self.settings.images or "").expanduser(), Path(file.name)
        if isinstance(file, Path) and not self.corpus and folder in file.parents:
            name = file.relative_to(folder)
        return os.path.abspath(str(file)), name.as_posix()

    def origin(self, keys: Iterable[str]) -> Node | None:
        """The checkpoint's record, and which of these images it trained on."""
        if not self.settings.checkpoint:
            return None
        members = self.settings.members
        if self.corpus:
            return origin_of(members, self.corpus)
        return origin_of(members, None, ((self.ids[k], self._hashes[k]) for k in keys))

    def names(self) -> Names:
        return self.corpus.image_names() if self.corpus else self._id_index.names

    def batches(self, keys: Sequence[str]) -> Iterator[list[Item]]:
        if self.corpus:
            batches = self._stored(self.corpus, keys)
        else:
            batches = self._extracted(self.model, keys) if self.model else self._opened(keys)
        with tqdm(total=len(keys), unit=" images", leave=False, mininterval=1, disable=None) as bar:
            for batch in filter(None, batches):
                yield batch
                bar.update(len(batch))

    def _chunks(self, keys: Sequence[str]) -> Iterator[Sequence[str]]:
        size = self.batch_images
        return (keys[start : start + size] for start in range(0, len(keys), size))

    def _opened(self, keys: Sequence[str]) -> Iterator[list[Item]]:
        for chunk in self._chunks(keys):
            batch = []
            for key in chunk:
                with self.problems.at(str(self._paths[key])):
                    batch.append(Item(key, ImageInput(open_picture(self._paths[key]))))
            yield batch

    def _stored(self, corpus: Corpus, keys: Sequence[str]) -> Iterator[list[Item]]:
        is_read = self.settings.has_system
        is_shown = self.settings.draw or is_read
        lacking = [
            self.ids[key] for key in keys if is_shown and not corpus.has_picture(self.ids[key])
        ]
        if lacking and is_read:
            raise InputError(
                f"{corpus.path}: has no picture of {len(lacking):,} of the images "
                f"({examples(lacking)}), and a system reads pictures. Give their folder as images=."
            )
        if lacking:
            log.info("Where the corpus has no picture of an image, the boxes are drawn alone.")
        for chunk in self._chunks(keys):
            batch = []
            for key in chunk:
                with self.problems.at(f"{corpus.path}, image {(name := self.ids[key])}"):
                    stored = corpus.picture(name) if is_shown else None
                    picture = (
                        open_picture(stored) if stored and is_read else picture_if_readable(stored)
                    )
                    regions = corpus.regions(corpus.positions[name]) if self.model else None
                    batch.append(Item(key, ImageInput(picture, regions)))
            yield batch

    def _extracted(self, model: Model, keys: Sequence[str]) -> Iterator[list[Item]]:
        settings, boxes = self.settings, None
        extractor = settings.extractor.with_precision(model.extractor)
        if extractor.needs_boxes:
            if not settings.boxes:
                raise InputError("This model was trained on given boxes. Add boxes=.")
            path = existing(settings.boxes, "boxes")
            pictures = CaptionSet("", id_index=self._id_index)
            boxes = read_detections(path, self.problems, pictures, option="boxes")
        elif settings.boxes:
            raise InputError("This model finds its own. Drop boxes=.")
        labels = boxes.label_names if boxes else extractor.label_names()
        network = model.network
        if (network.needs_labels or network.reads_labels) and labels != model.info.label_names:
            raise InputError(
                "This model reads labels, and these are not its own. Use a corpus's images."
            )
        shown: dict[str, Image.Image] = {}

        def keep(key: str, picture: Image.Image) -> None:
            """Decoding a large photograph takes longer than a GPU's work on it, so do it once."""
            self._hashes[key] = picture_hash(picture)
            if settings.has_system:
                shown[key] = picture
            elif settings.draw:
                shown[key] = picture.resize(min(picture.size, drawn_size(picture.size), key=sum))

        extraction = Extraction(extractor, self.problems, boxes, None, self.batch_images, keep)
        for batch in extraction.batches({key: self._paths[key] for key in keys}):
            yield [Item(key, ImageInput(shown.pop(key, None), batch[key])) for key in batch]
