"""The paired bootstrap over images and seeds."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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


def interval(draws: Floats) -> tuple[float, float]:
    low, high = np.percentile(draws, [(100 - LEVEL) / 2, (100 + LEVEL) / 2])
    return float(low), float(high)


def _widening(seeds: int) -> float:
    """From the bootstrap's spread over a few seeds, which is too narrow, to Student's."""
    if seeds < 2:
        return 1.0
    level = (100 + LEVEL) / 200
    return float((seeds / (seeds - 1)) ** 0.5 * stdtrit(seeds - 1, level) / ndtri(level))


def _class_rates(trials: Trials, name: str, weights: Floats) -> tuple[Floats, Floats]:
    """For each resample, the sum over classes of the share of hits, and the number of classes."""
    image, kind, hit = trials.by_metric[name]
    shape = len(trials.classes), len(trials.images)
    won, tried = (
        csr_array((values, (kind, image)), shape, np.float64) @ weights
        for values in (hit, np.ones_like(hit))
    )
    return (won / tried.clip(1)).sum(0), (tried > 0).sum(0).clip(1)


def grounding_score(
    trials: Trials, metric: str, weights: Floats, score: Score | None = None
) -> Floats | None:
    """Box accuracy or an F1, with each image counted as often as `weights` [images, R] says."""
    score = score or find(metric, built_in.GROUNDING) or Score(metric)
    if score.resampling == "classes" and metric in trials.by_metric:
        rates, classes = _class_rates(trials, metric, weights)
        return 100 * rates / classes
    if score.resampling != "f1" or not trials.by_metric.keys() >= set(score.parts):
        return None
    (precision, _), (recall, _), (_, annotated) = (
        _class_rates(trials, part, weights) for part in score.parts
    )
    return np.asarray(200 * precision * recall / annotated / (precision + recall).clip(1e-30))


class Bootstrap:
    """Rows with the same images and the same seeds get the same draws, which pairs them."""

    def __init__(self, resamples: int = 2000) -> None:
        self.resamples = resamples
        self._counts: dict[tuple[Any, ...], Floats] = {}
        self._scores: dict[tuple[Path, str, str], Floats | None] = {}

    def counts(self, items: Sequence[Any]) -> Floats:
        """How often each item is drawn in each resample: [items, R]."""
        if (key := tuple(sorted(items))) not in self._counts:
            random = np.random.default_rng(zlib.crc32(repr(key).encode()))
            drawn = random.multinomial(len(key), np.full(len(key), 1 / len(key)), self.resamples)
            self._counts[key] = drawn.T.astype(np.float64)
        return self._counts[key][np.argsort(np.argsort(items))]

    def draws(self, runs: Sequence[Run], split: str, metric: str, key: str) -> Floats | None:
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
        means = (np.array(by_run) * drawn).sum(0) + (_widening(len(runs)) - 1) * (values @ drawn)
        return np.asarray(means - means.mean() + np.mean(values))

    def _resampled(self, run: Run, split: str, metric: str) -> Floats | None:
        if (key := (run.folder, split, metric)) not in self._scores:
            self._scores[key] = self._score(run, split, metric)
        return self._scores[key]

    def _score(self, run: Run, split: str, metric: str) -> Floats | None:
        score = run.describe(metric)
        if score.resampling == "mean":
            found = (run.detail(f"{score.parts[0]}_{split}") or {}).get(metric)
            return found and np.array([*found.values()]) @ self.counts([*found]) / len(found)
        if score.resampling == "bleu":
            if not (found := run.detail(f"bleu_counts_{split}")):
                return None
            orders = bleu(self.counts([*found]).T @ [*found.values()])
            return 100 * orders[:, int(score.parts[0]) - 1]
        if score.resampling == "ratio":
            if not (ratios := run.trials(split, "ratios")) or metric not in ratios.by_metric:
                return None
            hits, tried = ratios.by_metric[metric] @ self.counts(ratios.images)
            return np.asarray(100 * hits / tried.clip(1))
        trials = None if score.resampling == "seeds" else run.trials(split)
        return trials and grounding_score(trials, metric, self.counts(trials.images), score)
