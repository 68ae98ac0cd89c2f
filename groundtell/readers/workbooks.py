"""The sheets of Excel and OpenDocument workbooks, as tables."""

import logging
import re
import zipfile
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from groundtell.errors import InputError, examples
from groundtell.readers.tables import CellLine, CellTable, read_table, table_of
from groundtell.storage.files import MAX_TEXT_BYTES

log = logging.getLogger(__name__)
_OFFICE_97 = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # also holds a workbook that has a password
_MAIN_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_DAMAGED_ZIP = (OSError, zipfile.BadZipFile, NotImplementedError, UnicodeError)
_ROUNDED_FROM = 1e15  # a spreadsheet keeps 15 digits of a number


class Sheet(NamedTuple):
    name: str
    place: str
    table: CellTable


def is_workbook(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            if not (head := file.read(8)).startswith(b"PK"):
                return head == _OFFICE_97
            with zipfile.ZipFile(file) as parts:
                return not _MAIN_PARTS.isdisjoint(parts.namelist())
    except _DAMAGED_ZIP:  # the reader's message then says what is wrong
        return re.fullmatch(r"\.(xls[xmb]?|ods)", path.suffix.lower()) is not None


def read_sheets(path: Path, *wanted: tuple[str, ...]) -> list[Sheet]:
    """The visible sheets whose header has one of the names in each of `wanted`. If none has such
    a header, the result is the first sheet that holds anything."""
    sheets = []
    for name, rows in _visible_sheets(path):
        place = f"{path}, sheet {name}"
        if all(len(row.cells) == 1 for row in rows):  # a CSV file that opened in a single column
            lines = {row.number: " ".join(row.cells[0].splitlines()) for row in rows}
            text = "\n".join(lines.get(line, "") for line in range(1, rows[-1].number + 1))
            table = read_table(text, Path(place), *wanted)
        else:
            table = _without_margin(table_of(rows, *wanted), place)
        sheets.append(Sheet(name, place, table._replace(unit="row")))
    if not sheets:
        raise InputError(f"{path}: has no visible sheet that holds anything. Check the file.")
    read = [sheet for sheet in sheets if sheet.table.header is not None] or sheets[:1]
    if len(sheets) > 1:
        names, others = [s.name for s in read], [s.name for s in sheets if s not in read]
        rest = f", but not {examples(others, 6)}, for lack of a header" if others else ""
        log.warning("%s: of its sheets, %s is read%s.", path, " and ".join(names), rest)
    return read


def _visible_sheets(path: Path) -> Iterator[tuple[str, list[CellLine]]]:
    import python_calamine as calamine

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as parts:
                if sum(part.file_size for part in parts.infolist()) > MAX_TEXT_BYTES:
                    raise InputError(f"{path}: exceeds 2 GB unpacked. Save its table as CSV.")
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as workbook:
            for about in workbook.sheets_metadata:
                is_table = about.typ == calamine.SheetTypeEnum.WorkSheet
                if not (is_table and about.visible == calamine.SheetVisibleEnum.Visible):
                    continue
                try:
                    sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=True)
                except calamine.MergedCellsNotSupported:  # in OpenDocument
                    sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=False)
                (top, left), cells = sheet.start or (0, 0), sheet.to_python()
                # A cell that is merged down several rows, as an image's is, stands in each.
                for (first, column), (last, _) in sheet.merged_cell_ranges or ():
                    if first >= top and 0 <= column - left < sheet.width:
                        for row in cells[first - top + 1 : last - top + 1]:
                            row[column - left] = cells[first - top][column - left]
                rows = [
                    CellLine(n, [_text(c) for c in row]) for n, row in enumerate(cells, top + 1)
                ]
                if rows := [row for row in rows if any(cell.strip() for cell in row.cells)]:
                    yield about.name, rows
    except calamine.PasswordError:
        raise InputError(f"{path}: has a password. Save it without one.") from None
    except (calamine.CalamineError, *_DAMAGED_ZIP) as error:
        raise InputError(
            f"{path}: cannot be read as a workbook ({error}). Save it again, as .xlsx or CSV."
        ) from None


def _text(cell: object) -> str:
    if isinstance(cell, float | int) and not isinstance(cell, bool):
        if abs(cell) >= _ROUNDED_FROM:
            return f"{cell:E}"  # which is refused as an id
        return str(int(cell) if float(cell).is_integer() else cell)
    return str(cell)


def _without_margin(table: CellTable, place: str) -> CellTable:
    """Cells to the right of the header are remarks, and no part of a caption."""
    if table.header is None:
        return table
    width = len(table.header) - len(list(takewhile("".__eq__, reversed(table.header))))
    if beyond := [row.number for row in table.rows if any(map(str.strip, row.cells[width:]))]:
        log.warning(
            "%s: cells under no header are not read (row %s). If they hold data, add one.",
            place,
            examples(beyond),
        )
    rows = [CellLine(row.number, row.cells[:width]) for row in table.rows]
    return table._replace(rows=[row for row in rows if any(map(str.strip, row.cells))])
