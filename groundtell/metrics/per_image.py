"""The base of a metric of one's own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from groundtell.data.info import Reference
from groundtell.data.sentence import GroundedSentence
from groundtell.metrics.score import Score
from groundtell.settings.parts import build


class Described(NamedTuple):
    """One image of an evaluation."""

    words: list[str]  # of the generated caption
    references: Sequence[Reference]
    sentence: GroundedSentence  # the same caption, with its image's id and each word's box


class ImageMetric(ABC):
    """A number for each image. The score is their mean, and a report resamples them."""

    score: Score

    @abstractmethod
    def __call__(self, image: Described) -> float: ...

    def overall(self, values: Sequence[float]) -> float:
        """A metric that overrides this is resampled over seeds alone."""
        return fmean(values)

    def described(self) -> Score:
        a_mean = type(self).overall is ImageMetric.overall
        score = replace(self.score, headline=self.score.headline or 100)
        return replace(score, resampling="mean" if a_mean else "seeds")


def built_metrics(metrics: Mapping[str, Any]) -> list[ImageMetric]:
    """From metrics, or the config nodes that build them. An empty node is left out."""
    return [m if isinstance(m, ImageMetric) else build(m) for m in metrics.values() if m]
