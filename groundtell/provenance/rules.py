"""When results may be reused, averaged and compared. Each rule lists the parts that differ, and
what is not known of a result never counts as a difference."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from groundtell.errors import examples
from groundtell.provenance.record import Digests, Record


def _changed(then: Digests | None, now: Digests | None) -> list[str]:
    return [name for name in then or () if now and now.get(name, then[name]) != then[name]]  # type: ignore[index]


def changed_code(then: Record, now: Record, kind: Literal["weights", "scores"]) -> list[str]:
    before, after = getattr(then.code, kind), getattr(now.code, kind)
    modules = _changed(before, after)
    return [f"the code of {examples(modules)}"] if modules else []


def changed_inputs(then: Record, now: Record) -> list[str]:
    return [f"the content of {name}" for name in _changed(then.inputs, now.inputs)]


def why_not_compared(
    one: Record, other: Record, split: str, among: Collection[str] | None = None
) -> list[str]:
    """The conditions of scoring that differ, of all or of those `among`."""
    names = _changed(one.conditions.get(split), other.conditions.get(split))
    return [name for name in names if among is None or name in among]


def why_scored_otherwise(one: Record, other: Record) -> list[str]:
    conditions = (f"the {n}" for s in one.conditions for n in why_not_compared(one, other, s))
    return [*changed_code(one, other, "scores"), *dict.fromkeys(conditions)]


def why_not_averaged(one: Record, other: Record) -> list[str]:
    """Runs are averaged only if they differ in their seed alone."""
    ours, theirs = _without_seeds(one.settings), _without_seeds(other.settings)
    return [
        *(key for key in ours | theirs if ours.get(key) != theirs.get(key)),
        *changed_code(one, other, "weights"),
        *changed_inputs(one, other),
        *why_scored_otherwise(one, other),
    ]


def _without_seeds(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key.rpartition(".")[2] != "seed"}
