"""What a reader must be told wherever a score is shown."""

from collections.abc import Iterable

from groundtell.errors import examples
from groundtell.evaluation.about import About
from groundtell.provenance.record import SUPERVISION, UNKNOWN_PRECISION, Record

SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


def _parts(about: About | None, split: str | None) -> dict[str, tuple[int, int]]:
    partial = about.partial if about else {}
    return {name: counts for name, counts in partial.items() if split in (None, name)}


def footnotes(record: Record, about: About | None, split: str) -> list[str]:
    """The words that follow a row's name in a table."""
    holds = {
        "supervised": record.supervision,
        "pretrained": about and about.pretrained,
        "partial": _parts(about, split),
        "same_code": record.same_code,
    }
    return [word for word, reasons in holds.items() if reasons]


def with_footnotes(label: str, words: Iterable[str]) -> str:
    # A label such as "GVD, supervised" says so itself.
    return " ".join([label, *(f"[{word}]" for word in words if f", {word}" not in label)])


def remarks(record: Record, about: About | None, split: str | None = None) -> list[str]:
    """Sentences that explain the footnotes, and one that says what is unknown. They are of one
    split, or by default of all."""
    sentences = []
    if record.supervision:
        sentences.append(
            f"Supervised: {'; '.join(SUPERVISION[way] for way in record.supervision)}."
        )
    if about and about.pretrained:
        sentences.append(
            f"Pretrained on other data, which may hold these images: {', '.join(about.pretrained)}."
        )
    for name, (scored, whole) in _parts(about, split).items():
        of = f"the {name} split's" if about and about.names_its_split else "the references'"
        sentences.append(f"Partial: only {scored:,} of {of} {whole:,} images were scored.")
    if record.same_code:
        sentences.append(
            f"Kept by same_code=true: the code of {examples(record.same_code)} changed after it "
            "began, and its losses and word probabilities on a fixed batch did not."
        )
    if record.code.weights and record.code.earlier_weights is not None:
        sentences.append("Begun under an earlier release, whose losses could not be checked.")
    known: dict[str, object] = {
        "code": record.knows_code or None,
        "supervision": record.supervision,
        "images trained on": record.trained_on,
    }
    if about and about.pretrained and not about.weights:  # the remark above says it all
        known = {}
    elif about and about.scored_split and not record.knows_code:  # it may be anyone's
        known = {"how the system was trained": None}
    if record.precision == UNKNOWN_PRECISION:
        known["precision"] = None
    known["conditions of scoring"] = record.conditions or None
    if unknown := [name for name, value in known.items() if value is None]:
        sentences.append(f"Unknown: {', '.join(unknown)}.")
    return sentences
