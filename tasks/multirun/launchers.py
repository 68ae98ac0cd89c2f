"""What Hydra's launchers are told for a multirun, unless the user says otherwise."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from groundtell.errors import InputError
from groundtell.tasks.cli.arguments import quoted, split_override, values_of

_A_DAY, _REQUEUES = 1440, 20  # submitit's own: an hour, and no requeue
_CPUS_PER_TASK, _GB_PER_TASK = 4, 16  # SLURM's own are often one core, and all memory or 1 GB


def present_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def _typed(arguments: list[str]) -> dict[str, str]:
    return {split_override(a)[1]: a for a in arguments if a[0] != "-" and "=" in a}


def _launcher(arguments: list[str]) -> str:
    return _typed(arguments).get("hydra/launcher", "=basic").partition("=")[2]


def launcher_defaults(
    arguments: list[str], root: Path, trainers: Sequence[Mapping[str, Any]] = ()
) -> list[str]:
    """`arguments`, with the sweep's folder and the launcher's settings that they leave open.
    `trainers` are the jobs' trainer settings, where they are known already."""
    if "LOCAL_RANK" in os.environ:
        raise InputError("-m starts its own processes. Start it once, without torchrun.")
    typed, launcher = _typed(arguments), _launcher(arguments)
    plugin = launcher.partition("_")[0]
    if plugin in ("joblib", "submitit") and not _installed(f"hydra_{plugin}_launcher"):
        raise InputError(f"The {plugin} launcher is missing. Install groundtell[cluster].")
    if "hydra/sweeper=optuna" in arguments and not _installed("hydra_optuna_sweeper"):
        raise InputError("The Optuna sweeper is missing. Install groundtell[search].")

    def counts(key: str) -> set[int]:
        override = typed.get(f"trainer.{key}", "count=1")
        given = ["a list"] if "=[" in override else values_of(override)
        return {*map(_count, [trainer.get(key, 1) for trainer in trainers] or given)}

    wanted: dict[str, Any] = {}
    if launcher == "joblib":
        wanted["batch_size"] = 1  # else one worker may get several long jobs
        if "hydra.launcher.n_jobs" not in typed:
            each = counts("devices")
            wanted["n_jobs"] = 1 if 0 in each else max(1, present_gpus() // max(each))
    if launcher == "submitit_local":
        wanted["timeout_min"] = _A_DAY
    if launcher == "submitit_slurm":
        own = {k.rpartition(".")[2]: v for k, v in typed.items() if k.startswith("hydra.launcher.")}
        wanted = _for_slurm(own, counts("devices"), counts("num_nodes"))
    settings = {f"hydra.launcher.{key}": value for key, value in wanted.items()}
    settings["hydra.sweep.dir"] = quoted(str(root))
    return [*arguments, *(f"{key}={value}" for key, value in settings.items() if key not in typed)]


def _count(devices: Any) -> int:
    """0 stands for a choice that depends on the machine: auto, -1 or a list of devices."""
    return max(0, devices) if isinstance(devices, int) else 0


def _for_slurm(typed: Mapping[str, str], devices: set[int], nodes: set[int]) -> dict[str, Any]:
    """A task for each device, so that SLURM's signals reach every process of a run."""
    tasks = max(1, *devices) if len(devices) == 1 else 1
    wanted: dict[str, Any] = {"timeout_min": _A_DAY, "max_num_timeout": _REQUEUES}
    wanted |= {"tasks_per_node": tasks, "nodes": max(1, *nodes)}
    if "cpus_per_gpu" not in typed:
        wanted["cpus_per_task"] = _CPUS_PER_TASK
    if not typed.keys() & {"mem_per_gpu", "mem_per_cpu"}:
        wanted["mem_gb"] = _GB_PER_TASK * max(1, *devices)
    # In SLURM 22.05 to 23.02, srun does not take the job's CPUs for each task by itself.
    inherit = 'test -z "$SLURM_CPUS_PER_TASK" || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK'
    return wanted | {"setup": f"[{quoted(inherit)}]"}


def _installed(plugin: str) -> bool:
    try:
        return importlib.util.find_spec(f"hydra_plugins.{plugin}") is not None
    except ModuleNotFoundError:
        return False


def launching(arguments: list[str], root: Path) -> AbstractContextManager[None]:
    """Goes around Hydra's multirun."""
    if _launcher(arguments) != "submitit_slurm":
        return nullcontext()
    from groundtell.tasks.multirun.slurm import waiting_for_all_jobs  # needs the cluster extra

    return waiting_for_all_jobs(root)
