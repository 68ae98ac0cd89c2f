"""Gathering plain values from the processes of a distributed run."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch.distributed as distributed
from torch import Tensor

T = TypeVar("T")
_PATIENCE = timedelta(days=7)


def _several() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def from_every_process(value: T) -> list[T]:
    """Each process's value, by rank. All processes must call it together."""
    if not _several():
        return [value]
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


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
