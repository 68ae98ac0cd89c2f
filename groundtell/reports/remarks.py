"""What a reader must be told wherever a score is shown."""

from collections.abc import Iterable

from groundtell.provenance.record import SUPERVISION, Record
from groundtell.reports.about import About

SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


def _parts(about: About | None, split: str | None) -> dict[str, tuple[int, int]]:
    partial = about.partial if about else {}
    return {name: counts for name, counts in partial.items() if split in (None, name)}


def marks(record: Record, about: About | None, split: str) -> list[str]:
    """The words that follow a row's name in a table."""
    holds = {
        "supervised": record.supervision,
        "pretrained": about and about.pretrained,
        "partial": _parts(about, split),
    }
    return [mark for mark, reasons in holds.items() if reasons]


def marked(label: str, own: Iterable[str]) -> str:
    # A label such as "GVD, supervised" says so itself.
    return " ".join([label, *(f"[{mark}]" for mark in own if f", {mark}" not in label)])


def remarks(record: Record, about: About | None, split: str | None = None) -> list[str]:
    """Sentences that explain the marks, and one that says what is unknown. They are of one split,
    or by default of all."""
    found = []
    if record.supervision:
        found.append(f"Supervised: {'; '.join(SUPERVISION[way] for way in record.supervision)}.")
    if about and about.pretrained:
        found.append(
            f"Pretrained on other data, which may hold these images: {', '.join(about.pretrained)}."
        )
    for name, (scored, whole) in _parts(about, split).items():
        of = f"the {name} split's" if about and about.names_its_split else "the references'"
        found.append(f"Partial: only {scored:,} of {of} {whole:,} images were scored.")
    known: dict[str, object] = {
        "code": record.knows_code or None,
        "supervision": record.supervision,
        "images trained on": record.trained_on,
    }
    if about and about.pretrained and not about.weights:  # the remark above says it all
        known = {}
    elif about and about.scored_split:  # any system may have written the predictions
        known = {"how the system was trained": None}
    known["conditions of scoring"] = record.conditions or None
    if unknown := [name for name, value in known.items() if value is None]:
        found.append(f"Unknown: {', '.join(unknown)}.")
    return found
