"""The command line: composes the config, checks it and hands it to its task."""

import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from groundtell.errors import InputError
from groundtell.tasks.cli.arguments import (
    flag_values,
    groups,
    is_choice,
    parse,
    rewrite,
    split_flags,
    split_override,
    typed_value,
    values_of,
)
from groundtell.tasks.cli.composing import (
    STORED,
    chosen,
    compose,
    former_model,
    run_hydra,
    stored_as_task,
)
from groundtell.tasks.cli.console import plain_errors, start_logging
from groundtell.tasks.cli.validation import checked
from groundtell.tasks.multirun.jobs import Job, exit_if_any_failed, failures, run_in_multirun
from groundtell.tasks.multirun.launchers import launcher_defaults, launching
from groundtell.tasks.training.run_folder import placed


@cache
def _groups_of(task: str) -> set[str]:
    return set(compose([f"task={task}"], return_hydra_config=True).hydra.runtime.choices)


def run_job(config: DictConfig, swept: Sequence[str] = ()) -> float | None:
    job = HydraConfig.get()
    overrides, choices = list(job.overrides.task), job.runtime.choices

    def composed(own: list[str], config: DictConfig | None = None) -> dict[str, Any]:
        config = hydra.compose(job.job.config_name, own) if config is None else config
        return checked(
            config, lambda: hydra.compose(job.job.config_name, [*filter(is_choice, own)]), own
        )

    @cache
    def former() -> dict[str, Any] | None:
        option = former_model(choices.get("model") or "")
        return (
            composed([*(o for o in overrides if not o.startswith("model=")), option])
            if option
            else None
        )

    with plain_errors():
        values = composed(overrides, config)
        values["provenance"]["chosen"] = chosen(choices)
        if "extractor" in values:
            keys = {split_override(override)[1] for override in overrides} - {"extractor.precision"}
            values["extractor_chosen"] = "extractor" in (key.partition(".")[0] for key in keys)
        if values["task"] == "train" and job.mode == RunMode.MULTIRUN:
            sources = (s.path for s in job.runtime.config_sources if s.provider == "command-line")
            arguments = [*(f"--config-dir={folder}" for folder in sources), *overrides]
            return run_in_multirun(Job(placed(values, choices, former, swept), arguments))
        if job.mode == RunMode.MULTIRUN:
            raise InputError(f"-m is for training. Run task={values['task']} once for each value.")
        values = placed(values, choices, former) if values["task"] == "train" else values
        task = importlib.import_module(f"groundtell.tasks.{values['task']}")
        typed = "settings" in task.run.__annotations__
        task.run(task.Settings.of(values | {"config": values}) if typed else values)
    return None


def _check_groups(overrides: list[str]) -> None:
    """Hydra's own message for a group that the task lacks suggests a `+` that cannot help."""
    typed = {split_override(o)[1]: o for o in overrides if is_choice(o)}
    task = str(next(iter(values_of(typed.get("task", "task=train"))), ""))
    for group in typed.keys() & groups().keys() - {"task"} if task in groups()["task"] else ():
        if group not in _groups_of(task):
            raise InputError(f"Nothing reads {group}= in task={task}. Leave it out.")


def _refuse_stored_config(flags: list[str]) -> None:
    """Hydra would find groundtell's own config.yaml first, and train the default model."""
    name = [*flag_values(flags, "--config-name", "-cn"), "config"][0].removesuffix(".yaml")
    for folder in (
        *flag_values(flags, "--config-dir", "-cd", "--config-path", "-cp"),
        *["."] * ("/" in name),
    ):
        if (
            path := Path(folder, f"{name}.yaml")
        ).is_file() and b"\nprovenance:" in path.read_bytes():
            raise InputError(
                f"{path}: is a stored run's config. Repeat it with from_config={path}."
            )


def _with_stored_config(arguments: list[str]) -> list[str]:
    if (given := typed_value(arguments, "from_config")) is None:
        return arguments
    flags, overrides = split_flags(arguments)
    return [*flags, stored_as_task(given, overrides), *overrides]


def _search_defaults(overrides: list[str], folders: list[str]) -> list[str]:
    """A search follows the monitored score, and never sees the test split."""
    from groundtell.callbacks.selection import direction
    from groundtell.tasks.training.trainers import callbacks_of

    fixed = [o for o in overrides if not (o.startswith("hydra") or parse(o).is_sweep_override())]
    config = checked(composed := compose(fixed, folders), composed, [])
    if not config["monitor"].startswith("val/"):
        raise InputError("A search needs a validation score as monitor=, such as val/cider.")
    better = direction(config["monitor"], config["monitor_mode"], callbacks_of(config))
    wanted = {"hydra.sweeper.direction": f"{better}imize", "++evaluate_on": "[val]"}
    return [
        f"{key}={v}"
        for key, v in wanted.items()
        if not any(o.startswith(f"{key}=") for o in overrides)
    ]


def _collect_garbage_seldom() -> None:
    """Full collections walk the million objects of torch and Lightning: a dozen times while they
    are imported, and again at the exit."""
    gc.set_threshold(*gc.get_threshold()[:2], 300)
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)


def main() -> None:
    start_logging()
    _collect_garbage_seldom()
    # As an exception, so that partial files and child processes are cleaned up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with plain_errors():
        flags, typed = split_flags(sys.argv[1:])
        _refuse_stored_config(flags)
        folders = flag_values(flags, "--config-dir", "-cd")
        names_code = any(
            split_override(a)[1] in ("imports", "from_config") or "_target_" in a for a in typed
        )
        if (folders or names_code) and os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        arguments = rewrite([a for a in sys.argv[1:] if a != STORED])
        overrides = split_flags(arguments)[1]
        _check_groups(overrides)
        if typed_value(arguments, "sweep") is not None:
            return importlib.import_module("groundtell.tasks.multirun.sweep").run(arguments)
        multirun, searches = {"-m", "--multirun"} & {*flags}, "hydra/sweeper=optuna" in overrides
        root = Path(typed_value(arguments, "out") or "runs").expanduser()
        sys.argv[1:] = arguments = _with_stored_config(arguments)
        if overrides and {"-h", "--help"} & {*flags}:
            sys.argv.append("hydra.help.template=${hydra.help.footer}")
        if multirun:
            arguments += _search_defaults(split_flags(arguments)[1], folders) if searches else []
            sys.argv[1:], before = launcher_defaults(arguments, root), failures(root)
        swept = [split_override(o)[1] for o in overrides if parse(o).is_sweep_override()]

        def job(config: DictConfig) -> float | None:
            return run_job(config, swept)

        with launching(arguments if multirun else [], root):
            run_hydra("config", job)
        if multirun and searches:
            importlib.import_module("groundtell.tasks.report").run({"runs": root, "logger": {}})
        if multirun:
            exit_if_any_failed(root, before)
