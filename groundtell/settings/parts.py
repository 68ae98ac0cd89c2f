"""Finds and builds what a config node's `_target_` names, and reads its signature."""

import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from importlib import import_module
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

import groundtell
from groundtell.errors import InputError
from groundtell.settings import TakenBy

TARGET_KEYS = ("_target_", "function")  # a class to build, or a function to call later
ANY_KEY = "**"  # stands among the settings of a part that takes any keyword
_SUPPLIED = ("self", "info", "config", "params", "optimizer", "network_class")  # by the builder
_LIBRARIES = ("torch", "pytorch_lightning", "lightning_fabric", "torchmetrics", "pydantic")


def is_of_a_library(part: object) -> bool:
    """Whether PyTorch, Lightning or pydantic defines a class or function."""
    return str(getattr(part, "__module__", "")).partition(".")[0] in _LIBRARIES


def import_if_present(module: str) -> bool:
    """Imports a module, if there is one. An error inside one is its author's to see."""
    try:
        return all(map(str.isidentifier, module.split("."))) and bool(import_module(module))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        return False


def locate(name: object, imports: bool = True) -> Any:
    """The object at a dotted name. A stored file's names are looked up without `imports`: in
    groundtell and in what is imported already, with None for any other."""
    module, *attributes = str(name).split(".")
    if imports or (module == "groundtell" and attributes and attributes[0] in _packages()):
        import_if_present(str(name).rpartition(".")[0])
    target = reduce(lambda at, part: getattr(at, part, None), attributes, sys.modules.get(module))
    if target is None and imports:
        raise InputError(
            f"{name} cannot be imported. Correct it, or start in its project's folder."
        )
    return target


@cache
def _packages() -> set[str]:
    # A checkout's other folders can be reached through the package too, and may be anyone's.
    names = {module.name for module in pkgutil.iter_modules(groundtell.__path__[:1])}
    return (names - {"__main__"}) | {"callbacks", "datamodules", "lightning_modules"}


def build(node: Mapping[str, Any], *args: Any, **extra: Any) -> Any:
    """Calls a config node's `_target_` with its other keys, which are already resolved."""
    if "_target_" not in node:
        raise InputError(f"No class takes {dict(node)}. Name one as _target_ beside these keys.")
    settings = {key: value for key, value in node.items() if key != "_target_"}
    return locate(node["_target_"])(*args, **{**settings, **extra})


@dataclass(frozen=True)
class Setting:
    annotation: Any = Any
    default: Any = None
    # The class or function that declares it, and then the parts that take it from there.
    owners: tuple[object, ...] = field(default=(), compare=False)

    @cached_property
    def marks(self) -> list[Any]:
        return [mark for _, marks in _options(self.annotation) for mark in marks]

    @property
    def tells_int_from_float(self) -> bool:
        """As Lightning's limits do, where 1 is a batch and 1.0 is all of them."""
        return {int, float} <= {kind for kind, _ in _options(self.annotation)}

    @property
    def choices(self) -> list[object]:
        """The values that it may take, if they are all named."""
        kinds = [kind for kind, _ in _options(self.annotation) if kind is not type(None)]
        named = all(get_origin(kind) is Literal for kind in kinds)
        return [choice for kind in kinds for choice in get_args(kind)] if named else []

    def allows(self, *kinds: object) -> bool:
        return any(kind in kinds for kind, _ in _options(self.annotation))

    @property
    def refuses_null(self) -> bool:
        """Whether it takes only numbers or text, and has one as its default."""
        kinds = (kind for kind, _ in _options(self.annotation))
        return self.default is not None and all(kind in (str, int, float) for kind in kinds)

    def marked(self, kind: type) -> list[Any]:
        return [mark for mark in self.marks if isinstance(mark, kind)]

    def section(self) -> dict[str, "Setting"] | None:
        """The settings inside a value whose type names them."""
        for kind, _ in _options(self.annotation):
            if hasattr(kind, "model_fields") or hasattr(kind, "__dataclass_fields__"):
                return settings_of(kind)
        return None

    def each_item(self) -> "Setting | None":
        """The setting of every item of a dict or a list."""
        for kind, _ in _options(self.annotation):
            if get_origin(kind) in (dict, list) and not self.marked(TakenBy):
                return Setting(get_args(kind)[-1])
        return None


def _options(annotation: Any, marks: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _options(arguments[0], (*marks, *arguments[1:]))
    elif origin in (Union, UnionType):
        for option in arguments:
            yield from _options(option, marks)
    else:
        yield annotation, marks


def settings_of(part: Any) -> dict[str, Setting]:
    """The settings that a class or function takes. Keywords that a constructor passes on go to its
    base class, and then to `network_class`."""
    return _cached_settings(part)  # mypy does not take a class for a cache's key


@cache
def _cached_settings(part: Any) -> dict[str, Setting]:
    if not isinstance(part, type):
        return _parameters(part)
    if issubclass(part, BaseModel):
        defaults = part.model_construct().model_dump(warnings=False)
        return {
            name: Setting(declared.rebuild_annotation(), defaults.get(name), (part,))
            for name, declared in part.model_fields.items()
            if not declared.exclude
        }
    settings = {ANY_KEY: Setting()}
    for constructor in (vars(base).get("__init__") for base in part.__mro__[:-1]):
        if constructor and ANY_KEY in settings:
            del settings[ANY_KEY]
            settings = _parameters(constructor) | settings
            if "network_class" in inspect.signature(constructor).parameters:
                break
    if ANY_KEY in settings and (network := getattr(part, "network_class", None)):
        del settings[ANY_KEY]
        settings = settings_of(network) | settings
    settings = {name: replace(s, owners=(*s.owners, part)) for name, s in settings.items()}
    return settings if part.__init__ is not object.__init__ else {}  # type: ignore[misc]


def _parameters(function: Any) -> dict[str, Setting]:
    hints, settings = dict[str, Any](), {}
    with suppress(NameError, TypeError):  # names that are imported for type checkers alone
        hints = get_type_hints(function, include_extras=True)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            settings[ANY_KEY] = Setting()
        elif parameter.kind != parameter.VAR_POSITIONAL and name not in _SUPPLIED:
            default = None if parameter.default is parameter.empty else parameter.default
            settings[name] = Setting(hints.get(name, Any), default, (function,))
    return settings
