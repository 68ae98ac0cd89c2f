"""Writes and reads a corpus's boxed phrases.

Nothing trains on them, so they are no part of its fingerprint.
"""

from collections.abc import Iterator, Mapping, Sequence

import h5py
import numpy as np

from groundtell.data.info import Phrase


def write_phrases(file: h5py.File, images: Sequence[Sequence[Phrase]], first_pixel: int) -> None:
    phrases, group = [phrase for own in images for phrase in own], file.create_group("phrases")
    types = {names: i for i, names in enumerate(sorted({phrase.types for phrase in phrases}))}
    rows = [(p.caption, p.start, p.stop, types[p.types]) for p in phrases]
    group["offsets"] = np.cumsum([0, *map(len, images)])
    group["rows"] = np.array(rows, np.int32).reshape(-1, 4)
    group["box_offsets"] = np.cumsum([0, *(len(phrase.boxes) for phrase in phrases)])
    group["boxes"] = np.array([box for p in phrases for box in p.boxes], np.float32).reshape(-1, 4)
    group.create_dataset("types", data=[*map("/".join, types)], dtype=h5py.string_dtype())
    group.attrs["first_pixel"] = first_pixel


class StoredPhrases(Mapping[str, list[Phrase]]):
    """Keeps the arrays, and makes an image's phrases when they are read."""

    def __init__(self, group: h5py.Group, positions: Mapping[str, int]) -> None:
        self._positions, self.first_pixel = positions, int(group.attrs["first_pixel"])
        self._offsets, self._rows = group["offsets"][:], group["rows"][:]
        self._box_offsets, self._boxes = group["box_offsets"][:], group["boxes"][:]
        self._types = [tuple(filter(None, own.split("/"))) for own in group["types"].asstr()[:]]

    def __getitem__(self, image: str) -> list[Phrase]:
        place = self._positions[image]
        first, end = self._offsets[place : place + 2]
        offsets = self._box_offsets[first : end + 1].tolist()
        rows = zip(self._rows[first:end].tolist(), offsets, offsets[1:], strict=False)
        return [
            Phrase(k, start, stop, self._types[t], tuple(map(tuple, self._boxes[a:b].tolist())))
            for (k, start, stop, t), a, b in rows
        ]

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)
