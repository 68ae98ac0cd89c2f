"""Goes through a resolved config, and asks each part what it makes of its keys."""

from collections.abc import Iterable, Iterator, Mapping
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

    def fault(self) -> str | None:
        """What is wrong with the value, to follow the key's name."""
        marks = self.setting.marks if self.setting else []
        if self.value == "???" or (self.value is None and Mark.REQUIRED in marks):
            return " is required. Add {key}=..."
        if self.setting and (allowed := out_of_range(self.setting.annotation, self.value)):
            return f"={self.value} is out of range. Give {allowed}."
        return None


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def within(name: str, prefixes: Iterable[str]) -> bool:
    return any(name == prefix or name.startswith(f"{prefix}.") for prefix in prefixes)


class Schema:
    def __init__(self, config: Mapping[str, Any], *roots: Any, imports: bool = True) -> None:
        """`roots` take the keys of the config's root. See `locate` for `imports`."""
        self.config, self.imports = config, imports
        self.root = {name: s for part in roots for name, s in settings_of(part).items()}

    def keys(self, under: Iterable[str] | None = None) -> Iterator[Key]:
        """Every leaf. `under` limits it to some root keys, whose parts alone are imported."""
        names = {*self.config, *self.root} if under is None else set(under)
        top = Key("", self.config, Setting())
        return self._children(top, self.config, self.root, None, names)

    def _children(
        self,
        parent: Key,
        values: Mapping[str, Any],
        settings: Mapping[str, Setting],
        other: Setting | None,
        names: set[str] | None = None,
    ) -> Iterator[Key]:
        defaults = {name: setting.default for name, setting in settings.items() if name != ANY_KEY}
        context = {**self.config, **defaults, **values}
        for name in (n for n in {**values, **defaults} if names is None or n in names):
            setting = settings.get(name, other)
            kinds = setting.marked(Decides) if setting else []
            switches = setting.marked(IdleWhen) if setting and not parent.idle else []
            key = Key(
                f"{parent.name}.{name}" if parent.name else name,
                context[name],
                setting,
                kinds[0] if kinds else parent.decides,
                next((s.reason for s in switches if _holds(s, context)), parent.idle),
                name in values,
            )
            yield from self._node(key) if key.present else [key]

    def _node(self, key: Key) -> Iterator[Key]:
        named, each = key.setting.inner() if key.setting else (None, None)
        values = key.value
        if each and isinstance(values, list) and values and isinstance(values[0], Mapping):
            values = {str(place): item for place, item in enumerate(values)}
        if not isinstance(values, Mapping) or not values:
            wrong = named is not None and values not in (None, {})
            yield key._replace(setting=Setting(_A_NODE)) if wrong else key
            return
        if key.setting and values == key.setting.default:  # a whole node at its default
            key = key._replace(decides=Decides.NOTHING)
        target = next((n for n in TARGET_KEYS if isinstance(values.get(n), str)), None)
        if target is None or (target != "_target_" and not named):
            for mark in key.setting.marked(TakenBy) if key.setting and target is None else ():
                part = locate(mark.part) if isinstance(mark.part, str) else mark.part(values)
                named = _restated(named or {}, settings_of(part))
            # Nothing is known of the inside of a value that a part takes whole.
            other = each or (None if named is not None or not key.setting else Setting())
            yield from self._children(key, values, named or {}, other)
            return
        try:
            part = locate(values[target], self.imports)
        except InputError as error:
            raise InputError(f"{key.name}.{target}={error}") from None
        settings = {
            **(settings_of(part) if callable(part) else {ANY_KEY: Setting()}),
            **(named or {}),
        }
        key = key._replace(decides=getattr(part, "decides", key.decides))
        yield Key(
            f"{key.name}.{target}", values[target], Setting(), key.decides, key.idle, part=part
        )
        rest = {name: value for name, value in values.items() if name != target}
        settings.pop(target, None)
        yield from self._children(key, rest, settings, settings.get(ANY_KEY))


def _restated(first: dict[str, Setting], later: dict[str, Setting]) -> dict[str, Setting]:
    return first | {n: Setting(s.annotation, first.get(n, s).default) for n, s in later.items()}


def _holds(switch: IdleWhen, context: Mapping[str, Any]) -> bool:
    try:
        return bool(switch.holds(context))
    except (KeyError, TypeError):  # what it looks at is absent or out of range, and refused itself
        return False
