"""Box accuracy and F1 of entries in the official submission format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from groundtell.data.boxes import hits
from groundtell.data.info import Reference
from groundtell.errors import InputError
from groundtell.metrics.boxes.annotated import AnnotatedWords
from groundtell.metrics.boxes.scorer import NAMED, GroundingScorer, TrialArray
from groundtell.metrics.boxes.trials import Trial
from groundtell.text.lemmas import lemma

_NO_BOX = [np.nan] * 4  # hits nothing


class Entry(TypedDict):
    """The grounded words of one sentence, in the official submission format."""

    clss: list[str]
    idx_in_sent: list[int]
    bbox: list[list[float]]


@dataclass
class EntryScores:
    """All are empty if no word is annotated."""

    overall: dict[str, float] = field(default_factory=dict)
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)
    trials: dict[str, list[Trial]] = field(default_factory=dict)


class Submission:
    def __init__(
        self,
        references: Mapping[str, Sequence[Reference]],
        entries: Mapping[str, Sequence[Entry]],
        submitted_only: bool = False,
    ) -> None:
        """An image that is not submitted counts against the score, unless `submitted_only`."""
        self.references, self.submitted_only = references, submitted_only
        self.entries = {image: entries[image] for image in references if image in entries}

    def box_accuracy(self) -> EntryScores:
        """An image's entries follow its reference captions, one each."""
        words = AnnotatedWords(self.references, [])
        boxes = np.full_like(words.box, np.nan)
        for image, entries in self.entries.items():
            if len(entries) != len(captions := self.references[image]):
                raise InputError(
                    f"Image {image} has {len(entries)} entries for {len(captions)} reference "
                    "captions. Give one entry per caption, in the references' order."
                )
            answers = [
                _box_at(entry, word.position)
                for entry, caption in zip(entries, captions, strict=True)
                for word in caption.annotations
            ]
            boxes[words.rows_of(image)] = np.reshape(answers, (-1, 4))
        if not len((scorer := self._scorer(words, self.entries)).rows):
            return EntryScores()
        trials = scorer.given_trials(hits(boxes, words.box))
        score, per_class = scorer.box_accuracy(trials)
        listed = _listed(scorer, {"box_acc": trials})
        return EntryScores({"box_acc": score}, {"box_acc": per_class}, listed)

    def f1(self, lemmatize: Callable[[str], str] = lemma) -> EntryScores:
        """An image has one entry, for its generated sentence."""
        for image, entries in self.entries.items():
            if len(entries) != 1:
                raise InputError(
                    f"Image {image} has {len(entries)} entries. Give one: the generated sentence."
                )
        said = sorted({name for (entry,) in self.entries.values() for name in entry["clss"]})
        words = AnnotatedWords(self.references, said, lemmatize)
        if not (scorer := self._scorer(words, self.entries)).classes:
            return EntryScores()
        named = [
            (words.places[image], place, words.kinds[name], box)
            for image, (entry,) in self.entries.items()
            for place, (name, box) in enumerate(zip(entry["clss"], entry["bbox"], strict=True))
        ]
        trials = scorer.generated_trials(np.array(named, NAMED))
        return EntryScores(*scorer.f1(trials), _listed(scorer, trials))

    def _scorer(self, words: AnnotatedWords, submitted: Iterable[str]) -> GroundingScorer:
        answered = np.zeros(len(words.ids), bool)
        answered[[words.places[image] for image in submitted]] = True
        scored = answered if self.submitted_only else np.ones_like(answered)
        return GroundingScorer(words, scored, ~answered)


def _box_at(entry: Entry, position: int) -> list[float]:
    positions = entry["idx_in_sent"]
    return entry["bbox"][positions.index(position)] if position in positions else _NO_BOX


def _listed(scorer: GroundingScorer, trials: Mapping[str, TrialArray]) -> dict[str, list[Trial]]:
    images, classes = scorer.images, scorer.words.classes
    return {
        name: [(images[image], classes[kind], bool(hit)) for image, kind, hit in own.T.tolist()]
        for name, own in trials.items()
    }
