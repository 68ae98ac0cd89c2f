"""Spares Python's garbage collector work that frees nothing."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


def put_off_full_collections() -> None:
    """They walk the million objects of torch and Lightning: a dozen times while those are
    imported, and again at the exit."""
    gc.set_threshold(*gc.get_threshold()[:2], 300)
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """For work whose many objects stay alive, such as imports or captions: each collection would
    visit them in vain."""
    before = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*before)
