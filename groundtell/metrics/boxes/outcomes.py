"""The scores of `BoxAccuracy` and `GroundingF1` for many grounders at once, on arrays."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundtell.data.boxes import hits
from groundtell.metrics.boxes.annotated import AnnotatedWords, BatchWords, Boxes, Ints, spans
from groundtell.metrics.grounding import Entry, Rates, f1_scores
from groundtell.metrics.processes import Records

TrialArray = NDArray[np.int32]  # [3, n]: an image's index, a class's index, 0 or 1
_CAPTIONS_AT_ONCE = 8192  # precision pairs each of them with each generated word
_NAMED = np.dtype([("image", "i4"), ("place", "i4"), ("kind", "i4"), ("box", "f4", 4)])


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


def _find(table: Ints, keys: Ints) -> tuple[NDArray[np.bool_], Ints]:
    """Which keys a sorted table holds, and where those first stand."""
    places = np.searchsorted(table, keys)
    held = places < len(table)
    held[held] = table[places[held]] == keys[held]
    return held, places[held]


class Outcomes:
    """Scores the images that it was given, each once. A grounder has any key.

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
        named = np.empty(len(image), _NAMED)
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
            words = np.frombuffer(named.pop(key), _NAMED)
            # This orders them, and drops the copy of an image that stood twice in one batch.
            order = words["image"].astype(np.int64) << 32 | words["place"]
            self._generated[key] = words[np.unique(order, return_index=True)[1]]
        self.images = [self.words.ids[image] for image in np.flatnonzero(seen)]
        self._numbers = seen.cumsum() - 1  # an image's index in `images`
        self.rows = np.flatnonzero(seen[self.words.image])  # their annotated words

    @property
    def grounders(self) -> list[Any]:
        """The keys of those that pointed for given sentences."""
        return list(self._hits)

    def _trials(self, image: Ints, kind: Ints, hit: Any) -> TrialArray:
        trials = np.empty((3, len(image)), np.int32)
        trials[0], trials[1], trials[2] = self._numbers[image], kind, hit
        return trials

    def given_trials(self, key: Hashable) -> TrialArray:
        rows = self.rows
        return self._trials(self.words.image[rows], self.words.kind[rows], self._hits[key][rows])

    def generated_trials(self, key: Hashable) -> dict[str, TrialArray]:
        named, found = self._generated[key], {}
        offsets = np.searchsorted(named["image"], np.arange(len(self.words.ids) + 1))
        images = np.repeat(np.arange(len(self.words.ids)), np.diff(self.words.caption_offsets))
        blocks = np.array_split(np.arange(len(images)), 1 + len(images) // _CAPTIONS_AT_ONCE)
        parts = {
            "precision": [self._precision(named, offsets, own, images[own]) for own in blocks],
            "recall": [self._recall(named)],
        }
        for side, pairs in parts.items():
            compared, lost = zip(*pairs, strict=True)
            found[f"{side}_all"] = np.hstack([*compared, *lost])
        return found | {
            f"{side}_loc": np.hstack([own for own, _ in pairs]) for side, pairs in parts.items()
        }

    def _precision(
        self, named: NDArray[Any], offsets: Ints, captions: Ints, images: Ints
    ) -> tuple[TrialArray, TrialArray]:
        """The trials of a box, and those lost for a word that one of these captions lacks."""
        words, (pair, word) = self.words, spans(offsets, images)
        word += offsets[images][pair]
        keys = captions[pair] * len(words.classes) + named["kind"][word]
        boxed, places = _find(words.boxed_keys, keys)
        right, wrong = named[word[boxed]], word[~boxed & ~_find(words.excused_keys, keys)[0]]
        outcome = hits(right["box"], words.box[words.boxed_rows[places]])
        return (
            self._trials(right["image"], right["kind"], outcome),
            self._trials(named["image"][wrong], named["kind"][wrong], False),
        )

    def _recall(self, named: NDArray[Any]) -> tuple[TrialArray, TrialArray]:
        """The trials of a box, and those lost for a word that the generated sentence lacks."""
        width = np.int64(len(self.words.classes))
        image, kind = self.words.image[self.rows], self.words.kind[self.rows]
        table, first = np.unique(named["image"] * width + named["kind"], return_index=True)
        said, places = _find(table, image * width + kind)
        outcome = hits(named["box"][first[places]], self.words.box[self.rows[said]])
        return (
            self._trials(image[said], kind[said], outcome),
            self._trials(image[~said], kind[~said], False),
        )

    def _rates(self, trials: TrialArray) -> Rates:
        tried, won = np.bincount(trials[1]).tolist(), np.bincount(trials[1], trials[2]).tolist()
        return dict(sorted((self.words.classes[k], won[k] / n) for k, n in enumerate(tried) if n))

    def box_accuracy(self, key: Hashable) -> tuple[float, Rates]:
        """With each class's. There must be `rows`, as for `f1`."""
        rates = self._rates(self.given_trials(key))
        return sum(rates.values()) / len(rates), rates

    def f1(self, key: Hashable) -> tuple[dict[str, float], dict[str, Rates]]:
        """The scores of `GroundingF1`, and its `per_class`."""
        rates = {name: self._rates(found) for name, found in self.generated_trials(key).items()}
        return f1_scores(rates, rates["recall_all"].keys())

    def given_entries(self, key: Hashable, image: str) -> list[Entry]:
        """Of a grounder whose boxes were kept."""
        place = self.words.places[image]
        boxes = iter(self._boxes[key][slice(*self.words.offsets[place : place + 2])].tolist())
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
