"""Times tokenising and scoring captions, against pycocoevalcap."""

import time

import numpy as np

from groundtell.metrics.captions import CaptionScores, ReferenceSet
from groundtell.metrics.official import OfficialScores
from groundtell.text import ptb

_WORDS, _REFERENCES = 8000, 5


def random_captions(count: int, random: np.random.Generator) -> list[str]:
    """About 11 words each at Zipf's frequencies, with capitals, commas and full stops."""
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    spelling = np.random.default_rng(0)
    words = np.array(
        ["".join(spelling.choice(letters, spelling.integers(2, 9))) for _ in range(_WORDS)]
    )
    frequency = 1 / np.arange(1, _WORDS + 1) ** 1.2
    drawn = random.choice(words, (count, 14), p=frequency / frequency.sum()).tolist()
    endings = random.choice(["", ",", "'s"], (count, 14), p=[0.98, 0.015, 0.005]).tolist()
    return [
        " ".join(map(str.__add__, row[:length], ends)).capitalize() + "."
        for row, ends, length in zip(drawn, endings, random.integers(8, 15, count), strict=True)
    ]


def bench_scoring(images: int) -> dict[str, float]:
    """BLEU, ROUGE-L and CIDEr-D. Raises ScorerUnavailable without Java."""
    random, ids = np.random.default_rng(1), list(range(images))
    lines = random_captions(images * _REFERENCES, random)
    references = {i: lines[i * _REFERENCES : (i + 1) * _REFERENCES] for i in ids}
    first, second = random_captions(images, random), random_captions(images, random)

    def timed(metric: CaptionScores, captions: list[str]) -> tuple[float, dict[str, float]]:
        start = time.perf_counter()
        metric.update(ids, captions)
        scores = {name: float(value) for name, value in metric.compute().items()}
        return time.perf_counter() - start, scores

    ptb.forget_words()
    kept = ReferenceSet(references)
    cold, _ = timed(CaptionScores(kept), first)
    warm, ours = timed(CaptionScores(kept), second)
    official, theirs = timed(OfficialScores(references), second)
    return {
        "seconds/scoring/pycocoevalcap": official,
        "seconds/scoring/first": cold,
        "seconds/scoring/later": warm,
        "speedup/scoring": official / warm,
        "speedup/scoring_first": official / cold,
        "largest_difference/scoring": max(abs(ours[name] - theirs[name]) for name in ours),
    }
