"""Captions as JSON lines, or as one JSON document of rows, of splits or of images by id."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from groundtell.datamodules.readers.captions.rows import BY_CONTENT, CaptionOptions, add_rows
from groundtell.datamodules.readers.containers.columns import Record
from groundtell.datamodules.readers.containers.rows import (
    has_image_column,
    json_lines,
    listed,
    pairs_of,
    record,
    unwrapped,
)
from groundtell.datamodules.readers.containers.tables import column_name
from groundtell.datamodules.readers.splits import SPLIT_NAMES
from groundtell.datamodules.records import CaptionSet, Problems


def read_json_lines(
    text: str, path: Path, problems: Problems, options: CaptionOptions = BY_CONTENT
) -> CaptionSet:
    return add_rows(CaptionSet("JSON rows"), json_lines(text, path, problems), problems, options)


def read_json_document(
    document: Any, path: Path, problems: Problems, options: CaptionOptions = BY_CONTENT
) -> CaptionSet:
    found, document = CaptionSet("JSON rows"), unwrapped(document)
    if (
        isinstance(document, dict)
        and document
        and all(column_name(k) in SPLIT_NAMES for k in document)
    ):
        for name, part in document.items():
            rows = document_rows(part, f"{path}, {name}")
            add_rows(found, rows, problems, options, SPLIT_NAMES[column_name(name)])
        return found
    return add_rows(found, document_rows(document, path), problems, options)


def document_rows(document: Any, path: object) -> Iterator[Record]:
    """A list of rows, one row, or an object from each image's name to its captions."""
    document = unwrapped(document)
    if isinstance(document, list):
        yield from listed(document, path)
    elif not isinstance(document, dict) or has_image_column(document):
        yield record(str(path), document)
    else:
        for name, value in pairs_of(document):
            fields = value if isinstance(value, dict) else {"caption": value}
            yield record(f"{path}, image {name}", {"image_id": name} | fields)
