"""Captions out of a folder, an archive or Parquet."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from groundtell.datamodules.readers.captions.json_rows import document_rows
from groundtell.datamodules.readers.captions.rows import CaptionOptions, add_rows
from groundtell.datamodules.readers.captions.table import caption_records
from groundtell.datamodules.readers.containers.archives import entries
from groundtell.datamodules.readers.containers.collections import (
    METADATA,
    TextFile,
    read_collection,
)
from groundtell.datamodules.readers.containers.columns import NAMING_COLUMNS, Record
from groundtell.datamodules.readers.containers.rows import is_json, is_json_lines, json_lines
from groundtell.datamodules.readers.containers.tables import SPLIT_COLUMNS, column_name
from groundtell.datamodules.records import CaptionSet, Problems
from groundtell.errors import InputError, examples
from groundtell.storage.files import decode, parse_json

_ENDINGS = ("caption", "captiontxt", "txt", "text")  # beside x.caption, x.txt tends to hold tags
_CAPTION_FILES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".token", ".xlsx", ".gz")
_YOLO_LINE = re.compile(r"\s*\d+(\s+[\d.e+-]+){4,}\s*")
_MOST_LINES = 100


def read_collection_captions(path: Path, problems: Problems, options: CaptionOptions) -> CaptionSet:
    read_rows = partial(_metadata_rows, problems=problems, options=options)
    if (collection := read_collection(path, problems, read_rows)) is None:
        raise InputError(f"{path}: {_what_it_holds(path)}")
    found = CaptionSet(collection.format)
    rows = (own for row in collection.rows for own in _by_line(row, found, problems, options))
    return add_rows(found, rows, problems, options)


def _metadata_rows(
    text: str, path: Path, problems: Problems, options: CaptionOptions
) -> Iterable[Record]:
    if is_json_lines(text):
        return json_lines(text, path, problems)
    if is_json(text):
        return document_rows(parse_json(text, path), path)
    return caption_records(text, path, problems, options) if text.strip() else ()


def _what_it_holds(path: Path) -> str:
    names = [str(entry.name) for entry in entries(path, (*_CAPTION_FILES, ".arrow"))]
    if any(name.lower().endswith(".arrow") for name in names):
        return "holds Arrow files, as save_to_disk writes them. Save the data set with to_parquet."
    if empty := [name for name in names if name.lower().endswith(METADATA)]:
        return f"its {empty[0]} has no rows. Add one for each caption."
    if names:
        unpack = "" if path.is_dir() else "unpack it and "
        return (
            "has no metadata file, and no text file that is named after a picture. If the captions "
            f"are in one file ({examples(names)}), {unpack}give that file."
        )
    return (
        "holds no captions. Add a metadata.csv with the columns file_name and text, or a text file "
        "beside each picture; docs/data.md lists the other formats."
    )


def _by_line(
    row: Record, found: CaptionSet, problems: Problems, options: CaptionOptions
) -> Iterator[Record]:
    """A row for each line of the picture's text file, if that is where its captions are."""
    cells = list(zip(row.columns, row.values, strict=False))
    files = {column: value for column, value in cells if isinstance(value, TextFile)}
    if options.columns:
        chosen = [column for column in map(column_name, options.columns) if column in files]
    else:
        chosen = [column for column in _ENDINGS if column in files][:1] or list(files)[:1]
    if not chosen:
        yield row
        return
    if not options.columns and (others := [column for column in files if column not in chosen]):
        note = f"Of a picture's text files, the {chosen[0]} one is read. For another, add "
        found.notes[note + f"caption_columns=[{others[0]}]."] = None
    names = [(c, v) for c, v in cells if c in NAMING_COLUMNS or c in SPLIT_COLUMNS]
    for column in chosen:
        file, lines = files[column], list[tuple[int, str]]()
        with problems.at(file.place):
            lines = _lines(decode(file.content, "the file"), row.get("caption"))
        if len(lines) > 1:
            found.notes["Each line of a picture's text file is read as a caption."] = None
        columns = (*(name for name, _ in names), column if options.columns else "caption")
        for number, line in lines:
            values = [*(value for _, value in names), line]
            yield Record(f"{file.place}, line {number}", columns, values, split=row.split)


def _lines(text: str, stated: object) -> list[tuple[int, str]]:
    """`stated` is the caption in the picture's JSON, which shows a text to be one caption."""
    if isinstance(stated, str) and stated.split() == text.split():
        return [(1, text)]
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) > _MOST_LINES:
        raise InputError(
            f"has {len(lines):,} lines, too many for one picture. If it holds the captions of all "
            "images, give that file itself."
        )
    if lines and all(_YOLO_LINE.fullmatch(line) for _, line in lines):
        raise InputError("holds YOLO's boxes, and no caption. Give the captions' folder or file.")
    return lines or [(1, "")]  # which is reported as a caption without words
