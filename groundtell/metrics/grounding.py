"""The grounding scores as torchmetrics Metrics, for entries in the official submission format."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from groundtell.data.info import Reference
from groundtell.metrics.base import PerImageMetric, as_tensors
from groundtell.metrics.boxes.entries import Entry as Entry
from groundtell.metrics.boxes.entries import EntryScores, Submission
from groundtell.metrics.boxes.trials import Trial
from groundtell.text.lemmas import lemma


class _GroundingMetric(PerImageMetric):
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
        self.trials: dict[str, list[Trial]] = {}

    def update(self, ids: Sequence[int | str], entries: Sequence[Sequence[Entry]]) -> None:
        self.keep(ids, entries)

    def compute(self) -> dict[str, Tensor]:
        found = self.score(Submission(self.references, self.records(), self.submitted_only))
        self.per_class, self.trials = found.per_class, found.trials
        return as_tensors(found.overall)

    @abstractmethod
    def score(self, submission: Submission) -> EntryScores: ...


class BoxAccuracy(_GroundingMetric):
    """For given sentences: the mean over classes of the share of words whose box is hit.

    An image's entries follow its reference captions, one each.
    """

    def score(self, submission: Submission) -> EntryScores:
        return submission.box_accuracy()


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

    def score(self, submission: Submission) -> EntryScores:
        return submission.f1(self.lemmatize)
