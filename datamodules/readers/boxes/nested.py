"""Rows that hold several boxes, taken apart into a row for each."""

from collections.abc import Sequence
from typing import Any

from groundtell.errors import InputError
from groundtell.readers.boxes import ANY_BOX_COLUMN
from groundtell.readers.cells import is_box, size_of, unpacked, whole_number
from groundtell.readers.columns import Row

PHRASE_COLUMNS = ("phrase", "phrases", "word", "words", "noun", "entity", "expression", "mention")
LABEL_COLUMNS = (
    "label", "labels", "labelname", "class", "classname", "category", "categoryname", "object",
    "name", "categories", "categoryid", "rectanglelabels",
)  # fmt: skip


def box_rows(row: Row, label_names: Sequence[str] | None) -> list[Row]:
    """A row may hold a list of objects, or Hugging Face's one object of lists. The objects share
    the row's other values."""
    if isinstance(chunks := unpacked(cell := row.get("nounchunks")), list):
        return _parts(row, cell, [_grit_object(row, chunk) for chunk in chunks])
    for column, cell in zip(row.columns, row.values, strict=False):
        value = unpacked(cell)
        if (objects := _transposed(value)) is not None:
            objects = [_with_named_category(Row.of(own), label_names) for own in objects]
            named = all(Row.of(own).get(*PHRASE_COLUMNS) for own in objects)
            # Categories say what the picture shows, whichever caption stands in their row.
            return _parts(row, cell, objects, () if named else ("caption", "sentence", "text"))
        if column == "objects" and value in (None, "", []) and not row.get(*ANY_BOX_COLUMN):
            return []
        is_objects = isinstance(value, list) and all(isinstance(item, dict) for item in value)
        if is_objects and value and _has_box(first := Row.of(value[0])):
            labelled = first.get(*LABEL_COLUMNS) and not first.get(*PHRASE_COLUMNS)
            return _parts(row, cell, value, ("text",) if labelled else ())
    return [row]


def _has_box(row: Row) -> bool:
    return any(column in ANY_BOX_COLUMN for column in row.columns)


def _parts(row: Row, cell: Any, objects: list[Any], unshared: Sequence[str] = ()) -> list[Row]:
    shared = [
        (f"image{column}" if column in ("width", "height", "w", "h") else column, value)
        for column, value in zip(row.columns, row.values, strict=False)
        if value is not cell and column not in unshared
    ]
    rows = []
    for number, item in enumerate(objects, 1):
        part = Row.of(item, f"{row.place}, box {number}")
        cells = [(c, v) for c, v in zip(part.columns, part.values, strict=True) if c != "id"]
        columns, values = zip(*cells, *shared, strict=True)
        rows.append(Row(part.place, columns, values))
    return rows


def _transposed(value: Any) -> list[dict[str, Any]] | None:
    """The objects of `{"bbox": [...], "category": [...]}`."""
    if not isinstance(value, dict):
        return None
    lists = {key: items for key, items in value.items() if isinstance(items, list)}
    if len(lists) < 2 or not _has_box(Row.of(lists)):
        return None
    if len(set(map(len, lists.values()))) > 1:
        raise InputError(f"its lists {', '.join(lists)} differ in length. Give one item per box.")
    return [dict(zip(lists, items, strict=True)) for items in zip(*lists.values(), strict=True)]


def _with_named_category(part: Row, names: Sequence[str] | None) -> dict[str, Any]:
    values = dict(zip(part.columns, part.values, strict=True))
    labels = [values[column] for column in LABEL_COLUMNS if column in values]
    if not labels or part.get(*PHRASE_COLUMNS):
        return values
    if name := next((label for label in labels if isinstance(label, str)), None):
        return values | {"label": name}
    if not 0 <= (number := whole_number(labels[0], "category")) < len(names or ()):
        raise InputError(f"its objects' category {number} has no name. Give label_names=FILE.")
    return values | {"label": (names or ())[number].partition(",")[0]}


def _grit_object(row: Row, chunk: Any) -> dict[str, Any]:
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
