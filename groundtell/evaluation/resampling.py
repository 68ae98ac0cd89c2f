"""A score as a function of how often each image counts, for the bootstrap and for subsets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from groundtell.evaluation.details import Details
from groundtell.metrics.boxes.trials import Trials
from groundtell.metrics.score import Score
from groundtell.metrics.text.ngrams import bleu

Floats = NDArray[np.float64]


class Weighted(NamedTuple):
    """A score as a function of its images' weights."""

    images: Sequence[str]
    score: Callable[[Floats], Floats]  # the images' weights [images, R] → [R]


def weighted(details: Details, metric: str, score: Score) -> Weighted | None:
    """The metric that `score` describes under any weights, or None if its parts are lacking."""
    if score.resampling == "mean":
        if by_image := details.per_image.get(metric):
            values = np.array([*by_image.values()])
            return Weighted([*by_image], lambda weights: values @ weights / len(values))
    elif score.resampling == "bleu":
        if counted := details.bleu_counts:
            counts, order = np.array([*counted.values()], np.float64), int(score.parts[0]) - 1
            return Weighted([*counted], lambda weights: 100 * bleu(weights.T @ counts)[:, order])
    elif score.resampling == "ratio":
        if (ratios := details.ratios) and metric in ratios.by_metric:
            hits, tried = ratios.by_metric[metric]
            return Weighted(ratios.images, lambda w: 100 * (hits @ w) / (tried @ w).clip(1))
    elif score.resampling != "seeds" and details.trials:
        return _grounding(details.trials, metric, score)
    return None


def _class_rates(trials: Trials, name: str) -> Callable[[Floats], tuple[Floats, Floats]]:
    """For each resample, the sum over classes of the share of hits, and the number of classes."""
    from scipy.sparse import csr_array  # slow to import, and task=score does without it

    image, kind, hit = trials.by_metric[name]
    shape = len(trials.classes), len(trials.images)
    tables = [csr_array((n, (kind, image)), shape, np.float64) for n in (hit, np.ones_like(hit))]

    def rates(weights: Floats) -> tuple[Floats, Floats]:
        won, tried = (table @ weights for table in tables)
        return (won / tried.clip(1)).sum(0), (tried > 0).sum(0).clip(1)

    return rates


def _grounding(trials: Trials, metric: str, score: Score) -> Weighted | None:
    """Box accuracy or an F1."""
    names = score.parts if score.resampling == "f1" else (metric,)
    if not all(name in trials.by_metric for name in names):
        return None
    parts = [_class_rates(trials, name) for name in names]

    def accuracy(weights: Floats) -> Floats:
        rates, classes = parts[0](weights)
        return 100 * rates / classes

    def f1(weights: Floats) -> Floats:
        (precision, _), (recall, _), (_, annotated) = (part(weights) for part in parts)
        return np.asarray(200 * precision * recall / annotated / (precision + recall).clip(1e-30))

    return Weighted(trials.images, f1 if score.resampling == "f1" else accuracy)
