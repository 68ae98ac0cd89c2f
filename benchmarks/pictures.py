"""The benchmark of task=caption as a whole command, start-up included."""

import os
from pathlib import Path

from groundtell.tasks.bench.commands import OWN_CHECKOUT, run_python
from groundtell.tasks.cli.arguments import quoted

_REMEDY = "Give a bench.checkpoint that it can open, and bench.images that it can caption."


def bench_pictures(
    folder: Path, checkpoint: Path, images: Path, baseline: Path | None
) -> dict[str, float]:
    """A first call downloads the models and fills the caches, and is not timed."""
    given = {"checkpoint": checkpoint, "images": images}
    command = ["-m", "groundtell", "task=caption"]
    command += [f"{key}={quoted(str(path.resolve()))}" for key, path in given.items()]

    def cpu_seconds(checkout: Path, out: str) -> float:
        start = os.times()
        # In the current folder, as the checkpoint may name its extractor by a relative path.
        run_python(checkout, Path.cwd(), [*command, f"out={quoted(str(folder / out))}"], _REMEDY)
        end = os.times()
        return end.children_user + end.children_system - start.children_user - start.children_system

    cpu_seconds(OWN_CHECKOUT, "first")
    found = {"cpu_seconds/pictures": (seconds := cpu_seconds(OWN_CHECKOUT, "second"))}
    if baseline:
        slow = found["cpu_seconds/pictures_baseline"] = cpu_seconds(baseline, "baseline")
        found["speedup/pictures"] = slow / seconds
    return found
