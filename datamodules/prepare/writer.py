"""Writing the corpus file."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from groundtell.data.identity import Names
from groundtell.data.image_hashes import packed
from groundtell.data.info import SPLITS, CorpusInfo, Phrase, Reference
from groundtell.data.regions import ImageRegions
from groundtell.data.sizes import Size
from groundtell.data.word_vectors import WordVectors
from groundtell.datamodules.corpus import FORMAT, VERSION, RegionSupervision
from groundtell.datamodules.fingerprint import blocks, fingerprint
from groundtell.datamodules.prepare.extras import ExtraSource
from groundtell.datamodules.stored_phrases import write_phrases
from groundtell.readers.packed_files import PictureFile, address
from groundtell.readers.problems import progress


@dataclass
class Spooled:
    """Where an image's regions lie in the spool."""

    offset: int
    count: int
    size: tuple[int, int]


class Spool:
    """Holds regions on disk as they arrive, so that the corpus can store them in order of id."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.images: dict[str, Spooled] = {}
        self.feature_size = self.global_size = 0
        self.has_logit_terms = False

    def add(self, key: str, image: ImageRegions) -> None:
        """Appends a completed image, which has the same parts as those before it."""
        assert image.size is not None and image.overview is not None
        self.feature_size, self.global_size = image.features.shape[1], len(image.overview)
        self.has_logit_terms = image.logit_terms is not None
        self.images[key] = Spooled(self._file.seek(0, os.SEEK_END), len(image.features), image.size)
        parts = [*(getattr(image, name) for name in self.row_types()), image.overview]
        self._file.write(b"".join(part.tobytes() for part in parts))

    def row_types(self) -> dict[str, np.dtype[Any]]:
        """The type and the shape of each of one region's parts."""
        types: dict[str, np.dtype[Any]] = {
            "features": np.dtype((np.float16, (self.feature_size,))),
            "boxes": np.dtype((np.float32, (4,))),
            "labels": np.dtype(np.int32),
            "scores": np.dtype(np.float32),
        }
        if self.has_logit_terms:
            types["logit_terms"] = np.dtype((np.float32, (2,)))
        return types

    def read_block(self, keys: Sequence[str]) -> dict[str, Any]:
        """Each part of these images in one array."""
        types = self.row_types() | {"global": np.dtype((np.float16, (self.global_size,)))}
        widths = [row.itemsize for row in types.values()]
        pieces = []
        for key in keys:
            image = self.images[key]
            self._file.seek(image.offset)
            pieces += [self._file.read(image.count * width) for width in widths[:-1]]
            pieces.append(self._file.read(widths[-1]))
        return {
            name: np.frombuffer(b"".join(pieces[at :: len(types)]), row)
            for at, (name, row) in enumerate(types.items())
        }


@dataclass
class CorpusImage:
    """An image on its way into the corpus, without its regions."""

    key: str
    id: str
    split: str
    picture: PictureFile | bytes | None
    known_size: Size | None
    hashes: list[int]
    references: list[Reference] = field(default_factory=list)
    words: list[list[int]] = field(default_factory=list)
    scored_against: Sequence[str] = ()  # in the place of `references`, for caption scores
    phrases: Sequence[Phrase] = ()


@dataclass
class Contents:
    """All of a corpus but its regions."""

    info: CorpusInfo
    images: list[CorpusImage]
    held_out_classes: list[str]  # scored, but unknown to a model
    vectors: WordVectors | None
    global_vectors: WordVectors | None
    extras: Sequence[ExtraSource]
    names: Names
    first_pixel: int
    supervision: list[RegionSupervision]


def _offsets(counts: list[int]) -> Any:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def write_corpus(path: Path, contents: Contents, spool: Spool, show_progress: bool) -> None:
    info = asdict(contents.info)
    # Fields that say nothing are left out, so that the fingerprint is that of earlier versions.
    if not contents.info.has_logits:
        del info["has_logits"], info["text_encoder"]
    for name in ("has_global_features", "image_encoder", "has_global_words"):
        if not info[name]:
            del info[name]
    arrays, texts = _tables(contents, spool)
    keys = [image.key for image in contents.images]
    # Through a Python file, a full disk is an OSError and not a crash inside the HDF5 library.
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        file["info"] = json.dumps(info, sort_keys=True)
        for name, array in arrays.items():
            file[name] = array
        for name, lines in texts.items():
            file.create_dataset(name, data=lines, dtype=h5py.string_dtype())
        _write_outside_the_fingerprint(file, contents)
        _write_vectors(file, "words", contents.vectors)
        _write_vectors(file, "global_words", contents.global_vectors)
        _write_regions(file, keys, spool, show_progress)
        for extra in contents.extras:
            _write_extra(file, keys, extra)
        file.attrs.update(format=FORMAT, version=VERSION, fingerprint=fingerprint(file))


