"""Finds, builds and reads the signature of what a config node's `_target_` names."""

import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from importlib import import_module
from types import UnionType
from typing import (
    Annotated,
    Any,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from pydantic import BaseModel

import groundtell
from groundtell.errors import InputError

TARGET_KEYS = ("_target_", "function")  # a class to build, or a function to call later
ANY_KEY = "**"  # stands among the settings of a part that takes any keyword
_SUPPLIED = ("self", "info", "config", "params", "optimizer", "network_class")  # by the builder


def locate(name: object, imports: bool = True) -> Any:
    """The object at a dotted name. A stored file's names are looked up without `imports`: in
    groundtell and in what is imported already, with None for any other."""
    parts = str(name).split(".")
    for length in range(len(parts) - 1, 0, -1):
        module = ".".join(parts[:length])
        if module not in sys.modules and all(part.isidentifier() for part in parts):
            try:
                if imports or _is_library_module(parts):
                    import_module(module)
            except ModuleNotFoundError as error:
                if not f"{module}.".startswith(f"{error.name}."):
                    raise  # the module is there, and its own import failed
        found: Any = sys.modules.get(module)
        for attribute in parts[length:]:
            found = getattr(found, attribute, None)
        if found is not None:
            return found
    if imports:
        raise InputError(
            f"{name} cannot be imported. Correct it, or start in its project's folder."
        )
    return None


def _is_library_module(parts: list[str]) -> bool:
    # A checkout's other folders can be reached through the package too, and may be anyone's.
    return parts[0] == "groundtell" and parts[1] in _packages()


@cache
def _packages() -> set[str]:
    own = {module.name for module in pkgutil.iter_modules(groundtell.__path__[:1])}
    return (own - {"__main__"}) | {"callbacks", "datamodules", "lightning_modules"}


def build(node: Mapping[str, Any], *args: Any, **extra: Any) -> Any:
    """Calls a config node's `_target_` with its other keys, which are already resolved."""
    settings = {key: value for key, value in node.items() if key != "_target_"}
    return locate(node["_target_"])(*args, **{**settings, **extra})


@dataclass(frozen=True)
class Setting:
    annotation: Any = Any
    default: Any = None

    @property
    def marks(self) -> list[Any]:
        return [mark for _, marks in _options(self.annotation) for mark in marks]

    @property
    def tells_int_from_float(self) -> bool:
        """As Lightning's limits do, where 1 is a batch and 1.0 is all of them."""
        return {int, float} <= {kind for kind, _ in _options(self.annotation)}

    def marked(self, kind: type) -> list[Any]:
        return [mark for mark in self.marks if isinstance(mark, kind)]

    def inner(self) -> tuple[dict[str, "Setting"] | None, "Setting | None"]:
        """For a nested value: its named settings, or else the setting of each of its items."""
        for kind, _ in _options(self.annotation):
            if is_typeddict(kind) or (
                isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, BaseModel))
            ):
                return settings_of(kind), None
            if get_origin(kind) in (dict, list):
                return None, Setting(get_args(kind)[-1])
        return None, None


def _options(annotation: Any, marks: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _options(arguments[0], (*marks, *arguments[1:]))
    elif origin in (Union, UnionType):
        for option in arguments:
            yield from _options(option, marks)
    else:
        yield annotation, marks


def _hints(part: Any) -> dict[str, Any]:
    with suppress(NameError, TypeError):  # names that are imported for type checkers alone
        return get_type_hints(part, include_extras=True)
    return {}


def settings_of(part: Any) -> dict[str, Setting]:
    """Keywords that a constructor passes on go to its base class, and then to `network_class`."""
    return _settings(part)


@cache
def _settings(part: Any) -> dict[str, Setting]:
    if is_typeddict(part):
        return {
            name: Setting(hint) for name, hint in get_type_hints(part, include_extras=True).items()
        }
    if isinstance(part, type) and issubclass(part, BaseModel):
        return {
            name: Setting(field.rebuild_annotation(), _plain_default(field))
            for name, field in part.model_fields.items()
            if not field.exclude
        }
    if isinstance(part, type) and is_dataclass(part):
        hints = _hints(part)
        return {
            field.name: Setting(hints.get(field.name, Any), _default(field))
            for field in fields(part)
            if field.init
        }
    if not isinstance(part, type):
        return _parameters(part)
    found = {ANY_KEY: Setting()}
    for constructor in (vars(base).get("__init__") for base in part.__mro__[:-1]):
        if constructor and ANY_KEY in found:
            del found[ANY_KEY]
            found = _parameters(constructor) | found
            if "network_class" in inspect.signature(constructor).parameters:
                break
    if ANY_KEY in found and (network := getattr(part, "network_class", None)):
        del found[ANY_KEY]
        found = settings_of(network) | found
    return found if part.__init__ is not object.__init__ else {}  # type: ignore[misc]


def _plain_default(field: Any) -> Any:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    return default.model_dump() if isinstance(default, BaseModel) else default


def _default(field: Any) -> Any:
    if field.default_factory is not MISSING:
        return field.default_factory()
    return None if field.default is MISSING else field.default


def _parameters(function: Any) -> dict[str, Setting]:
    hints, found = _hints(function), {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            found[ANY_KEY] = Setting()
        elif parameter.kind != parameter.VAR_POSITIONAL and name not in _SUPPLIED:
            default = None if parameter.default is parameter.empty else parameter.default
            found[name] = Setting(hints.get(name, Any), default)
    return found
