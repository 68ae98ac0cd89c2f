"""The command line: argv → Hydra composes → typed settings → the task's `run`."""

import os
import signal
import sys
from argparse import Namespace
from importlib import import_module

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.utils import run_job
from hydra.types import HydraContext, RunMode

from groundtell.errors import InputError
from groundtell.settings import Node
from groundtell.tasks.cli.arguments import parse_command
from groundtell.tasks.cli.composing import (
    Composed,
    Composer,
    refusals_of_hydra,
    refuse_stored_config,
    task_module,
)
from groundtell.tasks.cli.console import plain_errors, start_logging
from groundtell.tasks.cli.validation import validated
from groundtell.tasks.garbage import put_off_full_collections


def set_up_process() -> None:
    start_logging()
    put_off_full_collections()
    # As an exception, so that partial files and child processes are cleaned up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))


def main() -> None:
    set_up_process()
    with plain_errors():
        flags, arguments = parse_command(sys.argv[1:])
        folder, name = flags.config_dir or flags.config_path, flags.config_name or "config"
        refuse_stored_config(folder, name)
        names_code = ("imports", "from_config", "hydra.searchpath")
        if folder or any(a.key in names_code or "_target_" in str(a) for a in arguments):
            sys.path.append(os.getcwd())
        composer = Composer(folder, name)
        hydra = Hydra("groundtell", composer.loader)
        composed = composer.compose(*map(composer.normalised, arguments))
        if flags.help or flags.hydra_help or flags.cfg or flags.info or flags.shell_completion:
            _show(hydra, flags, composed)
        elif flags.multirun or composed.config.hydra.mode == RunMode.MULTIRUN:
            import_module("groundtell.tasks.multirun.launching").run(composed)
        else:
            _run_once(composed)


def _run_once(composed: Composed) -> None:
    config = composed.config
    if config.get("sweep"):
        raise InputError("sweep= runs many jobs. Add -m.")
    composed.require_single("Add -m to run each, or write a decimal with a point")

    def job(_: object) -> None:
        with plain_errors():
            settings = validated(composed)
            _tell_lightning_the_node(getattr(settings, "trainer", {}))
            task = task_module(settings.task)
            if hasattr(task, "placed"):  # its folder depends on what is stored
                settings = task.placed(settings, composed)
            task.run(settings)

    config.hydra.mode, callbacks = RunMode.RUN, Callbacks(config)
    callbacks.on_run_start(config=config)
    context = HydraContext(composed.composer.loader, callbacks)
    ended = run_job(job, config, "hydra.run.dir", None, context)
    callbacks.on_run_end(config=config, job_return=ended)


def _tell_lightning_the_node(trainer: Node) -> None:
    """Only the first process of the first node writes. Until a Trainer exists, Lightning takes no
    notice of NODE_RANK, and so would take each node's first process for that one."""
    node = os.environ.get("NODE_RANK", os.environ.get("GROUP_RANK", "0"))
    if trainer.get("num_nodes", 1) > 1 and node != "0":
        from pytorch_lightning.utilities import rank_zero_only

        if not node.isdigit():
            raise InputError(f"NODE_RANK={node} is no number. Count the nodes from 0.")
        rank_zero_only.rank = rank_zero_only.rank or int(node)  # type: ignore[attr-defined]


def _show(hydra: Hydra, flags: Namespace, composed: Composed) -> None:
    """For Hydra's flags that print something and run nothing."""
    name, flags.overrides = composed.composer.config_name, [*map(str, composed.arguments)]
    with refusals_of_hydra():
        if flags.help and flags.overrides:
            print(import_module("groundtell.tasks.cli.help").help_text(composed))
        elif flags.help:
            hydra.app_help(name, get_args_parser(), flags)
        elif flags.hydra_help:
            hydra.hydra_help(name, get_args_parser(), flags)
        elif flags.cfg:
            hydra.show_cfg(name, flags.overrides, flags.cfg, flags.package, flags.resolve)
        elif flags.info:
            hydra.show_info(flags.info, name, flags.overrides)
        else:
            hydra.shell_completion(name, [override.lstrip("+") for override in flags.overrides])
