"""Collects where many grounders pointed in an evaluation, over batches and processes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundtell.data.boxes import hits
from groundtell.metrics.boxes.annotated import AnnotatedWords, BatchWords, Boxes, Ints
from groundtell.metrics.boxes.scorer import NAMED, GroundingScorer, Rates, TrialArray
from groundtell.metrics.grounding import Entry
from groundtell.metrics.processes import Records


class Generated(NamedTuple):
    """A batch's generated sentences."""

    words: Sequence[Sequence[int]]
    boxes: Boxes  # [B, T, 4]


class _Judged(NamedTuple):
    """What is kept of a batch, by grounder."""

    images: Ints
    rows: Ints
    hits: dict[Hashable, NDArray[np.bool_]]
    boxes: dict[Hashable, Boxes]
    named: dict[Hashable, NDArray[Any]]  # the generated words that name a class


class Outcomes:
    """Counts each image once. Any hashable key may stand for a grounder.

    Until `gather`, the results wait in a temporary file.
    """

    def __init__(self, words: AnnotatedWords, word_classes: Sequence[int]) -> None:
        self.words = words
        self._word_kinds = [words.kinds[words.classes[c]] if c >= 0 else -1 for c in word_classes]
        self._batches = Records[_Judged]("the grounding results")

    def update(
        self,
        batch: BatchWords,
        given: Mapping[Any, Boxes],
        generated: Mapping[Any, Generated],
        kept: Collection[Any] = (),
    ) -> None:
        """`given` has a box [n, 4] for each of the batch's words. Only the `kept` ones stay."""
        answering = np.arange(len(batch.rows)) + self.words.judged_by[batch.rows] - batch.rows
        outcomes = hits(np.stack([*given.values()])[:, answering], batch.box)
        judged = _Judged(
            batch.images,
            batch.rows,
            dict(zip(given, outcomes, strict=True)),
            {key: given[key] for key in kept},
            {key: self._named(batch.images, sentences) for key, sentences in generated.items()},
        )
        self._batches.append(judged)

    def _named(self, images: Ints, sentences: Generated) -> NDArray[Any]:
        kinds = np.full(sentences.boxes.shape[:2], -1)
        for row, sentence in zip(kinds, sentences.words, strict=True):
            row[: len(sentence)] = [self._word_kinds[word] for word in sentence]
        image, place = np.nonzero(kinds >= 0)
        named = np.empty(len(image), NAMED)
        named["image"], named["place"] = images[image], place
        named["kind"], named["box"] = kinds[image, place], sentences.boxes[image, place]
        return named

    def gather(self) -> None:
        """Comes between the updates and the scores. All processes must call it together."""
        size, seen = len(self.words.kind), np.zeros(len(self.words.ids), bool)
        self._hits = defaultdict[Hashable, NDArray[np.bool_]](lambda: np.zeros(size, bool))
        self._boxes = defaultdict[Hashable, Boxes](lambda: np.zeros((size, 4), np.float32))
        named = defaultdict[Hashable, bytearray](bytearray)
        for batch in self._batches.of_every_process():
            new = ~seen[self.words.image[batch.rows]]
            for key, outcome in batch.hits.items():
                self._hits[key][batch.rows[new]] = outcome[new]
            for key, boxes in batch.boxes.items():
                self._boxes[key][batch.rows[new]] = boxes[new]
            for key, words in batch.named.items():
                named[key] += words[~seen[words["image"]]].tobytes()
            seen[batch.images] = True
        self._generated: dict[Hashable, NDArray[Any]] = {}
        for key in list(named):
            words = np.frombuffer(named.pop(key), NAMED)
            # This orders them, and drops the copy of an image that stood twice in one batch.
            order = words["image"].astype(np.int64) << 32 | words["place"]
            self._generated[key] = words[np.unique(order, return_index=True)[1]]
        self.scorer = GroundingScorer(self.words, seen)

    @property
    def grounders(self) -> list[Any]:
        """The keys of those that pointed for given sentences."""
        return list(self._hits)

    def given_trials(self, key: Hashable) -> TrialArray:
        return self.scorer.given_trials(self._hits[key])

    def generated_trials(self, key: Hashable) -> dict[str, TrialArray]:
        return self.scorer.generated_trials(self._generated[key])

    def box_accuracy(self, key: Hashable) -> tuple[float, Rates]:
        return self.scorer.box_accuracy(self.given_trials(key))

    def f1(self, key: Hashable) -> tuple[dict[str, float], dict[str, Rates]]:
        return self.scorer.f1(self.generated_trials(key))

    def given_entries(self, key: Hashable, image: str) -> list[Entry]:
        """Of a grounder whose boxes were kept."""
        boxes = iter(self._boxes[key][self.words.rows_of(image)].tolist())
        return [
            Entry(
                clss=[word.name for word in caption.annotations],
                idx_in_sent=[word.position for word in caption.annotations],
                bbox=[next(boxes) for _ in caption.annotations],
            )
            for caption in self.words.references[image]
        ]

    def generated_entries(self, key: Hashable, image: str) -> list[Entry]:
        named, place = self._generated[key], self.words.places[image]
        images = named["image"]
        own = named[bisect_left(images, place) : bisect_left(images, place + 1)]
        names = [self.words.classes[kind] for kind in own["kind"].tolist()]
        return [Entry(clss=names, idx_in_sent=own["place"].tolist(), bbox=own["box"].tolist())]
