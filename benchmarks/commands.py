"""Runs a command in a process of its own, with this checkout's code or another's."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

import groundtell
from groundtell.errors import InputError

OWN_CHECKOUT = Path(groundtell.__file__).parents[1]


def run_python(checkout: Path, folder: Path, arguments: list[str], remedy: str) -> str:
    """What it prints. `arguments` must work in every release that `checkout` may hold."""
    paths = filter(None, [str(checkout.resolve()), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, "-P", *arguments]  # -P, as `folder` may hold another checkout
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise InputError(
            f"{checkout}: the benchmark's command failed ({done.stderr.strip()[-400:]}). {remedy}"
        )
    return done.stdout


def in_turns(
    name: str, timed: Callable[[Path, str, int], float], repeats: int, baseline: Path | None
) -> dict[str, float]:
    """The median seconds of this checkout and of any baseline, which take turns, and their ratio.
    `timed` gets a checkout, the name of its figure, and the turn's number."""
    checkouts = {name: OWN_CHECKOUT} | ({f"{name}_baseline": baseline} if baseline else {})
    turns = [
        {key: timed(checkout, key, turn) for key, checkout in checkouts.items()}
        for turn in range(repeats)
    ]
    found = {f"seconds/{key}": median(turn[key] for turn in turns) for key in checkouts}
    if baseline:
        found[f"speedup/{name}"] = found[f"seconds/{name}_baseline"] / found[f"seconds/{name}"]
    return found