def _write_vectors(file: h5py.File, name: str, vectors: WordVectors | None) -> None:
    if vectors is not None:
        group = file.create_group(name)
        group.create_dataset("names", data=vectors.names, dtype=h5py.string_dtype())
        group["vectors"], group.attrs["source"] = vectors.vectors, vectors.source
        if vectors.offsets is not None:
            group["offsets"] = vectors.offsets


def _tables(contents: Contents, spool: Spool) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The arrays and the lists of texts by their paths."""
    images = contents.images
    spooled = [spool.images[image.key] for image in images]
    references = [reference for image in images for reference in image.references]
    captions = [words for image in images for words in image.words]
    arrays = {
        "images/sizes": np.array([image.size for image in spooled], np.int32),
        "images/splits": np.array([SPLITS.index(image.split) for image in images], np.int8),
        "images/region_offsets": _offsets([image.count for image in spooled]),
        "images/caption_offsets": _offsets([len(image.words) for image in images]),
        "captions/word_offsets": _offsets([len(words) for words in captions]),
        "captions/words": np.fromiter(chain.from_iterable(captions), np.int32),
        **_annotations("annotations", references, contents.info.classes),
    }
    texts = {"images/ids": [i.id for i in images], "captions/texts": [r.text for r in references]}
    if others := [text for image in images for text in image.scored_against]:
        arrays["references/offsets"] = _offsets([len(image.scored_against) for image in images])
        texts["references/texts"] = others
    if contents.held_out_classes:
        arrays |= _annotations("held_out_annotations", references, contents.held_out_classes)
        texts["held_out_annotations/names"] = contents.held_out_classes
    return arrays, texts


def _annotations(group: str, references: list[Reference], classes: list[str]) -> dict[str, Any]:
    index = {name: i for i, name in enumerate(classes)}
    words = [(c, w) for c, r in enumerate(references) for w in r.annotations if w.name in index]
    return {
        f"{group}/captions": np.array([c for c, _ in words], np.int64),
        f"{group}/positions": np.array([w.position for _, w in words], np.int32),
        f"{group}/words": np.array([w.word for _, w in words], np.int32),
        f"{group}/classes": np.array([index[w.name] for _, w in words], np.int32),
        f"{group}/boxes": np.array([w.box for _, w in words], np.float32).reshape(-1, 4),
    }


def _write_outside_the_fingerprint(file: h5py.File, contents: Contents) -> None:
    """Writes the parts that nothing trains on."""
    images = contents.images
    _write_pictures(file, images)
    write_phrases(file, [image.phrases for image in images], contents.first_pixel)
    file["images/known_sizes"] = np.array([i.known_size or (0, 0) for i in images], np.int32)
    hashes = packed(range(len(images)), (image.hashes for image in images))
    file["marks/images"], file["marks/values"] = hashes
    file.attrs["supervision"] = json.dumps(contents.supervision)
    for kind, by_key in contents.names.items():
        names = (by_key.get(image.key, "") for image in images)
        spelled = [name.encode(errors="replace").replace(b"\0", b"") for name in names]
        file.create_dataset(f"images/names/{kind}", data=spelled, dtype=h5py.string_dtype())


def _write_regions(file: h5py.File, keys: list[str], spool: Spool, shown: bool) -> None:
    offsets = file["images/region_offsets"][:]
    regions = {
        name: file.create_dataset(f"regions/{name}", (offsets[-1], *row.shape), row.base)
        for name, row in spool.row_types().items()
    }
    global_features = file.create_dataset(
        "images/overviews", (len(keys), spool.global_size), np.float16
    )
    for block in progress(blocks(offsets, 2 * spool.feature_size + 24), "Writing", shown=shown):
        parts = spool.read_block(keys[block])
        for name, dataset in regions.items():
            dataset[offsets[block.start] : offsets[block.stop]] = parts[name]
        global_features[block] = parts["global"]


def _write_extra(file: h5py.File, keys: list[str], extra: ExtraSource) -> None:
    group = file.create_group(f"extras/{extra.name}")
    group["offsets"] = offsets = _offsets([extra.count(key) for key in keys])
    values = group.create_dataset("values", (offsets[-1], *extra.shape), extra.dtype)
    for block in blocks(offsets, math.prod(extra.shape) * extra.dtype.itemsize):
        rows = np.concatenate([extra.rows(key) for key in keys[block]])
        if rows.size:
            values[offsets[block.start] : offsets[block.stop]] = rows


def _write_pictures(file: h5py.File, images: list[CorpusImage]) -> None:
    paths = [address(i.picture) if isinstance(i.picture, PictureFile) else b"" for i in images]
    file.create_dataset("images/paths", data=paths, dtype=h5py.string_dtype())
    drawn = [image.picture for image in images if isinstance(image.picture, bytes)]
    if drawn:
        pictures = file.create_dataset("images/pictures", (len(images),), h5py.vlen_dtype(np.uint8))
        for i, picture in enumerate(drawn):
            pictures[i] = np.frombuffer(picture, np.uint8)
