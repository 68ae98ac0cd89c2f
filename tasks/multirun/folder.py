"""What a multirun keeps beside its runs: their failures, and a count of its jobs."""

import logging
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from groundtell.errors import InputError, examples
from groundtell.reports.definition import RECORD
from groundtell.storage.files import read_json, write_json, write_text
from groundtell.storage.outputs import LISTS, Output, claim
from groundtell.storage.run_folder import FAILURES, failure_file
from groundtell.tasks.cli.console import start_logging

log = logging.getLogger(__name__)
OF_HYDRA, OF_OPTUNA = "multirun.yaml", "optimization_results.yaml"  # each sweeper writes its own
_FAILED = [f"{FAILURES}/*-seed*.txt", f"{FAILURES}/*-on-*.txt"]  # of runs, and of evaluations


def claimed(root: Path) -> AbstractContextManager[Output]:
    """Holds a multirun's folder, for a moment only, since several multiruns may share it."""
    return claim(root, "multirun", [RECORD, OF_HYDRA, OF_OPTUNA, *_FAILED], wait=True)


def note_failure(folder: Path, reason: str) -> None:
    with claimed(folder.parent):
        write_text(failure_file(folder), reason + "\n")


def forget_failure(folder: Path) -> None:
    if (path := failure_file(folder)).exists():
        with claimed(folder.parent) as output:
            output.remove(output.folder / FAILURES / path.name)


def _failures(root: Path) -> set[tuple[Path, int]]:
    """Each failure's file with its time, which tells a new failure from a job's old one."""
    return {(path, path.stat().st_mtime_ns) for name in _FAILED for path in root.glob(name)}


@contextmanager
def failed_jobs_reported(root: Path) -> Iterator[None]:
    before = _failures(root)
    yield
    if recent := sorted(path for path, _ in _failures(root) - before):
        raise InputError(
            f"{len(recent)} of the runs failed ({examples(path.stem for path in recent)}). The "
            f"reasons are in {root / FAILURES}. The same command tries them again."
        )


@dataclass(frozen=True)
class Tally:
    """Counts a multirun's jobs, which may run in other processes or on other machines."""

    folder: Path  # with a file for each job that has begun
    total: int | None  # a user's sweeper does not say

    def run(self, number: int, job: Callable[[], object], run_folder: Path) -> None:
        """Says where the multirun stands, and runs its job of that `number`, counted from 0. A
        job returns False if its time says nothing of the others', as when it had nothing to do."""
        start_logging()  # a launcher's worker has none yet
        file = self.folder / f"{number}.json"
        entry = {"folder": str(run_folder), "ended": False, "seconds": None}
        write_json(file, entry)
        place = f"{number + 1} of {self.total}" if self.total else number + 1
        log.info("Run %s%s", place, self._left(), extra={"folder": str(run_folder)})
        began = time.monotonic()
        seconds = None if job() is False else time.monotonic() - began
        write_json(file, entry | {"ended": True, "seconds": seconds})

    def run_folders(self) -> list[Path]:
        return sorted({Path(str(entry["folder"])) for entry in self._entries()})

    def _entries(self) -> list[dict[str, str | float | None]]:
        return [*map(read_json, self.folder.glob("[0-9]*.json"))]

    def _left(self) -> str:
        """The time left, if the jobs to come take as long, and as many run at once as do now."""
        entries = self._entries()
        times = [float(entry["seconds"]) for entry in entries if entry["seconds"] is not None]
        if not (times and self.total):
            return ""
        ended = sum(bool(entry["ended"]) for entry in entries)
        seconds = fmean(times) * (self.total - ended) / (len(entries) - ended)
        return f", with about {timedelta(seconds=round(seconds))} left in all"


@contextmanager
def tallied(root: Path, total: int | None) -> Iterator[Tally]:
    folder = root.absolute() / LISTS / f"jobs-{secrets.token_hex(4)}"
    try:
        yield Tally(folder, total)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
