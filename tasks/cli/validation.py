"""Refuses, before any work, a key that nothing reads and a value out of range."""

import difflib
import logging
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from groundtell.errors import InputError, nearest
from groundtell.settings.references import get, leaves, referrers, repeats
from groundtell.settings.schema import Key, Schema, within
from groundtell.settings.schema import flatten as flatten
from groundtell.tasks.cli.arguments import split_override

log = logging.getLogger(__name__)
# Tables that other keys and messages draw on. They are no part of the resolved config.
_TABLES = ("size", "family", "hints")


class UnreadKey(InputError):
    """`switched_off` says that the key exists, and that another value makes it idle."""

    def __init__(self, message: str, key: str = "", switched_off: bool = False) -> None:
        super().__init__(message)
        self.key, self.switched_off = key, switched_off


def plain(config: DictConfig, resolve: bool) -> dict[str, Any]:
    values = OmegaConf.to_container(config, resolve=resolve)
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items() if key not in _TABLES}


def schema_of(config: Mapping[str, Any], imports: bool = True) -> Schema:
    """A task's module states the root keys, as `Settings` or as several `PARTS`."""
    task = import_module(f"groundtell.tasks.{config['task']}")
    roots = getattr(task, "PARTS", None) or [task.Settings]
    own = {key: value for key, value in config.items() if key != "provenance"}
    return Schema(own, *roots, imports=imports)


def checked(
    config: DictConfig, declared: DictConfig | Callable[[], DictConfig], overrides: list[str]
) -> dict[str, Any]:
    """The resolved config. `declared` is the same one composed from its groups alone."""
    unresolved, typed = plain(config, False), list[str]()
    for prefix, key, _ in map(split_override, overrides):
        typed += [key] * (prefix == "++" and not key.startswith("hydra."))
        if prefix == "~" and key.partition(".")[0] not in ("callbacks", "trainer", "metrics"):
            raise InputError(f"{key} cannot be removed. Give it a value, or leave it out.")
    try:
        values = plain(config, True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}. Correct it.") from None
    values["provenance"] = {"repeats": repeats(unresolved)}
    files = cache(lambda: plain(declared() if callable(declared) else declared, False))
    check = _Check(values, typed, referrers(unresolved), files, config.get("hints", {}))
    # Typed keys first, since a typo can often be refused without the wait for torch.
    for name in typed:
        if name.partition(".")[0] in _TABLES:
            check.refuse(name, [])
        check(name.partition(".")[0])
    check.whole()
    return values


class _Check:
    def __init__(
        self,
        values: dict[str, Any],
        typed: list[str],
        referred: dict[str, list[str]],
        files: Callable[[], dict[str, Any]],
        hints: Mapping[str, str],
    ) -> None:
        self.values, self.typed, self.referred = values, typed, referred
        self.files, self.hints, self.schema = files, hints, schema_of(values)
        self._checked: dict[str, list[Key]] = {}

    def __call__(self, root: str) -> list[Key]:
        if root not in self._checked:
            keys = self._checked[root] = list(self.schema.keys([root]))
            for key in (key for key in keys if key.present):
                if fault := key.fault():
                    name = self.values["provenance"]["repeats"].get(key.name, key.name)
                    raise InputError(name + fault.replace("{key}", name))
                if within(key.name, self.typed) or key.setting is None:
                    self._require_reader(key, keys)
        return self._checked[root]

    def whole(self) -> None:
        """A part or a task may have a `check_config`, for what only several keys show."""
        keys = [key for root in self.schema.config for key in self(root)]
        task = import_module(f"groundtell.tasks.{self.values['task']}")
        for part in (*(key.part for key in keys), task):
            getattr(part, "check_config", lambda _: None)(self.values)

    def _readers(self, name: str) -> list[Key]:
        names = [n for key, own in self.referred.items() if within(name, [key]) for n in own]
        return [key for n in names for key in self(n.partition(".")[0]) if within(key.name, [n])]

    def _require_reader(self, key: Key, beside: list[Key]) -> None:
        typed = next((name for name in self.typed if within(key.name, [name])), None)
        if key.setting is not None:
            reason = key.idle
        elif readers := self._readers(key.name):
            reason = readers[0].idle if all(reader.idle for reader in readers) else None
        elif any(within(key.name, [name]) for name in referrers(self.files())):
            reason = "what would read it is removed, or has a value of its own"
        else:
            return self._unknown(key.name, typed, beside)
        if reason and typed:
            raise UnreadKey(f"Nothing reads {key.name}: {reason}. Leave it out.", typed, True)
        return None

    def _unknown(self, name: str, typed: str | None, beside: list[Key]) -> None:
        """A module is handed the config, and so may read a root key that its own file declares."""
        root, known = name.partition(".")[0], [*self.schema.root, *self.referred]
        declared = not typed or get(self.files(), name, self) is not self
        if not declared or any(key.setting for key in beside) or root in self.schema.root:
            self.refuse(name, beside, typed)
        if difflib.get_close_matches(root, known, 1, 0.85):
            self.refuse(name, beside, typed)
        log.warning("No part takes %s, and no key refers to it.", name)

    def refuse(self, name: str, beside: list[Key], typed: str | None = None) -> None:
        unknown = [key.name for key in beside if not key.setting and within(key.name, self.typed)]
        present = [key for key, _ in leaves(self.schema.config) if key not in unknown]
        names = [*present, *(key.name for key in beside if key.setting)]
        choices = [key for key in names if not key.endswith("_target_") and key != name]
        reason = f"Nothing reads {name} in task={self.values['task']}"
        for start, hint in self.hints.items():
            if name.startswith(start) and not any(key.startswith(start) for key in choices):
                reason = f"Nothing reads {name}: {hint}"
        raise UnreadKey(
            f"{reason}. The nearest valid key is {nearest(name, choices)}.", typed or name
        )
