"""Progress bars, which appear only once a phase has taken a while."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(
    items: Iterable[T], phase: str, total: int | None = None, shown: bool = True
) -> Iterable[T]:
    disable = None if shown else True  # None asks whether stderr is a terminal
    return tqdm(items, phase, total, leave=False, mininterval=1, delay=1, disable=disable)
