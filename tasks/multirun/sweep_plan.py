"""From a sweep's file and the command line to its jobs, all checked before any starts."""

import logging
import shlex
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra.errors import HydraException

from groundtell.errors import InputError
from groundtell.reports.definition import Row, Sweep, read_sweep
from groundtell.settings import Seed
from groundtell.settings.parts import Setting
from groundtell.settings.schema import Key
from groundtell.storage.files import existing
from groundtell.tasks.cli.arguments import is_choice, nearest, quoted, rewrite, split_override
from groundtell.tasks.cli.arguments import values_of as values_of
from groundtell.tasks.cli.composing import chosen, compose, former_model
from groundtell.tasks.cli.validation import UnreadKey, checked, plain
from groundtell.tasks.multirun.jobs import Job
from groundtell.tasks.training.run_folder import describe_corpus, refuse_other_run

log = logging.getLogger(__name__)


def built_in() -> dict[str, Path]:
    found = (Path(str(file)) for file in files("groundtell.sweeps").iterdir())
    return {path.stem: path for path in sorted(found) if path.suffix == ".yaml"}


def find_sweeps(given: str) -> dict[str, Sweep]:
    """`given` is a file, or names with commas between them."""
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


def _key(override: str) -> str:
    return split_override(override)[1]


class Planner:
    def __init__(self, settings: list[str], root: Path, config_dirs: list[str]) -> None:
        """`settings` are the user's. Each applies to the rows that read it."""
        self.settings, self.root = settings, root
        self.flags = [f"--config-dir={folder}" for folder in config_dirs]
        self.folders = config_dirs
        self.former = False  # whether models keep the defaults of run folder format 1
        self.jobs: dict[str, Job] = {}
        self._choices: dict[tuple[str, ...], dict[str, str]] = {}
        self._read: set[str] = set()
        self._unread: dict[str, UnreadKey] = {}

    def add(
        self,
        title: str,
        sweep: Sweep,
        name: str,
        seeds: list[int],
        scenario: tuple[str, str] | None,
    ) -> Row:
        """Plans one row. `scenario` is a name and its corpus."""
        prefix = f"{scenario[0]}-" if scenario else ""
        try:
            own = rewrite([*self.flags, *shlex.split(sweep.rows[name])])[len(self.flags) :]
        except ValueError as error:
            raise InputError(f"sweep={title}, row {name}: {error}") from None
        typed = {_key(setting) for setting in self.settings}
        if replaced := sorted(typed & {_key(override) for override in own}):
            log.warning("Your %s replaces that of row %s.", ", ".join(replaced), name)
        overrides = [o for o in own if _key(o) not in typed] + self.settings
        model = next((o.partition("=")[2] for o in own if _key(o) == "model"), "gvd_cvae")
        if self.former and (earlier := former_model(model)):
            log.warning("Row %s keeps the defaults that its folder was begun with.", name)
            overrides = [o for o in overrides if _key(o) != "model"] + [earlier]
        if scenario:
            overrides += [*(["data=corpus"] * ("data" not in typed))]
            overrides += [f"++data.path={quoted(scenario[1])}"]
        config, values, overrides = self._composed(overrides, f"sweep={title}, row {name}")
        for key, label in (("group", title), ("job_type", prefix + name)):
            if key in values["logger"] and f"logger.{key}" not in map(_key, overrides):
                config.logger[key] = label.replace("${", r"\${")
                overrides = [*overrides, f"++logger.{key}={quoted(label)}"]
        fingerprint, images, synthetic = describe_corpus(values["data"])
        groups = tuple(filter(is_choice, overrides))
        values["provenance"]["chosen"] = self._chosen(groups)
        folders = {seed: f"{prefix}{name}-seed{seed}" for seed in seeds}
        for seed, folder in folders.items():
            if fault := Key("seed", seed, Setting(Seed)).fault():
                raise InputError(f"seed{fault}")
            config.seed = seed
            known = values["provenance"] | ({"begun_in": 1} if self.former else {})
            values = plain(config, True) | {"out": str(self.root / folder), "provenance": known}
            refuse_other_run(self.root / folder, values, fingerprint)
            self.jobs.setdefault(folder, Job(values, [*self.flags, *overrides, f"++seed={seed}"]))
        presets = [split_override(o)[2] for o in overrides if _key(o) == "data"]
        return Row(
            name=name,
            scenario=scenario and scenario[0],
            preset=str(presets[-1]) if presets else "demo",
            train_images=images,
            synthetic=synthetic,
            folders=folders,
        )

    def _chosen(self, groups: tuple[str, ...]) -> dict[str, str]:
        if groups not in self._choices:  # composing is slow, and many rows share their groups
            whole = compose(groups, self.folders, return_hydra_config=True)
            self._choices[groups] = chosen(whole.hydra.runtime.choices)
        return self._choices[groups]

    def require_all_read(self) -> None:
        for key in (_key(setting) for setting in self.settings):
            if key in self._unread and key not in self._read:
                raise self._unread[key]

    def _composed(self, overrides: list[str], place: str) -> tuple[Any, Any, Any]:
        declared = partial(compose, [*filter(is_choice, overrides)], self.folders)
        try:
            while True:
                config = compose(overrides, self.folders)
                try:
                    values = checked(config, declared, overrides)
                    self._read |= {_key(override) for override in overrides}
                    return config, values, overrides
                except UnreadKey as unread:
                    if unread.key not in map(
                        _key, overrides if unread.switched_off else self.settings
                    ):
                        raise
                    self._unread[unread.key] = unread
                    overrides = [o for o in overrides if _key(o) != unread.key]
        except HydraException as error:
            raise InputError(f"{place}: {str(error).splitlines()[0]}. Correct it.") from None
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
