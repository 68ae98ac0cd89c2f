"""One run's scores as tables for a terminal."""

import re
from collections.abc import Mapping, Sequence

from groundtell.data.info import SPLITS
from groundtell.metrics import built_in
from groundtell.metrics.score import Score, find
from groundtell.reports import grids


def by_name(scores: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """Each score's values by split."""
    cells: dict[str, dict[str, float]] = {}
    for key, value in scores.items():
        split, _, name = key.partition("/")
        split, name = (split, name) if split in SPLITS else ("score", key)
        cells.setdefault(name, {})[split] = value
    return cells


def _rows(lines: Sequence[tuple[str, Mapping[str, float], str]]) -> list[list[str]]:
    splits = list(dict.fromkeys(split for _, values, _ in lines for split in values))
    return [
        ["metric", *splits, ""],
        *(
            [label, *(f"{values[s]:.2f}" if s in values else "" for s in splits), note]
            for label, values, note in lines
        ),
    ]


def ordered_scores(
    scores: Mapping[str, float], described: Sequence[Score]
) -> list[tuple[str, Score, dict[str, float]]]:
    """Each score's name, description and values by split, in the order of `described`."""
    ranks = {score: rank for rank, score in enumerate(described)}
    lines = ((n, find(n, described) or Score(n), values) for n, values in by_name(scores).items())
    return sorted(lines, key=lambda line: ranks.get(line[1], len(ranks)))


def _aligned(rows: list[list[str]]) -> str:
    return grids.plain(rows, left=(0, len(rows[0]) - 1))


def score_table(scores: Mapping[str, float], described: Sequence[Score] = built_in.ALL) -> str:
    """A line for each metric, with a column for each split and a note."""
    lines = ordered_scores(scores, described)
    return _aligned(_rows([(name, values, s.note) for name, s, values in lines if s.listed]))


def summary_rows(scores: Mapping[str, float], described: Sequence[Score]) -> list[list[str]]:
    """The few lines that close a run, each with its key in metrics.json."""
    cells = by_name(scores)
    shown = sorted(
        (s for s in described if s.headline and s.name in cells), key=lambda s: s.headline
    )
    rows = []
    for score in shown:
        name = score.name.removeprefix("plain/")
        # The papers' protocol gets a line only where the run's own options change the score.
        if cells.get(f"plain/{name}", cells[name]) == cells.get(name):
            end = "" if name == score.name else None
        else:
            end = ", with this run's options" if name == score.name else ", without options"
        if end is not None:
            rows.append(((score.label or name) + end, cells[score.name], score.name))
    return _rows(rows)


def summary(scores: Mapping[str, float], described: Sequence[Score]) -> str:
    return _aligned(summary_rows(scores, described))


def type_table(scores: Mapping[str, float]) -> list[str]:
    """Recall@1 for each type of phrase, if there are types."""
    cells: dict[str, dict[str, float]] = {}
    for key, value in scores.items():
        if match := re.fullmatch("phrase/(merged|any)/recall1/(.+)", key):
            cells.setdefault(match[2], {})[match[1]] = value
    rows = _rows([(name, cells[name], "") for name in sorted(cells)])
    return [_aligned([["Recall@1", *rows[0][1:]], *rows[1:]])] if cells else []
