"""-m sweep=NAME: trains or scores a table's rows, and then writes its report."""

from functools import partial
from pathlib import Path

from groundtell.errors import InputError, nearest
from groundtell.reports.definition import Started, Sweep, SweepRow, read_record, write_record
from groundtell.tasks.cli.arguments import Argument
from groundtell.tasks.cli.composing import Composed
from groundtell.tasks.cli.interpolations import plain
from groundtell.tasks.multirun import launching
from groundtell.tasks.multirun.evaluations import EvaluationPlanner, checkpoint_of, evaluates
from groundtell.tasks.multirun.folder import claimed, failed_jobs_reported
from groundtell.tasks.multirun.jobs import run_in_multirun
from groundtell.tasks.multirun.sweep_plan import (
    OWN_KEYS,
    ExtraScores,
    PlannedRow,
    Planner,
    find_sweeps,
)
from groundtell.tasks.settings import SweepChoice


def run(composed: Composed) -> None:
    choice = _choice(composed)
    sweeps = find_sweeps(choice.sweep)
    title, first = next(iter(sweeps.items()))
    root = Path(composed.config.get("out") or Path("runs", first.folder or title)).expanduser()
    _require_known("rows", choice.rows or [], [row for s in sweeps.values() for row in s.rows])
    _require_known("corpora", [*choice.corpora], [n for s in sweeps.values() for n in s.scenarios])

    chosen = {title: _chosen_rows(sweep, choice) for title, sweep in sweeps.items()}
    earlier = {name: started.sweep for name, started in read_record(root).sweeps.items()}
    extras = ExtraScores(composed, (earlier | sweeps).values())
    planner = Planner(composed, _for_all_rows(composed, choice), root, extras)
    planned = {
        title: _trained_rows(planner, choice, title, sweep, chosen[title])
        for title, sweep in sweeps.items()
    }
    evaluations = EvaluationPlanner(composed, root, extras)
    if not evaluations.images and not any(
        evaluates(sweeps[t].rows[n]) for t in sweeps for n in chosen[t]
    ):
        planner.require_all_read(())  # before the wait for torch
    from groundtell.tasks.multirun.sweep_checks import checked_rows, jobs_to_train  # with torch

    with claimed(root):
        launching.require_room_for_report(root)
    started = {}
    for title, sweep in sweeps.items():
        trained = [*zip(checked_rows(planned[title]), planned[title], strict=True)]
        # On other images it is another table.
        started[f"{title}-on-{evaluations.images}" if evaluations.images else title] = Started(
            sweep=sweep,
            rows=_scored_rows(evaluations, choice, sweep, chosen[title], trained),
        )
    planner.require_all_read(evaluations.read)
    if not any(table.rows for table in started.values()):
        raise InputError("No chosen row runs on these corpora. Give other rows= or corpora.")
    rows = [row for table in planned.values() for row in table]
    jobs = jobs_to_train(rows)
    scoring = evaluations.jobs
    settings = jobs or [job.settings for job in scoring.values()]
    trainers = [job.trainer for job in settings] or [{}]
    corpora = [job.data.get("path") for job in settings]
    logger = rows[0].jobs[0].logger if rows else plain(composed.config, True, OWN_KEYS)["logger"]
    with failed_jobs_reported(root):
        with launching.launching(composed, root, trainers, corpora) as context:
            _record(root, started)
            try:
                if jobs:
                    training = {job.folder: partial(run_in_multirun, job) for job in jobs}
                    launching.launch(composed, context, training)
                if scoring:
                    launching.launch(composed, context, scoring)
            except RuntimeError:  # the launcher broke down; an interruption waits for no report
                launching.write_report(runs=str(root), logger=logger)
                raise
        launching.write_report(runs=str(root), logger=logger)


