"""The default launcher, which runs a multirun's jobs side by side on this machine's GPUs."""

import json
import logging
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cloudpickle
from hydra._internal.core_plugins.basic_launcher import BasicLauncher
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus

from groundtell.errors import InputError
from groundtell.tasks.multirun import worker
from groundtell.tasks.multirun.folder import note_failure

log = logging.getLogger(__name__)
GB = 2**30
_CORES_PER_RUN, _HOST_BYTES_PER_RUN = 2, 4 * GB
_KILLED = -getattr(signal, "SIGKILL", 9)  # as by the kernel, when the machine's memory runs out
_ASK_GPUS = (
    "import torch\n"
    "for gpu in range(torch.cuda.device_count()):\n"
    "    try: print(torch.cuda.mem_get_info(gpu)[0])\n"
    "    except RuntimeError: print(0)"  # it is too full even to ask
)


@dataclass(frozen=True)
class Plan:
    """How many runs go at once."""

    room: Mapping[str | None, int]  # on each value of CUDA_VISIBLE_DEVICES; None leaves it as it is
    at_once: int  # in all


def free_gpu_memory() -> dict[str, int]:
    """Each GPU's free bytes, by its name in CUDA_VISIBLE_DEVICES. Another process asks, since
    asking holds memory on the GPU until the process ends."""
    asked = subprocess.run([sys.executable, "-Pc", _ASK_GPUS], capture_output=True, text=True)
    free = [int(line) for line in asked.stdout.splitlines() if line.isdigit()]
    if not any(free):
        raise InputError(
            "No GPU can be used now. Wait for one, or set trainer.accelerator=cpu. "
            + asked.stderr.strip().rpartition("\n")[2]
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(len(free))))
    return dict(zip(map(str.strip, visible.split(",")), free, strict=False))


