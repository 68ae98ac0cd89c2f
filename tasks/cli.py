"""The command line: composes the config, checks it and hands it to its task."""

import importlib
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from groundtell.errors import InputError
from groundtell.tasks.arguments import groups, rewrite, split_override
from groundtell.tasks.checks import checked
from groundtell.tasks.run_folder import default_name

log = logging.getLogger("groundtell")


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as in `groundtell --help | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (InputError, OSError) as error:
        if isinstance(error, OSError) and not error.filename:
            raise
        if isinstance(error, OSError):
            error = InputError(
                f"{error.filename}: {error.strerror}. Check the path and its rights."
            )
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


@cache
def _declared(chosen: tuple[str, ...]) -> DictConfig:
    """The config of these groups alone. Composing is slow, and a multirun's jobs share it."""
    return hydra.compose("config", list(chosen))


@cache
def _groups_of(task: str) -> set[str]:
    with hydra.initialize_config_module("groundtell.conf", version_base="1.3"):
        config = hydra.compose("config", [f"task={task}"], return_hydra_config=True)
    return set(config.hydra.runtime.choices)


def run_job(config: DictConfig) -> None:
    job = HydraConfig.get()
    overrides = list(job.overrides.task)
    with _plain_errors():
        chosen = [o for o in overrides if o[0] != "~" and split_override(o)[1] in groups()]
        values = checked(config, _declared(tuple(chosen)), overrides)
        if "extractor" in values:
            keys = (split_override(override)[1] for override in overrides)
            values["extractor_chosen"] = any(key.startswith("extractor") for key in keys)
        if values["task"] == "train":
            name = default_name(job.runtime.choices, values)
            if job.mode == RunMode.MULTIRUN:
                if values["trainer"]["devices"] != 1:
                    raise InputError("-m needs trainer.devices=1. Start such runs one at a time.")
                values["out"] = str(Path(values["out"] or "runs", name))
            values["out"] = values["out"] or str(Path("runs", name))
        elif job.mode == RunMode.MULTIRUN:
            raise InputError(f"-m is for training. Run task={values['task']} once for each value.")
        # Imported last, so that a typo is refused without the wait for torch.
        importlib.import_module(f"groundtell.tasks.{values['task']}").run(values)


def _check_groups(arguments: list[str]) -> None:
    """Hydra's own message for a group that the task lacks suggests a `+` that cannot help."""
    typed = dict(split_override(a)[1:] for a in arguments if "=" in a and a[0] not in "-+~")
    task = str(typed.get("task", "train")).split(",")[0]
    if task not in groups()["task"]:
        return
    for group in typed.keys() & groups().keys() - {"task"}:
        if group not in _groups_of(task):
            raise InputError(f"Nothing reads {group}= in task={task}. Leave it out.")


def main() -> None:
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.propagate = False
    log.setLevel(logging.INFO if os.environ.get("LOCAL_RANK", "0") == "0" else logging.ERROR)
    # As an exception, so that partial files and child processes are cleaned up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with _plain_errors():
        sys.argv[1:] = rewrite(sys.argv[1:])
        _check_groups(sys.argv[1:])
        outs = [a.removeprefix("++out=") for a in sys.argv if a.startswith("++out=")]
        if outs and outs[-1] != "null" and {"-m", "--multirun"} & set(sys.argv):
            sys.argv.append(f"hydra.sweep.dir={outs[-1]}")
        hydra.main("pkg://groundtell.conf", "config", version_base="1.3")(run_job)()
