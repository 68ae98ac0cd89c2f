"""Counts a multirun's jobs, which may run in other processes or on other machines."""

import logging
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from groundtell.storage.files import read_json, write_json
from groundtell.storage.outputs import LISTS
from groundtell.tasks.cli.console import start_logging

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tally:
    folder: Path  # with a file for each job that has begun
    total: int | None  # a user's sweeper does not say

    def run(self, number: int, job: Callable[[], object], run_folder: Path | None = None) -> None:
        """Says where the multirun stands, and runs its job of that `number`, counted from 0. A
        job returns False if its time says nothing of the others', as when it had nothing to do."""
        start_logging()  # a launcher's worker has none yet
        own = self.folder / f"{number}.json"
        entry = {"folder": run_folder and str(run_folder), "ended": False, "seconds": None}
        write_json(own, entry)
        log.info("Run %d%s%s", number + 1, f" of {self.total}" if self.total else "", self._left())
        began = time.monotonic()
        seconds = None if job() is False else time.monotonic() - began
        write_json(own, entry | {"ended": True, "seconds": seconds})

    def run_folders(self) -> list[Path]:
        return sorted({Path(str(entry["folder"])) for entry in self._entries() if entry["folder"]})

    def _entries(self) -> list[dict[str, str | float | None]]:
        return [*map(read_json, self.folder.glob("[0-9]*.json"))]

    def _left(self) -> str:
        """If the jobs to come take as long as those so far, and as many run at once as do now."""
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
