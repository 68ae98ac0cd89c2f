"""The paired bootstrap over images and seeds."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from groundtell.evaluation.resampling import Floats
from groundtell.evaluation.result import Result
from groundtell.metrics import built_in
from groundtell.metrics.score import find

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
    bounds: tuple[float, float]  # the least and the most that it can be

    def minus(self, other: "Draws") -> "Draws":
        bounds = self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0]
        return Draws(self.values - other.values, self.unwidened - other.unwidened, bounds)

    @property
    def interval(self) -> Interval:
        """The percentile interval, cut to the bounds."""
        ends = (100 - LEVEL) / 2, (100 + LEVEL) / 2
        wide, narrow = (np.percentile(draws, ends) for draws in (self.values, self.unwidened))
        low, high = wide.clip(*self.bounds).tolist()
        return Interval(low, high, bool(np.ptp(wide) > 2 * np.ptp(narrow) + 1e-9))


def _bounds(run: Result, metric: str) -> tuple[float, float]:
    """The range of a score. Older folders describe ours without it."""
    score = find(metric.removeprefix("train/"), built_in.ALL) or run.describe(metric)
    low, high = score.bounds
    return -np.inf if low is None else low, np.inf if high is None else high


def _widening(seeds: int) -> float:
    """The factor from the bootstrap's spread over few seeds, which is too narrow, to Student's."""
    if seeds < 2:
        return 1.0
    level = (100 + LEVEL) / 200
    return float((seeds / (seeds - 1)) ** 0.5 * stdtrit(seeds - 1, level) / ndtri(level))


class Bootstrap:
    """Resamples images and seeds. Rows that share them get the same draws, which pairs them."""

    def __init__(self, resamples: int = 2000) -> None:
        self.resamples = resamples
        self._counts: dict[tuple[Any, ...], list[NDArray[np.uint8]]] = {}
        self._scores: dict[tuple[Result, str, str], Floats | None] = {}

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

    def draws(self, runs: Sequence[Result], split: str, metric: str, key: str) -> Draws | None:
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
        wide, narrow = (draws - draws.mean() + np.mean(values) for draws in (widened, means))
        # A score that hardly varies, as an oracle's of 100, then bounds a difference to it.
        least, most = np.clip([wide.min(), wide.max()], *_bounds(runs[0], metric)).tolist()
        return Draws(wide, narrow, (least, most))

    def _resampled(self, run: Result, split: str, metric: str) -> Floats | None:
        if (key := (run, split, metric)) not in self._scores:
            weighted = run.weighted(split, metric)
            self._scores[key] = weighted and np.hstack(
                [*map(weighted.score, self._blocks(weighted.images))]
            )
        return self._scores[key]
