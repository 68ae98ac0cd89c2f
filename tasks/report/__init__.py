"""task=report: the tables, curves, misses and gallery of runs and of other systems' scores."""

import csv
import glob
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from groundtell.errors import InputError, nearest
from groundtell.evaluation.result import Result
from groundtell.metrics.boxes.misses import Miss
from groundtell.reports.bootstrap import Bootstrap
from groundtell.reports.definition import Started, read_record, read_sweep
from groundtell.reports.misses import Choice
from groundtell.reports.sweep_report import report_files, write_sweep_report
from groundtell.reports.sweep_tables import SweepResults
from groundtell.reports.text_formats import CSV_HEADER, markdown, records
from groundtell.settings import Mark, PathText, Split, Whole
from groundtell.storage.files import existing
from groundtell.storage.outputs import claim
from groundtell.tasks.multirun.sweep_plan import built_in
from groundtell.tasks.report.rows import (
    common_split,
    holds_scores,
    listed,
    on_shared_images,
    runs_in,
)
from groundtell.tasks.settings import Logger, TaskSettings
from groundtell.tasks.sources import sources_of
from groundtell.tasks.stored import record_of

WRITES = report_files(["*"])  # for any sweep


def _as_list(value: str | list[str] | None) -> list[str]:
    """The items of a typed list, which arrives as text so that paths and ids keep every character.
    An item that holds a comma stands in double quotes."""
    if not isinstance(value, str):
        return value or []
    if not (value.startswith("[") and value.endswith("]")):
        return [value]
    items = next(csv.reader([value[1:-1]], skipinitialspace=True))
    return [
        item[1:-1] if item[0] == item[-1] == "'" else item for item in map(str.strip, items) if item
    ]


class Settings(TaskSettings):
    runs: Annotated[str | list[str], Mark.PATH, Mark.REQUIRED]
    """A folder of runs, or a list of runs and scored folders, as in [run,scored]."""
    out: PathText | None = None
    """The report's folder; by default that of the runs, or for a list runs/report."""
    baseline: PathText | None = None
    """The row to compare with; by default each table's own, or the first."""
    split: Split | None = None
    """By default test, or else val."""
    columns: Annotated[str | list[str] | None, Mark.PATH] = None
    """The metrics for one table of your own, as in [cider,phrase/any/recall5]."""
    shared_images: bool = False
    """Compares the rows on the images that all of them were scored on."""
    against: Annotated[str | list[str] | None, Mark.PATH] = None
    """The settings to plot the scores against; by default the swept ones."""
    image_ids: Annotated[str | list[str] | None, Mark.PATH] = None
    """The images that become figures, with each row's caption and boxes, as in [42,43]."""
    miss: Literal["hit", "disagree", Miss] | None = None
    """Sentences with this outcome become figures."""
    examples: Whole = 12
    """How many sentences `miss` chooses, unless image_ids names some."""
    images: PathText | None = None
    """A folder or a corpus that has the pictures; by default the runs' own."""
    max_pictures: Whole = 1000
    """How many pictures the page holds, at about 30 kB each."""
    resamples: Annotated[int, Ge(100), Le(100_000)] = 2000
    """Of the bootstrap behind the intervals."""
    logger: Logger = {}


def run(settings: Settings) -> None:
    given, split = settings.runs, settings.split
    if settings.images and not Path(settings.images).expanduser().exists():
        raise InputError(
            f"images={settings.images} is no folder or corpus of pictures. Correct the path, or to "
            "choose the images of figures write image_ids=."
        )
    is_folder = isinstance(given, str) and Path(given).expanduser().exists()
    paths = [existing(path, "runs") for path in ([str(given)] if is_folder else _as_list(given))]
    if not paths:
        raise InputError("runs=[] lists nothing. Give some folders.")
    if is_folder and not holds_scores(root := paths[0]):
        started = (read_record(root).sweeps if root.is_dir() else {}) or {"runs": runs_in(root)}
        folder = Path(settings.out or root).expanduser()
    else:
        root, started = Path(), {"comparison": listed(paths)}
        split = common_split(started["comparison"], split, settings.shared_images)
        folder = Path(settings.out or "runs/report").expanduser()
    rows, baseline = (
        [row for entry in started.values() for row in entry.sweep.rows],
        settings.baseline,
    )
    if baseline is not None and baseline not in rows:
        raise InputError(f"baseline={baseline} is no row. Did you mean {nearest(baseline, rows)}?")
    choice = Choice(_as_list(settings.image_ids), settings.miss, settings.examples)
    names = report_files(map(glob.escape, started), choice.is_made)

    with claim(folder, "report", names, wait=True, replaces=True):
        sweeps = _results(root, started, split, settings)
        runs = [run for sweep in sweeps for run in sweep.first_runs().values()]
        with sources_of(runs, settings.images, settings.max_pictures) as sources:
            write_sweep_report(folder, sweeps, sources, choice, _as_list(settings.against))
    if settings.logger and "_target_" not in settings.logger:
        _log_tables(sweeps, settings.logger, folder)
    print("\n" + markdown([table for sweep in sweeps for table in sweep.tables], [], []))
    print(f"Report: {folder / 'report.html'}, and report.md, report.tex and report.csv")


def _results(
    root: Path, started: Mapping[str, Started], split: Split | None, settings: Settings
) -> list[SweepResults]:
    bootstrap, columns = Bootstrap(settings.resamples), _as_list(settings.columns)

    @cache  # sweeps of one folder share their runs
    def opened(inside: Path, seed: int) -> Result:
        return Result.load(root / inside, seed, record_of(root / inside))

    sweeps = []
    for name, entry in started.items():
        runs = {f: opened(Path(f), seed) for row in entry.rows for seed, f in row.folders.items()}
        if settings.shared_images or entry.sweep.shared_images:
            runs = on_shared_images(runs)
        given = settings.baseline, split, columns, _is_ours(name, entry)
        sweeps.append(SweepResults(name, entry, runs, bootstrap, *given))
    scored = {metric for sweep in sweeps for metric in sweep.scored}
    for metric in (metric for metric in columns if metric not in scored):
        raise InputError(
            f"columns= names {metric}, which no row has. Did you mean "
            f"{nearest(metric, scored or ['cider'])}?"
        )
    return sweeps


def _is_ours(name: str, started: Started) -> bool:
    return name in built_in() and read_sweep(built_in()[name]) == started.sweep


def _log_tables(sweeps: Sequence[SweepResults], logger: Mapping[str, Any], folder: Path) -> None:
    import wandb

    from groundtell.tasks.training.loggers import start_wandb

    for sweep in sweeps:
        names = {"name": f"{sweep.name}-table", "group": sweep.name, "job_type": "table"}
        run = start_wandb(
            {"sweep": sweep.name, "logger": {**logger, **names}}, folder, resumes=False
        )
        if run is not None:
            rows, at = records(sweep.tables), CSV_HEADER.index("published")
            for row in rows:
                row[at] = row[at] and str(row[at])  # a column of W&B has one type
            run.log({"table": wandb.Table([*CSV_HEADER], rows, allow_mixed_types=True)})
            run.finish()
