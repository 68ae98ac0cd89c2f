"""Rows that hold several boxes, taken apart into a row for each."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from groundtell.datamodules.readers.boxes.columns import ANY_BOX_COLUMN
from groundtell.datamodules.readers.containers.columns import Record, record
from groundtell.datamodules.readers.containers.documents import is_box, size_of, whole_number
from groundtell.errors import InputError

PHRASE_COLUMNS = ("phrase", "phrases", "word", "words", "noun", "entity", "expression", "mention")
LABEL_COLUMNS = (
    "label", "labels", "labelname", "class", "classname", "category", "categoryname", "object",
    "name", "categories", "categoryid",
)  # fmt: skip


def box_rows(row: Record, label_names: Sequence[str] | None) -> list[Record]:
    """A row may hold a list of objects, or Hugging Face's one object of lists. The objects share
    the row's other values."""
    if isinstance(chunks := row.get("nounchunks"), list):
        return _parts(row, chunks, [_grit_object(row, chunk) for chunk in chunks])
    for column, cell in zip(row.columns, row.values, strict=False):
        value = cell
        if column == "objects" and isinstance(cell, str):
            with suppress(ValueError):  # then the row is reported as having no box
                value = json.loads(cell or "[]")
        if (objects := _transposed(value)) is not None:
            objects = [_with_named_category(record("", own), label_names) for own in objects]
            named = all(record("", own).get(*PHRASE_COLUMNS) for own in objects)
            # Categories say what the picture shows, whichever caption stands in their row.
            return _parts(row, cell, objects, () if named else ("caption", "sentence", "text"))
        if column == "objects" and value in (None, []) and not row.get(*ANY_BOX_COLUMN):
            return []
        is_objects = isinstance(value, list) and all(isinstance(item, dict) for item in value)
        if is_objects and value and _has_box(first := record("", value[0])):
            labelled = first.get(*LABEL_COLUMNS) and not first.get(*PHRASE_COLUMNS)
            return _parts(row, cell, value, ("text",) if labelled else ())
    return [row]


def _has_box(row: Record) -> bool:
    return any(column in ANY_BOX_COLUMN for column in row.columns)


def _parts(
    row: Record, cell: Any, objects: list[Any], unshared: Sequence[str] = ()
) -> list[Record]:
    shared = [
        (f"image{column}" if column in ("width", "height", "w", "h") else column, value)
        for column, value in zip(row.columns, row.values, strict=False)
        if value is not cell and column not in unshared
    ]
    rows = []
    for number, item in enumerate(objects, 1):
        part = record(f"{row.place}, box {number}", item)
        own = [(c, v) for c, v in zip(part.columns, part.values, strict=True) if c != "id"]
        columns, values = zip(*own, *shared, strict=True)
        rows.append(Record(part.place, columns, values))
    return rows


def _transposed(value: Any) -> list[dict[str, Any]] | None:
    """The objects of `{"bbox": [...], "category": [...]}`."""
    if not isinstance(value, dict):
        return None
    lists = {key: own for key, own in value.items() if isinstance(own, list)}
    if len(lists) < 2 or not _has_box(record("", lists)):
        return None
    if len(set(map(len, lists.values()))) > 1:
        raise InputError(f"its lists {', '.join(lists)} differ in length. Give one item per box.")
    return [dict(zip(lists, own, strict=True)) for own in zip(*lists.values(), strict=True)]


def _with_named_category(part: Record, names: Sequence[str] | None) -> dict[str, Any]:
    values = dict(zip(part.columns, part.values, strict=True))
    labels = [values[column] for column in LABEL_COLUMNS if column in values]
    if not labels or part.get(*PHRASE_COLUMNS):
        return values
    if name := next((label for label in labels if isinstance(label, str)), None):
        return values | {"label": name}
    if not 0 <= (number := whole_number(labels[0], "category")) < len(names or ()):
        raise InputError(f"its objects' category {number} has no name. Give label_names=FILE.")
    return values | {"label": (names or ())[number].partition(",")[0]}


def _grit_object(row: Record, chunk: Any) -> dict[str, Any]:
    """GRIT's noun chunk: its characters in the caption, corners from 0 to 1, and a score."""
    size = size_of({side: row.get(side) for side in ("width", "height")})
    caption = row.get("caption")
    if not (size and isinstance(caption, str) and isinstance(chunk, list) and is_box(chunk[2:6])):
        raise InputError(
            "GRIT's noun_chunks need a caption, width and height, and each has a start, an end "
            "and four corners. Complete the row."
        )
    start, end = (whole_number(value, "noun chunk's span") for value in chunk[:2])
    box = [value * side for value, side in zip(chunk[2:6], size * 2, strict=True)]
    return {
        "phrase": caption[start:end],
        "end": start + len(caption[start:end].rstrip()),
        "box": box,
    }
