"""Composes a config with Hydra, from arguments or from a stored run."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from types import ModuleType

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from groundtell.errors import InputError, nearest
from groundtell.settings import Mark, Node
from groundtell.settings.dotted import get, leaves
from groundtell.settings.parts import import_if_present
from groundtell.settings.schema import Schema
from groundtell.storage.files import existing
from groundtell.storage.run_folder import read_config
from groundtell.tasks.cli.arguments import Argument
from groundtell.tasks.cli.interpolations import escaped, plain, referrers, unresolved
from groundtell.tasks.garbage import seldom_collecting
from groundtell.tasks.settings import SweepChoice, TaskSettings
from groundtell.tasks.stored import with_its_corpus

STORED = "stored"  # the option of the group `task` that from_config= stands for
_REPLACEABLE = ("logger", "losses", "optimizer", "scheduler")  # groups that fill one root key
_USERS_FOLDERS = ("command-line", "hydra.searchpath")  # as Hydra names their providers
_REMOVABLE = ("callbacks", "trainer", "metrics")


@seldom_collecting()
def task_module(task: str) -> ModuleType:
    module = f"groundtell.tasks.{task}"
    if not (import_if_present(module) and hasattr(import_module(module), "run")):
        raise InputError(f"task={task} does not exist. Choose one as a group; --help lists them.")
    return import_module(module)


def settings_class(task: str) -> type[TaskSettings]:
    kind: type[TaskSettings] = task_module(task).Settings
    return kind


def _no_such_option(group: str, option: str, options: Sequence[str]) -> InputError:
    return InputError(
        f"{group}={option} does not exist. Did you mean {group}={nearest(option, options)}? "
        f"Options: {', '.join(options)}."
    )


@contextmanager
def refusals_of_hydra() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        if not error.options:
            raise InputError(str(error).partition("\n\nConfig search path")[0]) from None
        raise _no_such_option(group, option, error.options) from None
    except RecursionError:
        raise InputError("A config file or a value is nested too deeply. Correct it.") from None
    except (HydraException, YAMLError) as error:
        # Hydra's own message for a group that the task lacks suggests a + that cannot help.
        if absent := re.search(r"override '([^']+)'\. No match in the defaults", str(error)):
            raise InputError(f"Nothing reads {absent[1]}= in this task. Leave it out.") from None
        raise InputError(f"{' '.join(str(error).split()).rstrip('.')}. Correct it.") from None


class Composer:
    def __init__(self, config_dir: str | None = None, config_name: str = "config") -> None:
        """`config_dir` adds a user's options to the groups."""
        version.setbase("1.3")
        setup_globals()
        path = create_config_search_path("pkg://groundtell.conf")
        if config_dir:
            place = f"file://{existing(config_dir, '--config-dir').resolve()}"
            path.prepend("command-line", place, SearchPathQuery(provider="schema"))
        self.loader, self.config_name = ConfigLoaderImpl(path), config_name
        self._groups = self.loader.list_groups("")

    def options(self, group: str) -> list[str]:
        return [name for name in self.loader.get_group_options(group) if name != STORED]

    def normalised(self, argument: Argument) -> Argument:
        """With the prefix that Hydra needs, whichever was typed. Every value is forced in, and
        whether anything reads it is checked afterwards."""
        if argument.prefix == "~" and argument.key.partition(".")[0] not in (*_REMOVABLE, "hydra"):
            raise InputError(f"{argument.key} cannot be removed. Give it a value, or leave it out.")
        if argument.prefix == "~" or argument.is_hydras:
            return argument
        group = argument.key.partition("@")[0]
        is_group = group.partition("/")[0] in self._groups and self.options(group)
        if not is_group or str(argument.text).startswith("{"):
            return argument._replace(prefix="++")
        if argument.text == "null" and group != "experiment":
            raise _no_such_option(group, "null", self.options(group))
        if argument.is_sweep() and not re.match(r"glob\(|.*/", str(argument.text)):
            for option in {*map(str, argument.values())} - {"null", *self.options(group)}:
                raise _no_such_option(group, option, self.options(group))  # before any job starts
        is_ours = files("groundtell.conf").joinpath(argument.key).is_dir()  # so in the defaults
        return argument._replace(prefix="") if is_ours else argument

    def compose(self, *arguments: str | Argument) -> "Composed":
        """An `Argument` is normalised already. One with several values is not applied."""
        typed = [self.normalised(Argument.of(a)) if isinstance(a, str) else a for a in arguments]
        composed = self._composed(typed)
        if (stored := composed.config.get("from_config")) and not composed.is_stored:
            return self._from_stored(existing(str(stored), "from_config"), typed)
        return composed

    def _composed(self, arguments: Sequence[Argument]) -> "Composed":
        arguments = [a for a in arguments if (a.key, a.text) != ("experiment", "null")]
        readable = [a if a.parsed() or not a.is_value else a.as_text() for a in arguments]
        with refusals_of_hydra():
            config = self.loader.load_configuration(
                self.config_name, [*map(str, readable)], RunMode.MULTIRUN
            )
        composed = Composed(self, config, readable, config.hydra.runtime.choices)
        values = plain(config, False)
        for place, argument in enumerate(arguments):
            if argument.is_value and not argument.is_plain() and _is_text(argument, values):
                composed.arguments[place] = argument.as_text()
                OmegaConf.update(
                    config, argument.key, escaped(argument.text), merge=False, force_add=True
                )
        return composed

    def _from_stored(self, path: Path, arguments: Sequence[Argument]) -> "Composed":
        """A stored config takes the task's place, less the groups that are chosen anew."""
        file = path / "config.yaml" if path.is_dir() else path
        stored = with_its_corpus(read_config(file), file.parent)
        for group in (a.key for a in arguments if not a.prefix and not a.is_hydras):
            if group not in (*_REPLACEABLE, "experiment"):
                raise InputError(f"from_config= has its own {group}. Change its keys one by one.")
        values = plain(unresolved(stored), False) | {"out": None}
        values |= {key: False for key in ("same_code", "retrain") if key in values}  # said once
        values["provenance"] = {"chosen": stored["provenance"].get("chosen")}
        values["defaults"] = ["_self_", *({f"/{group}": None} for group in _REPLACEABLE)]

        def composed_without(groups: Sequence[str]) -> Composed:
            option = {key: value for key, value in values.items() if key not in groups}
            ConfigStore.instance().store(STORED, option, "task", "_global_")
            return self._composed([Argument("task", STORED), *arguments])

        first = composed_without([])
        replaced = [group for group in _REPLACEABLE if first.choices.get(group)]
        return composed_without(replaced) if replaced else first


