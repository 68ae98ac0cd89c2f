"""What makes a run or an evaluation the one it is, from the kinds that its parts give their
settings. A setting at its default does not count, so adding one changes no stored run."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from groundtell.provenance.code import code_digests
from groundtell.settings import Decides, Mark
from groundtell.settings.schema import Key, within


def digest(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:6]


def _plain(value: Any) -> Any:
    """1 and 1.0 are one setting, and so are a tuple and a list."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass
class Identity:
    settings: dict[Decides, dict[str, Any]]
    defaults: dict[str, Any]
    extendable: set[str]
    parts: dict[Decides, list[Any]]

    @classmethod
    def of(cls, keys: Iterable[Key], weighty: Iterable[str] = ()) -> "Identity":
        """`weighty` names the `Scoring` keys that choose the checkpoint, and so the weights."""
        found = cls({kind: {} for kind in Decides}, {}, set(), {kind: [] for kind in Decides})
        for key in keys:
            chooses = key.decides == Decides.SCORES and within(key.name, weighty)
            kind, value = Decides.WEIGHTS if chooses else key.decides, _plain(key.value)
            found.defaults[key.name] = default = _plain(key.setting and key.setting.default)
            if key.setting and key.setting.tells_int_from_float and value not in (default, 0):
                value = repr(key.value)
            if key.setting and Mark.EXTENDABLE in key.setting.marks:
                found.extendable.add(key.name)
            if key.present and not key.idle and value not in (default, {}):
                found.settings[kind][key.name] = value
            if key.part is not None and not key.idle:
                found.parts[kind].append(key.part)
        return found

    @property
    def run(self) -> dict[str, Any]:
        return self.settings[Decides.WEIGHTS]

    @property
    def scoring(self) -> dict[str, Any]:
        return self.settings[Decides.SCORES]

    def code(self) -> dict[str, dict[str, str]]:
        """Digests of the user's modules behind the weights, and behind the scores."""
        kinds = Decides.WEIGHTS, Decides.SCORES
        return {kind.value: code_digests(self.parts[kind]) for kind in kinds}

    def differences(self, stored: "Identity", growing: bool = False) -> list[str]:
        """With `growing`, a run may have been given longer to train."""
        found, defaults = [], stored.defaults | self.defaults
        for key in stored.run | self.run:
            before, after = (side.run.get(key, defaults[key]) for side in (stored, self))
            shorter = isinstance(before, int) and isinstance(after, int) and 0 <= after < before
            if before != after and not (growing and key in self.extendable and not shorter):
                found.append(f"{key} was {before}, is {after}")
        return found


def changed_modules(then: Mapping[str, str] | None, now: Mapping[str, str]) -> list[str]:
    """None stands for a run that recorded no digests."""
    return (
        []
        if then is None
        else [name for name in {**then, **now} if then.get(name) != now.get(name)]
    )
