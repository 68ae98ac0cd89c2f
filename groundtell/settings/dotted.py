"""The values of a nested config by dotted names, such as `optim.lr` and `stages.0.name`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Enters nodes and lists of nodes. Any other list is one value."""
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        value = dict(enumerate(value))
    if isinstance(value, Mapping) and (value or not name):
        for key, child in value.items():
            yield from leaves(child, f"{name}.{key}" if name else str(key))
    else:
        yield name, value


def get(config: Any, name: str, default: Any = None) -> Any:
    try:
        for part in name.split("."):
            config = config[int(part) if isinstance(config, list) else part]
    except (LookupError, TypeError, ValueError):
        return default
    return config


def has(config: Any, name: str) -> bool:
    return get(config, name, ...) is not ...


def within(name: str, prefixes: Iterable[str]) -> bool:
    return any(name == prefix or name.startswith(f"{prefix}.") for prefix in prefixes)
