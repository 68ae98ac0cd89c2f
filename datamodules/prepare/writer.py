"""Writing the corpus file."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from groundtell.data.identity import Names
from groundtell.data.info import SPLITS, CorpusInfo, Phrase, Reference
from groundtell.data.regions import ImageRegions
from groundtell.data.sizes import Size
from groundtell.data.word_vectors import WordVectors
from groundtell.datamodules.corpus import FORMAT, VERSION, RegionSupervision
from groundtell.datamodules.marks import packed
from groundtell.datamodules.packed_files import PictureFile, address
from groundtell.datamodules.prepare.extras import Extra
from groundtell.datamodules.prepare.progress import progress
from groundtell.datamodules.stored_phrases import write_phrases

_BLOCK_BYTES = 2**23  # written at once: HDF5 takes longer over a call than over a small image


@dataclass
class Spooled:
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
        """`image` is completed, and has the same parts as those before it."""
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

    def read_block(self, keys: Sequence[str]) -> tuple[dict[str, Any], bytes]:
        """Each part of these images in one array, and their bytes as they were added."""
        types = self.row_types() | {"global": np.dtype((np.float16, (self.global_size,)))}
        widths = [row.itemsize for row in types.values()]
        pieces = []
        for key in keys:
            image = self.images[key]
            self._file.seek(image.offset)
            pieces += [self._file.read(image.count * width) for width in widths[:-1]]
            pieces.append(self._file.read(widths[-1]))
        parts = {
            name: np.frombuffer(b"".join(pieces[at :: len(types)]), row)
            for at, (name, row) in enumerate(types.items())
        }
        return parts, b"".join(pieces)


@dataclass
class CorpusImage:
    key: str
    id: str
    split: str
    picture: PictureFile | bytes | None
    known_size: Size | None
    marks: Sequence[int]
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
    extras: Sequence[Extra]
    names: Names
    first_pixel: int
    supervision: list[RegionSupervision]


def _offsets(counts: list[int]) -> Any:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def write_corpus(path: Path, contents: Contents, spool: Spool, show_progress: bool) -> None:
    info = asdict(contents.info)
    if not contents.info.has_logits:  # fields that say nothing must not change the fingerprint
        del info["has_logits"], info["text_encoder"]
    described = json.dumps(info, sort_keys=True)
    fingerprint = hashlib.sha256(described.encode())
    arrays, texts = _tables(contents, spool)
    keys = [image.key for image in contents.images]
    # Through a Python file, a full disk is an OSError and not a crash inside the HDF5 library.
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        file["info"] = described
        for name, array in arrays.items():
            file[name] = array
            fingerprint.update(array.tobytes())
        for name, lines in texts.items():
            file.create_dataset(name, data=lines, dtype=h5py.string_dtype())
            fingerprint.update(json.dumps(lines).encode())
        _write_outside_the_fingerprint(file, contents)
        if (vectors := contents.vectors) is not None:
            file["words/vectors"] = vectors.vectors
            file.create_dataset("words/names", data=vectors.names, dtype=h5py.string_dtype())
            file["words"].attrs["source"] = vectors.source
            fingerprint.update(json.dumps(vectors.names).encode() + vectors.vectors.tobytes())
            if vectors.offsets is not None:
                file["words/offsets"] = vectors.offsets
                fingerprint.update(vectors.offsets.tobytes())
        for data in _write_regions(file, keys, spool, show_progress):
            fingerprint.update(data)
        for extra in sorted(contents.extras, key=lambda extra: extra.name):
            for data in _write_extra(file, keys, extra):
                fingerprint.update(data)
        file.attrs.update(format=FORMAT, version=VERSION, fingerprint=fingerprint.hexdigest()[:16])


def _tables(contents: Contents, spool: Spool) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The arrays and the lists of texts by their paths, in the fingerprint's order."""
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
    """Nothing trains on these parts."""
    images = contents.images
    _write_pictures(file, images)
    write_phrases(file, [image.phrases for image in images], contents.first_pixel)
    file["images/known_sizes"] = np.array([i.known_size or (0, 0) for i in images], np.int32)
    marks = packed(range(len(images)), (image.marks for image in images))
    file["marks/images"], file["marks/values"] = marks
    file.attrs["supervision"] = json.dumps(contents.supervision)
    for kind, own in contents.names.items():
        spelled = [own.get(i.key, "").encode(errors="replace").replace(b"\0", b"") for i in images]
        file.create_dataset(f"images/names/{kind}", data=spelled, dtype=h5py.string_dtype())


def _blocks(offsets: Any, row_bytes: int) -> list[slice]:
    """Runs of images whose rows take about `_BLOCK_BYTES`."""
    starts = np.unique(offsets[:-1] * row_bytes // _BLOCK_BYTES, return_index=True)[1].tolist()
    return list(map(slice, starts, [*starts[1:], len(offsets) - 1]))


def _write_regions(file: h5py.File, keys: list[str], spool: Spool, shown: bool) -> Iterator[bytes]:
    """Yields what the fingerprint takes in."""
    offsets = file["images/region_offsets"][:]
    regions = {
        name: file.create_dataset(f"regions/{name}", (offsets[-1], *row.shape), row.base)
        for name, row in spool.row_types().items()
    }
    global_features = file.create_dataset(
        "images/overviews", (len(keys), spool.global_size), np.float16
    )
    for block in progress(_blocks(offsets, 2 * spool.feature_size + 24), "Writing", shown=shown):
        parts, data = spool.read_block(keys[block])
        for name, dataset in regions.items():
            dataset[offsets[block.start] : offsets[block.stop]] = parts[name]
        global_features[block] = parts["global"]
        yield data


def _write_extra(file: h5py.File, keys: list[str], extra: Extra) -> Iterator[bytes]:
    """Yields what the fingerprint takes in."""
    group = file.create_group(f"extras/{extra.name}")
    group["offsets"] = offsets = _offsets([extra.count(key) for key in keys])
    values = group.create_dataset("values", (offsets[-1], *extra.shape), extra.dtype)
    yield json.dumps([extra.name, extra.shape, extra.dtype.name]).encode() + offsets.tobytes()
    for block in _blocks(offsets, math.prod(extra.shape) * extra.dtype.itemsize):
        rows = np.concatenate([extra.rows(key) for key in keys[block]])
        if rows.size:
            values[offsets[block.start] : offsets[block.stop]] = rows
        yield rows.tobytes()


def _write_pictures(file: h5py.File, images: list[CorpusImage]) -> None:
    paths = [address(i.picture) if isinstance(i.picture, PictureFile) else b"" for i in images]
    file.create_dataset("images/paths", data=paths, dtype=h5py.string_dtype())
    drawn = [image.picture for image in images if isinstance(image.picture, bytes)]
    if drawn:
        pictures = file.create_dataset("images/pictures", (len(images),), h5py.vlen_dtype(np.uint8))
        for i, picture in enumerate(drawn):
            pictures[i] = np.frombuffer(picture, np.uint8)
