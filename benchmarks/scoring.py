"""Times tokenising and scoring captions, against pycocoevalcap."""

import json
import sys
import time

import numpy as np

from benchmarks.inputs import REFERENCES, random_captions
from groundtell.metrics.captions import CaptionScores, ReferenceSet
from groundtell.metrics.official import OfficialScores
from groundtell.text import ptb


def bench_scoring(images: int) -> dict[str, float]:
    """BLEU, ROUGE-L and CIDEr-D. Raises ScorerUnavailable without Java."""
    random, ids = np.random.default_rng(1), list(range(images))
    lines = random_captions(images * REFERENCES, random)
    references = {i: lines[i * REFERENCES : (i + 1) * REFERENCES] for i in ids}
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


if __name__ == "__main__":
    print(json.dumps(bench_scoring(int(sys.argv[1]))))
