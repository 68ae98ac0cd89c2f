"""task=report: the tables, curves, misses and gallery of runs and of other systems' scores."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from groundtell.data.ids import image_key
from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.datamodules.prepare.extracting import named_pictures
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError
from groundtell.metrics.boxes.misses import Miss
from groundtell.reports.bootstrap import Bootstrap
from groundtell.reports.definition import Started, read_record, read_sweep
from groundtell.reports.misses import Choice, Pictures
from groundtell.reports.sweep_report import write_sweep_report
from groundtell.reports.tables import SweepResults
from groundtell.reports.text_formats import CSV_HEADER, markdown, records
from groundtell.settings import PathText, RequiredPath, Split, Whole
from groundtell.storage.files import existing
from groundtell.tasks.cli.arguments import nearest
from groundtell.tasks.multirun.sweep_plan import built_in
from groundtell.tasks.report.rows import common_split, found_in, holds_scores, listed
from groundtell.tasks.settings import Logger, TaskSettings
from groundtell.tasks.training.run_folder import refuse_training_folder, stored_config


class Settings(TaskSettings):
    runs: RequiredPath
    out: PathText | None
    baseline: PathText | None
    split: Split | None
    columns: PathText | None
    images: PathText | None
    miss: Literal["hit", "disagree", Miss] | None
    examples: Whole
    pictures: PathText | None
    resamples: Annotated[int, Ge(100), Le(100_000)]
    logger: Logger


def run(config: Mapping[str, Any]) -> None:
    given, split = config["runs"], config.get("split")
    is_folder = not isinstance(given, list) and Path(given).expanduser().exists()
    paths = [existing(path, "runs") for path in ([given] if is_folder else _items(given))]
    if not paths:
        raise InputError("runs=[] lists nothing. Give some folders.")
    if is_folder and not holds_scores(root := paths[0]):
        started = (read_record(root).sweeps if root.is_dir() else {}) or {"runs": found_in(root)}
        folder = Path(config.get("out") or root).expanduser()
    else:
        root, started = Path(), {"comparison": listed(paths)}
        split = common_split(started["comparison"], split)
        folder = Path(config.get("out") or "runs/report").expanduser()
    refuse_training_folder(folder)
    rows = [row for sweep in started.values() for row in sweep.sweep.rows]
    baseline = None if config.get("baseline") is None else str(config["baseline"])
    if baseline is not None and baseline not in rows:
        raise InputError(f"baseline={baseline} is no row. Did you mean {nearest(baseline, rows)}?")
    bootstrap, columns = Bootstrap(config.get("resamples", 2000)), _items(config.get("columns"))
    sweeps = [
        SweepResults(name, own, root, bootstrap, baseline, split, columns, _is_ours(name, own))
        for name, own in started.items()
    ]
    scored = {metric for sweep in sweeps for metric in sweep.scored()}
    for metric in (metric for metric in columns if metric not in scored):
        raise InputError(
            f"columns= names {metric}, which no row has. Did you mean "
            f"{nearest(metric, scored or ['cider'])}?"
        )
    choice = Choice(_items(config.get("images")), config.get("miss"), config.get("examples", 12))
    write_sweep_report(folder, sweeps, choice, _pictures(config.get("pictures"), sweeps))
    if config["logger"] and "_target_" not in config["logger"]:
        _log_tables(sweeps, config["logger"], folder)
    print("\n" + markdown([table for sweep in sweeps for table in sweep.tables], [], []))
    print(f"Report: {folder / 'report.html'}, and report.md, report.tex and report.csv")


def _items(value: Any) -> list[str]:
    """A list arrives as text, so that its paths and ids keep every character. One that holds a
    comma stands in double quotes."""
    if value is None or isinstance(value, list):
        return [*map(str, value or ())]
    if not ((text := str(value)).startswith("[") and text.endswith("]")):
        return [text]
    items = next(csv.reader([text[1:-1]], skipinitialspace=True))
    return [
        item[1:-1] if item[0] == item[-1] == "'" else item for item in map(str.strip, items) if item
    ]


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
            rows = [[*row[:-2], row[-2] and str(row[-2]), row[-1]] for row in records(sweep.tables)]
            run.log({"table": wandb.Table([*CSV_HEADER], rows, allow_mixed_types=True)})
            run.finish()
