"""Builds Lightning's Trainer from a config."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from groundtell.acceleration import has_bfloat16, keep_freed_memory
from groundtell.acceleration.cpus import flush_subnormals, keep_to_share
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
    """Such as 32 or bf16-mixed. auto is 32, or with gpu_tuning bf16-mixed."""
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


def automatic_precision(accelerator: str) -> str:
    return "bf16-mixed" if accelerator in ("auto", "gpu", "cuda") and has_bfloat16() else "32-true"


def make_trainer(settings: EvaluationSettings, folder: Path, validates: bool = True) -> Trainer:
    for message in _NEEDLESS:
        warnings.filterwarnings("ignore", message)
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    keep_freed_memory()
    keep_to_share()
    flush_subnormals()
    options = dict(settings.trainer)
    if options.get("precision") == "auto":
        fastest = automatic_precision(options.get("accelerator", "auto"))
        options["precision"] = fastest if getattr(settings, "gpu_tuning", False) else "32-true"
    plugins: list[Any] = [AtomicCheckpointIO()]
    if SLURMEnvironment.detect():  # the launcher or SLURM requeues, and the run resumes by itself
        plugins.append(SLURMEnvironment(auto_requeue=False))
    callbacks = callbacks_of(settings)
    if not validates:
        options |= {"limit_val_batches": 0, "num_sanity_val_steps": 0}
        callbacks = [
            c for c in callbacks if isinstance(c, BestCheckpoint) or not getattr(c, "monitor", None)
        ]
    own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if options.get("enable_progress_bar", True) and not own_bar:
        callbacks.insert(0, Progress())  # so that an epoch's line comes before its samples
    options |= {"logger": False, "plugins": plugins, "use_distributed_sampler": False}
    with refusals_of_lightning():
        return Trainer(**options, callbacks=callbacks, default_root_dir=folder)
