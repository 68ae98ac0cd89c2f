"""Waiting for a multirun's SLURM jobs, whatever becomes of some of them."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from submitit import SlurmExecutor, SlurmJob
from submitit.core.utils import FailedJobError, UncompletedJobError
from submitit.slurm import slurm
from submitit.slurm.slurm import SlurmInfoWatcher

from groundtell.errors import InputError
from groundtell.storage.files import read_json
from groundtell.storage.run_folder import failure_file, has_scores
from groundtell.tasks.multirun.folder import note_failure

log = logging.getLogger(__name__)
RUN_OF_JOB = "run.json"  # in submitit's folder for a job: the run folder that it works on
_GONE = "ENDED"
_ENDED = {_GONE, "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL"}
_ENDED |= {"BOOT_FAIL", "DEADLINE", "REVOKED"}


class _Queue(SlurmInfoWatcher):
    """Asks the queue. submitit asks the accounts, and where a cluster keeps none it waits for a
    killed job for ever. It also takes a job that is suspended, or whose node boots, for ended."""

    def _make_command(self) -> list[str]:
        return ["squeue", "--me", "--all", "--array", "--noheader", "--states=all", "-o", "%i|%T"]

    def read_info(self, string: bytes | str) -> dict[str, dict[str, str]]:
        text = string if isinstance(string, str) else string.decode()
        listed = dict(line.split("|") for line in text.split())
        return {job: {"State": listed.get(job, _GONE)} for job in self._registered - self._finished}

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode) in _ENDED


def _job_class(root: Path) -> type[SlurmJob[Any]]:
    class Job(SlurmJob[Any]):
        watcher = _Queue(delay_s=30)

        def results(self) -> list[Any]:
            """Hydra asks for each job's in turn, and an error would end its wait for the rest."""
            try:
                return super().results()
            except (UncompletedJobError, FailedJobError):
                self._record_failure()
                return [JobReturn(status=JobStatus.COMPLETED, _return_value=None)]

        def _record_failure(self) -> None:
            named = self.paths.folder / RUN_OF_JOB
            run = (
                Path(read_json(named))
                if named.is_file()
                else root / f"job{self.job_id}-seed-unknown"
            )
            if not (has_scores(run) or failure_file(run).exists()):
                reason = (
                    f"SLURM job {self.job_id} ended without a result ({self.state}). Its log is "
                    f"in {self.paths.folder}."
                )
                log.error("%s failed: %s", run.name, reason)
                note_failure(run, reason)

    return Job


def _use(job_class: type[SlurmJob[Any]]) -> None:
    SlurmExecutor.job_class = job_class
    vars(slurm)["SlurmJob"] = job_class  # the jobs of an array are built by this name


@contextmanager
def waiting_for_all_jobs(root: Path) -> Iterator[None]:
    if not shutil.which("sbatch"):
        raise InputError("sbatch is not found. Start on the cluster, or choose another launcher.")
    _use(_job_class(root))
    try:
        yield
    except FailedJobError as error:
        reason = " ".join(str(error).split())
        raise InputError(
            f"SLURM refused the jobs: {reason}. Set hydra.launcher.partition, cpus_per_task, "
            "mem_gb, gpus_per_node or timeout_min to what the cluster offers."
        ) from None
    finally:
        _use(SlurmJob)
