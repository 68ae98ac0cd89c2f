"""What Hydra's launchers are told, unless the user says otherwise."""

import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout
from omegaconf import DictConfig

from groundtell.errors import InputError
from groundtell.settings import Count, Node, Positive, Section, Whole
from groundtell.storage.outputs import LISTS
from groundtell.tasks.multirun.pool import GB

_GPU_GB_BESIDE_CORPUS = 5  # CUDA's own needs, and a model of the papers' size with its batches
_A_DAY, _REQUEUES = 1440, 20  # submitit's own: an hour, and no requeue
_CPUS_PER_TASK, _GB_PER_TASK = 4, 16  # SLURM's own are often one core, and all memory or 1 GB
# In SLURM 22.05 to 23.02, srun does not take the job's CPUs for each task by itself.
_INHERIT_CPUS = 'test -z "$SLURM_CPUS_PER_TASK" || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK'


def present_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def gpus_per_run(trainers: Sequence[Node]) -> int:
    """How many GPUs a launcher gives each of these runs. With 0 it gives none: there are none, or
    the runs want none, or they choose their own."""
    counts = {_count(trainer.get("devices", 1)) for trainer in trainers}
    kinds = {trainer.get("accelerator", "auto") for trainer in trainers}
    if 0 in counts or not kinds & {"auto", "gpu", "cuda"} or not present_gpus():
        return 0
    return max(counts)


@contextmanager
def claimed_gpus(root: Path, count: int, present: int) -> Iterator[list[int]]:
    """For joblib: `count` GPUs that no other job has. More jobs than GPUs share them evenly."""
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


def launcher_class(launcher: DictConfig) -> str:
    return str(launcher._target_).rpartition(".")[2]


class _PoolSettings(Section):
    n_jobs: Count | None
    gpus_per_run: Whole
    gb_per_run: Positive


def complete(
    launcher: DictConfig,
    given: Collection[str],
    trainers: Sequence[Node],
    corpora: Collection[object] = (),
) -> None:
    """Sets the keys of `hydra.launcher` that are not `given`, for jobs with these trainers and
    these values of `data.path`."""
    devices, nodes = ({_count(t.get(key, 1)) for t in trainers} for key in ("devices", "num_nodes"))
    wanted: Node = {}
    match launcher_class(launcher):
        case "Pool":
            # Ranks that SLURM or the user has started on their own must take the jobs in step.
            tasks = int(os.environ.get("SLURM_NTASKS", 1))
            in_step = nodes != {1} or (devices != {1} and tasks > 1)
            wanted["gpus_per_run"] = 0 if in_step else gpus_per_run(trainers)
            files = [Path(str(path)).expanduser() for path in corpora if path]
            largest = max((file.stat().st_size for file in files if file.is_file()), default=0)
            wanted["gb_per_run"] = round(_GPU_GB_BESIDE_CORPUS + largest / GB, 1)
        case "JoblibLauncher":
            wanted["batch_size"] = "1"  # else one worker may get several long jobs
            if "hydra.launcher.n_jobs" not in given:
                wanted["n_jobs"] = 1 if 0 in devices else max(1, present_gpus() // max(devices))
        case "LocalLauncher":
            wanted["timeout_min"] = _A_DAY
        case "SlurmLauncher":
            wanted = _for_slurm(launcher, devices, nodes)
    launcher.merge_with({k: v for k, v in wanted.items() if f"hydra.launcher.{k}" not in given})
    if launcher_class(launcher) == "Pool":
        try:
            _PoolSettings.of({str(key): value for key, value in launcher.items()})
        except InputError as error:
            raise InputError(f"hydra.launcher.{error}") from None


def _count(devices: object) -> int:
    """0 stands for a choice that depends on the machine: auto, -1 or a list of devices."""
    return max(0, devices) if isinstance(devices, int) else 0


def _for_slurm(launcher: DictConfig, devices: set[int], nodes: set[int]) -> Node:
    """A task for each device, so that SLURM's signals reach every process of a run."""
    wanted: Node = {"timeout_min": _A_DAY, "max_num_timeout": _REQUEUES, "setup": [_INHERIT_CPUS]}
    wanted["tasks_per_node"] = max(1, *devices) if len(devices) == 1 else 1
    wanted["nodes"] = max(1, *nodes)
    if not launcher.cpus_per_gpu:
        wanted["cpus_per_task"] = _CPUS_PER_TASK
    if not (launcher.mem_per_gpu or launcher.mem_per_cpu):
        wanted["mem_gb"] = _GB_PER_TASK * max(1, *devices)
    return wanted


def outliving_failed_jobs(launcher: DictConfig, root: Path) -> AbstractContextManager[None]:
    """Within it, SLURM's launcher waits for all jobs even if some of them are killed."""
    if launcher_class(launcher) != "SlurmLauncher":
        return nullcontext()
    from groundtell.tasks.multirun.slurm import waiting_for_all_jobs  # needs the cluster extra

    return waiting_for_all_jobs(root)
