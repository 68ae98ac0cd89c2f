"""Refuses boxes under a key that is not read, so that none is dropped from a score in silence."""

import re
from collections.abc import Sequence
from typing import Any

from groundtell.errors import InputError
from groundtell.readers.boxes import box_columns
from groundtell.readers.cells import unpacked
from groundtell.readers.columns import Row, column_name

# Columns that hold what the system was given, or what it is scored against.
NOT_OUTPUT = re.compile(
    r"(gt|gold|groundtruth|true|truth|human|ref(erence|s|cap|$)|target|label$).*"
    r"|.*(gt|references?|prompt|question|instruction|input|query)"
)
_NUMBER = r"\s*-?\d+(?:\.\d*)?\s*"
BOX_MARKUP = re.compile(
    rf"<(?:loc_?|patch_index_|bin_)?\d+>|<\|?(?:box|point)[^>]*>"
    rf"|[\[(](?:{_NUMBER},){{3}}{_NUMBER}[\]);]|\({_NUMBER},{_NUMBER}\),\s*\({_NUMBER},{_NUMBER}\)"
)
_BOX_KEY = re.compile(r"box|rect(s|angles?)?$|coord|corners|xyxy|xywh|polygon|nounchunks")
# Four numbers under one of these are no box.
_OTHER_NUMBERS = re.compile(
    r"bleu|score|prob|logit|conf|idx|index|indices|ids$|token|weight|att|shape|time"
    r"|loss|entropy"
)


def require_no_boxes(rows: Sequence[Row], read: Sequence[str] = ()) -> None:
    """Refuses rows that have boxes anywhere but in the texts of the columns that are `read`."""
    series = _series(rows)
    for row in rows:
        pairs = zip(row.written or row.columns, row.columns, row.values, strict=False)
        fields = {
            name: value
            for name, column, cell in pairs
            if column not in series
            and not (isinstance(value := unpacked(cell), str) and column in read)
        }
        if key := key_of_boxes(fields):
            raise InputError(f"{row.place}: {unread(key)}")


def _series(rows: Sequence[Row]) -> set[str]:
    """Columns with a number for each word or the like, where some row has four only by chance."""
    return {
        column
        for row in rows
        for column, value in zip(row.columns, map(unpacked, row.values), strict=False)
        if isinstance(value, list)
        and len(value) % 4
        and all(type(number) in (int, float) for number in value)
        and not _BOX_KEY.search(column)
    }


def unread(key: str) -> str:
    return (
        f"has boxes under {key}, which are not read. Name their model with preset=, or write "
        "them in the plain format of docs/comparing.md. To score the captions alone, remove them."
    )


def key_of_boxes(fields: dict[str, Any]) -> str | None:
    """The path to the first key, at any depth, that holds a box."""
    if corners := box_columns(columns := tuple(map(column_name, fields))):
        return ", ".join(corners)
    for (name, value), column in zip(fields.items(), columns, strict=True):
        if not NOT_OUTPUT.fullmatch(column) and (inner := _within(value, column)) is not None:
            return f"{name}{inner}"
    return None


def _within(value: Any, column: str) -> str | None:
    """The rest of the path to a box, which is empty if `value` holds the box itself."""
    if _BOX_KEY.search(column) and len(re.findall(r"\d+(?:\.\d+)?", str(value))) >= 4:
        return ""
    if isinstance(value, dict):
        key = key_of_boxes(value)
        return key and f".{key}"
    if _OTHER_NUMBERS.search(column):
        return None
    if isinstance(value, str):
        return "" if BOX_MARKUP.search(value) else None
    if not isinstance(value, list):
        return None
    if len(value) == 4 and all(type(number) in (int, float) for number in value):
        return ""
    return next((path for item in value if (path := _within(item, column)) is not None), None)
