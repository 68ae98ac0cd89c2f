"""Faults that the user can put right."""

from collections.abc import Iterable


class InputError(ValueError):
    """A bad file, option or value. The message names it and gives the remedy."""


def examples(items: Iterable[object], most: int = 3) -> str:
    """A few of `items`, for a message."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
