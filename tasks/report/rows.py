"""The rows of a report that no sweep's record lists."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from groundtell.errors import InputError, examples
from groundtell.reports.about import read_about
from groundtell.reports.definition import Row, Started, Sweep
from groundtell.reports.runs import Run
from groundtell.settings.identity import digest
from groundtell.settings.references import get
from groundtell.settings.schema import within
from groundtell.tasks.training.run_folder import identity, stored_config

_KEYS_IN_A_NAME = 3
_SAME_SCORES = ("scorer", "scoring", "evaluate_on")  # they add scores or leave some out


def holds_scores(folder: Path) -> bool:
    return (folder / "metrics.json").is_file() or stored_config(folder) is not None


def found_in(root: Path) -> Started:
    if not (rows := _training_rows(sorted(path.parent for path in root.glob("*/config.yaml")))):
        raise InputError(f"{root}: holds no run folders. Give the out= of a sweep or a multirun.")
    return _started(rows)


def listed(folders: Sequence[Path]) -> Started:
    """Runs, evaluations and scored folders, or folders of runs, in the order given."""
    inside = [
        path.resolve()
        for folder in folders
        for path in (
            [folder]
            if holds_scores(folder)
            else sorted(p.parent for p in folder.glob("*/config.yaml")) or [folder]
        )
    ]
    rows = _training_rows(inside := list(dict.fromkeys(inside)))
    trained = {folder for row in rows for folder in row.folders.values()}
    for folder in (folder for folder in inside if str(folder) not in trained):
        about, config = read_about(folder), stored_config(folder)
        if not (config or (about and about.scored_split)):
            raise InputError(
                f"{folder}: is no folder of a run, of task=evaluate or of today's task=score. Give "
                "one, or score its predictions again."
            )
        name = about.model if about and about.scored_split else folder.name
        synthetic = "demo_seed" in (config or {}).get("data", {})
        rows.append(Row(name=name, folders={0: str(folder)}, synthetic=synthetic))
    rows.sort(key=lambda row: min(inside.index(Path(f)) for f in row.folders.values()))
    for name_of in (lambda path: f"{path.parent.name}/{path.name}", str):
        names = Counter(row.name for row in rows)
        for row in (row for row in rows if names[row.name] > 1):
            row.name = name_of(Path(min(row.folders.values())))
    return _started(rows)


def common_split(started: Started, wanted: str | None) -> str:
    """A split on which all rows were scored, and on the same images."""
    runs = [Run(Path(f), seed) for row in started.rows for seed, f in row.folders.items()]
    for run in (run for run in runs if not run.scores):
        raise InputError(f"{run.folder}: has no scores. {run.reason or 'Finish that run first.'}")
    splits = [wanted] if wanted else ["test", "val", "train"]
    lacking = {s: [run for run in runs if not run.images(s)] for s in splits}
    if (split := next((s for s in splits if not lacking[s]), None)) is None:
        raise InputError(
            f"{lacking[splits[0]][0].folder}: has no scores on the {splits[0]} split, and no other "
            "is common to all rows. Score every row on one split; task=score needs references with "
            "splits, or splits=, to tell it."
        )
    first, ours = runs[0], runs[0].images(split) or frozenset()
    for run in runs[1:]:
        if (theirs := run.images(split) or frozenset()) != ours:
            raise InputError(
                f"{run.folder}: was scored on other images than {first.folder} ({len(theirs):,} "
                f"against {len(ours):,}; only one of them has {examples(sorted(theirs ^ ours))}). "
                "Score both on the same images."
            )
    return split


def _started(rows: list[Row]) -> Started:
    return Started(sweep=Sweep.model_construct(rows={row.name: "" for row in rows}), rows=rows)


def _training_rows(paths: Sequence[Path]) -> list[Row]:
    """Runs that differ in their seed alone make a row."""
    groups: list[tuple[dict[str, Any], dict[int, str], bool]] = []
    for path in paths:
        config = stored_config(path) or {}
        if config.get("task") == "train":
            scored = identity(config, imports=False)
            settings = {k: v for k, v in scored.run.items() if k.rpartition(".")[2] != "seed"}
            options = scored.scoring.items()
            settings |= {k: v for k, v in options if not within(k, _SAME_SCORES)}
            settings["code"] = digest(get(config, "provenance.code.weights", {}))
            settings["corpus"] = config["provenance"]["corpus_fingerprint"]
            # Two runs of one seed are two rows.
            same = [g for g in groups if g[0] == settings and config["seed"] not in g[1]]
            if not same:
                groups += (same := [(settings, {}, "demo_seed" in config["data"])])
            same[0][1][config["seed"]] = str(path.resolve())
    rows: list[Row] = []
    stems = [
        re.sub(r"-seed\d+(-\w{6})?$", "", Path(min(folders.values())).name)
        for _, folders, _ in groups
    ]
    for stem, (settings, folders, synthetic) in zip(stems, groups, strict=True):
        alike = [group[0] for other, group in zip(stems, groups, strict=True) if other == stem]
        own = [f"{k}={v}" for k, v in settings.items() if any(a.get(k) != v for a in alike)]
        name = " ".join(
            [
                stem,
                *[key for key in own if not within(key.partition("=")[0], ("callbacks", "stages"))][
                    :_KEYS_IN_A_NAME
                ],
            ]
        )
        name = Path(min(folders.values())).name if name in (row.name for row in rows) else name
        rows.append(Row(name=name, folders=folders, synthetic=synthetic))
    return rows
