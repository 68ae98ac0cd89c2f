"""The settings in which the rows of a report differ."""

from collections.abc import Mapping, Sequence

from groundtell.evaluation.result import Result
from groundtell.settings.dotted import get, has

Differences = dict[str, object]  # a row's values, by key
_GROUPS = ("model", "size", "data")


def _values(run: Result, keys: Sequence[str]) -> Differences:
    """A key that only repeats another is left out, and so is one that its group's name tells."""
    record = run.record
    told = ("seed", "task", *(f"{group}._target_" for group in record.chosen))
    found: Differences = {g: record.chosen[g] for g in _GROUPS if g in record.chosen}
    return found | {
        key: get(run.config, key)
        for key in keys
        if key not in told and key not in record.interpolations and has(run.config, key)
    }


def differing_settings(
    rows: Mapping[str, Result], arguments: Mapping[str, str]
) -> dict[str, Differences]:
    """For each row, the settings that another row has otherwise, or lacks. Those that its
    `arguments` in a sweep's file set come first."""
    trained = {label: run for label, run in rows.items() if not run.scored_split}
    keys = [*dict.fromkeys(key for run in trained.values() for key in run.record.settings)]
    values = {label: _values(run, keys) for label, run in trained.items()}
    found: dict[str, Differences] = {label: {} for label in rows}
    for label, own in values.items():
        named = [part.partition("=")[0].lstrip("+") for part in arguments.get(label, "").split()]
        for key in (key for key in (*_GROUPS, *named, *own) if key in own):
            if any(key not in other or other[key] != own[key] for other in values.values()):
                found[label][key] = own[key]
    return found


def as_typed(value: object) -> str:
    """As the command line takes it."""
    return {"None": "null", "True": "true", "False": "false"}.get(str(value), str(value))
