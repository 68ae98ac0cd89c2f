"""The one reader of rows: JSON, JSON lines, tables, workbooks, Parquet, folders and archives."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from groundtell.data.ids import PICTURE_SUFFIXES, is_picture_name
from groundtell.errors import InputError, examples
from groundtell.readers.columns import IMAGE_COLUMNS, SPLIT_COLUMNS, Row, column_name
from groundtell.readers.folders import is_collection, read_collection, why_no_rows
from groundtell.readers.problems import Problems
from groundtell.readers.split_names import SPLIT_NAMES, split_in_name
from groundtell.readers.tables import CellTable, find_header, is_comment, read_table
from groundtell.readers.workbooks import is_workbook, read_sheets
from groundtell.storage.files import json_start, parse_json, read_text

_WRAPPERS = (
    "data", "annotations", "rows", "records", "items", "results", "predictions", "sentences",
    "imgtoeval", "logs",
)  # fmt: skip
_MOST_WRAPPERS = 8
# Flickr's token files: `<file>#<n>`, a tab, the caption.
_TOKEN_LINE = re.compile(
    r'\s*"?([^\s"#,;|][^\t"#,;|]*)(?:#(?:enc|zh[a-z]))?#\d+"?(?:[\t ,;|]+(.*))?'
)
_PICTURE = "|".join(map(re.escape, PICTURE_SUFFIXES))
# A picture's name or an id with a digit, and then a space where a table would have its separator.
_SPACED_LINE = re.compile(
    rf'\s*(?![^\t,;|]*(?:{_PICTURE}) *[\t,;|])([^\t",;|]*?(?:{_PICTURE})|[^\s",;|\d]*\d[^\s",;|]*)'
    r"(?:[ \xa0]+(?![ \t,;|])([^\t]*))?\s*",
    re.IGNORECASE,
)
_QUOTED = re.compile(r'"((?! )(?:[^"]|"")*)"[\s,;]*')


@dataclass(frozen=True)
class Wanted:
    """What the caller looks for in a file's rows."""

    what: str  # for messages: "captions"
    columns: tuple[str, ...] = ()  # a table's header has one of these beside the image's
    remedy: str = "Add a header row."  # for a table that has none of them
    are_texts: bool = False  # then an image and its text need no header
    image: str | None = None  # the image's column, if the user named it
    image_key: str = "image_column"  # how the user names it
    images: tuple[str, ...] = IMAGE_COLUMNS  # or else it is one of these

    @property
    def header(self) -> list[tuple[str, ...]]:
        """A header has one of the names in each."""
        images = (column_name(self.image),) if self.image else self.images
        return [images, self.columns] if self.columns else [images]

    def named(self, rows: Iterable[Row], problems: Problems) -> Iterator[Row]:
        """The rows, with their images named by the column that the user chose."""
        column = column_name(self.image or "")
        for row in rows:
            if not self.image:
                yield row
            elif column in row.columns:
                yield row.of_image(row.get(column), keep_ids=False)
            else:
                keys = f"Choose {self.image_key}= from {row.listed_keys}."
                problems.report(row.place, f"has no column {self.image}. {keys}")


class Content(NamedTuple):
    """A file's rows. They are read as they are asked for, so a caller that knows a layout of its
    own can look at the rest first."""

    format: str
    rows: Iterator[Row]
    document: Any = None  # the file's JSON
    lines: CellTable | None = None  # a text table that has no header


def read_rows(path: Path, problems: Problems, wanted: Wanted) -> Content:
    """The rows of a file, a folder or an archive, whose format is told by its content."""
    if is_collection(path):

        def in_metadata(text: str, file: Path) -> Iterable[Row]:
            return _in_text(text, file, problems, wanted).rows if text.strip() else ()

        if (collection := read_collection(path, problems, in_metadata)) is None:
            raise InputError(f"{path}: {why_no_rows(path, wanted.what)}")
        content = Content(*collection)
    elif is_workbook(path):
        content = Content("a workbook", _sheet_rows(path, problems, wanted))
    else:
        content = _in_text(read_text(path), path, problems, wanted)
    return content._replace(rows=wanted.named(content.rows, problems))


def _in_text(text: str, path: Path, problems: Problems, wanted: Wanted) -> Content:
    if re.match(r"\s*\{[^\n]*\}[^\S\n]*\n\s*\S", text):
        return Content("JSON rows", _json_lines(text, path, problems))
    if json_start(text):
        document = parse_json(text, path)
        if isinstance(inside := unwrapped(document), dict) and "images" not in inside:
            document = parse_json(text, path, object_pairs_hook=_JsonObject)  # an id may repeat
        return Content("JSON rows", _document_rows(document, str(path), wanted), document)
    if wanted.are_texts and (lines := _named_lines(text, path, problems, wanted)):
        return lines
    table = read_table(text, path, *wanted.header)
    rows = _table_rows(table, str(path), problems, wanted)
    return Content("a table", rows, lines=table if table.header is None else None)


