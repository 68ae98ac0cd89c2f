"""A split's references, without a Python object for every annotated word."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from groundtell.data.info import SPLITS, Annotation, Reference

if TYPE_CHECKING:
    from groundtell.datamodules.corpus import Corpus

PACKED_ABOVE = 5000  # images; up to it, a dict is quicker and small enough
_TEXTS_AT_ONCE = 4096


class PackedReferences(Mapping[str, list[Reference]]):
    """Keeps the annotations as arrays, and makes an image's references when they are read."""

    def __init__(self, corpus: "Corpus", split: str) -> None:
        images, self._classes = corpus.images(split), corpus.classes
        self._places = {corpus.ids[image]: place for place, image in enumerate(images)}
        counts = np.diff(corpus.caption_offsets)
        self._caption_offsets = np.append(0, counts[images].cumsum())
        # Only this split's are kept: the others may be a hundred times as many.
        in_split = np.repeat(corpus.splits == SPLITS.index(split), counts)
        self._texts: list[str] = []
        for start in range(0, len(in_split), _TEXTS_AT_ONCE):
            if in_split[part := slice(start, start + _TEXTS_AT_ONCE)].any():
                self._texts.extend(corpus.dataset("captions/texts").asstr()[part][in_split[part]])
        captions = corpus.annotations("captions")
        rows = np.flatnonzero(in_split[captions])
        rows = rows[captions[rows].argsort(kind="stable")]
        self._word_offsets = np.append(
            captions[rows].searchsorted(np.flatnonzero(in_split)), len(rows)
        )
        names = "positions", "words", "classes", "boxes"
        self._columns = [corpus.annotations(name)[rows] for name in names]

    def __getitem__(self, image: str) -> list[Reference]:
        place = self._places[image]
        first, end = self._caption_offsets[place : place + 2].tolist()
        offsets = self._word_offsets[first : end + 1].tolist()
        columns = (column[offsets[0] : offsets[-1]].tolist() for column in self._columns)
        words = [
            Annotation(position, word, self._classes[kind], tuple(box))
            for position, word, kind, box in zip(*columns, strict=True)
        ]
        return [
            Reference(text, words[start - offsets[0] : stop - offsets[0]])
            for text, start, stop in zip(self._texts[first:end], offsets, offsets[1:], strict=False)
        ]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
