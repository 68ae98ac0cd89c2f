"""Resolves a config, and keeps its interpolations, such as `${seed}`, for when a key changes."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from groundtell.errors import InputError
from groundtell.settings import Node
from groundtell.settings.dotted import get, has, leaves

# Tables that other keys and messages draw on. They are no part of the resolved config.
TABLES = ("size", "family", "hints", "hydra")
_NAME = re.compile(r"(?<!\\)\$\{(?:oc\.select:)?\s*([\w.]+)")


def escaped(value: Any) -> Any:
    """So that OmegaConf takes every text as it is."""
    if isinstance(value, Mapping):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(escaped, value)]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def plain(config: DictConfig, resolve: bool, without: Collection[str] = ()) -> Node:
    """As dicts and lists, without the tables."""
    masked = OmegaConf.masked_copy(
        config, [str(key) for key in config if key not in ("hydra", *without)]
    )
    values = OmegaConf.to_container(masked, resolve=resolve)
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items() if key not in TABLES}


def names_in(value: object, key: str) -> list[str]:
    """The keys that the unresolved `value` of `key` refers to."""
    names = []
    for name in _NAME.findall(str(value)):
        dots = len(name) - len(name.lstrip("."))
        above = key.split(".")[:-dots]
        names.append(".".join([*above, name[dots:]]))
    return names


def referrers(unresolved: Node) -> dict[str, list[str]]:
    """For each key that is referred to, the keys whose values mention it."""
    by_name: dict[str, list[str]] = {}
    for key, value in leaves(unresolved):
        for name in names_in(value, key):
            by_name.setdefault(name, []).append(key)
    return by_name


def resolved(config: DictConfig, provenance: Node, without: Collection[str] = ()) -> Node:
    """Its `provenance` has the interpolations that refer to nothing but the result's own keys."""
    try:
        values = plain(config, True, without)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}. Correct it.") from None
    interpolations = {
        key: value
        for key, value in leaves(plain(config, False, without))
        if (names := names_in(value, key)) and all(has(values, name) for name in names)
    }
    return values | {"provenance": provenance | {"interpolations": interpolations}}


def unresolved(config: Node) -> DictConfig:
    """The reverse of `resolved`."""
    restored = OmegaConf.create(escaped({k: v for k, v in config.items() if k != "provenance"}))
    assert isinstance(restored, DictConfig)
    for key, value in get(config, "provenance.interpolations", {}).items():
        if has(config, key):
            OmegaConf.update(restored, key, value, merge=False)
    return restored


def changed(config: Node, changes: Mapping[str, Any]) -> Node:
    """A resolved config with dotted `changes`, which reach the keys that refer to them."""
    new = unresolved(config)
    for key, value in changes.items():
        OmegaConf.update(new, key, escaped(value), merge=False)
    return resolved(new, config.get("provenance", {}))