class _JsonObject(dict[str, Any]):
    """A JSON object that remembers repeated keys."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs if len(pairs) > len(self) else None


def pairs_of(document: Mapping[str, Any]) -> Collection[tuple[str, Any]]:
    """The keys and values of a JSON object, with those of a key that stands twice."""
    return getattr(document, "pairs", None) or document.items()


def _json_lines(text: str, path: Path, problems: Problems) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                value = parse_json(line, path)
            except InputError as error:
                problem = str(error).removeprefix(str(path)).partition(": ")[2]
                is_syntax = problem.startswith("not valid")
                problem = "not valid JSON. Repair the line." if is_syntax else problem
                problems.report(f"{path}, line {number}", problem)
            else:
                yield Row.of(value, f"{path}, line {number}")


def listed(values: list[Any], path: object, entry: str = "entry") -> Iterator[Row]:
    """A row for each value of a JSON list."""
    return (Row.of(value, f"{path}, {entry} {n}") for n, value in enumerate(values, 1))


def unwrapped(document: Any, images: tuple[str, ...] = IMAGE_COLUMNS, depth: int = 0) -> Any:
    """What stands under `data` or the like, an object's one list of images' rows, or the rows of a
    table as pandas saves it."""
    if not isinstance(document, dict) or depth > _MOST_WRAPPERS or len(document) > 1000:
        return document
    columns, rows = document.get("columns"), document.get("data")
    if isinstance(columns, list) and isinstance(rows, list):
        return [
            dict(zip(map(str, columns), row, strict=False)) if isinstance(row, list) else row
            for row in rows
        ]
    name = Row.of(document).get(*images)
    for key, value in document.items():
        if column_name(key) in _WRAPPERS and isinstance(value, list | dict):
            # One image's row may have its own annotations or sentences.
            unnamed = isinstance(value, list) and not _names_image(next(iter(value), 0), images)
            if not (is_picture_name(name) or (isinstance(name, str | int) and unnamed)):
                return unwrapped(value, images, depth + 1)
    lists = [key for key, value in document.items() if isinstance(value, list)]
    is_whole = len(lists) != 1 or is_picture_name(name) or isinstance(name, int)
    if not (is_whole or split_in_name(lists[0])) and _lists_images(document[lists[0]], images):
        return document[lists[0]]
    shapes = {(type(v), len(v)) if isinstance(v, list | dict) else None for v in document.values()}
    if len(shapes) == 1 and None not in shapes and _names_image(document, images):
        first = next(iter(document.values()))
        places = list(first) if isinstance(first, dict) else range(len(first))
        if isinstance(first, list) or all(c.keys() == first.keys() for c in document.values()):
            return [{name: column[at] for name, column in document.items()} for at in places]
    return document


def _lists_images(value: Any, images: tuple[str, ...]) -> bool:
    first = Row.of(value[0] if isinstance(value, list) and value else None)
    return "imageid" in first.columns or is_picture_name(first.get(*images))


def _names_image(value: Any, images: tuple[str, ...]) -> bool:
    is_row = isinstance(value, dict) and len(value) < 1000
    return is_row and any(column_name(key) in images for key in value)


def _document_rows(document: Any, place: str, wanted: Wanted) -> Iterator[Row]:
    """A list of rows, one row, rows under the names of splits, or values by their images' names."""
    images = wanted.header[0]
    document = unwrapped(document, images)
    if isinstance(document, list):
        yield from listed(document, place)
    elif not isinstance(document, dict) or _names_image(document, images):
        yield Row.of(document, place)
    elif all(column_name(key) in SPLIT_NAMES for key in document):
        for split, part in document.items():
            for row in _document_rows(part, f"{place}, {split}", wanted):
                is_whole = row.get(*SPLIT_COLUMNS) or not row.columns
                yield row if is_whole else row.with_first("split", column_name(split))
    else:
        column = "caption" if wanted.are_texts else "objects"
        for name, value in pairs_of(document):
            fields = value if isinstance(value, dict) else {column: value}
            yield Row.of({"image_id": name} | fields, f"{place}, image {name}")


