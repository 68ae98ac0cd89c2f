"""Box accuracy, F1_all and F1_loc, as GVD's Flickr30k Entities scorer computes them.

Each score is a mean over classes of the share of trials that hit.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from groundtell.data.boxes import hits
from groundtell.metrics.boxes.annotated import AnnotatedWords, Ints, spans

Flags = NDArray[np.bool_]
Rates = dict[str, float]  # by class
TrialArray = NDArray[np.int32]  # [3, n]: an image's index, a class's index, 0 or 1
# A generated word that names a class. Arrays of them are sorted by image and place.
NAMED = np.dtype([("image", "i4"), ("place", "i4"), ("kind", "i4"), ("box", "f4", 4)])
_CAPTIONS_AT_ONCE = 8192  # precision pairs each of them with each generated word


class GroundingScorer:
    """Scores the images of `words` that are `scored`. An image that is also `unanswered` has no
    generated sentence: its words count against both recalls, and its classes are not counted."""

    def __init__(
        self, words: AnnotatedWords, scored: Flags, unanswered: Flags | None = None
    ) -> None:
        self.words = words
        self.images = [words.ids[image] for image in np.flatnonzero(scored)]
        self.rows = np.flatnonzero(scored[words.image])  # their annotated words
        self._numbers = scored.cumsum() - 1  # an image's index in `images`
        self._unanswered = np.zeros_like(scored) if unanswered is None else unanswered
        answered = self.rows[~self._unanswered[words.image[self.rows]]]
        self.classes = sorted(words.classes[kind] for kind in np.unique(words.kind[answered]))

    def box_accuracy(self, trials: TrialArray) -> tuple[float, Rates]:
        """From `given_trials`: the score, and each class's. There must be `rows`."""
        rates = self._rates(trials)
        return sum(rates.values()) / len(rates), rates

    def f1(self, trials: Mapping[str, TrialArray]) -> tuple[dict[str, float], dict[str, Rates]]:
        """From `generated_trials`: the precisions, recalls and F1s, and each class's. There must
        be `classes`."""
        per_class = {name: self._rates(values) for name, values in trials.items()}
        scores = {
            name: sum(values.values()) / len(self.classes) for name, values in per_class.items()
        }
        for mode in ("all", "loc"):
            precision, recall = per_class[f"precision_{mode}"], per_class[f"recall_{mode}"]
            scores[f"f1_{mode}"] = _f1(scores[f"precision_{mode}"], scores[f"recall_{mode}"])
            per_class[f"f1_{mode}"] = {
                name: _f1(precision.get(name, 0), recall.get(name, 0)) for name in self.classes
            }
        return scores, per_class

    def given_trials(self, hit: Flags) -> TrialArray:
        """A trial for each annotated word. `hit` has a flag for every row of `words`."""
        rows = self.rows
        return self._trials(self.words.image[rows], self.words.kind[rows], hit[rows])

    def generated_trials(self, named: NDArray[Any]) -> dict[str, TrialArray]:
        """`all` also counts wrong and missing words; `loc` judges the right words' boxes alone."""
        offsets = np.searchsorted(named["image"], np.arange(len(self.words.ids) + 1))
        images = np.repeat(np.arange(len(self.words.ids)), np.diff(self.words.caption_offsets))
        blocks = np.array_split(np.arange(len(images)), 1 + len(images) // _CAPTIONS_AT_ONCE)
        parts = (self._precision(named, offsets, block, images[block]) for block in blocks)
        right, wrong = zip(*parts, strict=True)
        said, unsaid, unanswered = self._recall(named)
        return {
            "precision_all": np.hstack([*right, *wrong]),
            "recall_all": np.hstack([said, unsaid, unanswered]),
            "precision_loc": np.hstack(right),
            "recall_loc": np.hstack([said, unanswered]),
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

    def _recall(self, named: NDArray[Any]) -> tuple[TrialArray, TrialArray, TrialArray]:
        """The trials of a box, those lost for a word that the generated sentence lacks, and those
        lost for an unanswered image."""
        width = np.int64(len(self.words.classes))
        image, kind = self.words.image[self.rows], self.words.kind[self.rows]
        table, first = np.unique(named["image"] * width + named["kind"], return_index=True)
        said, places = _find(table, image * width + kind)
        outcome = hits(named["box"][first[places]], self.words.box[self.rows[said]])
        unanswered = self._unanswered[image]
        unsaid = ~said & ~unanswered
        return (
            self._trials(image[said], kind[said], outcome),
            self._trials(image[unsaid], kind[unsaid], False),
            self._trials(image[unanswered], kind[unanswered], False),
        )

    def _trials(self, image: Ints, kind: Ints, hit: Flags | bool) -> TrialArray:
        trials = np.empty((3, len(image)), np.int32)
        trials[0], trials[1], trials[2] = self._numbers[image], kind, hit
        return trials

    def _rates(self, trials: TrialArray) -> Rates:
        tried, won = np.bincount(trials[1]).tolist(), np.bincount(trials[1], trials[2]).tolist()
        return dict(sorted((self.words.classes[k], won[k] / n) for k, n in enumerate(tried) if n))


def _find(table: Ints, keys: Ints) -> tuple[Flags, Ints]:
    """Which keys a sorted table holds, and where those first stand."""
    places = np.searchsorted(table, keys)
    held = places < len(table)
    held[held] = table[places[held]] == keys[held]
    return held, places[held]


def _f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
