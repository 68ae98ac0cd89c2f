"""Writing and reading a large document without holding it."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from groundtell.errors import InputError
from groundtell.storage.files import reading, replacing

T = TypeVar("T")
_encode = json.JSONEncoder(allow_nan=False).encode


class OnDemand(Mapping[str, T]):
    """A mapping that makes each value when it is asked for, and keeps none."""

    def __init__(self, names: Collection[str], make: Callable[[str], T]) -> None:
        self._names, self._make = names, make

    def __getitem__(self, name: str) -> T:
        return self._make(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield "{"
        for place, (name, member) in enumerate(value.items()):
            yield f"{', ' if place else ''}{_encode(name)}: "
            yield from [_encode(member)] if isinstance(value, OnDemand) else _pieces(member)
        yield "}"
    elif isinstance(value, Iterator):
        yield "["
        for place, item in enumerate(value):
            yield f"{', ' if place else ''}{_encode(item)}"
        yield "]"
    else:
        yield _encode(value)


def stream_json(path: Path, value: Any) -> None:
    """As `write_json`, but a mapping may be `OnDemand` and a list an iterator. Keys are text."""
    with replacing(path) as partial, partial.open("w", encoding="ascii", newline="") as file:
        file.writelines(_pieces(value))
        file.write("\n")


def write_records(path: Path, records: Iterable[object]) -> None:
    """As JSON lines."""
    with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def read_records(path: Path, kind: type[T]) -> Iterator[T]:
    adapter = TypeAdapter(kind)
    with reading(path) as file:
        for number, line in enumerate(file, 1):
            try:
                yield adapter.validate_json(line)
            except ValidationError:
                raise InputError(f"{path}, line {number}: damaged. Delete the file.") from None
