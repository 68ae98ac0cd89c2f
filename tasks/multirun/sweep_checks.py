"""Checks a sweep's planned runs against each other and its stored ones, before any trains."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from groundtell.datamodules.corpus import Corpus, is_corpus
from groundtell.errors import InputError
from groundtell.needs import require_needs
from groundtell.provenance import rules
from groundtell.provenance.conditions import CAPTIONS, IMAGES
from groundtell.provenance.record import Record
from groundtell.reports.definition import SweepRow
from groundtell.storage.outputs import Output
from groundtell.tasks.multirun.jobs import finished_already
from groundtell.tasks.multirun.sweep_plan import PlannedRow
from groundtell.tasks.training.fitting import writes
from groundtell.tasks.training.recording import data_of, full_record
from groundtell.tasks.training.reuse import review
from groundtell.tasks.training.settings import Settings
from groundtell.tasks.training.trainers import callbacks_of


def checked_rows(planned: Sequence[PlannedRow]) -> list[SweepRow]:
    """The rows of one table, as the sweep's record lists them."""
    _require_comparable((row, full_record(row.jobs[0])) for row in planned)
    return [*map(_described, planned)]


def jobs_to_train(rows: Sequence[PlannedRow]) -> list[Settings]:
    """The unfinished jobs. Stale runs are refused, all at once, and so is a missing model."""
    jobs: dict[Path, Settings] = {}
    for job in (job for row in rows for job in row.jobs):
        jobs.setdefault(job.folder, job)  # tables share their common rows
        Output(job.folder, "train", writes(job.evaluate_on)).require_free()
    others = {folder: row.jobs[0] for row in rows for folder in row.stored if folder not in jobs}
    review([*jobs.values()], others)
    left = {folder: job for folder, job in jobs.items() if not finished_already(job)}
    for row in rows:
        if any(job.folder in left for job in row.jobs):
            require_needs(callbacks_of(row.jobs[0]), data_of(row.jobs[0]))
    # Seed by seed, so that a sweep which is cut short has every row.
    return sorted(left.values(), key=lambda job: job.seed)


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


def _described(row: PlannedRow) -> SweepRow:
    data = row.jobs[0].data
    path = Path(data.get("path") or "").expanduser()
    corpus = Corpus(path) if path.is_file() and is_corpus(path) else None
    return SweepRow(
        name=row.name,
        scenario=row.scenario,
        preset=row.preset,
        train_images=len(corpus.images("train")) if corpus else data.get("train_images", 0),
        synthetic=corpus.info.synthetic if corpus else "demo_seed" in data,
        folders={job.seed: job.folder.name for job in row.jobs},
    )
