"""task=report: the tables, curves, misses and gallery of runs and of other systems' scores."""

import csv
import glob
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from groundtell.data.ids import image_key
from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.prepare.extracting import named_pictures
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError, nearest
from groundtell.metrics.boxes.misses import Miss
from groundtell.reports.bootstrap import Bootstrap
from groundtell.reports.definition import Started, read_record, read_sweep
from groundtell.reports.misses import Choice, Pictures
from groundtell.reports.runs import Run
from groundtell.reports.sweep_report import report_files, write_sweep_report
from groundtell.reports.tables import SweepResults
from groundtell.reports.text_formats import CSV_HEADER, markdown, records
from groundtell.settings import Mark, PathText, Split, Whole
from groundtell.storage.files import existing
from groundtell.storage.outputs import claim
from groundtell.storage.run_folder import stored_config
from groundtell.tasks.multirun.sweep_plan import built_in
from groundtell.tasks.report.rows import common_split, found_in, holds_scores, listed
from groundtell.tasks.settings import Logger, TaskSettings
from groundtell.tasks.stored import record_of

WRITES = report_files(["*"])  # for any sweep


def _as_list(value: str | list[str] | None) -> list[str]:
    """A typed list arrives as text, so that its paths and ids keep every character. An item that
    holds a comma stands in double quotes."""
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
    out: PathText | None = None
    baseline: PathText | None = None
    split: Split | None = None
    columns: Annotated[str | list[str] | None, Mark.PATH] = None
    images: Annotated[str | list[str] | None, Mark.PATH] = None
    miss: Literal["hit", "disagree", Miss] | None = None
    examples: Whole = 12
    pictures: PathText | None = None
    resamples: Annotated[int, Ge(100), Le(100_000)] = 2000
    logger: Logger = {}


def run(settings: Settings) -> None:
    given, split = settings.runs, settings.split
    is_folder = isinstance(given, str) and Path(given).expanduser().exists()
    paths = [existing(path, "runs") for path in ([str(given)] if is_folder else _as_list(given))]
    if not paths:
        raise InputError("runs=[] lists nothing. Give some folders.")
    if is_folder and not holds_scores(root := paths[0]):
        started = (read_record(root).sweeps if root.is_dir() else {}) or {"runs": found_in(root)}
        folder = Path(settings.out or root).expanduser()
    else:
        root, started = Path(), {"comparison": listed(paths)}
        split = common_split(started["comparison"], split)
        folder = Path(settings.out or "runs/report").expanduser()
    rows, baseline = [row for own in started.values() for row in own.sweep.rows], settings.baseline
    if baseline is not None and baseline not in rows:
        raise InputError(f"baseline={baseline} is no row. Did you mean {nearest(baseline, rows)}?")
    bootstrap, columns = Bootstrap(settings.resamples), _as_list(settings.columns)
    choice = Choice(_as_list(settings.images), settings.miss, settings.examples)
    names = report_files(map(glob.escape, started), bool(choice.images or choice.miss))

    @cache  # sweeps of one folder share their runs
    def opened(inside: Path, seed: int) -> Run:
        return Run(root / inside, seed, record_of(root / inside))

    with claim(folder, "report", names, wait=True, replaces=True):
        sweeps = [
            SweepResults(
                name, own, opened, bootstrap, baseline, split, columns, _is_ours(name, own)
            )
            for name, own in started.items()
        ]
        scored = {metric for sweep in sweeps for metric in sweep.scored()}
        for metric in (metric for metric in columns if metric not in scored):
            raise InputError(
                f"columns= names {metric}, which no row has. Did you mean "
                f"{nearest(metric, scored or ['cider'])}?"
            )
        write_sweep_report(folder, sweeps, choice, _pictures(settings.pictures, sweeps))
    if settings.logger and "_target_" not in settings.logger:
        _log_tables(sweeps, settings.logger, folder)
    print("\n" + markdown([table for sweep in sweeps for table in sweep.tables], [], []))
    print(f"Report: {folder / 'report.html'}, and report.md, report.tex and report.csv")


def _is_ours(name: str, started: Started) -> bool:
    return name in built_in() and read_sweep(built_in()[name]) == started.sweep


def _pictures(given: str | None, sweeps: Sequence[SweepResults]) -> Pictures | None:
    """By default those of the runs' corpus, if it is still there and has any."""
    if given and not is_corpus(path := existing(given, "pictures")):
        _, files = named_pictures(path, Problems(skip_bad=True))
        return Pictures(
            lambda name: image_key(name) in files, lambda name: files[image_key(name)].read_bytes()
        )
    configs = (stored_config(run.folder) or {} for s in sweeps for run in s.first_runs().values())
    for source in [given] if given else (config.get("data", {}).get("path") for config in configs):
        if source and Path(source).expanduser().is_file() and is_corpus(Path(source).expanduser()):
            corpus = Corpus(source)
            if shown := {name for name in corpus.ids if corpus.has_picture(name)}:
                return Pictures(shown.__contains__, corpus.picture)
            break
    return None


def _log_tables(sweeps: Sequence[SweepResults], logger: Mapping[str, Any], folder: Path) -> None:
    import wandb

    from groundtell.tasks.training.loggers import start_wandb

    for sweep in sweeps:
        own = {"name": f"{sweep.name}-table", "group": sweep.name, "job_type": "table"}
        run = start_wandb({"sweep": sweep.name, "logger": {**logger, **own}}, folder, resumes=False)
        if run is not None:
            rows, at = records(sweep.tables), CSV_HEADER.index("published")
            for row in rows:
                row[at] = row[at] and str(row[at])  # a column of W&B has one type
            run.log({"table": wandb.Table([*CSV_HEADER], rows, allow_mixed_types=True)})
            run.finish()
