"""Caches results that depend on the weights alone, while a caller promises not to change them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
Kept = dict[int, tuple[object, Any]]  # by the id of its owner, which it keeps alive
_kept = ContextVar[Kept | None]("kept", default=None)


@contextmanager
def fixed_weights(kept: Kept | None) -> Iterator[None]:
    """No weight may change while one `kept` is in use; None keeps nothing. A tensor's own version
    cannot tell, since a write through `.data` does not raise it."""
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)


def weights_are_fixed() -> bool:
    return _kept.get() is not None and not torch.is_grad_enabled()


def derived(owner: object, make: Callable[[], T]) -> T:
    if (kept := _kept.get()) is None:
        return make()
    if id(owner) not in kept:
        kept[id(owner)] = owner, make()
    found: T = kept[id(owner)][1]
    return found


class WordTable:
    """A function of one word, computed when the word first comes. Captions use few of them."""

    def __init__(self, function: Callable[[Tensor], Tensor], words: int) -> None:
        self._function, self._rows = function, torch.empty(0)
        self._known = torch.zeros(words, dtype=torch.bool)

    def __call__(self, words: Tensor) -> Tensor:
        if len(new := words[~self._known[words]].unique()):
            rows = self._function(new)
            if not len(self._rows):
                self._rows = rows.new_empty(len(self._known), rows.shape[1])
            self._rows[new], self._known[new] = rows, True
        return torch.nn.functional.embedding(words, self._rows)
