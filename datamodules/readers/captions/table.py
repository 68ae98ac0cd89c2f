"""Captions in CSV, TSV or a workbook, with or without a header."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from groundtell.datamodules.readers.captions.rows import (
    BY_CONTENT,
    CAPTION_COLUMNS,
    NUMBERED_COLUMNS,
    CaptionOptions,
    add_rows,
    caption_places,
)
from groundtell.datamodules.readers.containers.columns import Record
from groundtell.datamodules.readers.containers.tables import (
    IMAGE_COLUMNS,
    Table,
    column_name,
    find_header,
    is_comment,
    read_table,
    table_of,
)
from groundtell.datamodules.readers.containers.workbooks import Sheet, read_sheets
from groundtell.datamodules.readers.splits import split_in_name
from groundtell.datamodules.records import CaptionSet, Problems
from groundtell.errors import InputError


def read_caption_table(
    text: str, path: Path, problems: Problems, options: CaptionOptions = BY_CONTENT
) -> CaptionSet:
    return add_rows(
        CaptionSet("a table"), caption_records(text, path, problems, options), problems, options
    )


def read_caption_sheets(path: Path, problems: Problems, options: CaptionOptions) -> CaptionSet:
    """Sheets that are named after several splits bring those."""

    def rows(sheet: Sheet) -> Iterator[Record]:
        table, split = sheet.table, split_in_name(sheet.name)
        if table.header is None:
            _require_no_header(table_of(table.rows[:1], IMAGE_COLUMNS), sheet.place)
        return (r._replace(split=split) for r in _records(table, sheet.place, problems, options))

    sheets = read_sheets(path, IMAGE_COLUMNS, _wanted(options))
    return add_rows(CaptionSet("a workbook"), chain(*map(rows, sheets)), problems, options)


def caption_records(
    text: str, path: Path, problems: Problems, options: CaptionOptions
) -> Iterator[Record]:
    table = read_table(text, path, IMAGE_COLUMNS, _wanted(options))
    if table.header is None:
        _require_no_header(find_header(text.lstrip().partition("\n")[0], IMAGE_COLUMNS), path)
    yield from _records(table, path, problems, options)


def _wanted(options: CaptionOptions) -> tuple[str, ...]:
    return tuple(map(column_name, options.columns)) or CAPTION_COLUMNS + NUMBERED_COLUMNS


def _require_no_header(first_row: Table | None, path: object) -> None:
    if first_row and len(first_row.written) > 1:
        raise InputError(
            f"{path}: none of its columns ({', '.join(first_row.written)}) is known to hold "
            "captions. Name it caption, or add caption_columns=[NAME]."
        )


def _records(
    table: Table, path: object, problems: Problems, options: CaptionOptions
) -> Iterator[Record]:
    header = _header(table, path)
    columns, captions = tuple(header), caption_places(header, options) or [1]
    for line, cells in table.rows:
        if is_comment(cells, header):
            continue
        if len(captions) > 1 and len(cells) > min(captions):  # an image may have fewer captions
            cells = cells + [""] * (len(header) - len(cells))
        try:
            last = captions[0] if len(captions) == 1 else -1
            cells = _fitted(cells, header, last, table.delimiter)
        except InputError as error:
            problems.report(f"{path}, {table.unit} {line}", str(error))
        else:
            yield Record(f"{path}, {table.unit} {line}", columns, cells, table.written)


def _header(table: Table, path: object) -> list[str]:
    if table.header is not None:
        header = list(table.header)
        while not header[-1]:
            header.pop()
        return header
    # Without names, only an id and a sentence can be told apart.
    rows = [[cell for cell in row.cells if cell.strip()] for row in table.rows[:50]]
    pairs = [cells for cells in rows if len(cells) > 1]
    plain = sum(
        len(cells) == 2 and len(cells[0].split()) < len(cells[1].split()) for cells in pairs
    )
    if not pairs or 2 * plain < len(pairs):
        raise InputError(
            f"{path}: not a caption file that groundtell knows. For a table, add a header row "
            "that names the columns image and caption; docs/data.md lists the other formats."
        )
    return ["image", "caption"]


def _fitted(cells: list[str], header: list[str], caption: int, delimiter: str) -> list[str]:
    """One cell per column, where that can be had without a guess."""
    width, caption_last = len(header), caption == len(header) - 1
    while len(cells) > width and not cells[-1].strip():
        cells = cells[:-1]
    if len(cells) > width and caption_last:  # an unquoted caption that holds the separator
        if cells[caption].startswith(
            ('["', "['")
        ):  # the table's reader has taken the list's quotes
            raise InputError("its list of captions is not quoted. Put the whole cell in quotes.")
        return [*cells[:caption], f"{delimiter} ".join(cells[caption:])]
    if len(cells) == width - 1 and caption_last and header[-2] == "commentnumber":
        number, _, rest = cells[-1].strip().partition(" ")  # a row of Kaggle's results.csv
        if number.isdigit():
            return [*cells[:-1], number, rest]
    if len(cells) != width:
        raise InputError(
            f"has {len(cells)} cells for {width} columns. Complete the row, and quote a caption "
            f"that holds {delimiter!r}."
        )
    return cells
