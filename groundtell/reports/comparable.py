"""Refuses runs that may not be averaged, and rows that may not be compared."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations

from groundtell.errors import InputError, examples
from groundtell.evaluation.result import Result
from groundtell.provenance import rules
from groundtell.provenance.conditions import IMAGES, conditions_for


def require_averageable(label: str, runs: Sequence[Result]) -> None:
    for one, other in combinations((run for run in runs if run.scores), 2):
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


def require_comparable(scored: Mapping[Result, Collection[str]], split: str) -> None:
    """`scored` has the conditions that each run's scores in a table depend on."""
    require_same_images([*scored], split)
    for one, other, among in _pairs(scored):
        if names := rules.why_not_compared(one.record, other.record, split, among):
            raise InputError(
                f"{other.folder} and {one.folder} were scored with different "
                f"{' and '.join(names)}, so their scores cannot be compared. Score both against "
                "the same references, with task=evaluate or task=score, or name metrics that do "
                "not depend on that in columns=."
            )


def _pairs(scored: Mapping[Result, Collection[str]]) -> Iterator[tuple[Result, Result, list[str]]]:
    for one, other in combinations(scored, 2):
        yield one, other, sorted({IMAGES, *(name for name in scored[one] if name in scored[other])})


def other_origins(rows: Mapping[str, Result]) -> list[str]:
    """Sentences that say what sets rows apart from the first, other than their settings."""
    labels: dict[str, list[str]] = {}
    first = next(iter(rows), "")
    for label, run in rows.items():
        pair = rows[first].record, run.record
        parts = rules.changed_code(*pair, "weights") + rules.changed_code(*pair, "scores")
        if not (run.scored_split or rows[first].scored_split):  # whose input is its predictions
            parts += rules.changed_inputs(*pair)
        if parts := list(dict.fromkeys(parts)):
            labels.setdefault(" and ".join(parts), []).append(label)
    return [f"Unlike {first} in {parts}: {', '.join(own)}." for parts, own in labels.items()]
