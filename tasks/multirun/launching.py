"""-m: hands a command's jobs to Hydra's sweeper and launcher, and reports those that failed."""

import itertools
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from groundtell.errors import InputError
from groundtell.settings import Node
from groundtell.storage.outputs import Output
from groundtell.storage.run_folder import has_scores
from groundtell.tasks.cli.arguments import Argument, quoted
from groundtell.tasks.cli.composing import Composed, refusals_of_hydra
from groundtell.tasks.cli.console import plain_errors
from groundtell.tasks.cli.interpolations import escaped
from groundtell.tasks.cli.validation import validated
from groundtell.tasks.multirun import launchers, searching
from groundtell.tasks.multirun.folder import (
    OF_HYDRA,
    OF_OPTUNA,
    claimed,
    failed_jobs_reported,
    tallied,
)
from groundtell.tasks.multirun.jobs import run_in_multirun
from groundtell.tasks.multirun.pool import Pool
from groundtell.tasks.training.placing import placed
from groundtell.tasks.training.settings import Settings


def run(composed: Composed) -> None:
    if "LOCAL_RANK" in os.environ:
        raise InputError("-m starts its own processes. Start it once, without torchrun.")
    composed = _with_sweepers_params(composed)
    if (task := composed.config.task) != "train":
        raise InputError(f"-m is for training. Run task={task} once for each value.")
    if composed.config.get("sweep"):
        return import_module("groundtell.tasks.multirun.sweep").run(composed)
    root = Path(composed.config.get("out") or "runs").expanduser()
    arguments = [argument for argument in composed.arguments if not argument.is_hydras]
    if searches := searching.is_search(composed):
        require_room_for_report(root)
        searching.complete_sweeper(composed, base := train_settings(composed), root)
        arguments = searching.trial_arguments(arguments, base)
    swept = [argument.key for argument in arguments if argument.is_sweep()]

    with failed_jobs_reported(root), tallied(root, _job_count(composed, arguments)) as tally:

        def job(config: DictConfig) -> float | None:
            own, composer = HydraConfig.get(), composed.composer
            with plain_errors():
                typed = [composer.normalised(Argument.of(text)) for text in own.overrides.task]
                in_job = Composed(composer, config, typed, own.runtime.choices)
                settings = placed(train_settings(in_job), in_job, swept)
            tally.run(own.job.num, partial(run_in_multirun, settings), settings.folder)
            return searching.score_of(settings) if searches else None

        corpora = _values(composed, "data", "path", None)
        with launching(composed, root, _trainers(composed), corpora) as context:
            with claimed(Path(composed.config.hydra.sweep.dir)) as output:
                output.take(output.folder / (OF_OPTUNA if searches else OF_HYDRA))
            sweeper = Plugins.instance().instantiate_sweeper(
                hydra_context=context, task_function=job, config=composed.config
            )
            with searching.best_reported(composed, root) if searches else nullcontext():
                sweeper.sweep([*map(str, arguments)])
        if searches and (folders := [*filter(has_scores, tally.run_folders())]):
            write_report(runs=[*map(str, folders)], out=str(root), split="val")
    return None


def _job_count(composed: Composed, arguments: Sequence[Argument]) -> int | None:
    sweeper = composed.config.hydra.sweeper
    if not sweeper._target_.endswith(".BasicSweeper"):
        return sweeper.get("n_trials")
    parser = OverridesParser.create(composed.composer.loader)  # which knows what a glob() holds
    swept = parser.parse_overrides([str(a) for a in arguments if a.is_sweep()])
    listed = (key.sweep_string_iterator() for key in swept if key.is_discrete_sweep())
    return math.prod(len([*values]) for values in listed)


def train_settings(composed: Composed, without: Sequence[str] = ()) -> Settings:
    if not isinstance(settings := validated(composed, without), Settings):
        raise InputError(f"-m is for training. Run task={settings.task} once for each value.")
    return settings


def _with_sweepers_params(composed: Composed) -> Composed:
    """What a file lists under hydra.sweeper.params is read as if it had been typed."""
    typed = {argument.key for argument in composed.arguments}
    params = composed.config.hydra.sweeper.get("params") or {}
    listed = [Argument.of(f"{key}={value}") for key, value in params.items()]
    if added := [composed.composer.normalised(a) for a in listed if a.key not in typed]:
        composed = composed.composer.compose(*added, *composed.arguments)
    if params:
        composed.config.hydra.sweeper.params = None
    return composed


def _values(composed: Composed, group: str, key: str, default: object) -> list[object]:
    """The values that a key has among a multirun's jobs."""
    swept = [a for a in composed.arguments if a.key == f"{group}.{key}" and a.is_sweep()]
    if swept:
        return swept[-1].values()
    return [OmegaConf.select(composed.config, f"{group}.{key}", default=default)]


def _trainers(composed: Composed) -> list[Node]:
    """The trainer settings among a multirun's jobs, as far as a launcher needs them."""
    defaults = {"accelerator": "auto", "devices": 1, "num_nodes": 1}
    choices = (_values(composed, "trainer", *entry) for entry in defaults.items())
    return [dict(zip(defaults, values, strict=True)) for values in itertools.product(*choices)]


@contextmanager
def launching(
    composed: Composed, root: Path, trainers: Sequence[Node], corpora: Collection[object]
) -> Iterator[HydraContext]:
    """Completes Hydra's own settings for jobs with these trainers and values of `data.path`, and
    calls its callbacks."""
    (plugins := Plugins.instance()).register(Pool)
    # Hydra would refuse even a registered launcher for lying outside its plugins' package.
    vars(plugins)["is_in_toplevel_plugins_module"] = plugins.class_name_to_class.__contains__
    config, hydra = composed.config, composed.config.hydra
    hydra.mode = RunMode.MULTIRUN
    launchers.complete(hydra, composed.given, trainers, corpora)
    if "hydra.sweep.dir" not in composed.given:
        hydra.sweep.dir = escaped(str(root))
    hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(hydra.sweep.dir)}")  # for the jobs
    callbacks = Callbacks(config)
    callbacks.on_multirun_start(config=config)
    with refusals_of_hydra(), launchers.outliving_failed_jobs(hydra.launcher, root):
        yield HydraContext(composed.composer.loader, callbacks)
    callbacks.on_multirun_end(config=config)


def launch(
    composed: Composed, context: HydraContext, jobs: Mapping[Path, Callable[[], object]]
) -> None:
    """Hands the command's launcher jobs whose settings are known already, by their folders."""
    hydra, folders = composed.config.hydra, [*jobs]
    with tallied(Path(hydra.sweep.dir), len(jobs)) as tally:
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context,
            task_function=lambda own: tally.run(own.job, jobs[folders[own.job]], folders[own.job]),
            config=composed.config,
        )
        hydra.overrides.hydra = [f"hydra.sweep.dir={quoted(hydra.sweep.dir)}"]
        hydra.job.config_name = "job"
        for ended in launcher.launch([[f"job={number}"] for number in range(len(jobs))], 0):
            _ = ended.return_value  # raises what ended a job that broke down


def require_room_for_report(root: Path) -> None:
    Output(root, "report", import_module("groundtell.tasks.report").WRITES).require_free()


def write_report(**settings: object) -> None:
    report = import_module("groundtell.tasks.report")
    report.run(report.Settings.of(settings))
