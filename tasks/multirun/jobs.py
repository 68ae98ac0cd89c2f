"""One job of a multirun: skipped if finished, given a GPU, and recorded if it fails."""

import copy
import gc
import importlib
import itertools
import logging
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig

import groundtell
from groundtell.errors import InputError, examples
from groundtell.storage.files import read_json, write_json, write_text
from groundtell.storage.run_state import FAILURES, failure_file, has_scores
from groundtell.tasks.cli.arguments import quoted
from groundtell.tasks.cli.console import plain_message, start_logging
from groundtell.tasks.multirun.launchers import launcher_defaults as launcher_defaults
from groundtell.tasks.multirun.launchers import present_gpus
from groundtell.tasks.training.run_folder import is_finished

log = logging.getLogger(__name__)
_INTERRUPTED = (128 + signal.SIGINT, 128 + signal.SIGTERM)


class Job(NamedTuple):
    config: dict[str, Any]  # resolved, with its own `out`
    arguments: list[str]  # compose that config, but for `out`


@contextmanager
def claimed_gpus(root: Path, count: int, present: int) -> Iterator[list[int]]:
    """`count` GPUs that no other job has. With more jobs than GPUs, they share them evenly."""
    for slot in itertools.count():
        lock = FileLock(root / ".gpus" / str(slot))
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


def run_in_multirun(job: Job) -> float:
    """Returns the monitored score of its best checkpoint, for a sweeper; NaN if it has none."""
    start_logging()  # a launcher's worker has none yet
    folder = Path(job.config["out"]).expanduser()
    failure_file(folder).unlink(missing_ok=True)
    with _as_submitted(folder) as stopping:
        _attempt(job, folder, stopping)
    done = has_scores(folder) and not failure_file(folder).exists()
    scores = read_json(folder / "metrics.json") if done else {}
    return float(scores.get(job.config["monitor"], "nan"))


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

    def note(handler: Any, number: int, frame: Any) -> None:
        received.append(number)
        handler(number, frame)

    numbers = [signal.SIGTERM, *[signal.SIGUSR2] * bool(own.global_rank)]
    before = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}
    for number, handler in before.items():
        signal.signal(number, partial(note, handler))
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _attempt(job: Job, folder: Path, stopping: list[int]) -> None:
    try:
        if is_finished(folder, job.config):
            log.info("Finished already: %s", folder)
            return
        trainer, count = job.config["trainer"], job.config["trainer"]["devices"]
        side_by_side = "joblib" in HydraConfig.get().launcher._target_
        may_use_gpus = trainer["accelerator"] in ("auto", "gpu", "cuda") and isinstance(count, int)
        if side_by_side and may_use_gpus and count > 0 and present_gpus():
            with claimed_gpus(folder.parent, count, present_gpus()) as devices:
                _train(job, devices)
        else:
            _train(job, count)
    except Exception as error:
        if stopping:  # without a result, so that the launcher waits for the requeued job
            sys.exit(128 + stopping[0])
        message = plain_message(error)
        log.error("%s failed: %s", folder.name, message or traceback.format_exc())
        write_text(failure_file(folder), (message or f"{type(error).__name__}: {error}") + "\n")
    finally:
        gc.collect()  # a Trainer's cycles hold its device memory


def _train(job: Job, devices: Any) -> None:
    config = copy.deepcopy(job.config)
    config["trainer"]["devices"] = devices
    single = devices == 1 or (isinstance(devices, list) and len(devices) == 1)
    single = single and config["trainer"].get("num_nodes", 1) == 1
    single = single and config["trainer"].get("strategy", "auto") == "auto"
    if single or int(os.environ.get("SLURM_NTASKS", 1)) > 1:  # SLURM has started every rank
        importlib.import_module("groundtell.tasks.train").run(config)
    else:
        own = [f"++out={quoted(config['out'])}", f"++trainer.devices={devices}".replace(" ", "")]
        _train_apart([*job.arguments, *own])


def _train_apart(arguments: list[str]) -> None:
    """DDP starts its other ranks with the same command line, so that must be one job's."""
    paths = [str(Path(groundtell.__file__).parent.parent), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    if "SLURM_JOB_NAME" in environment:  # tells Lightning to start the ranks itself
        environment["SLURM_JOB_NAME"] = "interactive"
    command, reason = [sys.executable, "-m", "groundtell", *arguments], None
    options: dict[str, Any] = {"stderr": subprocess.PIPE, "errors": "replace"}
    with subprocess.Popen(command, env=environment, **options) as child:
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


def failures(root: Path) -> set[tuple[Path, int]]:
    """Each with its time, which tells a new failure from an old one of the same job."""
    return {(path, path.stat().st_mtime_ns) for path in root.glob(f"{FAILURES}/*.txt")}


def exit_if_any_failed(root: Path, before: set[tuple[Path, int]]) -> None:
    if recent := sorted(path for path, _ in failures(root) - before):
        raise InputError(
            f"{len(recent)} of the runs failed ({examples(path.stem for path in recent)}). The "
            f"reasons are in {root / FAILURES}. The same command tries them again."
        )
