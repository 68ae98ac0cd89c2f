"""One job of a multirun: skipped if finished, given a GPU, and recorded if it fails."""

import gc
import itertools
import logging
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

import groundtell
from groundtell.errors import InputError
from groundtell.provenance.record import VERSION
from groundtell.storage.files import write_json
from groundtell.storage.outputs import LISTS
from groundtell.storage.run_folder import write_config
from groundtell.tasks import train
from groundtell.tasks.cli.arguments import quoted
from groundtell.tasks.cli.console import plain_message
from groundtell.tasks.multirun.folder import forget_failure, note_failure
from groundtell.tasks.multirun.launchers import present_gpus
from groundtell.tasks.training.reuse import is_finished
from groundtell.tasks.training.settings import Settings

log = logging.getLogger(__name__)
_INTERRUPTED = (128 + signal.SIGINT, 128 + signal.SIGTERM)


@contextmanager
def claimed_gpus(root: Path, count: int, present: int) -> Iterator[list[int]]:
    """`count` GPUs that no other job has. With more jobs than GPUs, they share them evenly."""
    for slot in itertools.count():
        lock = FileLock(root / LISTS / "gpus" / str(slot))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            continue
        first = slot % max(1, present // count) * count
        try:
            yield list(range(first, first + count))
        finally:
            lock.release()
        return


def run_in_multirun(job: Settings, launcher: str) -> bool:
    """Returns whether it trained, and did not fail."""
    forget_failure(job.folder)
    with _as_submitted(job.folder) as stopping:
        return _attempt(job, launcher == "JoblibLauncher", stopping)


@contextmanager
def _as_submitted(folder: Path) -> Iterator[list[int]]:
    """Under submitit: says which run this job is, and yields the signals so far that announce its
    end. Its first task requeues the job and exits, and the others then fail for want of it."""
    received = list[int]()
    if "SUBMITIT_FOLDER" not in os.environ:
        yield received
        return
    from submitit import JobEnvironment

    from groundtell.tasks.multirun.slurm import RUN_OF_JOB

    own = JobEnvironment()
    if not own.global_rank:
        write_json(own.paths.folder / RUN_OF_JOB, str(folder.resolve()))

    def note(handler: Callable[..., object], number: int, frame: object) -> None:
        received.append(number)
        handler(number, frame)

    numbers = [signal.SIGTERM, signal.SIGUSR2] if own.global_rank else [signal.SIGTERM]
    before = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}
    for number, handler in before.items():
        signal.signal(number, partial(note, handler))
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _attempt(job: Settings, side_by_side: bool, stopping: list[int]) -> bool:
    try:
        if is_finished(job):
            log.info("Finished already: %s", job.folder)
            return False
        count = job.trainer.get("devices", 1)
        may_use_gpus = job.trainer.get("accelerator", "auto") in ("auto", "gpu", "cuda")
        if (
            side_by_side
            and may_use_gpus
            and isinstance(count, int)
            and count > 0
            and present_gpus()
        ):
            with claimed_gpus(job.folder.parent, count, present_gpus()) as devices:
                own = {"trainer": job.trainer | {"devices": devices}}
                _train(job.model_copy(update=own | {"config": job.config | own}))
        else:
            _train(job)
        return True
    except Exception as error:
        if stopping:  # without a result, so that the launcher waits for the requeued job
            sys.exit(128 + stopping[0])
        message = plain_message(error)
        log.error("%s failed: %s", job.folder.name, message or traceback.format_exc())
        note_failure(job.folder, message or f"{type(error).__name__}: {error}")
        return False
    finally:
        gc.collect()  # a Trainer's cycles hold its device memory


def _train(job: Settings) -> None:
    devices = job.trainer.get("devices", 1)
    single = devices == 1 or (isinstance(devices, list) and len(devices) == 1)
    single = single and job.trainer.get("num_nodes", 1) == 1
    single = single and job.trainer.get("strategy", "auto") == "auto"
    if single or int(os.environ.get("SLURM_NTASKS", 1)) > 1:  # SLURM has started every rank
        return train.run(job)
    with tempfile.TemporaryDirectory() as folder:
        record = job.config["provenance"] | {"format": VERSION}
        write_config(Path(folder), job.config | {"provenance": record})
        return _train_apart(
            [
                f"from_config={folder}",
                f"out={quoted(str(job.folder))}",
                f"same_code={job.same_code}",
            ]
        )


def _train_apart(arguments: list[str]) -> None:
    """DDP starts its other ranks with the same command line, so that must be one job's."""
    paths = [str(Path(groundtell.__file__).parent.parent), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    if "SLURM_JOB_NAME" in environment:  # tells Lightning to start the ranks itself
        environment["SLURM_JOB_NAME"] = "interactive"
    command, reason = [sys.executable, "-m", "groundtell", *arguments], None
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, errors="replace"
    ) as child:
        assert child.stderr is not None
        try:
            for line in child.stderr:
                sys.stderr.write(line)
                if "Error: " in line and reason is None:
                    reason = line.strip().removeprefix("Error: ")
        except BaseException:
            child.terminate()
            child.communicate()  # it saves first
            raise
    if child.returncode in _INTERRUPTED:
        sys.exit(child.returncode)
    if child.returncode:
        raise InputError(reason or f"Its process ended with status {child.returncode}.")
