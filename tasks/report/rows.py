"""The rows of a report that no sweep's record lists."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from groundtell.data.info import SPLITS
from groundtell.errors import InputError
from groundtell.evaluation.result import Result
from groundtell.provenance import rules
from groundtell.provenance.record import digest
from groundtell.reports.comparable import require_same_images
from groundtell.reports.definition import Started, Sweep, SweepRow
from groundtell.settings import Split
from groundtell.storage.run_folder import stored_config
from groundtell.tasks.stored import record_of

_KEYS_IN_A_NAME = 3
_DERIVED = ("callbacks", "stages")  # these repeat other keys, which make better names


def holds_scores(folder: Path) -> bool:
    return (folder / "metrics.json").is_file() or _task(folder) is not None


def _task(folder: Path) -> str | None:
    """The task that wrote its config.yaml. A user's project may have such a file too."""
    try:
        config = stored_config(folder)
    except InputError:
        if (folder / "logs").is_dir() or (folder / "details").is_dir():
            raise
        return None
    return config.get("task") if config else None


def _inside(root: Path, *tasks: str) -> list[Path]:
    folders = sorted(path.parent.resolve() for path in root.glob("*/config.yaml"))
    return [folder for folder in folders if _task(folder) in tasks]


def runs_in(root: Path) -> Started:
    if not (rows := _training_rows(_inside(root, "train"))):
        raise InputError(f"{root}: holds no run folders. Give the out= of a sweep or a multirun.")
    return _started(rows)


def listed(entries: Sequence[Path]) -> Started:
    """Runs, evaluations and scored folders, or folders of runs, in the order given."""
    folders: list[Path] = []
    for entry in entries:
        inside = [] if holds_scores(entry) else _inside(entry, "train", "evaluate")
        folders += [folder for folder in inside or [entry.resolve()] if folder not in folders]
    trained = [folder for folder in folders if _task(folder) == "train"]
    rows = _training_rows(trained) + [_single_row(f) for f in folders if f not in trained]
    rows.sort(key=lambda row: min(folders.index(Path(f)) for f in row.folders.values()))
    for name_of in (lambda path: f"{path.parent.name}/{path.name}", str):
        names = Counter(row.name for row in rows)
        for row in (row for row in rows if names[row.name] > 1):
            row.name = name_of(Path(min(row.folders.values())))
    return _started(rows)


def _single_row(folder: Path) -> SweepRow:
    run = Result.load(folder)
    if run.about and run.scored_split:
        return SweepRow(name=run.about.name or run.about.model, folders={0: str(folder)})
    if _task(folder) is None:
        raise InputError(
            f"{folder}: is no folder of a run, of task=evaluate or of today's task=score. Give "
            "one, or score its predictions again."
        )
    name = run.about and run.about.name or folder.name
    return SweepRow(name=name, folders={0: str(folder)}, synthetic=_is_synthetic(folder))


def common_split(started: Started, wanted: Split | None, shared_images: bool) -> Split:
    """A split on which all rows were scored, and unless `shared_images` on the same images."""
    runs = [Result.load(Path(f), seed) for row in started.rows for seed, f in row.folders.items()]
    for run in (run for run in runs if not run.scores):
        raise InputError(f"{run.folder}: has no scores. {run.reason or 'Finish that run first.'}")
    splits: list[Split] = [wanted] if wanted else ["test", "val", "train"]
    lacking = {s: [run for run in runs if not run.images(s)] for s in splits}
    if (split := next((s for s in splits if not lacking[s]), None)) is None:
        raise InputError(
            f"{lacking[splits[0]][0].folder}: has no scores on the {splits[0]} split, and no other "
            "is common to all rows. Score every row on one split; task=score needs references with "
            "splits, or splits=, to tell it."
        )
    if not shared_images:
        require_same_images(runs, split)
    return split


def on_shared_images(runs: Mapping[str, Result]) -> dict[str, Result]:
    """The runs, as if they had been scored only on the images that all of them share."""
    shared = {}
    for split in SPLITS:
        sets = {images for run in runs.values() if run.scores and (images := run.images(split))}
        if len(sets) > 1:
            shared[split] = frozenset.intersection(*sets)
    if shared and not any(shared.values()):
        raise InputError(
            f"The rows share no {' or '.join(shared)} image, so they cannot be compared. List in "
            "runs=[...] only rows that belong together."
        )
    return {name: run.subset(shared) if shared else run for name, run in runs.items()}


def _started(rows: list[SweepRow]) -> Started:
    return Started(sweep=Sweep.model_construct(rows={row.name: "" for row in rows}), rows=rows)


def _is_synthetic(folder: Path) -> bool:
    return "demo_seed" in (stored_config(folder) or {}).get("data", {})


def _training_rows(folders: Sequence[Path]) -> list[SweepRow]:
    """Groups runs that differ in their seed alone into rows. Two runs of one seed are two rows."""
    groups: list[list[Result]] = []
    for folder in folders:
        run = Result.load(folder, (stored_config(folder) or {})["seed"], record_of(folder))
        if fitting := next((runs for runs in groups if all(_averages(run, r) for r in runs)), None):
            fitting.append(run)
        else:
            groups.append([run])
    rows: list[SweepRow] = []
    for group in groups:
        first = min(group, key=lambda run: run.folder)
        namesakes = [runs[0] for runs in groups if _stem(runs) == _stem(group)]
        name = " ".join([_stem(group), *_distinctions(first, namesakes)[:_KEYS_IN_A_NAME]])
        rows.append(
            SweepRow(
                name=first.folder.name if name in (row.name for row in rows) else name,
                folders={run.seed: str(run.folder) for run in group},
                synthetic=_is_synthetic(first.folder),
            )
        )
    return rows


def _averages(one: Result, other: Result) -> bool:
    return one.seed != other.seed and not rules.why_not_averaged(one.record, other.record)


def _stem(group: Sequence[Result]) -> str:
    return re.sub(r"-seed\d+(-[0-9a-f]{6,})?$", "", min(run.folder for run in group).name)


def _distinctions(run: Result, others: Sequence[Result]) -> list[str]:
    """What sets a run apart, as `key=value`. Code and inputs are given by a digest."""
    ours, records = run.record, [other.record for other in others]
    keys = {
        key
        for record in records
        for key in rules.changed_settings(ours, record)
        if key.rpartition(".")[2] != "seed"
    }
    unlike = {k: v for k, v in ours.settings.items() if k in keys and not k.startswith(_DERIVED)}
    if any(rules.changed_code(ours, r, kind) for r in records for kind in ("weights", "scores")):
        unlike["code"] = digest(ours.code.model_dump())[:6]
    for name in (name for record in records for name in rules.changed(ours.inputs, record.inputs)):
        unlike[name] = ours.inputs[name][:6]
    return [f"{key}={value}" for key, value in unlike.items()]
