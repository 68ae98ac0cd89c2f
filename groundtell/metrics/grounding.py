"""Box accuracy and F1 as torchmetrics Metrics, for entries in GVD's submission format."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from torch import Tensor

from groundtell.data.boxes import NO_BOX, hits
from groundtell.data.info import Reference
from groundtell.errors import InputError
from groundtell.metrics.base import PerImageMetric, as_tensors
from groundtell.metrics.boxes.annotated import AnnotatedWords
from groundtell.metrics.boxes.scorer import NAMED, GroundingScorer, TrialArray
from groundtell.text.lemmas import lemma


class SubmissionEntry(TypedDict):
    """The grounded words of one sentence, as the official submission has them."""

    clss: list[str]
    idx_in_sent: list[int]
    bbox: list[list[float]]


class _GroundingMetric(PerImageMetric):
    """After `compute`, `per_class` has each class's score, and `trials` the image, class and
    outcome of each trial. It gives no score if no word is annotated."""

    higher_is_better = True

    def __init__(
        self,
        references: Mapping[Any, Sequence[Reference]],
        *,
        submitted_only: bool = False,
        **options: Any,
    ) -> None:
        """An image that is not submitted counts against the score, unless `submitted_only`."""
        super().__init__(**options)
        self.references = {str(image): captions for image, captions in references.items()}
        self.submitted_only = submitted_only
        self.per_class: dict[str, dict[str, float]] = {}
        self.trials: dict[str, list[tuple[str, str, bool]]] = {}

    def update(
        self, ids: Sequence[int | str], entries: Sequence[Sequence[SubmissionEntry]]
    ) -> None:
        self.keep(ids, entries)

    def _submitted(self) -> dict[str, list[SubmissionEntry]]:
        records = self.records()
        return {image: records[image] for image in self.references if image in records}

    def _scorer(self, words: AnnotatedWords, submitted: Mapping[str, object]) -> GroundingScorer:
        answered = np.array([image in submitted for image in words.ids], bool)
        return GroundingScorer(words, answered | (not self.submitted_only), ~answered)

    def _keep_trials(self, scorer: GroundingScorer, trials: Mapping[str, TrialArray]) -> None:
        images, classes = scorer.images, scorer.words.classes
        self.trials = {
            name: [
                (images[image], classes[kind], bool(hit)) for image, kind, hit in rows.T.tolist()
            ]
            for name, rows in trials.items()
        }


class BoxAccuracy(_GroundingMetric):
    """For given sentences: the mean over classes of the share of words whose box is hit.

    An image's entries follow its reference captions, one each.
    """

    def compute(self) -> dict[str, Tensor]:
        words, submitted = AnnotatedWords(self.references, []), self._submitted()
        boxes = np.full_like(words.box, np.nan)
        for image, entries in submitted.items():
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
        if not len((scorer := self._scorer(words, submitted)).rows):
            return {}
        trials = scorer.given_trials(hits(boxes, words.box))
        self._keep_trials(scorer, {"box_acc": trials})
        accuracy, self.per_class["box_acc"] = scorer.box_accuracy(trials)
        return as_tensors({"box_acc": accuracy})


class GroundingF1(_GroundingMetric):
    """For generated sentences, one entry per image. `all` also punishes wrong and missing words;
    `loc` judges the boxes of the right words alone. F1 is 0 where the official one is NaN."""

    def __init__(
        self,
        references: Mapping[Any, Sequence[Reference]],
        *,
        lemmatize: Callable[[str], str] = lemma,
        **options: Any,
    ) -> None:
        super().__init__(references, **options)
        self.lemmatize = lemmatize

    def compute(self) -> dict[str, Tensor]:
        for image, entries in (submitted := self._submitted()).items():
            if len(entries) != 1:
                raise InputError(
                    f"Image {image} has {len(entries)} entries. Give one: the generated sentence."
                )
        said = sorted({name for (entry,) in submitted.values() for name in entry["clss"]})
        words = AnnotatedWords(self.references, said, self.lemmatize)
        if not (scorer := self._scorer(words, submitted)).classes:
            return {}
        named = [
            (words.places[image], place, words.kinds[name], box)
            for image, (entry,) in submitted.items()
            for place, (name, box) in enumerate(zip(entry["clss"], entry["bbox"], strict=True))
        ]
        self._keep_trials(scorer, trials := scorer.generated_trials(np.array(named, NAMED)))
        scores, self.per_class = scorer.f1(trials)
        return as_tensors(scores)


def _box_at(entry: SubmissionEntry, position: int) -> Sequence[float]:
    positions = entry["idx_in_sent"]
    return entry["bbox"][positions.index(position)] if position in positions else NO_BOX
