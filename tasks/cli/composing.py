"""Composes configs outside Hydra's own main function, and from a stored run."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import CompactHydraException, HydraException
from omegaconf import DictConfig, OmegaConf

from groundtell.errors import InputError
from groundtell.settings import Mark, PathText, Section
from groundtell.settings.references import get, leaves, put, referrers, repeats
from groundtell.settings.schema import Schema
from groundtell.storage.files import existing
from groundtell.storage.run_folder import read_config
from groundtell.tasks.cli.arguments import is_choice, quoted, split_override, values_of
from groundtell.tasks.cli.validation import plain, schema_of

STORED = "task=stored"  # Lightning starts its other processes with it among the arguments
_REPLACEABLE = ("logger", "losses", "optimizer", "scheduler")  # groups that fill one root key


class _CommandKeys(Section):
    """These choose how the config is made, and never reach it."""

    sweep: PathText
    corpora: dict[str, PathText]


@contextmanager
def composing() -> Iterator[None]:
    ready = GlobalHydra.instance().is_initialized()
    with (
        nullcontext()
        if ready
        else hydra.initialize_config_module("groundtell.conf", version_base="1.3")
    ):
        yield


def compose(overrides: Sequence[str], folders: Sequence[str] = (), **options: Any) -> DictConfig:
    places = ",".join(quoted(f"file://{Path(folder).resolve()}") for folder in folders)
    with composing():
        return hydra.compose(
            "config", [f"hydra.searchpath=[{places}]"] * bool(folders) + [*overrides], **options
        )


def chosen(choices: Mapping[str, Any]) -> dict[str, str]:
    """The options that a run's page names."""
    return {group: choices[group] for group in ("model", "data", "size") if choices.get(group)}


def run_hydra(config_name: str, job: Callable[[DictConfig], Any]) -> None:
    """Hydra would print a traceback for any fault of its own, such as a folder it cannot write."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main("pkg://groundtell.conf", config_name, version_base="1.3")(job)()
    except CompactHydraException as error:
        raise InputError(str(error).partition("\n\nConfig search path")[0]) from None


@cache
def _own_files(overrides: tuple[str, ...]) -> dict[str, Any]:
    return plain(compose(overrides), False)  # slow, and the same for every job


def path_keys(overrides: list[str], folders: list[str]) -> Callable[[str], bool | None]:
    """Tells whether a key's part marks it as a path, or None if no part is found to take it."""

    @cache
    def unresolved() -> dict[str, Any]:
        chosen = [o for o in overrides if is_choice(o) or "._target_=" in o]
        first = [f"{o.partition('=')[0]}={v}" for o in chosen for v in values_of(o)[:1]]
        search = [o for o in overrides if o.startswith("hydra.searchpath")]
        try:
            return (
                plain(compose(search + first, folders), False)
                if folders or search
                else _own_files((*first,))
            )
        except HydraException:  # composing the whole will say why
            return _own_files(())

    def is_path(name: str) -> bool | None:
        config, command = unresolved(), dict[str, Any]()
        put(command, name, None)
        names = [name, *referrers(config).get(name, [])]
        roots = [own.partition(".")[0] for own in names]
        keys = [*Schema(command, _CommandKeys).keys(roots), *schema_of(config).keys(roots)]
        marks = [key.setting.marks for key in keys if key.setting and key.name in names]
        return any(Mark.PATH in own for own in marks) if marks else None

    return is_path


def former_model(choice: str) -> str | None:
    """The option that means what `model=choice` meant in run folder format 1, if that differs."""
    known = files("groundtell.conf").joinpath("model", "former", f"{choice}.yaml").is_file()
    return f"model=former/{choice}" if known else None


def upgraded(config: Mapping[str, Any]) -> dict[str, Any]:
    """A training config of format 1 has the standard stages, but does not list them."""
    if "stages" in config or config.get("task") != "train":
        return dict(config)
    text = files("groundtell.conf").joinpath("task", "parts", "stages.yaml").read_text("utf-8")
    read = {key: config[key] for key in ("first_stage", "self_critical") if key in config}
    merged: Any = OmegaConf.merge(OmegaConf.create(text), read)
    return {**config, "stages": plain(merged, True)["stages"]}


def stored_as_task(given: str, overrides: list[str]) -> str:
    """Registers a run's config as an option of `task`, and returns the override that chooses it."""
    path = existing(given, "from_config")
    stored = read_config(path / "config.yaml" if path.is_dir() else path)
    config, replaced = upgraded(stored), [split_override(o)[1] for o in overrides if is_choice(o)]
    if fixed := [group for group in replaced if group not in _REPLACEABLE]:
        raise InputError(f"from_config= has its own {fixed[0]}. Change its keys one by one.")
    repeated = get(config.pop("provenance"), "repeats") or repeats(
        _own_files(("model=dpa",)) | _own_files(())
    )
    links = {k: s for k, s in repeated.items() if get(config, k, k) == get(config, s, s)}
    for name, value in list(leaves(config)):
        put(config, name, f"${{{links[name]}}}" if name in links else _as_text(value))
    if config["task"] == "train":
        config = {"optimizer": {"_target_": "torch.optim.Adam"}} | config
    config = {key: value for key, value in config.items() if key not in replaced} | {"out": None}
    config["defaults"] = ["_self_", *({f"/{group}": None} for group in replaced)]
    ConfigStore.instance().store("stored", config, "task", "_global_")
    return STORED


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_as_text, value)]
    return value.replace("${", r"\${") if isinstance(value, str) else value
