"""Finds the models and programs that a command will need, before it starts work."""

from collections.abc import Callable, Iterable, Iterator

from groundtell.errors import InputError

Need = Callable[[], object]  # a quick check, which raises InputError with the remedy


def needs_of(parts: Iterable[object], data: object) -> Iterator[Need]:
    """A part that loads something late says so with a method `needs(data)`, which gives a `Need`
    for each model or program. `data` is the command's datamodule."""
    return (need for part in parts if hasattr(part, "needs") for need in part.needs(data))


def require_needs(parts: Iterable[object], data: object) -> None:
    """Refuses with all that is missing, so that one visit to a login node can fetch it."""
    missing: dict[str, None] = {}
    for need in needs_of(parts, data):
        try:
            need()
        except InputError as error:
            missing[str(error)] = None
    if missing:
        raise InputError("\n".join(missing))
