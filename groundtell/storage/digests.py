"""Digests of files. Those of large ones are cached, so that not every command reads them."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from groundtell.errors import InputError
from groundtell.storage.files import write_text

CACHED_ABOVE = 2**25  # bytes; a smaller file is read every time
_FINE_TICK, _COARSE_TICK = 0.02, 2.0  # seconds between two values of a file system's clock


def file_digest(path: Path) -> str:
    def compute() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:12]

    return cached_digest(path, "file", compute)


def cached_digest(
    path: Path, kind: str, compute: Callable[[], str], descriptor: int | None = None
) -> str:
    """What `compute` gives for the file's present content. `kind` names that function.

    An entry holds while the file has the same inode, size, and times of modification and change.
    Every write moves the last of these, and no program can set it back. If `compute` reads a file
    that is open already, give its `descriptor`.
    """
    file = path if descriptor is None else descriptor
    if (status := os.stat(file)).st_size <= CACHED_ABOVE:
        return compute()
    name, state = hashlib.sha256(kind.encode() + bytes(path.resolve())).hexdigest(), _state(status)
    for folder in _cache_folders():
        with suppress(OSError, ValueError):
            if (folder / name).stat().st_uid == folder.stat().st_uid == os.getuid():
                then, digest, _ = (folder / name).read_text().split("\n")
                if then == state:
                    return digest
    # A write within the same tick as the last one would leave the times as they are.
    tick = _FINE_TICK if status.st_ctime_ns % 10**9 else _COARSE_TICK
    time.sleep(min(tick, max(0, status.st_ctime + tick - time.time())))
    digest = compute()
    for folder in _cache_folders() if _state(os.stat(file)) == state else ():
        with suppress(InputError):
            write_text(folder / name, f"{state}\n{digest}\n")
            break
    return digest


def _state(status: os.stat_result) -> str:
    """What a write changes. It lacks the device, whose number differs among a cluster's nodes."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _cache_folders() -> Iterator[Path]:
    """The folders to try. The second serves where the home folder is read-only."""
    yield user_cache_path("groundtell") / "digests"
    yield Path(tempfile.gettempdir(), f"groundtell-digests-{os.getuid()}")