def plan_for_gpus(
    free: Mapping[str, int], gpus_per_run: int, bytes_per_run: float, host_room: int
) -> Plan:
    """As many runs as the GPUs' `free` memory holds and the host has room for. A run of several
    GPUs has them to itself, and a GPU that others have nearly filled is left out."""
    enough = min(bytes_per_run, max(free.values()) / 2)
    usable = [gpu for gpu in free if free[gpu] >= enough]
    room: dict[str | None, int] = {gpu: max(1, int(free[gpu] // bytes_per_run)) for gpu in usable}
    if gpus_per_run > 1:
        groups = zip(*[iter(usable)] * gpus_per_run, strict=False)
        room = {",".join(group): 1 for group in groups} or {None: 1}
    return Plan(room, min(sum(room.values()), max(len(room), host_room)))


class Pool(BasicLauncher):
    """Gives each job a process of its own, which sees only its GPUs. Without GPUs, jobs run in
    turn in this process. `conf/hydra/launcher/pool.yaml` has the settings."""

    def __init__(self, n_jobs: int | None, gpus_per_run: int, gb_per_run: float) -> None:
        super().__init__()
        self.n_jobs, self.gpus_per_run, self.gb_per_run = n_jobs, gpus_per_run, gb_per_run
        self._shown: set[str] = set()

    def plan(self) -> Plan:
        from groundtell.acceleration.cpus import usable_cpus  # these bring in torch
        from groundtell.acceleration.memory import free_memory

        plan = Plan({None: 1}, 1)
        if self.gpus_per_run:
            host_room = min(usable_cpus() // _CORES_PER_RUN, free_memory() // _HOST_BYTES_PER_RUN)
            free, need = free_gpu_memory(), self.gb_per_run * GB
            plan = plan_for_gpus(free, self.gpus_per_run, need, host_room)
        if self.n_jobs is None:
            return plan
        return Plan(dict.fromkeys(plan.room, math.ceil(self.n_jobs / len(plan.room))), self.n_jobs)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        if len(job_overrides) == 1 or self.n_jobs == 1 or not (self.n_jobs or self.gpus_per_run):
            return super().launch(job_overrides, initial_job_idx)
        plan, plain, state = self.plan(), BasicLauncher(), Singleton.get_state()
        vars(plain).update((name, getattr(self, name)) for name in vars(plain))
        with tempfile.TemporaryDirectory(prefix="groundtell-") as scratch:
            jobs = [
                _Job(state, partial(plain.launch, [overrides], n), Path(scratch, str(n)))
                for n, overrides in enumerate(job_overrides, initial_job_idx)
            ]
            gpus = ",".join(filter(None, plan.room))
            log.info(
                "Up to %d runs at once%s. Each run's full output is in its logs/console.txt.",
                min(plan.at_once, len(jobs)),
                gpus and f", on GPU {gpus}",
            )
            # A run that lacks memory then gets its GPU to itself, and at last the machine.
            apart = Plan(dict.fromkeys(plan.room, 1), min(plan.at_once, len(plan.room)))
            remaining = jobs
            for attempt in (plan, *[apart] * (apart != plan), replace(apart, at_once=1)):
                remaining = self._run(remaining, attempt) if remaining else []
            return [job.result for job in jobs]

    def _run(self, jobs: Sequence["_Job"], plan: Plan) -> list["_Job"]:
        """Returns the jobs that ran out of memory beside others."""
        from groundtell.acceleration.cpus import usable_cpus

        waiting, room, crowded_out = deque(jobs), dict(plan.room), []
        at_once = min(plan.at_once, len(jobs))
        cores = max(1, usable_cpus() // at_once)
        running: dict[Future[int], _Job] = {}

        def load(gpus: str | None) -> int:
            return sum(job.gpus == gpus for job in running.values())

        with ThreadPoolExecutor(at_once) as threads:
            try:
                while waiting or running:
                    vacant = [gpus for gpus in room if load(gpus) < room[gpus]]
                    if waiting and vacant and len(running) < at_once:
                        (job := waiting.popleft()).start(min(vacant, key=load), cores, at_once > 1)
                        running[threads.submit(job.follow, self._shown)] = job
                        continue
                    ended = wait(running, return_when=FIRST_COMPLETED).done.pop()
                    job, status = running.pop(ended), ended.result()
                    if at_once > 1 and job.folder and status in (worker.NO_MEMORY, _KILLED):
                        log.warning(
                            "%s %s, and will be tried again alone.",
                            job.folder.name,
                            "was killed" if status == _KILLED else "ran out of memory",
                        )
                        crowded_out.append(job)
                        room[job.gpus] = max(1, min(room[job.gpus], load(job.gpus)))
                    else:
                        job.conclude(status)
            finally:
                for job in running.values():  # each saves first, and its thread waits for that
                    job.process.terminate()
        return crowded_out


class _Job:
    """One of Hydra's jobs, and the worker process of its latest attempt."""

    def __init__(self, hydra_state: object, launch: object, stem: Path) -> None:
        self._output, self._returned = stem.with_suffix(".txt"), stem.with_suffix(".pickle")
        self._task = (hydra_state, launch, self._returned)
        self.folder: Path | None = None  # which the worker names
        self.result = JobReturn(status=JobStatus.COMPLETED, _return_value=None)

    def start(self, gpus: str | None, cores: int, is_shared: bool) -> None:
        self.gpus = gpus
        self._pickled = pickle.dumps(sys.path) + cloudpickle.dumps(self._task)
        limits = ("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT", "TORCHINDUCTOR_COMPILE_THREADS")
        environment = dict.fromkeys(limits, str(cores)) | worker.child_environment()
        environment |= {"CUDA_VISIBLE_DEVICES": gpus} if gpus else {}
        environment |= {worker.SHARED_FOLDER: str(self._output.parent)} if is_shared else {}
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-Pc", f"from {worker.__name__} import main; main()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                env=environment,
            )

    def follow(self, shown: set[str]) -> int:
        """Sends the job, shows its lines, and returns its exit status. A warning that another run
        has `shown` is left out."""
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError), self.process:  # it ended before it had read its job
            self.process.stdin.write(self._pickled)
            self.process.stdin.flush()
            self._pickled = b""
            for line in self.process.stdout:
                if not line.startswith(worker.LINE_START) or not line.endswith(b"\n"):
                    continue  # a library's own, from before the worker took the stream
                folder, level, text = json.loads(line.removeprefix(worker.LINE_START))
                self.folder = Path(folder) if folder else self.folder
                if level != logging.WARNING or text not in shown:
                    shown.add(text)
                    name = self.folder.name if self.folder else ""
                    log.log(level, "%s", text if name in text else f"{name}: {text}")
            self.process.wait()  # before its input closes, which tells it to stop
        return self.process.wait()

    def conclude(self, status: int) -> None:
        """Takes its result, or notes its failure. What ends a lone job ends the multirun too."""
        if self._returned.exists():
            self.result = pickle.loads(self._returned.read_bytes())
            return
        worker.exit_if_interrupted(status)
        last_words = "".join(self._output.read_text(errors="replace").splitlines(True)[-30:])
        if self.folder is None:  # its settings were refused, or it could not start
            sys.stderr.write(last_words or f"Error: A run's process ended with status {status}.\n")
            sys.exit(max(1, status))
        reason = f"Its process ended with status {status}."
        if status == _KILLED:
            reason = "Its process was killed, as happens when the machine runs out of memory."
        log.error("%s failed: %s", self.folder.name, reason)
        note_failure(self.folder, f"{reason} Its last lines were:\n{last_words}")
