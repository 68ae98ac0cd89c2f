"""One job of a multirun: skipped if it is finished, and recorded if it fails."""

import gc
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

from groundtell.errors import InputError
from groundtell.provenance.record import VERSION
from groundtell.storage.files import read_json, write_json
from groundtell.storage.run_folder import has_scores, write_config
from groundtell.tasks import train
from groundtell.tasks.cli.arguments import quoted
from groundtell.tasks.cli.console import is_out_of_memory, plain_message
from groundtell.tasks.multirun import worker
from groundtell.tasks.multirun.folder import forget_failure, note_failure
from groundtell.tasks.training.reuse import is_finished
from groundtell.tasks.training.settings import Settings

log = logging.getLogger(__name__)
# What CUDA says of a GPU that admits one process, and of one too full for cuBLAS to start on.
_GPU_IS_TAKEN = ("busy or unavailable", "_STATUS_NOT_INITIALIZED")


def attempt(folder: Path, work: Callable[[], bool]) -> bool:
    """Does the work of the run in `folder`, and records its failure instead of raising it.
    Returns whether there was work to do, and it succeeded."""
    with worker.turn_at(folder), _as_submitted(folder) as stopping:
        forget_failure(folder)
        try:
            return work()
        except Exception as error:
            if stopping:  # without a result, so that the launcher waits for the requeued job
                sys.exit(128 + stopping[0])
            if worker.has_neighbours() and _was_crowded_out(error):
                sys.exit(worker.NO_MEMORY)
            message = plain_message(error)
            log.error("%s failed: %s", folder.name, message or traceback.format_exc())
            note_failure(folder, message or f"{type(error).__name__}: {error}")
            return False
        finally:
            gc.collect()  # a Trainer's cycles hold its device memory


def _was_crowded_out(error: BaseException | None) -> bool:
    """Whether other runs may be the cause of an error, or of one that led to it."""
    if error is None:
        return False
    is_refused = any(sign in str(error) for sign in _GPU_IS_TAKEN)
    return is_refused or is_out_of_memory(error) or _was_crowded_out(error.__context__)


def run_in_multirun(job: Settings) -> bool:
    """Trains one run of a multirun. Returns whether it trained, and did not fail."""
    return attempt(job.folder, partial(_train_unless_finished, job))


def finished_already(job: Settings) -> bool:
    if finished := is_finished(job):
        forget_failure(job.folder)
        log.info("Finished already: %s", job.folder)
    return finished


def _train_unless_finished(job: Settings) -> bool:
    if finished_already(job):
        return False
    began = time.monotonic()
    _train(job)
    scores = read_json(job.folder / "metrics.json") if has_scores(job.folder) else {}
    log.info(
        "Finished %s in %s%s.",
        job.folder.name,
        timedelta(seconds=round(time.monotonic() - began)),
        f", with {job.monitor} {scores[job.monitor]:.1f}" if job.monitor in scores else "",
    )
    return True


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

    job = JobEnvironment()
    if not job.global_rank:
        write_json(job.paths.folder / RUN_OF_JOB, str(folder.resolve()))

    def note(handler: Callable[..., object], number: int, frame: object) -> None:
        received.append(number)
        handler(number, frame)

    numbers = [signal.SIGTERM, signal.SIGUSR2] if job.global_rank else [signal.SIGTERM]
    before = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}
    for number, handler in before.items():
        signal.signal(number, partial(note, handler))
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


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
        ways_on = [f"{key}={getattr(job, key)}" for key in ("same_code", "retrain")]
        return _train_apart([f"from_config={folder}", f"out={quoted(str(job.folder))}", *ways_on])


def _train_apart(arguments: list[str]) -> None:
    """Trains in another process, since DDP starts its other ranks with the same command line."""
    environment = worker.child_environment()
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
    worker.exit_if_interrupted(child.returncode)
    if child.returncode:
        raise InputError(reason or f"Its process ended with status {child.returncode}.")
