"""Times a whole training step: forward, backward, clipping and Adam."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from groundtell.batch import Regions, Sentences
from groundtell.info import CorpusInfo
from groundtell.networks.captioner import Captioner
from groundtell.networks.gvd_cvae import GVD_CLASSES, GvdCvae
from groundtell.networks.literal import gvd_cvae_terms, updown_terms
from groundtell.networks.updown import UpDown
from groundtell.objectives.object_terms import ObjectTerms, cluster, perceptual
from groundtell.vocabulary import SPECIAL_WORDS

Terms = Callable[[], Mapping[str, Tensor]]
_LABELS = 80


@dataclass
class Workload:
    images: int
    captions: int
    regions: int
    feature_size: int
    vocabulary: int
    mean_words: float
    max_words: int

    def info(self) -> CorpusInfo:
        words = [*SPECIAL_WORDS, *(f"w{i}" for i in range(self.vocabulary - len(SPECIAL_WORDS)))]
        classes = [f"c{i}" for i in range(GVD_CLASSES)]
        size = self.feature_size
        return CorpusInfo(words, [-1] * len(words), classes, words[2 : 2 + _LABELS], size, size)

    def batch(self, device: torch.device) -> tuple[Regions, Sentences]:
        """Random, with caption lengths spread as real ones are."""
        random, shape = np.random.default_rng(0), (self.images, self.regions)
        lengths = random.gamma(7, self.mean_words / 7, (self.images, self.captions))
        lengths = lengths.round().clip(1, self.max_words).astype(int)
        words = [[random.integers(2, self.vocabulary, n).tolist() for n in row] for row in lengths]
        features = torch.randn(*shape, self.feature_size).relu().half()
        regions = Regions(
            features=features,
            overview=features.mean(1),
            boxes=(torch.rand(*shape, 4) * 500).sort(-1).values,
            labels=torch.randint(min(_LABELS, self.vocabulary - 2), shape),
            scores=torch.rand(shape),
            mask=torch.ones(shape, dtype=torch.bool),
            sizes=torch.full((self.images, 2), 500),
        )
        return regions.to(device), Sentences.of(words).to(device)


@dataclass
class StepTimer:
    device: torch.device
    repeats: int
    bfloat16: bool  # for the fast path; the literal one stays in float32

    def step(self, network: Captioner[Any], terms: Terms, fast: bool = True) -> Callable[[], None]:
        adam = torch.optim.Adam(network.parameters(), lr=1e-5, fused=fast or None)

        def run() -> None:
            adam.zero_grad()
            with torch.autocast(self.device.type, torch.bfloat16, enabled=fast and self.bfloat16):
                loss = torch.stack(list(terms().values())).sum()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            adam.step()
            if self.device.type == "cuda":
                torch.cuda.synchronize()

        return run

    def median_seconds(self, steps: Mapping[str, Callable[[], None]]) -> dict[str, float]:
        """After one warm-up. The steps take turns, so that a slow spell hits them alike."""
        times: dict[str, list[float]] = {name: [] for name in steps}
        for _ in range(self.repeats + 1):
            for name, run in steps.items():
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
        return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def _seconds(times: Mapping[str, float], family: str) -> dict[str, float]:
    return {f"seconds/{family}/{name}": value for name, value in times.items()}


def bench_gvd_cvae(
    workload: Workload, sizes: Mapping[str, Any], timer: StepTimer
) -> dict[str, float]:
    regions, sentences = workload.batch(timer.device)
    gumbel = GvdCvae(workload.info(), **sizes).to(timer.device)
    exact = GvdCvae(workload.info(), estimator="exact", **sizes).to(timer.device)
    times = timer.median_seconds(
        {
            "literal": timer.step(
                gumbel, lambda: gvd_cvae_terms(gumbel, regions, sentences), False
            ),
            "gumbel": timer.step(
                gumbel, lambda: gumbel.loss_terms(gumbel.encode(regions), sentences)
            ),
            "exact": timer.step(exact, lambda: exact.loss_terms(exact.encode(regions), sentences)),
        }
    )
    return _seconds(times, "gvd_cvae") | {
        "speedup/gvd_cvae": times["literal"] / times["exact"],
        "speedup/gvd_cvae_gumbel": times["literal"] / times["gumbel"],
    }


def bench_updown(
    workload: Workload, sizes: Mapping[str, Any], timer: StepTimer
) -> dict[str, float]:
    (regions, sentences), info = workload.batch(timer.device), workload.info()
    network = UpDown(info, **sizes).to(timer.device)
    losses = ObjectTerms(info, {"cluster": cluster, "perceptual": perceptual}).to(timer.device)

    def with_losses() -> dict[str, Tensor]:
        images = network.encode(regions)
        extra = losses(images.objects, regions.labels, regions.mask, network.embedding)
        return {**network.loss_terms(images, sentences), **extra}

    times = timer.median_seconds(
        {
            "literal": timer.step(
                network, lambda: updown_terms(network, regions, sentences), False
            ),
            "fast": timer.step(
                network, lambda: network.loss_terms(network.encode(regions), sentences)
            ),
            "with_losses": timer.step(network, with_losses),
        }
    )
    return _seconds(times, "updown") | {
        "speedup/updown": times["literal"] / times["fast"],
        "overhead_percent/object_losses": 100 * (times["with_losses"] / times["fast"] - 1),
    }