def _chosen_rows(sweep: Sweep, choice: SweepChoice) -> list[str]:
    """The chosen rows, with those whose checkpoints they score."""
    names = [name for name in sweep.rows if choice.rows is None or name in choice.rows]
    scored = {checkpoint_of(sweep.rows[name]) for name in names}
    return [name for name in sweep.rows if name in names or name in scored]


def _trained_rows(
    planner: Planner,
    choice: SweepChoice,
    title: str,
    sweep: Sweep,
    names: list[str],
) -> list[PlannedRow]:
    given = _listed(planner.command, "seed")
    seeds = [*{str(seed): seed for seed in (sweep.seeds if given is None else given)}.values()]
    if not seeds or choice.rows == []:
        raise InputError("This sweep has no run. Give at least one row and one seed.")
    return [
        planner.add(title, sweep, name, seeds, scenario)
        for name in names
        if not evaluates(sweep.rows[name])
        for scenario in _scenarios(sweep, name, choice.corpora)
    ]


def _scored_rows(
    evaluations: EvaluationPlanner,
    choice: SweepChoice,
    sweep: Sweep,
    names: list[str],
    trained: list[tuple[SweepRow, PlannedRow]],
) -> list[SweepRow]:
    """The rows, each with the folders of its scores: those of its runs or its evaluations."""
    rows = []
    for name in names:
        arguments = sweep.rows[name] if evaluates(sweep.rows[name]) else ""
        source = checkpoint_of(arguments) if arguments else name
        runs = [(row, planned) for row, planned in trained if row.name == source]
        try:
            if not (arguments or evaluations.images):
                rows += [row for row, _ in runs]
            elif source in sweep.rows:
                if evaluates(sweep.rows[source]):
                    raise InputError(f"checkpoint={source} trains nothing. Name a row that does.")
                for row, planned in runs:
                    rows.append(
                        evaluations.add(row.model_copy(update={"name": name}), arguments, planned)
                    )
            else:
                for scenario in _scenarios(sweep, name, choice.corpora):
                    row = SweepRow(name=name, scenario=scenario and scenario[0], folders={})
                    rows.append(evaluations.add(row, arguments, corpus=scenario and scenario[1]))
        except ValueError as error:
            raise InputError(f"row {name}: {error}") from None
    return rows


def _listed(composed: Composed, key: str) -> list[object] | None:
    """The one or more values that the user gave `key`."""
    for argument in reversed(composed.arguments):
        if argument.key == key:
            return argument.values()
    if key not in composed.given:
        return None
    value = plain(composed.config, False)[key]
    return value if isinstance(value, list) else Argument(key, str(value)).values()


def _choice(composed: Composed) -> SweepChoice:
    others = [str(key) for key in composed.config if key not in ("sweep", "corpora")]
    values = plain(composed.config, True, others)
    if isinstance(values["sweep"], list):
        values["sweep"] = ",".join(values["sweep"])
    return SweepChoice.of(values | {"rows": _listed(composed, "rows")})


def _for_all_rows(composed: Composed, choice: SweepChoice) -> list[Argument]:
    per_row = (*OWN_KEYS, "seed", "out")
    shared = [
        a for a in composed.arguments if not a.is_hydras and a.key.partition(".")[0] not in per_row
    ]
    if any(argument.key == "model" for argument in shared):
        raise InputError("A sweep's rows set model=. Choose some with rows=.")
    if choice.corpora and "data.path" in composed.given:
        raise InputError("corpora.* take the place of data.path. Give one or the other.")
    return shared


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
    """Adds to the sweep's record, in which the rows and seeds of earlier commands stay."""
    with claimed(root):
        record = read_record(root)
        for title, now in started.items():
            rows = {(row.name, row.scenario): row for row in now.rows}
            for before in record.sweeps[title].rows if title in record.sweeps else ():
                if before.name in now.sweep.rows:
                    row = rows.setdefault((before.name, before.scenario), before)
                    row.folders = dict(sorted((before.folders | row.folders).items()))
            record.sweeps[title] = now.model_copy(update={"rows": list(rows.values())})
        write_record(root, record)
