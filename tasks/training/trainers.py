"""Builds Lightning's Trainer from a config."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.plugins import Precision
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from groundtell.acceleration import GpuTuning, has_bfloat16, keep_freed_memory
from groundtell.acceleration.cpus import flush_subnormals, keep_to_share
from groundtell.acceleration.kernels import allow_tf32, tuned, worth_compiling
from groundtell.callbacks.progress import Progress
from groundtell.callbacks.resuming import AtomicCheckpointIO
from groundtell.callbacks.selection import BestCheckpoint
from groundtell.errors import InputError
from groundtell.provenance.code import is_users, raised_through
from groundtell.settings import (
    Count,
    Extendable,
    Incidental,
    NotNegative,
    Positive,
    Section,
    Whole,
    never,
)
from groundtell.settings.parts import build
from groundtell.settings.ranges import Range
from groundtell.tasks.settings import EvaluationSettings

log = logging.getLogger(__name__)
_PRECISIONS = {"64": "64-true", "32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}
# Lightning's advice that does not apply here.
_NEEDLESS = (
    ".*does not have many workers.*",
    "The `srun` command is available on your system but is not used.*",
    ".*You requested to overfit but enabled.*",
    ".*Checkpoint directory .* exists and is not empty.*",
    ".*It is recommended to use `self.log.*sync_dist=True.*",
    ".*The number of training batches .* is smaller than the logging interval.*",
    ".*resuming from a checkpoint that ended before the epoch ended.*",
    "You have overridden `.*batch.*` in `LightningModule`.*",
    r".*Using `DistributedSampler` with the dataloaders.*",
    r".*`isinstance\(treespec, LeafSpec\)` is deprecated.*",
)


_NO_SPAWNING = Range(  # spawned processes would keep their scores to themselves
    "auto, ddp or another strategy that does not spawn or fork",
    lambda v: not any(word in str(v) for word in ("spawn", "fork", "notebook")),
)


class TrainerSettings(Section):
    """What Lightning's signature does not say of the Trainer's arguments."""

    accelerator: Incidental[Any]
    """The kind of device, such as cpu or gpu; auto takes a GPU if there is one."""
    devices: Incidental[Any]
    """How many devices, or a list of them. Several train by DDP."""
    num_nodes: Incidental[Count]
    """Machines that train together."""
    strategy: Incidental[Annotated[Any, _NO_SPAWNING]]
    """How processes work together, such as ddp."""
    enable_progress_bar: Incidental[bool]
    """false hides the progress bar, and the line that each epoch prints."""
    enable_model_summary: Incidental[bool]
    """Prints the network's parts and their sizes."""
    enable_checkpointing: Incidental[bool]
    """Lightning's switch for callbacks.best and callbacks.last."""
    log_every_n_steps: Incidental[Count]
    """Optimiser steps between the logged losses."""
    precision: Any
    """Such as 32 or bf16-mixed. auto is 32, but trains in bf16-mixed on a GPU that has it."""
    max_epochs: Extendable[Count | Literal[-1]]
    """The most epochs to train for; -1 sets no limit."""
    max_steps: Extendable[int]
    """The most optimiser steps; -1 sets no limit."""
    max_time: Extendable[Any]
    """The longest time to train for, as DD:HH:MM:SS."""
    accumulate_grad_batches: Count
    """Batches whose gradients make one step."""
    gradient_clip_val: NotNegative | None
    """The largest norm of a step's gradient."""
    limit_train_batches: Count | Positive | None
    """Batches of an epoch to train on: a number, or a share such as 0.1."""
    limit_val_batches: Whole | NotNegative | None
    """The same for validation during training."""
    logger: Annotated[Any, never("logger= sets it")]
    callbacks: Annotated[Any, never("callbacks.NAME._target_= sets them")]
    plugins: Annotated[Any, never("trainer.precision= and trainer.strategy= set them")]
    default_root_dir: Annotated[Any, never("out= sets it")]
    use_distributed_sampler: Annotated[Any, never("the processes divide data.batch_images")]


