"""Runs commands with this checkout's code and a baseline's, in turns, and measures them.

This process imports no torch, since a child's peak memory starts at its parent's.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[1]
Figures = dict[str, float]


@dataclass
class Settings:
    parts: list[str] = field(
        default_factory=lambda: ["scoring", "score", "final", "prepare", "evaluation", "report"]
    )
    baseline: str | None = None  # another checkout, which takes turns with this one
    out: str = "runs/benchmarks"
    repeats: int = 3  # turns; each figure is their median
    scored_images: int = 5000
    prepared_images: int = 1000  # with 36 regions of 2,048 features
    small_images: int = 120_000  # prepared with 4 regions of 8 features
    evaluated_images: int = 2500  # and ten times as many
    reported_images: int = 5000
    captioned_images: int = 16  # by the pretrained system
    corpus: str | None = None  # for `final`; by default the demo set
    checkpoint: str | None = None  # for `pictures`
    images: str | None = None  # a folder, for `pictures` and `pretrained`

    def check(self, known: Collection[str]) -> None:
        if unknown := [part for part in self.parts if part not in known]:
            raise SystemExit(f"There is no part {unknown[0]}. Choose from {', '.join(known)}.")
        needs = {"pictures": ["checkpoint", "images"], "pretrained": ["images"]}
        for key in (key for part in self.parts for key in needs.get(part, ())):
            if not (getattr(self, key) and Path(getattr(self, key)).exists()):
                raise SystemExit(f"These parts need {key}=, with a path that exists.")
        if self.baseline and not Path(self.baseline, "groundtell").is_dir():
            raise SystemExit(f"baseline={self.baseline} is no checkout of groundtell.")


class Bench:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings, self.folder = settings, folder
        self.checkouts = {"ours": ROOT}
        if settings.baseline:
            self.checkouts["baseline"] = Path(settings.baseline).resolve()

    def python(self, side: str, *arguments: str, cwd: Path | None = None) -> tuple[Figures, str]:
        """What the process took, and what it printed."""
        paths = [self.checkouts[side], ROOT, *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        command = [sys.executable, "-P", *arguments]  # -P, as `cwd` may hold another checkout
        with tempfile.TemporaryFile("w+") as printed:
            start = time.perf_counter()
            child = subprocess.Popen(
                command, cwd=cwd or self.folder, env=environment, stdout=printed, stderr=printed
            )
            _, child.returncode, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
            printed.seek(0)
            text = printed.read()
        if child.returncode:
            raise SystemExit(f"{text[-2000:]}\nThis failed in {paths[0]}: {' '.join(arguments)}")
        peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return {"seconds": seconds, "cpu_seconds": cpu_seconds, "process_mb": peak}, text

    def groundtell(self, side: str, *arguments: str, cwd: Path | None = None) -> Figures:
        return self.python(side, "-m", "groundtell", *arguments, cwd=cwd)[0]

    @property
    def oldest(self) -> str:
        """The side that writes the inputs, as a later release opens an earlier one's files."""
        return [*self.checkouts][-1]

    def write_input(self, function: str, *arguments: object) -> None:
        call = f"from benchmarks import inputs; inputs.{function}(*{arguments!r})"
        self.python(self.oldest, "-c", call)

    def in_turns(self, name: str, measure: Callable[[str, str], Figures]) -> Figures:
        """Each side's medians, and the ratio of their times. `measure` gets the side, and a new
        name for its output, such as `score_ours0`."""
        turns = [
            {side: measure(side, f"{name}_{side}{turn}") for side in self.checkouts}
            for turn in range(self.settings.repeats)
        ]
        medians = {
            f"{kind}/{name}/{side}": median(turn[side][kind] for turn in turns)
            for kind in turns[0]["ours"]
            for side in self.checkouts
        }
        for kind in ("seconds", "cpu_seconds"):
            if slow := medians.get(f"{kind}/{name}/baseline"):
                medians[f"speedup_in_{kind}/{name}"] = slow / medians[f"{kind}/{name}/ours"]
        return medians
