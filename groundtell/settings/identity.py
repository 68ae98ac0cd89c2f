"""The settings that make a run or an evaluation the one it is. A setting at its default does not
count, so adding one changes no stored run."""

import math
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from groundtell.settings import Decides, Mark
from groundtell.settings.dotted import within
from groundtell.settings.parts import Setting, is_of_a_library
from groundtell.settings.schema import Key


def _plain(value: Any) -> Any:
    """1 and 1.0 are one setting, and so are a tuple and a list."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_lower(limit: Any, other: Any) -> bool:
    """Compares two limits on training, of which None and -1 set none."""
    limit, other = (math.inf if value in (None, -1) else value for value in (limit, other))
    return isinstance(limit, int) and isinstance(other, int | float) and limit < other


def _names_an_input(setting: Setting) -> bool:
    """The folders that Lightning's own callbacks take are for their output."""
    return setting.allows(Path) and not any(map(is_of_a_library, setting.owners[:1]))


class Identity:
    """A config's settings that differ from their defaults, by what they decide."""

    def __init__(self, keys: Iterable[Key], selection_keys: Collection[str] = ()) -> None:
        """`selection_keys` are the `Scoring` keys that choose the checkpoint."""
        self.settings: dict[Decides, dict[str, Any]] = {kind: {} for kind in Decides}
        self.parts: dict[Decides, set[str]] = {kind: set() for kind in Decides}  # each `_target_`
        self.defaults: dict[str, Any] = {}
        self.extendable: set[str] = set()
        self.paths: set[str] = set()
        self.texts: set[str] = set()  # free text, which may name a file too
        for key in keys:
            selects = key.decides == Decides.SCORES and within(key.name, selection_keys)
            self._add(key, Decides.WEIGHTS if selects else key.decides)

    def _add(self, key: Key, kind: Decides) -> None:
        value, default = _plain(key.value), _plain(key.setting and key.setting.default)
        self.defaults[key.name] = default
        if key.setting and key.setting.tells_int_from_float and value not in (default, 0):
            value = repr(key.value)
        if key.is_marked(Mark.EXTENDABLE):
            self.extendable.add(key.name)
        if key.is_marked(Mark.PATH) or (key.setting and _names_an_input(key.setting)):
            self.paths.add(key.name)
        elif isinstance(value, str) and key.setting and key.setting.allows(str, Any):
            self.texts.add(key.name)
        if key.present and not key.idle and value not in (default, {}):
            self.settings[kind][key.name] = value
        if key.part is not None and not key.idle:
            self.parts[key.decides].add(value)

    @property
    def weights(self) -> dict[str, Any]:
        return self.settings[Decides.WEIGHTS]

    @property
    def scoring(self) -> dict[str, Any]:
        return self.settings[Decides.SCORES]

    def differences(
        self, stored: "Identity", apart_from: Collection[str] = (), growing: bool = False
    ) -> list[str]:
        """Describes each setting that decides the weights and differs from the stored one. With
        `growing`, a run may now train for longer."""
        reasons, defaults = [], stored.defaults | self.defaults
        for key in (key for key in stored.weights | self.weights if key not in apart_from):
            before, after = (side.weights.get(key, defaults[key]) for side in (stored, self))
            may_change = growing and key in self.extendable and not _is_lower(after, before)
            if before != after and not may_change:
                reasons.append(f"{key} was {before}, is {after}")
        return reasons
