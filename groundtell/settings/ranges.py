"""Ranges in words. pydantic checks a value, and its JSON schema says what would have been right."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from annotated_types import Predicate
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from groundtell.errors import InputError
from groundtell.settings.parts import settings_of

_NUMBERS = {"integer": "a whole number", "number": "a number"}
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "to"}
_BOUNDS |= {"exclusiveMaximum": "to below"}


@dataclass(frozen=True)
class Range:
    """For `Annotated`: a range that pydantic's own constraints cannot state."""

    wording: str
    holds: Callable[[Any], bool]

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler.generate_schema(Annotated[source, Predicate(self.holds)])

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, str]:
        return {"wording": self.wording}


def out_of_range(annotation: Any, value: Any) -> str | None:
    """What `annotation` allows, if `value` is not of it. A bare type other than bool states no
    range, as other libraries' signatures are often narrower than what they take."""
    adapter, wording = _stated(annotation)
    if adapter is None or wording is None:
        return None
    try:
        adapter.validate_python(value, strict=True)
    except ValidationError:
        return wording
    return None


def require_in_range(part: Any, values: Mapping[str, Any]) -> None:
    """Gives a Python call the limits that `part`'s signature gives the command line."""
    settings = settings_of(part)
    for name, value in values.items():
        plain = value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value
        if name in settings and (allowed := out_of_range(settings[name].annotation, plain)):
            raise InputError(f"{name}={value} is out of range. Give {allowed}.")


@cache
def _stated(annotation: Any) -> tuple[TypeAdapter[Any] | None, str | None]:
    try:
        adapter = TypeAdapter[Any](annotation)
        return adapter, _wording(adapter.json_schema())
    except PydanticUserError:  # a class that no config can give
        return None, None


def _wording(schema: dict[str, Any]) -> str | None:
    kind = schema.get("type")
    if "wording" in schema:
        return str(schema["wording"])
    if "anyOf" in schema:
        options = [*map(_wording, schema["anyOf"])]
        return None if None in options else ", or ".join(map(str, options))
    if "enum" in schema or kind == "boolean":
        return "one of " + ", ".join(str(c).lower() for c in schema.get("enum", (True, False)))
    if "const" in schema or kind == "null":
        return str(schema.get("const", "null")).lower()
    if kind == "array" and (each := _wording(schema.get("items", {}))):
        return f"a list, each {each}"
    bounds = [f"{word} {schema[key]:.10g}" for key, word in _BOUNDS.items() if key in schema]
    if kind in _NUMBERS and bounds:
        wording = " ".join([_NUMBERS[kind], *bounds])
        return wording if "from" in wording else wording.replace(" to ", " up to ")
    others = schema.keys() & {"pattern", "minLength", "maxLength", "minItems", "multipleOf"}
    return "a value with " + ", ".join(f"{k} {schema[k]}" for k in others) if others else None
