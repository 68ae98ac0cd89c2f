"""A split's annotated words as arrays, so that whole batches are scored at once."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundtell.data.info import Reference
from groundtell.text.lemmas import lemma

if TYPE_CHECKING:
    from torch import Tensor

Ints = NDArray[np.signedinteger[Any]]
Boxes = NDArray[np.float32]


def spans(offsets: Ints, groups: Ints) -> tuple[Ints, Ints]:
    """For every row of these groups: its group's place among them, and its own place in that."""
    sizes = offsets[groups + 1] - offsets[groups]
    owners = np.repeat(np.arange(len(groups)), sizes)
    return owners, np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]


class BatchWords(NamedTuple):
    """The annotated words of one batch, [n] each."""

    images: Ints  # [B] the batch's, in the split
    rows: Ints  # in the split's arrays
    image: Ints  # in the batch
    slot: Ints  # among its image's annotated words
    caption: Ints  # among its image's captions
    word: Ints  # among the words that the model reads
    kind: Ints
    box: Boxes

    def packed(self, values: "Tensor") -> "Tensor":
        """[B, K, T, ...] → [B, A, ...]: each image's annotated words by slot, then padding."""
        import torch  # not above, so that task=score starts without it

        places = np.zeros((2, len(self.images), self.slot.max(initial=0) + 1), np.int64)
        places[:, self.image, self.slot] = self.caption, self.word
        caption, word = torch.from_numpy(places).to(values.device)
        return values[torch.arange(len(values), device=values.device)[:, None], caption, word]


class AnnotatedWords:
    """A row for each word, in the references' order. A `kind` is an index in `classes`."""

    def __init__(
        self,
        references: Mapping[str, Sequence[Reference]],
        classes: Sequence[str],
        lemmatize: Callable[[str], str] = lemma,
    ) -> None:
        self.references, self.ids = references, list(references)
        self.places = {image: place for place, image in enumerate(self.ids)}
        captions = [caption for of_image in references.values() for caption in of_image]
        words = [word for caption in captions for word in caption.annotations]
        self.classes = [*classes, *sorted({word.name for word in words} - set(classes))]
        self.kinds = {name: kind for kind, name in enumerate(self.classes)}

        self.caption_offsets = np.cumsum([0, *map(len, references.values())])
        self._by_caption = by_caption = np.cumsum(
            [0, *(len(caption.annotations) for caption in captions)]
        )
        self.offsets = by_caption[self.caption_offsets]
        self.image = np.repeat(np.arange(len(self.ids), dtype=np.int32), np.diff(self.offsets))
        self.caption = np.repeat(np.arange(len(captions), dtype=np.int32), np.diff(by_caption))
        self.word = np.array([word.word for word in words], np.int32)
        self.kind = np.array([self.kinds[word.name] for word in words], np.int32)
        self.box = np.fromiter((word.box for word in words), (np.float32, 4), len(words))
        self._read(captions, lemmatize)

    def _read(self, captions: Sequence[Reference], lemmatize: Callable[[str], str]) -> None:
        """What the official scorer looks up in a caption. A key is caption · classes + kind."""
        by_lemma: dict[str, list[int]] = {}
        for name, kind in self.kinds.items():
            by_lemma.setdefault(lemmatize(name), []).append(kind)
        named_by = cache(lambda token: by_lemma.get(lemmatize(token), ()) if token else ())
        judged, keys, rows, excused = array("i"), array("q"), array("i"), array("q")
        for index, caption in enumerate(captions):
            key, start, at = index * len(self.classes), len(judged), dict[int, int]()
            annotated = list(enumerate(caption.annotations, start))
            judged.extend([at.setdefault(word.position, row) for row, word in annotated])
            annotated.sort(key=lambda pair: pair[1])
            keys.extend([key + self.kinds[word.name] for _, word in annotated])
            rows.extend([row for row, _ in annotated])
            bare = (token for t, token in enumerate(caption.tokens) if t not in at)
            excused.extend([key + kind for token in bare for kind in named_by(token)])
        self.judged_by = np.asarray(judged)  # of the words at one position, the first answers
        self.boxed_keys, first = np.unique(keys, return_index=True)
        self.boxed_rows = np.asarray(rows)[first]  # a caption's first word of a class
        self.excused_keys = np.sort(excused)  # classes that a caption says without a box

    def rows_of(self, image: str, caption: int | None = None) -> slice:
        """Those of an image, or of one of its captions."""
        place = self.places[image]
        if caption is None:
            return slice(self.offsets[place], self.offsets[place + 1])
        first = self.caption_offsets[place] + caption
        return slice(self._by_caption[first], self._by_caption[first + 1])

    def of(self, ids: Sequence[str]) -> BatchWords:
        images = np.array([self.places[image] for image in ids], np.int64)
        image, slot = spans(self.offsets, images)
        rows = self.offsets[images][image] + slot
        caption = self.caption[rows] - self.caption_offsets[images][image]
        columns = self.word[rows], self.kind[rows], self.box[rows]
        return BatchWords(images, rows, image, slot, caption, *columns)
