"""Checks a sweep's planned runs against each other and its stored ones, before any trains."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.errors import InputError, examples
from groundtell.provenance import rules
from groundtell.provenance.conditions import CAPTIONS, IMAGES
from groundtell.provenance.record import Record
from groundtell.reports.definition import Row
from groundtell.storage.outputs import Output
from groundtell.tasks.multirun.sweep_plan import PlannedRow
from groundtell.tasks.training.fitting import writes
from groundtell.tasks.training.recording import full_record
from groundtell.tasks.training.reuse import refuse_other_run, take_as_same_code


def checked_rows(planned: Sequence[PlannedRow]) -> list[Row]:
    """The rows of one table, as the sweep's record lists them."""
    records = [full_record(row.jobs[0]) for row in planned]
    for row, record in zip(planned, records, strict=True):
        _require_same_runs(row, record)
    _require_comparable(zip(planned, records, strict=True))
    for row, record in zip(planned, records, strict=True):
        for folder in row.other_seeds if row.jobs[0].same_code else ():
            take_as_same_code(folder, row.begun[folder], record)
    return [*map(_described, planned)]


def _require_same_runs(row: PlannedRow, record: Record) -> None:
    first = row.jobs[0]
    for job in row.jobs:
        Output(job.folder, "train", writes(job.evaluate_on)).require_free()
        if stored := row.begun.get(job.folder):
            refuse_other_run(stored, job, record if job is first else full_record(job))
    for folder in row.other_seeds:
        then = row.begun[folder].record
        then = then.model_copy(update={"code": record.code}) if first.same_code else then
        if differences := rules.why_not_averaged(then, record):
            raise InputError(
                f"{folder}: differs from {first.folder.name} in more than its seed "
                f"({examples(differences)}), so they cannot be averaged. Choose another out=, or "
                "list its seed too if only its scoring is out of date."
            )


def _require_comparable(rows: Iterable[tuple[PlannedRow, Record]]) -> None:
    first: dict[str | None, tuple[str, Record]] = {}  # by scenario
    for row, record in rows:
        name, other = first.setdefault(row.scenario, (row.name, record))
        for split in record.conditions:
            if parts := rules.why_not_compared(other, record, split, (IMAGES, CAPTIONS)):
                raise InputError(
                    f"Rows {name} and {row.name} would be scored against other {parts[0]} in the "
                    f"{split} split, and could not be compared. Give them the same."
                )


def _described(row: PlannedRow) -> Row:
    data = row.jobs[0].data
    path = Path(data.get("path") or "").expanduser()
    corpus = Corpus(path) if path.is_file() and is_corpus(path) else None
    return Row(
        name=row.name,
        scenario=row.scenario,
        preset=row.preset,
        train_images=len(corpus.images("train")) if corpus else data.get("train_images", 0),
        synthetic=corpus.info.synthetic if corpus else "demo_seed" in data,
        folders={job.seed: job.folder.name for job in row.jobs},
    )
