"""The paired bootstrap over images and seeds."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

from groundtell.metrics import built_in
from groundtell.metrics.boxes.trials import Trials
from groundtell.metrics.score import Score, find
from groundtell.metrics.text.ngrams import bleu
from groundtell.reports.runs import Run

Floats = NDArray[np.float64]
LEVEL = 95
_WEIGHTS_AT_ONCE = 2_000_000  # images × resamples; all at once would take gigabytes


class Interval(NamedTuple):
    low: float
    high: float
    few_seeds: bool  # whether it owes half of its width to the small number of seeds


class Draws(NamedTuple):
    """A score, or a difference of two, in each resample."""

    values: Floats  # with the spread over seeds widened to Student's
    unwidened: Floats
    bounds: tuple[float, float]  # of the values that it can have at all

    def minus(self, other: "Draws") -> "Draws":
        bounds = self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0]
        return Draws(self.values - other.values, self.unwidened - other.unwidened, bounds)

    @property
    def interval(self) -> Interval:
        """Cut to the bounds. The true value is never beyond them, so no coverage is lost."""
        ends = (100 - LEVEL) / 2, (100 + LEVEL) / 2
        wide, narrow = (np.percentile(draws, ends) for draws in (self.values, self.unwidened))
        low, high = wide.clip(*self.bounds).tolist()
        return Interval(low, high, bool(np.ptp(wide) > 2 * np.ptp(narrow) + 1e-9))


def _bounds(run: Run, metric: str) -> tuple[float, float]:
    """Older folders describe our scores without their bounds."""
    score = find(metric.removeprefix("train/"), built_in.ALL) or run.describe(metric)
    low, high = getattr(score, "bounds", (None, None))  # TEMP
    return -np.inf if low is None else low, np.inf if high is None else high


def _widening(seeds: int) -> float:
    """From the bootstrap's spread over a few seeds, which is too narrow, to Student's."""
    if seeds < 2:
        return 1.0
    level = (100 + LEVEL) / 200
    return float((seeds / (seeds - 1)) ** 0.5 * stdtrit(seeds - 1, level) / ndtri(level))


class Weighted(NamedTuple):
    """A score as a function of how often each of its images counts."""

    images: Sequence[str]
    score: Callable[[Floats], Floats]  # [images, R] → [R]


def _class_rates(trials: Trials, name: str) -> Callable[[Floats], tuple[Floats, Floats]]:
    """For each resample, the sum over classes of the share of hits, and the number of classes."""
    image, kind, hit = trials.by_metric[name]
    shape = len(trials.classes), len(trials.images)
    tables = [
        csr_array((own, (kind, image)), shape, np.float64) for own in (hit, np.ones_like(hit))
    ]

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


def weighted(run: Run, split: str, metric: str) -> Weighted | None:
    """None if the run did not keep what this score is made of."""
    score = run.describe(metric)
    if score.resampling == "mean":
        if found := run.per_image(split, metric):
            values = np.array([*found.values()])
            return Weighted([*found], lambda weights: values @ weights / len(values))
    elif score.resampling == "bleu":
        if found := run.detail(f"bleu_counts_{split}"):
            counts, order = np.array([*found.values()], np.float64), int(score.parts[0]) - 1
            return Weighted([*found], lambda weights: 100 * bleu(weights.T @ counts)[:, order])
    elif score.resampling == "ratio":
        if (ratios := run.trials(split, "ratios")) and metric in ratios.by_metric:
            hits, tried = ratios.by_metric[metric]
            return Weighted(ratios.images, lambda w: 100 * (hits @ w) / (tried @ w).clip(1))
    elif score.resampling != "seeds" and (trials := run.trials(split)):
        return _grounding(trials, metric, score)
    return None


class Bootstrap:
    """Rows with the same images and the same seeds get the same draws, which pairs them."""

    def __init__(self, resamples: int = 2000) -> None:
        self.resamples = resamples
        self._counts: dict[tuple[Any, ...], list[NDArray[np.uint8]]] = {}
        self._scores: dict[tuple[Run, str, str], Floats | None] = {}

    def _blocks(self, items: Sequence[Any]) -> Iterator[Floats]:
        """The columns of `counts`, a few resamples at a time."""
        if (key := tuple(sorted(items))) not in self._counts:
            random = np.random.default_rng(zlib.crc32(repr(key).encode()))
            chances, step = np.full(len(key), 1 / len(key)), max(1, _WEIGHTS_AT_ONCE // len(key))
            sizes = (min(step, self.resamples - done) for done in range(0, self.resamples, step))
            drawn = (random.multinomial(len(key), chances, size) for size in sizes)
            self._counts[key] = [block.T.astype(np.uint8, order="C") for block in drawn]
        places = np.argsort(np.argsort(items))
        return (block[places].astype(np.float64) for block in self._counts[key])

    def counts(self, items: Sequence[Any]) -> Floats:
        """How often each item is drawn in each resample: [items, R]."""
        return np.hstack([*self._blocks(items)])

    def draws(self, runs: Sequence[Run], split: str, metric: str, key: str) -> Draws | None:
        """The mean over seeds in each resample, or None if there is nothing to resample.

        A resample lacks some rare classes, which shifts a mean over classes. The draws are
        therefore centred on the measured value.
        """
        values = [run.scores[key] for run in runs]
        by_run = [self._resampled(run, split, metric) for run in runs]
        if any(scores is None for scores in by_run):
            if len(runs) < 2:
                return None
            by_run = [np.full(self.resamples, value) for value in values]
        drawn = self.counts([run.seed for run in runs]) / len(runs)
        means = (np.array(by_run) * drawn).sum(0)
        widened = means + (_widening(len(runs)) - 1) * (values @ drawn)
        wide, narrow = (own - own.mean() + np.mean(values) for own in (widened, means))
        return Draws(wide, narrow, _bounds(runs[0], metric))

    def _resampled(self, run: Run, split: str, metric: str) -> Floats | None:
        if (key := (run, split, metric)) not in self._scores:
            own = weighted(run, split, metric)
            self._scores[key] = own and np.hstack([*map(own.score, self._blocks(own.images))])
        return self._scores[key]
