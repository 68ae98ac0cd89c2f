"""The files that a multirun keeps beside its runs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from groundtell.errors import InputError, examples
from groundtell.reports.definition import RECORD
from groundtell.storage.files import write_text
from groundtell.storage.outputs import Output, claim
from groundtell.storage.run_state import FAILURES, failure_file

OF_HYDRA, OF_OPTUNA = "multirun.yaml", "optimization_results.yaml"  # each sweeper writes its own
_FAILED = [f"{FAILURES}/*-seed*.txt", f"{FAILURES}/*-on-*.txt"]  # of runs, and of evaluations


def claimed(root: Path) -> AbstractContextManager[Output]:
    """For a moment only, since several multiruns may share a folder."""
    return claim(root, "multirun", [RECORD, OF_HYDRA, OF_OPTUNA, *_FAILED], wait=True)


def note_failure(folder: Path, reason: str) -> None:
    with claimed(folder.parent):
        write_text(failure_file(folder), reason + "\n")


def forget_failure(folder: Path) -> None:
    if (path := failure_file(folder)).exists():
        with claimed(folder.parent) as output:
            output.remove(output.folder / FAILURES / path.name)


def _failures(root: Path) -> set[tuple[Path, int]]:
    """Each with its time, which tells a new failure from an old one of the same job."""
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
