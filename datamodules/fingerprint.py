"""A corpus's fingerprint: the digest of all in its file that a model can train on.

Stored runs know their corpus by it, so it must stay the same for a file of any version. A new part
of the format therefore counts only where a file has it.
"""

import hashlib
import json
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

_BLOCK_BYTES = 2**23  # moved at once: HDF5 takes longer over a call than over a small image
_ANNOTATIONS = ("captions", "positions", "words", "classes", "boxes")
_TABLES = (
    "images/sizes", "images/splits", "images/region_offsets", "images/caption_offsets",
    "captions/word_offsets", "captions/words", *(f"annotations/{name}" for name in _ANNOTATIONS),
    "references/offsets", *(f"held_out_annotations/{name}" for name in _ANNOTATIONS),
    "images/ids", "captions/texts", "references/texts", "held_out_annotations/names",
    "words/names", "words/vectors", "words/offsets", "global_words/names", "global_words/vectors",
)  # fmt: skip
_REGIONS = ("features", "boxes", "labels", "scores", "logit_terms")


def fingerprint(file: h5py.File) -> str:
    """Reads the whole file, a block at a time."""
    digest = hashlib.sha256(file["info"][()])
    for part in (_tables, _regions, _extras):
        for data in part(file):
            digest.update(data)
    return digest.hexdigest()[:16]


def blocks(offsets: NDArray[np.int64], row_bytes: int) -> list[slice]:
    """Runs of images whose rows are few enough to read or write at once."""
    starts = np.unique(offsets[:-1] * row_bytes // _BLOCK_BYTES, return_index=True)[1].tolist()
    return list(map(slice, starts, [*starts[1:], len(offsets) - 1]))


def _row_bytes(dataset: h5py.Dataset) -> int:
    return int(math.prod(dataset.shape[1:]) * dataset.dtype.itemsize)


def _tables(file: h5py.File) -> Iterator[Any]:
    for table in (file[name] for name in _TABLES if name in file):
        is_text = h5py.check_string_dtype(table.dtype)
        yield json.dumps(table.asstr()[:].tolist()).encode() if is_text else table[:].tobytes()


def _regions(file: h5py.File) -> Iterator[Any]:
    """Image by image: each part of its regions, and then its global feature."""
    offsets = file["images/region_offsets"][:]
    parts = [file["regions"][name] for name in _REGIONS if name in file["regions"]]
    for block in blocks(offsets, sum(map(_row_bytes, parts))):
        bounds = offsets[block.start : block.stop + 1]
        arrays = [part[bounds[0] : bounds[-1]] for part in parts]
        rows = pairwise((bounds - bounds[0]).tolist())
        for (start, stop), feature in zip(rows, file["images/overviews"][block], strict=True):
            yield from (array[start:stop] for array in arrays)
            yield feature


def _extras(file: h5py.File) -> Iterator[Any]:
    for name, group in sorted(file.get("extras", {}).items()):
        offsets, values = group["offsets"][:], group["values"]
        yield json.dumps([name, values.shape[1:], values.dtype.name]).encode() + offsets.tobytes()
        for block in blocks(offsets, _row_bytes(values)):
            yield values[offsets[block.start] : offsets[block.stop]].tobytes()
