"""From a composed config to its task's typed settings. A key that nothing reads and a value out of
range are refused before any work."""

from collections.abc import Collection, Sequence
from typing import NoReturn

from groundtell.errors import InputError, nearest
from groundtell.settings import Node
from groundtell.settings.dotted import leaves, within
from groundtell.settings.schema import Key, Schema
from groundtell.tasks.cli.composing import Composed, settings_class
from groundtell.tasks.cli.interpolations import TABLES, names_in, plain, referrers, resolved
from groundtell.tasks.settings import TaskSettings


class UnreadKey(InputError):
    """`switched_off` says that the key exists, and that another value makes it idle."""

    def __init__(self, message: str, key: str = "", switched_off: bool = False) -> None:
        super().__init__(message)
        self.key, self.switched_off = key, switched_off


def validated(
    composed: Composed, without: Collection[str] = (), reads_files: bool = True
) -> TaskSettings:
    """`without` are root keys that have been dealt with. `reads_files` is false for a command that
    is checked ahead, before the files exist that complete its config."""
    config, choices = composed.config, composed.choices
    known: Node = {"chosen": {g: choices[g] for g in ("model", "data", "size") if choices.get(g)}}
    if composed.is_stored:
        known |= {key: value for key, value in plain(config.provenance, True).items() if value}
    values = resolved(config, known, without)
    keys = _Check(composed, values, referrers(plain(config, False, without))).keys()
    for part in (key.part for key in keys if hasattr(key.part, "check_config")):
        part.check_config(values)  # what only several keys together show
    kind = settings_class(values["task"])
    complete = kind.completed(values) if reads_files else values
    return kind.validated(complete, keys if complete is values else None)


class _Check:
    def __init__(self, composed: Composed, values: Node, referred: dict[str, list[str]]) -> None:
        self.composed, self.values, self.referred = composed, values, referred
        self.schema = Schema(values, settings_class(values["task"]))
        self._by_root: dict[str, list[Key]] = {}

    def keys(self) -> list[Key]:
        # Typed keys first, since a typo can often be refused without the wait for torch.
        for name in self.composed.typed:
            if name.partition(".")[0] in (*TABLES, "provenance"):
                self._refuse(name, [])
            self._under(name)
        return [key for root in self.schema.config | self.schema.root for key in self._under(root)]

    def _under(self, name: str) -> list[Key]:
        """The checked keys of the root key that `name` begins with."""
        if (root := name.partition(".")[0]) not in self._by_root:
            keys = self._by_root[root] = list(self.schema.keys([root]))
            for key in (key for key in keys if key.present):
                sources = names_in(
                    self.values["provenance"]["interpolations"].get(key.name), key.name
                )
                key.require_in_range(sources[0] if len(sources) == 1 else key.name)
                self._require_reader(key, keys)
        return self._by_root[root]

    def _require_reader(self, key: Key, beside: list[Key]) -> None:
        typed = next((name for name in self.composed.typed if within(key.name, [name])), None)
        if key.setting is not None:
            reason = key.idle
        elif readers := self._readers(key.name):
            reason = readers[0].idle if all(reader.idle for reader in readers) else None
        elif self._is_referred_to_in_a_file(key.name) or (self.composed.is_stored and not typed):
            reason = "what would read it is removed, or has a value of its own"
        else:
            self._refuse(key.name, beside, typed)
        if reason and typed:
            raise UnreadKey(f"Nothing reads {key.name}: {reason}. Leave it out.", typed, True)

    def _readers(self, name: str) -> list[Key]:
        names = [n for key, own in self.referred.items() if within(name, [key]) for n in own]
        return [key for n in names for key in self._under(n) if within(key.name, [n])]

    def _is_referred_to_in_a_file(self, name: str) -> bool:
        leaves_of_files = (leaf for _, _, keys in self.composed.files for leaf in keys.items())
        return any(within(name, names_in(value, key)) for key, value in leaves_of_files)

    def _refuse(self, name: str, beside: Sequence[Key], typed: str | None = None) -> NoReturn:
        unknown = {key.name for key in beside if not key.setting and key.name not in self.referred}
        present = [key for key, _ in leaves(self.schema.config) if key not in unknown]
        names = [*present, *(key.name for key in beside if key.setting)]
        choices = [key for key in names if not key.endswith("_target_") and key != name]
        reason = f"Nothing reads {name} in task={self.values['task']}"
        for start, hint in self.composed.config.get("hints", {}).items():
            if name.startswith(start) and not any(key.startswith(start) for key in self.referred):
                reason = f"Nothing reads {name}: {hint}"
        raise UnreadKey(
            f"{reason}. The nearest valid key is {nearest(name, choices)}.", typed or name
        )
