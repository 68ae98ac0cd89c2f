"""The process in which the default launcher runs one job.

The launcher sends the job to its standard input. Lines for the console go back on its standard
output, and all else that the job prints goes to its standard error.
"""

import json
import logging
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import cloudpickle
from filelock import FileLock
from hydra.core.singleton import Singleton
from hydra.core.utils import setup_globals

import groundtell
from groundtell.storage.files import write_bytes
from groundtell.tasks.cli import set_up_process
from groundtell.tasks.cli.console import plain_errors

SHARED_FOLDER = "GROUNDTELL_POOL"  # set for workers that run side by side, to a folder of theirs
NO_MEMORY = 75  # the exit status with which such a worker asks to be tried again alone
LINE_START = b"groundtell: "
SECONDS_BETWEEN_EPOCH_LINES = 60


def child_environment() -> dict[str, str]:
    """This process's variables, with which another finds groundtell even in a checkout."""
    paths = [str(Path(groundtell.__file__).parent.parent), os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def exit_if_interrupted(status: int) -> None:
    """Ends this process too if a child's exit status says that it was told to stop."""
    if (code := status if status >= 0 else 128 - status) - 128 in (signal.SIGINT, signal.SIGTERM):
        sys.exit(code)


def has_neighbours() -> bool:
    return SHARED_FOLDER in os.environ


def turn_at(run: Path) -> AbstractContextManager[object]:
    """Two jobs may be one run, as when a search draws the same values twice. The second waits."""
    if not has_neighbours():
        return nullcontext()
    return FileLock(Path(os.environ[SHARED_FOLDER], f"{run.name}.lock"))


class _ToLauncher(logging.Handler):
    """Passes on warnings, the multirun's own lines, and an epoch's line now and then."""

    def __init__(self, pipe: int) -> None:
        super().__init__()
        self._pipe, self._epoch_shown_at = pipe, time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "groundtell.callbacks.progress":
            if time.monotonic() - self._epoch_shown_at < SECONDS_BETWEEN_EPOCH_LINES:
                return
            self._epoch_shown_at = time.monotonic()
        elif record.levelno < logging.WARNING and not record.name.startswith(__package__):
            return
        line = json.dumps([getattr(record, "folder", None), record.levelno, self.format(record)])
        with suppress(OSError):  # the launcher is gone, and the run must still save
            os.write(self._pipe, b"\n" + LINE_START + line.encode() + b"\n")


def _stop_with_launcher(pipe: int) -> None:
    os.read(pipe, 1)  # returns once the launcher has ended, however it did
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    from_launcher, to_launcher = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    set_up_process()
    logging.getLogger("groundtell").addHandler(_ToLauncher(to_launcher))
    with plain_errors():
        with open(from_launcher, "rb", closefd=False) as sent:
            sys.path[:] = pickle.load(sent)
            hydra_state, launch, result_file = pickle.load(sent)
        threading.Thread(target=_stop_with_launcher, args=[from_launcher], daemon=True).start()
        setup_globals()
        Singleton.set_state(hydra_state)
        (result,) = launch()
        write_bytes(result_file, cloudpickle.dumps(result))
