"""From a sweep's file and the command line to the settings of its jobs."""

import logging
import shlex
from collections.abc import Collection, Iterable
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from omegaconf import DictConfig, OmegaConf

from groundtell.errors import InputError, nearest
from groundtell.metrics.built_in import extra_scores_for
from groundtell.reports.definition import Sweep, read_sweep
from groundtell.settings.dotted import has, within
from groundtell.storage.files import existing
from groundtell.tasks.cli.arguments import Argument, quoted
from groundtell.tasks.cli.composing import Composed
from groundtell.tasks.cli.interpolations import escaped
from groundtell.tasks.cli.validation import UnreadKey
from groundtell.tasks.multirun.launching import train_settings
from groundtell.tasks.settings import SweepChoice
from groundtell.tasks.training.reuse import begun_run
from groundtell.tasks.training.settings import Settings

OWN_KEYS = tuple(SweepChoice.model_fields)
log = logging.getLogger(__name__)


def built_in() -> dict[str, Path]:
    paths = (Path(str(file)) for file in files("groundtell.sweeps").iterdir())
    return {path.stem: path for path in sorted(paths) if path.suffix == ".yaml"}


def find_sweeps(given: str) -> dict[str, Sweep]:
    """Reads the sweeps that `given` names: a file, or built-in names with commas between them."""
    if given.endswith((".yaml", ".yml")):
        return {Path(given).stem: read_sweep(existing(given, "sweep"))}
    ours = built_in()
    for name in given.split(","):
        if name not in ours:
            raise InputError(
                f"sweep={name} does not exist. Did you mean sweep={nearest(name, ours)}? "
                f"Options: {', '.join(ours)}, or a .yaml file of your own."
            )
    return {name: read_sweep(ours[name]) for name in given.split(",")}


class ExtraScores:
    """Asks a row's jobs for the `extra_scores` that its tables show, unless the user has chosen.
    Sweeps in one folder share their common rows, so such a row serves the tables of them all."""

    def __init__(self, command: Composed, sweeps: Iterable[Sweep]) -> None:
        self._sweeps = [] if "extra_scores" in command.given else [*sweeps]

    def ask(self, row: str, config: DictConfig) -> None:
        metrics = [
            metric
            for sweep in self._sweeps
            if row in sweep.rows
            for table in sweep.tables
            for metric in chain(table.columns.values(), *(n.metrics.values() for n in table.lines))
            if metric
        ]
        wanted, given = extra_scores_for(metrics), config.extra_scores
        if wanted and OmegaConf.is_list(given):
            config.extra_scores = [*given, *(name for name in wanted if name not in given)]


class PlannedRow(NamedTuple):
    name: str
    scenario: str | None
    preset: str  # its option of the group `data`
    jobs: list[Settings]  # one for each seed
    stored: list[Path]  # the folders of its stored runs, of these seeds and of others


class Planner:
    def __init__(
        self, command: Composed, settings: list[Argument], root: Path, extras: ExtraScores
    ) -> None:
        """`settings` are the user's. Each applies to the rows that read it."""
        self.command, self.composer = command, command.composer
        self.settings, self.root, self.extras = settings, root, extras
        self._read: set[str] = set()
        self._unread: dict[str, UnreadKey] = {}

    def add(
        self,
        title: str,
        sweep: Sweep,
        name: str,
        seeds: list[object],
        scenario: tuple[str, str] | None,
    ) -> PlannedRow:
        """Plans one row. `scenario` is a name and its corpus."""
        label = f"{scenario[0]}-{name}" if scenario else name
        seeded = (
            f for f in self.root.glob(f"{label}-seed*") if f.name.rpartition("-seed")[0] == label
        )
        stored = {f: run.config["seed"] for f in sorted(seeded) if (run := begun_run(f))}
        try:
            composed = self._composed(self._arguments(sweep, name, scenario), seeds[0])
            self.extras.ask(name, composed.config)
            for key, text in (("group", title), ("job_type", label)):
                if composed.config.logger.get(key, "") is None:
                    composed.config.logger[key] = escaped(text)
            jobs = [self._job(composed, seed, label) for seed in seeds]
            if jobs[0].retrain:  # the table averages every stored seed, so none may stay stale
                others = (seed for f, seed in stored.items() if all(f != j.folder for j in jobs))
                jobs += [self._job(composed, seed, label) for seed in others]
        except ValueError as error:
            raise InputError(f"sweep={title}, row {name}: {error}") from None
        return PlannedRow(name, scenario and scenario[0], composed.choices["data"], jobs, [*stored])

    def _arguments(
        self, sweep: Sweep, name: str, scenario: tuple[str, str] | None
    ) -> list[Argument]:
        typed = {setting.key for setting in self.settings}

        def words(row: str) -> set[Argument]:
            return {Argument.of(word)._replace(prefix="") for word in shlex.split(sweep.rows[row])}

        for other in sweep.rows:
            if (keys := {word.key for word in words(name) ^ words(other)}) and keys <= typed:
                raise InputError(
                    f"your {min(keys)} would make it the same run as row {other}, under another "
                    "label. Leave it out, or write a sweep file with the rows that you want."
                )
        of_row = [
            self.composer.normalised(Argument.of(word)) for word in shlex.split(sweep.rows[name])
        ]
        if replaced := sorted(typed & {argument.key for argument in of_row}):
            log.info("Your %s replaces that of row %s.", ", ".join(replaced), name)
        arguments = [argument for argument in of_row if argument.key not in typed] + self.settings
        if scenario:
            if self.command.choices["data"] == "demo":
                arguments.insert(0, Argument("data", "corpus"))
            arguments.append(Argument("data.path", quoted(scenario[1]), "++"))
        return arguments

    def _composed(self, arguments: list[Argument], seed: object) -> Composed:
        """Without those of the user's settings that this row does not read."""
        in_file = self.command.in_experiment
        shared = in_file | {setting.key for setting in self.settings}
        while True:
            composed = self.composer.compose(*arguments)
            composed.require_single("Make each a row of a sweep file, and run sweep=FILE.yaml")
            composed.config.seed = seed
            try:
                config = train_settings(composed, OWN_KEYS).config
                self._read |= {*composed.typed, *(key for key in in_file if has(config, key))}
                return composed
            except UnreadKey as unread:
                if not (unread.switched_off or any(within(key, [unread.key]) for key in shared)):
                    raise
                self._unread[unread.key] = unread
                if unread.key in composed.typed:
                    arguments = [argument for argument in arguments if argument.key != unread.key]
                else:
                    arguments = [*arguments, Argument(unread.key, None, "~")]

    def _job(self, composed: Composed, seed: object, label: str) -> Settings:
        composed.config.seed = seed
        settings = train_settings(composed, OWN_KEYS)
        return settings.at(self.root / f"{label}-seed{settings.seed}")

    def require_all_read(self, read_elsewhere: Collection[str]) -> None:
        """Refuses a setting that no row reads."""
        if not (self._read or self._unread):  # no chosen row trains, but a typo is still one
            self._composed(self.settings, 1)
        given = {*self.command.typed, *self.command.in_experiment} - self._read
        for key, unread in self._unread.items():
            if key in given and not within(key, read_elsewhere):
                raise unread