@contextmanager
def refusals_of_lightning() -> Iterator[None]:
    """What Lightning itself raises about a setting becomes a plain error. A user's code, and what
    it calls, keeps its traceback."""
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        *_, raiser = modules = raised_through(error)
        if (
            isinstance(error, InputError)
            or "lightning" not in raiser.partition(".")[0]
            or any(map(is_users, modules))
        ):
            raise
        raise InputError(f"A trainer or callback setting is refused: {error}") from None


def callbacks_of(settings: EvaluationSettings) -> list[Callback]:
    with refusals_of_lightning():
        return [build(node) for node in settings.callbacks.values() if node]


def precision_of(settings: EvaluationSettings) -> str:
    """What a new run computes in on this machine: one of Lightning's names, or `tf32`."""
    options = settings.trainer
    on_cuda = options.get("accelerator", "auto") in ("auto", "gpu", "cuda")
    on_cuda = on_cuda and torch.cuda.is_available()
    name = str(options.get("precision") or "32")
    if name == "auto":
        fast = on_cuda and getattr(settings, "gpu_tuning", False) and has_bfloat16()
        name = "bf16" if fast else "32"
    name = _PRECISIONS.get(name, name)
    wants_tf32 = on_cuda and getattr(settings, "tf32", False) is True
    return "tf32" if name == "32-true" and wants_tf32 else name


class Tuning(Callback):
    """Tunes the GPU for a fit. What the trainer does afterwards, it does in plain float32, so that
    a run's final scores are those of task=evaluate."""

    def __init__(self, settings: Any, precision: str) -> None:
        self.settings, self.precision, self._fit = settings, precision, ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            trainer.strategy.precision_plugin = Precision()
            if self.precision in ("64-true", "bf16-true", "16-true"):  # these convert the weights
                pl_module.float()
            return
        settings, on_cuda = self.settings, trainer.strategy.root_device.type == "cuda"

        def wants(setting: bool | str, suits: bool = True) -> bool:
            return on_cuda and settings.gpu_tuning and suits if setting == "auto" else bool(setting)

        if on_cuda and trainer.is_global_zero:
            log.info("Training in %s on %s.", self.precision, torch.cuda.get_device_name())
        GpuTuning.decoding_graphs = wants(settings.cuda_graphs) or not on_cuda
        mixed = self.precision.endswith("-mixed")
        options = tuned(
            tf32=self.precision == "tf32" or (mixed and wants(settings.tf32)),
            fused_lstm=wants(settings.fused_lstm),
            compile=wants(settings.compile, worth_compiling(pl_module)),
            float64=settings.float64_sums,
        )
        self._fit.enter_context(options)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._fit.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, _: BaseException) -> None:
        self._fit.close()


def make_trainer(
    settings: EvaluationSettings, folder: Path, validates: bool = True, precision: str | None = None
) -> Trainer:
    """`precision` is that of a run which has begun, as `precision_of` named it then."""
    for message in _NEEDLESS:
        warnings.filterwarnings("ignore", message)
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    keep_freed_memory()
    keep_to_share()
    flush_subnormals()
    allow_tf32(False)
    precision = precision or precision_of(settings)
    options = dict(settings.trainer)
    options["precision"] = "32-true" if precision == "tf32" else precision
    plugins: list[Any] = [AtomicCheckpointIO()]
    if SLURMEnvironment.detect():  # the launcher or SLURM requeues, and the run resumes by itself
        plugins.append(SLURMEnvironment(auto_requeue=False))
    callbacks = callbacks_of(settings)
    if not validates:
        options |= {"limit_val_batches": 0, "num_sanity_val_steps": 0}
        callbacks = [
            c for c in callbacks if isinstance(c, BestCheckpoint) or not getattr(c, "monitor", None)
        ]
    if hasattr(settings, "gpu_tuning"):  # only training has it
        callbacks.append(Tuning(settings, precision))
    own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if options.get("enable_progress_bar", True) and not own_bar:
        callbacks.insert(0, Progress())  # so that an epoch's line comes before its samples
    options |= {"logger": False, "plugins": plugins, "use_distributed_sampler": False}
    with refusals_of_lightning():
        return Trainer(**options, callbacks=callbacks, default_root_dir=folder)
