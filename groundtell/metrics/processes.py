"""Gathering plain values from the processes of a distributed run."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, Generic, TypeVar

import torch.distributed as distributed
from torch import Tensor

from groundtell.storage.scratch import Scratch

T = TypeVar("T")
_PATIENCE = timedelta(days=7)


def _several() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def own_rank() -> int:
    return distributed.get_rank() if _several() else 0


def from_every_process(own: T) -> list[T]:
    """Each process's value, by rank. All processes must call it together."""
    if not _several():
        return [own]
    found: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(found, own)
    return found


class Records(Generic[T]):
    """Values that wait in this process's own temporary file."""

    def __init__(self, holds: str) -> None:
        self._file, self._spans = Scratch(holds), list[tuple[int, int]]()

    def append(self, value: T) -> None:
        self._spans.append((self._file.size, len(record := pickle.dumps(value))))
        self._file.append(record)

    def _record(self, place: int) -> bytearray:
        start, length = self._spans[place] if place < len(self._spans) else (0, 0)
        self._file.read_into(record := bytearray(length), start)
        return record

    def __iter__(self) -> Iterator[T]:
        return (pickle.loads(self._record(place)) for place in range(len(self._spans)))

    def of_every_process(self) -> Iterator[T]:
        """A few at a time. All processes must go through it together."""
        for turn in range(max(from_every_process(len(self._spans)))):
            yield from (pickle.loads(own) for own in from_every_process(self._record(turn)) if own)


def summed(values: Tensor) -> Tensor:
    """Over the processes, in place. Lightning's own reduction first waits at a barrier."""
    if _several():
        distributed.all_reduce(values)
    return values


@contextmanager
def waiting_for_each_other() -> Iterator[None]:
    """For work that one process does alone, such as Java's scoring, and that may outlast the
    timeout of the others' next exchange. They still notice at once if it dies."""
    if not _several():
        yield
        return
    group = _patient_group(distributed.group.WORLD)
    yield
    distributed.barrier(group)


@cache
def _patient_group(_world: object) -> Any:
    """One for each distributed run, with its backend: on some clusters only NCCL works."""
    group: Any = distributed.new_group(timeout=_PATIENCE)
    distributed.barrier(group)  # NCCL connects at the first exchange, under the usual timeout
    return group
