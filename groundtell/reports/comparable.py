"""What sets a report's rows apart, and the refusal of those that may not be compared."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

from groundtell.errors import InputError, examples
from groundtell.evaluation.result import Result
from groundtell.provenance import rules
from groundtell.provenance.conditions import IMAGES, conditions_for
from groundtell.reports.tables import TableLine
from groundtell.settings.dotted import get, has

Differences = dict[str, object]  # a row's settings, by key
_GROUPS = ("model", "size", "data")


def require_averageable(label: str, runs: Sequence[Result]) -> None:
    for one, other in combinations(runs, 2):
        if parts := rules.why_not_averaged(one.record, other.record):
            raise InputError(
                f"Row {label}: {one.folder} and {other.folder} differ in {examples(parts)}, so "
                "they are not averaged. Move the outdated run away and repeat the sweep, or show "
                f'them as separate rows with task=report "runs=[{one.folder},{other.folder}]".'
            )


def scored_alike(runs: Sequence[Result], split: str, metric: str) -> bool:
    pairs = combinations(runs, 2)
    among = conditions_for(metric)
    return not any(rules.why_not_compared(a.record, b.record, split, among) for a, b in pairs)


def require_same_images(runs: Sequence[Result], split: str) -> None:
    known = [(run, images) for run in runs if run.scores and (images := run.images(split))]
    for run, theirs in known[1:]:
        first, ours = known[0]
        if theirs != ours:
            raise InputError(
                f"{run.folder}: was scored on other images than {first.folder} ({len(theirs):,} "
                f"against {len(ours):,}; only one of them has {examples(sorted(theirs ^ ours))}). "
                "Add shared_images=true to compare them on the images that they share, or list in "
                "runs=[...] only rows that belong together."
            )


def require_comparable(rows: Sequence[TableLine], split: str) -> None:
    """Refuses rows that differ in a condition of scoring on which cells of both depend."""
    conditions = defaultdict[Result, set[str]](set)
    for row in rows:
        metrics = (cell.metric for cell in row.cells if cell.seeds and cell.metric)
        names = {name for m in metrics if not m.startswith("train/") for name in conditions_for(m)}
        for run in row.finished:
            conditions[run] |= {IMAGES, *names}
    require_same_images([*conditions], split)
    for one, other in combinations(conditions, 2):
        among = sorted(conditions[one] & conditions[other])
        if unlike := rules.why_not_compared(one.record, other.record, split, among):
            raise InputError(
                f"{other.folder} and {one.folder} were scored with different "
                f"{' and '.join(unlike)}, so their scores cannot be compared. Score both against "
                "the same references, with task=evaluate or task=score, or name metrics that do "
                "not depend on that in columns=."
            )


def other_origins(rows: Mapping[str, Result]) -> list[str]:
    """Sentences that say which rows differ from the first in their code or inputs."""
    groups: dict[str, list[str]] = {}
    first = next(iter(rows), "")
    for label, run in rows.items():
        pair = rows[first].record, run.record
        parts = rules.changed_code(*pair, "weights") + rules.changed_code(*pair, "scores")
        if not (run.scored_split or rows[first].scored_split):  # whose input is its predictions
            parts += rules.changed_inputs(*pair, apart_from=["checkpoint"])  # which is the row
        if parts := [*dict.fromkeys(parts)]:
            groups.setdefault(" and ".join(parts), []).append(label)
    return [f"Unlike {first} in {parts}: {', '.join(labels)}." for parts, labels in groups.items()]


def _settings(run: Result, keys: Sequence[str]) -> Differences:
    """A run's values for `keys`, less those that repeat another or that a group's name tells."""
    record = run.record
    told = ("seed", "task", *(f"{group}._target_" for group in record.chosen))
    groups: Differences = {g: record.chosen[g] for g in _GROUPS if g in record.chosen}
    return groups | {
        key: get(run.config, key)
        for key in keys
        if key not in told and key not in record.interpolations and has(run.config, key)
    }


def differing_settings(
    rows: Mapping[str, Result], arguments: Mapping[str, str]
) -> dict[str, Differences]:
    """For each row, the settings that another row has otherwise, or lacks. Those that its
    `arguments` in a sweep's file set come first. To lack a setting is to have it null."""
    trained = {label: run for label, run in rows.items() if not run.scored_split}
    keys = [*dict.fromkeys(key for run in trained.values() for key in run.record.settings)]
    by_row = {label: _settings(run, keys) for label, run in trained.items()}
    differences: dict[str, Differences] = {label: {} for label in rows}
    for label, settings in by_row.items():
        named = [part.partition("=")[0].lstrip("+") for part in arguments.get(label, "").split()]
        for key in (key for key in (*_GROUPS, *named, *settings) if key in settings):
            if any(other.get(key) != settings[key] for other in by_row.values()):
                differences[label][key] = settings[key]
    return differences


def as_typed(value: object) -> str:
    """A setting's value as the command line takes it."""
    return {"None": "null", "True": "true", "False": "false"}.get(str(value), str(value))
