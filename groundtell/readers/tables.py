"""Text tables, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from groundtell.data.ids import is_picture_name
from groundtell.errors import InputError
from groundtell.readers.columns import IMAGE_COLUMNS, column_name, find_columns

DELIMITERS = "\t,;|"
_TITLE_ROWS = 10  # how far down a header may stand


class CellLine(NamedTuple):
    """A table's row, before its cells have names."""

    number: int
    cells: list[str]


class CellTable(NamedTuple):
    """The lines under a header, or all lines if no header was found."""

    delimiter: str
    header: tuple[str, ...] | None  # as `column_name` spells them
    rows: list[CellLine]
    written: tuple[str, ...] = ()  # the header as the file spells it
    unit: str = "line"  # what a message calls a row


def is_comment(cells: Sequence[str], header: tuple[str, ...]) -> bool:
    """Whether a row begins with # and names no image. One that does may begin with a hashtag."""
    if not cells[0].startswith("#"):
        return False
    if re.match(r"#[^\s#]", cells[0]) and len(cells) >= len(header) > 1:
        return False
    if not (at := next(iter(find_columns(header, IMAGE_COLUMNS)), 0)):
        return True
    # An unquoted separator in the caption moves the name to the right.
    names = [cell for cell in cells[at:] if is_picture_name(cell) or len(cell.split()) == 1]
    return not names


def _head(text: str) -> list[str]:
    return list(islice(filter(str.strip, text[: 2**22].split("\n")), 200))


def find_header(text: str, *wanted: tuple[str, ...]) -> CellTable | None:
    """The first row that has one of the names in each of `wanted`, as a table without rows."""
    for line, delimiter in product(_head(text)[:_TITLE_ROWS], DELIMITERS):
        if table := _as_header(line.split(delimiter), delimiter, wanted):
            return table
    return None


def _as_header(
    cells: list[str], delimiter: str, wanted: Iterable[tuple[str, ...]]
) -> CellTable | None:
    written = tuple(cell.strip().strip('"') for cell in cells)
    header = tuple(map(column_name, written))
    fits = all(find_columns(header, names) for names in wanted)
    return CellTable(delimiter, header, [], written) if fits else None


def _under_header(table: CellTable, rows: list[CellLine]) -> CellTable:
    header = table.header or ()
    is_header = [
        len(row.cells) >= len(header)
        and all(column_name(c) == name for c, name in zip(row.cells, header, strict=False))
        for row in rows
    ]
    start = is_header.index(True) if True in is_header else 0
    body = zip(rows[start:], is_header[start:], strict=True)
    return table._replace(rows=[row for row, skip in body if not skip])


def table_of(rows: list[CellLine], *wanted: tuple[str, ...]) -> CellTable:
    """As `read_table`, for rows that are in cells already."""
    tables = (_as_header(row.cells, "\t", wanted) for row in rows[:_TITLE_ROWS])
    table = next(filter(None, tables), None)
    return _under_header(table, rows) if table else CellTable("\t", None, rows)


def read_table(text: str, path: Path, *wanted: tuple[str, ...]) -> CellTable:
    """Rows above the header, blank rows and repeats of the header are left out."""
    if table := find_header(text, *wanted):
        return _under_header(table, _rows(text, path, table.delimiter))
    head = _head(text)
    # An id comes first and holds no separator, so the first one in a line is the table's.
    firsts = Counter(match[0] for line in head if (match := re.search(f"[{DELIMITERS}]", line)))
    delimiter = firsts.most_common(1)[0][0] if firsts else ","
    return CellTable(delimiter, None, _rows(text, path, delimiter))


def _rows(text: str, path: Path, delimiter: str) -> list[CellLine]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(CellLine(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        rows = []
    if delimiter in "\t|" and (not rows or _swallows_rows(rows, delimiter)):
        # Such files are seldom quoted: a quotation mark in them is part of the text.
        rows = [CellLine(n, cells.split(delimiter)) for n, cells in enumerate(text.split("\n"), 1)]
    elif not rows and text.strip():
        rows = _loosely_quoted_rows(text, path, delimiter)
    return [row for row in rows if any(cell.strip() for cell in row.cells)]


def _swallows_rows(rows: list[CellLine], delimiter: str) -> bool:
    return any(delimiter in cell.partition("\n")[2] for row in rows for cell in row.cells)


def _loosely_quoted_rows(text: str, path: Path, delimiter: str) -> list[CellLine]:
    """Allows text after a closing quote, as long as no quote stays open past its line."""
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            cells = next(csv.reader([line + "\n"], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error as error:
            raise InputError(
                f"{path}, line {number}: {error}. Shorten or repair the line."
            ) from None
        if cells and cells[-1].endswith("\n"):
            raise InputError(
                f'{path}, line {number}: a quote is not closed. Close it, and double any " inside.'
            )
        rows.append(CellLine(number, cells))
    return rows
