"""-m sweep=NAME: a table's rows and seeds as one Hydra multirun, then its report."""

import importlib
import sys
from pathlib import Path

from filelock import FileLock
from omegaconf import DictConfig

from groundtell.errors import InputError
from groundtell.reports.definition import VERSION, Started, Sweep, read_record, write_record
from groundtell.tasks.cli.arguments import (
    config_dirs,
    nearest,
    parse,
    quoted,
    split_override,
    typed_value,
)
from groundtell.tasks.cli.composing import composing, run_hydra
from groundtell.tasks.multirun.jobs import exit_if_any_failed, failures, run_in_multirun
from groundtell.tasks.multirun.launchers import launcher_defaults, launching
from groundtell.tasks.multirun.sweep_plan import Planner, built_in, find_sweeps, values_of
from groundtell.tasks.training.run_folder import refuse_training_folder

_OWN_KEYS = ("sweep", "rows", "seed", "out")


def run(arguments: list[str]) -> None:
    folders, rest = config_dirs(arguments)
    overrides = {a: split_override(a)[1] for a in rest}
    for_hydra = [o for o, key in overrides.items() if key.startswith("hydra")]
    own = {key: o for o, key in overrides.items() if key in _OWN_KEYS or key.startswith("corpora.")}
    settings = [o for o, key in overrides.items() if key not in own and o not in for_hydra]
    _check_settings(settings)
    sweeps = find_sweeps(str(typed_value(arguments, "sweep")))
    title, first = next(iter(sweeps.items()))
    root = Path(typed_value(arguments, "out") or Path("runs", first.folder or title)).expanduser()
    refuse_training_folder(root)
    earlier = {
        name: found for name, found in read_record(root).sweeps.items() if found.begun_in == 1
    }
    for name in earlier.keys() & sweeps.keys() & built_in().keys():  # whose rows have changed since
        sweeps[name] = earlier[name].sweep
    corpora = {k[8:]: str(typed_value(arguments, k)) for k in own if k.startswith("corpora.")}
    if corpora and typed_value(arguments, "data.path"):
        raise InputError("corpora.* take the place of data.path. Give one or the other.")
    chosen = [str(row) for row in values_of(own["rows"])] if "rows" in own else None
    _require_known("rows", chosen or [], [row for s in sweeps.values() for row in s.rows])
    _require_known("corpora", list(corpora), [n for s in sweeps.values() for n in s.scenarios])

    planner, started = Planner(settings, root, folders), {}
    with composing():
        for title, sweep in sweeps.items():
            planner.former = title in earlier
            seeds = list(dict.fromkeys(values_of(own["seed"]) if "seed" in own else sweep.seeds))
            rows = [
                planner.add(title, sweep, name, seeds, scenario)
                for name in sweep.rows
                if chosen is None or name in chosen
                for scenario in _scenarios(sweep, name, corpora)
            ]
            started[title] = Started(
                sweep=sweep, rows=rows, begun_in=1 if planner.former else VERSION
            )
    planner.require_all_read()
    if not (jobs := planner.jobs):
        raise InputError("This sweep has no run. Give at least one row and one seed.")
    for_hydra = launcher_defaults(for_hydra, root, [job.config["trainer"] for job in jobs.values()])
    _record(root, started)

    def run_job(config: DictConfig) -> None:
        run_in_multirun(jobs[config.job])

    # Seed by seed, so that a sweep which is cut short has every row.
    order = sorted(jobs, key=lambda name: jobs[name].config["seed"])
    sys.argv[1:] = ["-m", "job=" + ",".join(map(quoted, order)), *for_hydra]
    before = failures(root)
    report = {"runs": root, "logger": jobs[order[0]].config["logger"]}
    try:
        with launching(for_hydra, root):
            run_hydra("sweep", run_job)
    except InputError:  # nothing was started
        raise
    except Exception:  # the launcher broke down; an interruption does not wait for a report
        importlib.import_module("groundtell.tasks.report").run(report)
        raise
    importlib.import_module("groundtell.tasks.report").run(report)
    exit_if_any_failed(root, before)


def _check_settings(settings: list[str]) -> None:
    for setting, parsed in zip(settings, map(parse, settings), strict=True):
        if parsed.key_or_group in ("model", "task") and setting != "task=train":
            raise InputError(f"A sweep's rows set {parsed.key_or_group}=. Choose some with rows=.")
        if parsed.is_sweep_override():
            raise InputError(
                f"{setting.lstrip('+')} gives several values, which a sweep has no lines for. "
                "Make each a row of a sweep file, and run sweep=FILE.yaml."
            )


def _require_known(key: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if not known:
            raise InputError(f"Nothing reads {key}.{name}: this sweep takes one corpus, as data=.")
        if name not in known:
            raise InputError(
                f"{name} is not among this sweep's {key}. Did you mean {nearest(name, known)}? "
                f"Options: {', '.join(dict.fromkeys(known))}."
            )


def _scenarios(sweep: Sweep, row: str, corpora: dict[str, str]) -> list[tuple[str, str] | None]:
    """The corpora that a row runs on. One that no line ties to a scenario takes the first."""
    if not corpora:
        return [None]
    named = {line.scenario for table in sweep.tables for line in table.lines if line.row == row}
    given = [(name, corpora[name]) for name in sweep.scenarios if name in corpora]
    return [pair for pair in given if pair[0] in named] if named - {None} else [*given[:1]]


def _record(root: Path, started: dict[str, Started]) -> None:
    """Rows and seeds of earlier commands stay in the report."""
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"):
        record = read_record(root)
        for title, now in started.items():
            rows = {(row.name, row.scenario): row for row in now.rows}
            for before in record.sweeps[title].rows if title in record.sweeps else ():
                if before.name in now.sweep.rows:
                    row = rows.setdefault((before.name, before.scenario), before)
                    row.folders = dict(sorted((before.folders | row.folders).items()))
            record.sweeps[title] = now.model_copy(update={"rows": list(rows.values())})
        write_record(root, record)