def _named_lines(text: str, path: Path, problems: Problems, wanted: Wanted) -> Content | None:
    """The rows of a file whose lines have an image's name and then its text."""

    def rows(form: re.Pattern[str], shape: str) -> Iterator[Row]:
        is_title = True
        for number, line in enumerate(text.split("\n"), 1):
            place, parts = f"{path}, line {number}", form.fullmatch(line)
            if not line.strip(" \t,;") or (is_title := is_title and parts is None):
                continue
            if parts is None:
                problems.report(place, f"is not {shape}. Repair the line.")
            elif quoted := _QUOTED.fullmatch(caption := parts[2] or ""):  # by a spreadsheet
                yield Row(place, ("imageid", "caption"), [parts[1], quoted[1].replace('""', '"')])
            elif "\t" in caption.strip():
                problems.report(place, "has a column after the caption. Remove it.")
            else:
                yield Row(place, ("imageid", "caption"), [parts[1], caption])

    head = [line for line in text[:20_000].split("\n") if line.strip()][:20]
    tokens = [match for line in head if (match := _TOKEN_LINE.fullmatch(line))]
    if 2 * sum(not match[1].endswith(" ") for match in tokens) > len(head):
        return Content("Flickr tokens", rows(_TOKEN_LINE, "<file>#<number>, a tab and a caption"))
    spaced = sum(bool((match := _SPACED_LINE.fullmatch(line[:1000])) and match[2]) for line in head)
    if 3 * spaced > 2 * len(head) and not find_header(text, *wanted.header):
        return Content("named lines", rows(_SPACED_LINE, "an image, a space and a caption"))
    return None


def _sheet_rows(path: Path, problems: Problems, wanted: Wanted) -> Iterator[Row]:
    return chain.from_iterable(
        _table_rows(sheet.table, sheet.place, problems, wanted, split_in_name(sheet.name))
        for sheet in read_sheets(path, *wanted.header)
    )


def _table_rows(
    table: CellTable, place: str, problems: Problems, wanted: Wanted, split: str | None = None
) -> Iterator[Row]:
    header = table.header or _unwritten_header(table, place, wanted)
    while not header[-1]:
        header = header[:-1]
    texts = [at for at, column in enumerate(header) if column in wanted.columns]
    texts = texts if wanted.are_texts else []
    for number, cells in table.rows:
        if not is_comment(cells, header):
            line = f"{place}, {table.unit} {number}"
            try:
                cells = _fitted(cells, header, texts if table.header else [1], table.delimiter)
            except InputError as error:
                problems.report(line, str(error))
            else:
                yield Row(line, header, cells, table.written[: len(header)], split)


def _unwritten_header(table: CellTable, place: str, wanted: Wanted) -> tuple[str, ...]:
    """Without names, only an image and a sentence can be told apart."""
    first = [cell.strip() for row in table.rows[:1] for cell in row.cells]
    has_image, has_values = (
        len(first) > 1 and any(column_name(cell) in names for cell in first)
        for names in (wanted.header[0], wanted.columns)
    )
    if has_image:
        raise InputError(
            f"{place}: none of its columns ({examples(first, 16)}) is known to hold {wanted.what}. "
            f"{wanted.remedy}"
        )
    if has_values or wanted.image:
        raise InputError(
            f"{place}: none of its columns ({examples(first, 16)}) is "
            f"{wanted.image or 'known to name the image'}. Choose one with {wanted.image_key}=."
        )
    filled = ([cell for cell in row.cells if cell.strip()] for row in table.rows[:50])
    pairs = [cells for cells in filled if len(cells) > 1]
    plain = sum(len(c) == 2 and len(c[0].split()) < len(c[1].split()) for c in pairs)
    if not (wanted.are_texts and pairs) or 2 * plain < len(pairs):
        raise InputError(
            f"{place}: not a file of {wanted.what} that groundtell knows. For a table, add a "
            f"header row that names the columns, such as image and {(*wanted.columns, 'split')[0]}."
        )
    return "image", "caption"


def _fitted(
    cells: list[str], header: tuple[str, ...], texts: list[int], delimiter: str
) -> list[str]:
    """One cell for each column, where that needs no guess. `texts` are the columns of captions."""
    width, ends_in_text = len(header), texts == [len(header) - 1]
    while len(cells) > width and not cells[-1].strip():
        cells = cells[:-1]
    if len(cells) > width and ends_in_text:  # an unquoted caption that holds the separator
        if cells[width - 1].startswith(('["', "['")):  # its quotes were taken for the table's
            raise InputError("its list of captions is not quoted. Put the whole cell in quotes.")
        return [*cells[: width - 1], f"{delimiter} ".join(cells[width - 1 :])]
    if len(cells) == width - 1 and ends_in_text and header[-2] == "commentnumber":
        number, _, rest = cells[-1].strip().partition(" ")  # a row of Kaggle's results.csv
        if number.isdigit():
            return [*cells[:-1], number, rest]
    # An image may have fewer captions than there are columns, or no box.
    may_be_short = not texts or (len(texts) > 1 and len(cells) > texts[0])
    if len(cells) > width or (len(cells) < width and not may_be_short):
        raise InputError(
            f"has {len(cells)} cells for {width} columns. Complete the row, and quote a cell that "
            f"holds {delimiter!r}."
        )
    return cells + [""] * (width - len(cells))
