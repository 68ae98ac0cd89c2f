"""Times task=score from start to exit, beside another checkout's."""

import time
from functools import partial
from pathlib import Path

import numpy as np

from groundtell.bench.scoring import random_captions
from groundtell.storage.files import read_json, write_json
from groundtell.tasks.bench.commands import in_turns, run_python

_REFERENCES = 5
_VARIANTS = {"score": "never", "score_with_meteor": "final"}


def bench_score_command(
    folder: Path, images: int, repeats: int, baseline: Path | None
) -> dict[str, float]:
    """The checkouts take turns, and each figure is a median. METEOR's are absent without Java."""
    random, found = np.random.default_rng(1), dict[str, float]()
    for name, each in (("predictions", 1), ("references", _REFERENCES)):
        captions = enumerate(random_captions(images * each, random))
        rows = [{"image_id": at // each, "caption": text} for at, text in captions]
        write_json(folder / f"{name}.json", rows)
    for variant, meteor in _VARIANTS.items():
        times = in_turns(variant, partial(_timed, folder, meteor), repeats, baseline)
        ours = read_json(folder / variant / "metrics.json")
        if meteor != "never" and "meteor" not in ours:
            continue
        found |= times
        if baseline:
            other = read_json(folder / f"{variant}_baseline" / "metrics.json")
            found[f"largest_difference/{variant}"] = max(abs(ours[n] - other[n]) for n in other)
    return found


def _timed(folder: Path, meteor: str, checkout: Path, out: str, _turn: int) -> float:
    files = ["predictions=predictions.json", "references=references.json", f"out={out}"]
    command = ["-m", "groundtell", "task=score", *files, f"scoring.meteor={meteor}"]
    start = time.perf_counter()
    remedy = "Give a checkout of groundtell as baseline=."
    run_python(checkout, folder, [*command, "scoring.spice=never"], remedy)
    return time.perf_counter() - start
