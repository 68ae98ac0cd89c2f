"""Reading the corpus file. Its layout is in docs/data.md."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, cast

import h5py
import numpy as np
from numpy.typing import NDArray

from groundtell.data.ids import image_key
from groundtell.data.image_hashes import ImageHashes
from groundtell.data.info import SPLITS, Annotation, CorpusInfo, Reference
from groundtell.data.regions import ImageRegions
from groundtell.data.word_vectors import WordVectors
from groundtell.datamodules.fingerprint import fingerprint
from groundtell.datamodules.stored_phrases import StoredPhrases
from groundtell.errors import InputError
from groundtell.readers.packed_files import PictureFile, file_at
from groundtell.storage.digests import cached_digest
from groundtell.storage.files import existing
from groundtell.storage.migrations import corpus as migrations
from groundtell.text import split_words

FORMAT, VERSION = "groundtell-corpus", 4
# How ground-truth boxes got into the regions: as their labels, or as the regions themselves.
RegionSupervision = Literal["labels", "regions"]


def open_hdf5(path: Path) -> h5py.File:
    """Opens any HDF5 file for reading."""
    try:
        try:
            return h5py.File(path, "r", locking=False)  # locks fail on network file systems
        except OSError:
            return h5py.File(path, "r")  # if this process has it open, the flags must match
    except OSError as error:
        raise InputError(f"{path}: cannot be read as HDF5 ({error}). Fetch it again.") from None


def is_corpus(path: Path) -> bool:
    try:
        with open_hdf5(path) as file:
            return bool(file.attrs.get("format") == FORMAT)
    except InputError:
        return False


def _state(file: h5py.File) -> tuple[int, int, int]:
    status = os.fstat(file.id.get_vfd_handle())
    return status.st_ino, status.st_size, status.st_mtime_ns


class Corpus:
    """An open corpus file. It holds the small arrays in memory, and reads features on demand."""

    def __init__(self, path: str | Path) -> None:
        self.path = existing(path, "data.path")
        if not is_corpus(self.path):
            raise InputError(
                f"{self.path}: not a groundtell corpus, or one that was cut short. "
                "Build one with task=prepare."
            )
        self._hashes: dict[bytes, ImageHashes] = {}  # of a file that stores none, by the images
        self._keep_open(file := open_hdf5(self.path))
        with self._reporting_damage():
            self._read_index(file)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (KeyError, OSError, ValueError, TypeError) as error:
            raise InputError(
                f"{self.path}: the corpus is damaged ({error}). Build it again with task=prepare."
            ) from None

    def _read_index(self, file: h5py.File) -> None:
        if (version := file.attrs["version"]) > VERSION:
            raise InputError(
                f"{self.path}: corpus format {version} is newer than this groundtell reads "
                f"({VERSION}). Upgrade groundtell."
            )
        self.info = CorpusInfo(**json.loads(file["info"][()]))
        stated = file.attrs.get("supervision")  # unknown before version 3
        self.supervision: list[RegionSupervision] | None = stated and json.loads(stated)
        # Scoring knows the classes of `info`, and after them those that only held-out words have.
        further = file.get("held_out_annotations/names")
        self.held_out_classes: list[str] = [] if further is None else further.asstr()[:].tolist()
        self.classes = [*self.info.classes, *self.held_out_classes]
        self.ids: list[str] = file["images/ids"].asstr()[:].tolist()
        self.sizes, self.splits = file["images/sizes"][:], file["images/splits"][:]
        self.region_offsets = file["images/region_offsets"][:]
        self.caption_offsets = file["images/caption_offsets"][:]
        self.word_offsets, self.words = file["captions/word_offsets"][:], file["captions/words"][:]
        self.has_logit_terms = "regions/logit_terms" in file
        self.feature_bytes = file["regions/features"].nbytes + file["images/overviews"].nbytes

    @cached_property
    def fingerprint(self) -> str:
        """The digest of the file's content. The one that the file states is never believed."""
        return self._fingerprint_of(self._file)

    @property
    def prepared_as(self) -> str | None:
        """The fingerprint that the file states, which it had when it was written."""
        return cast(str | None, self._file.attrs.get("fingerprint"))

    def _fingerprint_of(self, file: h5py.File) -> str:
        descriptor = file.id.get_vfd_handle()
        with self._reporting_damage():
            return cached_digest(self.path, "corpus", partial(fingerprint, file), descriptor)

    def _keep_open(self, file: h5py.File) -> None:
        self._handle: tuple[int, h5py.File] | None = os.getpid(), file
        self._state, self._datasets = _state(file), dict[str, h5py.Dataset]()

    @property
    def _file(self) -> h5py.File:
        # A handle is unsafe across a fork, and of no use once its file has been written over.
        if self._handle is not None and self._handle[0] == os.getpid():
            if _state(self._handle[1]) == self._state:
                return self._handle[1]
            self._handle[1].close()
        self._handle, self._datasets = None, {}
        file, known = open_hdf5(self.path), vars(self).get("fingerprint")
        if _state(file) != self._state and not (known and known == self._fingerprint_of(file)):
            raise InputError(
                f"{self.path}: was replaced by another corpus while it was in use. Put the first "
                "one back and repeat the command, or start again with another out=."
            )
        self._keep_open(file)
        return file

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_handle": None, "_datasets": {}}

    def dataset(self, name: str) -> h5py.Dataset:
        file = self._file
        if name not in self._datasets:  # finding one takes longer than reading an image's rows
            self._datasets[name] = file[name]
        return self._datasets[name]

    def images(self, split: str) -> NDArray[np.int64]:
        return np.flatnonzero(self.splits == SPLITS.index(split))

    def captions(self, image: int) -> range:
        return range(self.caption_offsets[image], self.caption_offsets[image + 1])

    def caption_words(self, caption: int) -> NDArray[np.int32]:
        return np.asarray(self.words[self.word_offsets[caption] : self.word_offsets[caption + 1]])

    def size(self, image: int) -> tuple[int, int]:
        """What a model scales the boxes by: the image's size, or failing that their extent."""
        return int(self.sizes[image, 0]), int(self.sizes[image, 1])

    def known_size(self, image: int) -> tuple[int, int] | None:
        """The size that a file or the picture gave. None if it is only the boxes' extent."""
        width, height = self._known_sizes[image].tolist()
        return (width, height) if width else None

    @cached_property
    def _known_sizes(self) -> NDArray[np.int32]:
        if "images/known_sizes" in self._file:
            return np.asarray(self.dataset("images/known_sizes")[:])
        return migrations.known_sizes(self._file, self.info.has_boxes)

    def image_hashes(self, split: str) -> ImageHashes:
        """Pairs of an image's position and a hash. Images that share a hash, in any two corpora,
        are the same picture. Before version 3 this reads the split's features."""
        images = self.images(split)
        if "marks" in self._file:
            positions, values = (self.dataset(f"marks/{n}")[:] for n in ("images", "values"))
            chosen = np.isin(positions, images)
            return positions[chosen], values[chosen]
        if images.tobytes() not in self._hashes:
            self._hashes[images.tobytes()] = migrations.hashes_of(self._file, images.tolist())
        return self._hashes[images.tobytes()]

    def regions(self, image: int) -> ImageRegions:
        read, rows = self.dataset, slice(*self.region_offsets[image : image + 2])
        return ImageRegions(
            features=read("regions/features")[rows],
            boxes=read("regions/boxes")[rows],
            labels=read("regions/labels")[rows],
            scores=read("regions/scores")[rows],
            size=self.size(image),
            overview=read("images/overviews")[image],
            extras={name: self.extra(name, image) for name in self.extra_names},
            logit_terms=read("regions/logit_terms")[rows] if self.has_logit_terms else None,
        )

    def word_vectors(self) -> WordVectors | None:
        """The detector's, in the space of the region features."""
        return self._vectors("words")

    def global_word_vectors(self) -> WordVectors | None:
        """The image encoder's, in the space of the global feature, for the possible nouns."""
        return self._vectors("global_words")

    def _vectors(self, name: str) -> WordVectors | None:
        if (group := self._file.get(name)) is None:
            return None
        names = group["names"].asstr()[:].tolist()
        offsets = group["offsets"][:] if "offsets" in group else None
        return WordVectors(str(group.attrs["source"]), names, group["vectors"][:], offsets)

    @cached_property
    def extra_names(self) -> list[str]:
        return list(self._file.get("extras", ()))

    def extra(self, name: str, image: int) -> NDArray[Any]:
        """An image's rows of a named per-image input."""
        group = self._file["extras"][name]
        return np.asarray(group["values"][slice(*group["offsets"][image : image + 2])])

    def texts(self) -> list[str]:
        return list(self._file["captions/texts"].asstr()[:])

    def written_words(self, image: int) -> list[list[str]]:
        """The words of each of an image's captions, with those that the vocabulary lacks."""
        rows = slice(*self.caption_offsets[image : image + 2])
        texts = self.dataset("captions/texts").asstr()[rows]
        return [split_words(text, self.info.tokenizer) for text in texts]

    def annotations(self, column: str) -> NDArray[Any]:
        """A column of all annotated words. Their `classes` are places in `self.classes`."""
        rows = self.dataset(f"annotations/{column}")[:]
        if not self.held_out_classes:
            return np.asarray(rows)
        further = self.dataset(f"held_out_annotations/{column}")[:]
        if column == "classes":
            further += len(self.info.classes)
        return np.concatenate([rows, further])

    def references(self, split: str) -> dict[str, list[Reference]]:
        """The split's captions with their annotated boxes. For evaluation and supervision."""
        images, texts = self.images(split), self.dataset("captions/texts").asstr()[:]
        references = {c: Reference(texts[c], []) for image in images for c in self.captions(image)}
        rows = np.isin(self.annotations("captions"), list(references))
        names = "captions", "positions", "words", "classes", "boxes"
        columns = (self.annotations(name)[rows].tolist() for name in names)
        for caption, position, word, kind, box in zip(*columns, strict=True):
            annotation = Annotation(position, word, self.classes[kind], tuple(box))
            references[caption].annotations.append(annotation)
        return {self.ids[i]: [references[c] for c in self.captions(i)] for i in images}

    def phrases(self) -> StoredPhrases | None:
        """Every image's boxed phrases, for evaluation. None for a corpus of version 1."""
        group = self._file.get("phrases")
        return None if group is None else StoredPhrases(group, self.positions)

    def scoring_references(self, split: str) -> dict[str, list[str]]:
        """The texts that the split's captions are scored against, if they are not its own."""
        if "references" not in self._file:
            return {}
        texts, offsets = (
            self.dataset("references/texts").asstr()[:],
            self.dataset("references/offsets")[:],
        )
        by_image = {
            self.ids[i]: texts[offsets[i] : offsets[i + 1]].tolist() for i in self.images(split)
        }
        return {image: captions for image, captions in by_image.items() if captions}

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: image for image, name in enumerate(self.ids)}

    @cached_property
    def keys(self) -> list[str]:
        """Each image's `image_key`, or its id where twins share that."""
        shared = Counter(keys := [image_key(name) for name in self.ids])
        return [name if shared[key] > 1 else key for name, key in zip(self.ids, keys, strict=True)]

    def image_names(self) -> dict[str, dict[str, str]]:
        """The names that the images had in their caption file, for `identity.join`."""
        group = self._file.get("images/names", {})
        stored = {kind: dataset.asstr()[:] for kind, dataset in group.items()}
        return {
            kind: {key: name for key, name in zip(self.keys, names, strict=True) if name}
            for kind, names in (stored or {"id": self.ids}).items()
        }

    def picture_file(self, name: str) -> PictureFile | None:
        return file_at(self._file["images/paths"][self.positions[name]])

    def has_picture(self, name: str) -> bool:
        """Whether the corpus holds the picture, or it still lies where it was."""
        return "pictures" in self._file["images"] or self.picture_file(name) is not None

    def picture(self, name: str) -> bytes | None:
        if "pictures" in self._file["images"]:
            return bytes(self._file["images/pictures"][self.positions[name]].tobytes())
        try:
            return file.read_bytes() if (file := self.picture_file(name)) else None
        except InputError:  # its container has changed; boxes can be drawn alone
            return None