def _is_text(argument: Argument, values: Node) -> bool:
    """Whether what was typed is a path, whatever Hydra's grammar makes of its characters."""
    is_path, text = _is_path(argument.key, values), argument.text or ""
    if is_path and not text:
        raise InputError(f"{argument.key}= is empty. Give a path.")
    if is_path is False and not argument.parsed():
        raise InputError(
            f"Cannot read {argument.key}={text}. Close its brackets, or quote the value twice, as "
            "in key='\"value\"'."
        )
    if is_path is None:  # no part takes it here, but one of a multirun's may
        return not argument.parsed() or (os.path.exists(text) and not re.fullmatch(r"[\d.]*", text))
    return is_path


def _is_path(name: str, values: Node) -> bool | None:
    if name.partition(".")[0] in SweepChoice.model_fields:
        return name != "rows"
    schema = Schema(values, settings_class(values["task"]))
    repeats = [key for key in referrers(values).get(name, []) if get(values, key) == f"${{{name}}}"]
    for names in ([name], repeats):  # a key that no part takes is what the keys that repeat it are
        keys = schema.offered({dotted.partition(".")[0] for dotted in names})
        if taken := [key for key in keys if key.setting and key.name in names]:
            return any(key.is_marked(Mark.PATH) for key in taken)
    return None


@dataclass
class Composed:
    composer: Composer
    config: DictConfig
    arguments: list[Argument]  # from which Hydra composes the same
    choices: dict[str, str]  # each group's option

    @property
    def is_stored(self) -> bool:
        return self.choices.get("task") == STORED

    @property
    def typed(self) -> list[str]:
        return [argument.key for argument in self.arguments if argument.is_value]

    def require_single(self, remedy: str) -> None:
        for argument in filter(Argument.is_sweep, self.arguments):
            raise InputError(f"{argument.key}={argument.text} gives several values. {remedy}.")

    @cached_property
    def files(self) -> list[tuple[str, bool, Node]]:
        """Each file behind the config: its name, whether it is a user's, and its dotted keys."""
        primary, sources = self.composer.config_name, []
        overrides, repository = self.composer.loader._parse_overrides_and_create_caching_repo(
            primary, [*map(str, self.arguments)]
        )
        listed = create_defaults_list(repository, primary, overrides, True, skip_missing=True)
        for entry in listed.defaults:
            file = repository.load_config(name := str(entry.config_path))
            assert file is not None
            keys = dict(leaves(OmegaConf.to_container(file.config), entry.package or ""))
            sources.append((name, file.provider.startswith(_USERS_FOLDERS), keys))
        return sources

    @property
    def in_experiment(self) -> set[str]:
        return {
            key for name, _, keys in self.files if name.startswith("experiment/") for key in keys
        }

    @property
    def given(self) -> set[str]:
        """The keys that the user has set, by typing or in a file. The others are at a default."""
        in_files = {key for _, is_users, keys in self.files if is_users for key in keys}
        return (
            in_files
            | self.in_experiment
            | {a.key for a in self.arguments if a.is_value or a.is_hydras}
        )


def refuse_stored_config(folder: str | None, name: str) -> None:
    """Hydra would find groundtell's own config.yaml first, and train the default model."""
    path = Path(folder or ".", name.removesuffix(".yaml") + ".yaml")
    if (folder or "/" in name) and path.is_file() and b"\nprovenance:" in path.read_bytes():
        raise InputError(f"{path}: is a stored run's config. Repeat it with from_config={path}.")
