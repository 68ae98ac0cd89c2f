"""-m: hands a command's jobs to Hydra's sweeper and launcher, and reports those that failed."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from groundtell.errors import InputError
from groundtell.settings import Node
from groundtell.settings.dotted import has
from groundtell.storage.files import read_json, write_json
from groundtell.storage.outputs import LISTS, Output
from groundtell.storage.run_state import has_scores
from groundtell.tasks.cli.arguments import Argument, quoted
from groundtell.tasks.cli.composing import Composed, refusals_of_hydra
from groundtell.tasks.cli.console import plain_errors
from groundtell.tasks.cli.interpolations import escaped
from groundtell.tasks.cli.validation import validated
from groundtell.tasks.multirun import launchers
from groundtell.tasks.multirun.folder import OF_HYDRA, OF_OPTUNA, claimed, failed_jobs_reported
from groundtell.tasks.multirun.jobs import run_in_multirun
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
    searches = "optuna" in composed.config.hydra.sweeper._target_
    arguments = [argument for argument in composed.arguments if not argument.is_hydras]
    if searches:
        require_room_for_report(root)
        arguments = _for_search(composed, arguments)
    swept = [argument.key for argument in arguments if argument.is_sweep()]
    trials = root / LISTS / f"trials-{os.getpid()}"

    def job(config: DictConfig) -> float:
        own, composer = HydraConfig.get(), composed.composer
        with plain_errors():
            typed = [composer.normalised(Argument.of(text)) for text in own.overrides.task]
            in_job = Composed(composer, config, typed, own.runtime.choices)
            settings = placed(train_settings(in_job), in_job, swept)
        if searches:  # it may run in another process, and `root` may hold other runs too
            write_json(trials / settings.folder.name, str(settings.folder))
        return run_in_multirun(settings, launchers.launcher_class(own.launcher))

    with failed_jobs_reported(root), ExitStack() as stack:
        stack.callback(shutil.rmtree, trials, ignore_errors=True)
        with launching(composed, root, _trainers(composed)) as context:
            with claimed(Path(composed.config.hydra.sweep.dir)) as output:
                output.take(output.folder / (OF_OPTUNA if searches else OF_HYDRA))
            sweeper = Plugins.instance().instantiate_sweeper(
                hydra_context=context, task_function=job, config=composed.config
            )
            sweeper.sweep([*map(str, arguments)])
        if folders := [f for f in map(read_json, sorted(trials.glob("*"))) if has_scores(Path(f))]:
            write_report(runs=folders, out=str(root), split="val")
    return None


def train_settings(composed: Composed, without: Sequence[str] = ()) -> Settings:
    if not isinstance(settings := validated(composed, without), Settings):
        raise InputError(f"-m is for training. Run task={settings.task} once for each value.")
    return settings


def _with_sweepers_params(composed: Composed) -> Composed:
    """What a file lists under hydra.sweeper.params is read as if it had been typed."""
    typed = {argument.key for argument in composed.arguments}
    params = composed.config.hydra.sweeper.get("params") or {}
    listed = [Argument.of(f"{key}={value}") for key, value in params.items()]
    if own := [composed.composer.normalised(a) for a in listed if a.key not in typed]:
        composed = composed.composer.compose(*own, *composed.arguments)
    if params:
        composed.config.hydra.sweeper.params = None
    return composed


def _for_search(composed: Composed, arguments: Sequence[Argument]) -> list[Argument]:
    """A search follows the monitored score in its direction, and never sees the test split."""
    settings, sweeper = train_settings(composed), composed.config.hydra.sweeper
    if not settings.monitor.startswith("val/") or any(
        a.is_sweep() for a in arguments if a.key.startswith("monitor")
    ):
        raise InputError("A search needs one validation score as monitor=, such as val/cider.")
    if "evaluate_on" in composed.given and settings.evaluate_on != ["val"]:
        raise InputError("A search is scored on validation data alone. Leave out evaluate_on.")
    direction = f"{settings.monitored().direction}imize"
    if "hydra.sweeper.direction" in composed.given and direction not in str(sweeper.direction):
        raise InputError(
            f"A search must {direction} {settings.monitor}, as the choice of each checkpoint does. "
            "Leave out hydra.sweeper.direction, or set monitor_mode."
        )
    sweeper.direction = direction
    # Optuna names each setting as it is written here.
    own = [
        a._replace(prefix="") if a.is_sweep() and has(settings.config, a.key) else a
        for a in arguments
    ]
    return [*(a for a in own if a.key != "evaluate_on"), Argument("evaluate_on", "[val]", "++")]


def _trainers(composed: Composed) -> list[Node]:
    """The trainer settings among a multirun's jobs, as far as a launcher needs them."""
    typed = {argument.key: argument for argument in composed.arguments if argument.is_sweep()}

    def counts(key: str) -> list[object]:
        swept = typed.get(f"trainer.{key}")
        return swept.values() if swept else [composed.config.trainer.get(key, 1)]

    return [{"devices": d, "num_nodes": n} for d in counts("devices") for n in counts("num_nodes")]


@contextmanager
def launching(composed: Composed, root: Path, trainers: Sequence[Node]) -> Iterator[HydraContext]:
    """Completes Hydra's own settings for jobs with these trainers, and calls its callbacks."""
    config, hydra = composed.config, composed.config.hydra
    hydra.mode = RunMode.MULTIRUN
    launchers.complete(hydra.launcher, composed.given, trainers)
    if "hydra.sweep.dir" not in composed.given:
        hydra.sweep.dir = escaped(str(root))
    hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(hydra.sweep.dir)}")  # for the jobs
    callbacks = Callbacks(config)
    callbacks.on_multirun_start(config=config)
    with refusals_of_hydra(), launchers.outliving_failed_jobs(hydra.launcher, root):
        yield HydraContext(composed.composer.loader, callbacks)
    callbacks.on_multirun_end(config=config)


def launch(composed: Composed, context: HydraContext, jobs: Sequence[Callable[[], object]]) -> None:
    """Runs jobs whose settings are known already, with the command's launcher."""
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=context, task_function=lambda own: jobs[own.job](), config=composed.config
    )
    composed.config.hydra.overrides.hydra = [
        f"hydra.sweep.dir={quoted(composed.config.hydra.sweep.dir)}"
    ]
    composed.config.hydra.job.config_name = "job"
    for ended in launcher.launch([[f"job={number}"] for number in range(len(jobs))], 0):
        _ = ended.return_value  # raises what ended a job that broke down


def require_room_for_report(root: Path) -> None:
    Output(root, "report", import_module("groundtell.tasks.report").WRITES).require_free()


def write_report(**settings: object) -> None:
    report = import_module("groundtell.tasks.report")
    report.run(report.Settings.of(settings))
