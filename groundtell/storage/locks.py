"""A lock that a killed process gives up, on any file system."""

import errno
import logging
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

log = logging.getLogger(__name__)
LEASE_SECONDS = 60.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def acquire(path: Path, wait: bool = False) -> BaseFileLock | None:
    """The lock at `path`, or None if another process holds it and `wait` is false.

    Many clusters' file systems have no `flock`. There it is a lease: a file that its holder renews
    every few seconds, and that another takes over once it has stood unchanged for a minute.
    """
    try:
        return _acquired(FileLock(path, fallback_to_soft=False), -1 if wait else 0)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
    lease = SoftFileLease(
        path.with_suffix(".lease"),
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / 6,
        thread_local=False,
    )
    if _acquired(lease, LEASE_SECONDS / 60):
        return lease
    log.info("%s is locked. Waiting about a minute to see whether its holder is alive.", path)
    return _acquired(lease, -1 if wait else 1.25 * LEASE_SECONDS)


def _acquired(lock: BaseFileLock, seconds: float) -> BaseFileLock | None:
    try:
        lock.acquire(timeout=seconds)
    except Timeout:
        return None
    return lock


def was_lost(lock: BaseFileLock) -> bool:
    """Whether another process has taken it over, as from a job that was suspended."""
    return isinstance(lock, SoftFileLease) and lock.compromise is not None
