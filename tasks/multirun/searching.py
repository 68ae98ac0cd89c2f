"""A search for settings, by Hydra's Optuna sweeper."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from groundtell.errors import InputError
from groundtell.settings.dotted import has
from groundtell.storage.files import read_json, read_text
from groundtell.storage.run_folder import FAILURES, failure_file, has_scores
from groundtell.tasks.cli.arguments import Argument
from groundtell.tasks.cli.composing import Composed
from groundtell.tasks.multirun.folder import OF_OPTUNA
from groundtell.tasks.training.settings import Settings

log = logging.getLogger(__name__)
_NO_BEST = ("No trials are completed yet.", "Record does not exist.")  # in memory, and in a storage


def is_search(composed: Composed) -> bool:
    return "optuna" in composed.config.hydra.sweeper._target_


def complete_sweeper(composed: Composed, settings: Settings, root: Path) -> None:
    """Sets the keys of `hydra.sweeper` that are not given, and refuses a search that would not
    follow the monitored score in its direction, or would see the test split."""
    sweeper, given = composed.config.hydra.sweeper, composed.given
    if not settings.monitor.startswith("val/") or any(
        a.is_sweep() for a in composed.arguments if a.key.startswith("monitor")
    ):
        raise InputError("A search needs one validation score as monitor=, such as val/cider.")
    if "evaluate_on" in given and settings.evaluate_on != ["val"]:
        raise InputError("A search is scored on validation data alone. Leave out evaluate_on.")
    direction = f"{settings.monitored().direction}imize"
    if "hydra.sweeper.direction" in given and direction not in str(sweeper.direction):
        raise InputError(
            f"A search must {direction} {settings.monitor}, as the choice of each checkpoint does. "
            "Leave out hydra.sweeper.direction, or set monitor_mode."
        )
    sweeper.direction = direction
    if "hydra.sweeper.max_failure_rate" not in given:
        sweeper.max_failure_rate = 1.0  # some settings diverge, and the others still count
    if sweeper.storage:  # it remembers the trials, and commands that share it must draw apart
        sweeper.study_name = sweeper.study_name or root.resolve().name
    elif "seed" in sweeper.sampler and sweeper.sampler.seed is None:
        # The same command then draws the same trials, and finds those that have finished.
        sweeper.sampler.seed = settings.seed


def trial_arguments(arguments: Sequence[Argument], settings: Settings) -> list[Argument]:
    # Optuna names each setting as it is written here.
    named = [
        a._replace(prefix="") if a.is_sweep() and has(settings.config, a.key) else a
        for a in arguments
    ]
    return [*(a for a in named if a.key != "evaluate_on"), Argument("evaluate_on", "[val]", "++")]


def score_of(trial: Settings) -> float:
    """A trial's monitored score. A failed one raises, since a NaN would end the search."""
    done = has_scores(trial.folder) and not failure_file(trial.folder).exists()
    scores = read_json(trial.folder / "metrics.json") if done else {}
    if trial.monitor not in scores:
        raise InputError(f"The trial {trial.folder.name} gave no {trial.monitor}.")
    return float(scores[trial.monitor])


@contextmanager
def best_reported(composed: Composed, root: Path) -> Iterator[None]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)  # its notes are always coloured
    monitor = composed.config.monitor
    try:
        yield
    except ValueError as error:
        if str(error) not in _NO_BEST:
            raise
        raise InputError(
            f"No trial gave {monitor}. The reasons are in {root / FAILURES}."
        ) from None
    path = Path(composed.config.hydra.sweep.dir, OF_OPTUNA)
    study = yaml.safe_load(read_text(path))
    best = " ".join(f"{key.lstrip('+')}={value}" for key, value in study["best_params"].items())
    log.info("Best: %s %.2f, with %s. It is saved in %s.", monitor, study["best_value"], best, path)
