"""Lists the keys of a resolved config, each with what the part that takes it says of it."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from groundtell.errors import InputError
from groundtell.settings import Decides, IdleWhen, Mark, TakenBy
from groundtell.settings.parts import ANY_KEY, TARGET_KEYS, Setting, locate, settings_of
from groundtell.settings.ranges import Range, out_of_range

_A_NODE = Annotated[Any, Range("its keys one by one, as in name.key=value", lambda _: False)]


class Key(NamedTuple):
    name: str  # dotted
    value: Any
    setting: Setting | None  # None if no part takes it
    decides: Decides = Decides.WEIGHTS
    idle: str | None = None  # why other settings have switched it off
    present: bool = True  # False for a setting that the config leaves at its default
    part: Any = None  # what a `_target_` names

    def is_marked(self, mark: Mark) -> bool:
        return self.setting is not None and mark in self.setting.marks

    def require_in_range(self, called: str) -> None:
        if self.value == "???" or (self.value is None and self.is_marked(Mark.REQUIRED)):
            raise InputError(f"{called} is required. Add {called}=...")
        if self.setting and (allowed := out_of_range(self.setting.annotation, self.value)):
            raise InputError(f"{called}={self.value} is out of range. Give {allowed}.")
        if self.value is None and self.setting and self.setting.refuses_null:
            raise InputError(f"{called} cannot be null. Give a value, or leave it out.")


class Schema:
    def __init__(self, config: Mapping[str, Any], root: type, imports: bool = True) -> None:
        """`root` takes the keys of the config's root. See `locate` for `imports`."""
        self.config = {key: value for key, value in config.items() if key != "provenance"}
        self.root, self.imports = settings_of(root), imports

    def keys(self, under: Collection[str] | None = None) -> Iterator[Key]:
        """Every leaf. `under` limits it to some root keys, whose parts alone are imported."""
        for key in self._children(Key("", self.config, Setting()), self.config, self.root, None):
            if under is None or key.name in under:
                yield from self._leaves(key)

    def offered(self, under: Collection[str] | None = None) -> Iterator[Key]:
        """As `keys`, but an empty node gives way to the keys that its part would take."""
        for key in self.keys(under):
            marks = key.setting.marked(TakenBy) if key.setting and not key.idle else []
            parts = [locate(m.part) for m in marks if key.value == {} and isinstance(m.part, str)]
            yield from self._children(key, {}, settings_of(parts[0]), None) if parts else [key]

    def _children(
        self,
        parent: Key,
        values: Mapping[str, Any],
        settings: Mapping[str, Setting],
        any_other: Setting | None,
    ) -> Iterator[Key]:
        defaults = {name: setting.default for name, setting in settings.items() if name != ANY_KEY}
        context = ChainMap(dict(values), defaults, self.config)
        for name in {**values, **defaults}:
            setting = settings.get(name, any_other)
            kinds = setting.marked(Decides) if setting else []
            switches = setting.marked(IdleWhen) if setting and not parent.idle else []
            yield Key(
                f"{parent.name}.{name}" if parent.name else name,
                context[name],
                setting,
                kinds[0] if kinds else parent.decides,
                next((s.reason for s in switches if _holds(s, context)), parent.idle),
                name in values,
            )

    def _leaves(self, key: Key) -> Iterator[Key]:
        setting, values = key.setting or Setting(), key.value
        named, each = setting.section(), setting.each_item()
        if each and isinstance(values, list) and values and isinstance(values[0], Mapping):
            values = {str(place): item for place, item in enumerate(values)}
        if not (key.present and isinstance(values, Mapping) and values):
            wants_node = named is not None or setting.marked(TakenBy)
            yield (
                key._replace(setting=Setting(_A_NODE))
                if wants_node and values and key.present
                else key
            )
            return
        if values == setting.default:  # a whole node at its default
            key = key._replace(decides=Decides.NOTHING)

        target = next((n for n in TARGET_KEYS if isinstance(values.get(n), str)), None)
        if target == "_target_" or (target and named):
            part = self._located(f"{key.name}.{target}", values[target])
            named = (settings_of(part) if callable(part) else {ANY_KEY: Setting()}) | (named or {})
            if target == "function" and callable(part):  # its caller gives the first argument
                named.pop(next(iter(settings_of(part)), ""), None)
            key = key._replace(decides=getattr(part, "decides", key.decides))
            yield Key(
                f"{key.name}.{target}", values[target], Setting(), key.decides, key.idle, part=part
            )
            values = {name: value for name, value in values.items() if name != target}
            any_other = named.get(ANY_KEY)
        else:
            for mark in setting.marked(TakenBy):
                part = locate(mark.part) if isinstance(mark.part, str) else mark.part(values)
                named = _restated(named or {}, settings_of(part))
            # Nothing is known of the inside of a value that a part takes whole.
            inside = replace(each or Setting(), owners=setting.owners)
            any_other = None if named is not None or not key.setting else inside
        for child in self._children(key, values, named or {}, any_other):
            yield from self._leaves(child)

    def _located(self, key: str, name: str) -> Any:
        try:
            part = locate(name, self.imports)
        except InputError as error:
            raise InputError(f"{key}={error}") from None
        if self.imports and not callable(part):
            raise InputError(f"{key}={name} is no class or function. Correct it.")
        return part


def _restated(first: dict[str, Setting], later: dict[str, Setting]) -> dict[str, Setting]:
    settings = dict(first)
    for name, setting in later.items():
        before = first.get(name, setting)
        settings[name] = Setting(setting.annotation, before.default, setting.owners + before.owners)
    return settings


def _holds(switch: IdleWhen, context: Mapping[str, Any]) -> bool:
    try:
        return bool(switch.holds(context))
    except (KeyError, TypeError, AttributeError):  # what it looks at is refused by itself
        return False
