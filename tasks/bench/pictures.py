"""The benchmark of task=caption as a whole command, start-up included."""

import os
import subprocess
import sys
from pathlib import Path

import groundtell
from groundtell.errors import InputError
from groundtell.storage.files import existing
from groundtell.tasks.cli.arguments import quoted


def _cpu_seconds(checkout: Path, arguments: list[str], folder: Path) -> float:
    before = os.times()
    done = subprocess.run(
        [sys.executable, "-m", "groundtell", "task=caption", "out=captioned", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise InputError(f"task=caption failed in {checkout}: {done.stderr.strip()[-300:]}")
    after = os.times()
    return after.children_user + after.children_system - before[2] - before[3]


def bench_pictures(
    folder: Path, checkpoint: str | None, images: str | None, baseline: str | None
) -> dict[str, float]:
    """A first call downloads the models and fills the caches, and is not timed."""
    if not (checkpoint and images):
        raise InputError("The part `pictures` needs bench.checkpoint= and bench.images=.")
    given = {"checkpoint": checkpoint, "images": images}
    arguments = [
        f"{key}={quoted(str(existing(path, f'bench.{key}').resolve()))}"
        for key, path in given.items()
    ]
    own = Path(groundtell.__file__).parent.parent
    _cpu_seconds(own, arguments, folder)
    found = {"cpu_seconds/pictures": (seconds := _cpu_seconds(own, arguments, folder))}
    if baseline:
        other = existing(Path(baseline, "groundtell"), "baseline").parent
        slow = found["cpu_seconds/pictures_baseline"] = _cpu_seconds(other, arguments, folder)
        found["speedup/pictures"] = slow / seconds
    return found
