"""Runs a command in a process of its own, with this checkout's code or another's."""

import os
import subprocess
import sys
from pathlib import Path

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
