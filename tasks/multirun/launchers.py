"""What Hydra's launchers are told, unless the user says otherwise."""

import os
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from omegaconf import DictConfig, open_dict

from groundtell.errors import InputError
from groundtell.settings import Count, Node, Positive, Section, Whole
from groundtell.tasks.multirun.pool import GB, Pool

_GPU_GB_BESIDE_CORPUS = 5  # CUDA's own needs, and a model of the papers' size with its batches
_A_DAY, _REQUEUES = 1440, 20  # submitit's own: an hour, and no requeue
_CPUS_PER_TASK, _GB_PER_TASK = 4, 16  # SLURM's own are often one core, and all memory or 1 GB
# In SLURM 22.05 to 23.02, srun does not take the job's CPUs for each task by itself.
_INHERIT_CPUS = 'test -z "$SLURM_CPUS_PER_TASK" || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK'


def present_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def _class_name(launcher: DictConfig) -> str:
    return str(launcher._target_).rpartition(".")[2]


class _PoolSettings(Section):
    n_jobs: Count | None
    gpus_per_run: Whole
    gb_per_run: Positive


def complete(
    hydra: DictConfig,
    given: Collection[str],
    trainers: Sequence[Node],
    corpora: Collection[object] = (),
) -> None:
    """Sets the keys of `hydra.launcher` that are not `given`, for jobs with these trainers and
    these values of `data.path`."""
    devices, nodes = ({_count(t.get(key, 1)) for t in trainers} for key in ("devices", "num_nodes"))
    if _class_name(hydra.launcher) == "JoblibLauncher" and _gpus_per_run(trainers, devices, nodes):
        # It knows nothing of GPUs, and would put every run on the first.
        n_jobs = hydra.launcher.n_jobs if hydra.launcher.n_jobs > 0 else None
        hydra.launcher = {"_target_": f"{Pool.__module__}.Pool", "n_jobs": n_jobs}
    wanted: Node = {}
    match _class_name(launcher := hydra.launcher):
        case "Pool":
            files = [Path(str(path)).expanduser() for path in corpora if path]
            largest = max((file.stat().st_size for file in files if file.is_file()), default=0)
            wanted["gb_per_run"] = round(_GPU_GB_BESIDE_CORPUS + largest / GB, 1)
            wanted["gpus_per_run"] = _gpus_per_run(trainers, devices, nodes)
        case "JoblibLauncher":
            wanted = {"n_jobs": 1, "batch_size": "1"}  # else one worker may get several long jobs
        case "LocalLauncher":
            wanted["timeout_min"] = _A_DAY
        case "SlurmLauncher":
            wanted = _for_slurm(launcher, devices, nodes)
    with open_dict(launcher):
        launcher.merge_with({k: v for k, v in wanted.items() if f"hydra.launcher.{k}" not in given})
    if _class_name(launcher) == "Pool":
        try:
            _PoolSettings.of({str(key): value for key, value in launcher.items()})
        except InputError as error:
            raise InputError(f"hydra.launcher.{error}") from None


def _gpus_per_run(trainers: Sequence[Node], devices: set[int], nodes: set[int]) -> int:
    """The GPUs that a run gets: 0 if there are none, or the runs want none or choose their own."""
    may_use_gpus = any(t.get("accelerator", "auto") in ("auto", "gpu", "cuda") for t in trainers)
    # Ranks that SLURM or the user has started must take the jobs in step.
    in_step = nodes != {1} or (devices != {1} and int(os.environ.get("SLURM_NTASKS", 1)) > 1)
    if 0 in devices or in_step or not (may_use_gpus and present_gpus()):
        return 0
    return max(devices)


def _count(devices: object) -> int:
    """A number of devices, or 0 for a choice that depends on the machine: auto, -1 or a list."""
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
    if _class_name(launcher) != "SlurmLauncher":
        return nullcontext()
    from groundtell.tasks.multirun.slurm import waiting_for_all_jobs  # needs the cluster extra

    return waiting_for_all_jobs(root)
