"""Rows out of JSON, JSON lines, Parquet, workbooks and text tables."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from groundtell.datamodules.readers.containers.columns import Record, record
from groundtell.datamodules.readers.containers.parquet import is_parquet, shard_rows
from groundtell.datamodules.readers.containers.tables import (
    IMAGE_COLUMNS,
    Table,
    column_name,
    is_comment,
    read_table,
)
from groundtell.datamodules.readers.containers.workbooks import is_workbook, read_sheets
from groundtell.datamodules.records import Problems
from groundtell.errors import InputError, examples
from groundtell.storage.files import json_start, parse_json, read_text

_WRAPPERS = ("data", "annotations", "rows", "records", "items", "results", "predictions")
_MOST_WRAPPERS = 8
_LIST_PART = re.compile(r"""\s*(?:,|(\[|\]|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'))""", re.DOTALL)


class JsonObject(dict[str, Any]):
    """Remembers repeated keys."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs if len(pairs) > len(self) else None


def pairs_of(document: Mapping[str, Any]) -> Collection[tuple[str, Any]]:
    return getattr(document, "pairs", None) or document.items()


def is_json(text: str) -> bool:
    return json_start(text) is not None


def is_json_lines(text: str) -> bool:
    return re.match(r"\s*\{[^\n]*\}[^\S\n]*\n\s*\S", text) is not None


def json_lines(text: str, path: Path, problems: Problems) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                row = parse_json(line, path)
            except InputError as error:
                problem = str(error).removeprefix(str(path)).partition(": ")[2]
                is_syntax = problem.startswith("not valid")
                problem = "not valid JSON. Repair the line." if is_syntax else problem
                problems.report(f"{path}, line {number}", problem)
            else:
                yield record(f"{path}, line {number}", row)


def listed(rows: list[Any], path: object, entry: str = "entry") -> Iterator[Record]:
    return (record(f"{path}, {entry} {number}", row) for number, row in enumerate(rows, 1))


def unwrapped(document: Any, depth: int = 0) -> Any:
    """The rows under `data` or the like, or those of a table as pandas saves it."""
    if not isinstance(document, dict) or depth > _MOST_WRAPPERS:
        return document
    columns, rows = document.get("columns"), document.get("data")
    if isinstance(columns, list) and isinstance(rows, list):
        return [
            dict(zip(map(str, columns), row, strict=False)) if isinstance(row, list) else row
            for row in rows
        ]
    for key, value in document.items():
        if column_name(key) in _WRAPPERS and isinstance(value, list | dict):
            return unwrapped(value, depth + 1)
    shapes = {(type(v), len(v)) if isinstance(v, list | dict) else None for v in document.values()}
    if len(shapes) == 1 and None not in shapes and has_image_column(document):
        first = next(iter(document.values()))
        places = list(first) if isinstance(first, dict) else range(len(first))
        if isinstance(first, list) or all(c.keys() == first.keys() for c in document.values()):
            return [{name: column[at] for name, column in document.items()} for at in places]
    return document


def has_image_column(row: Mapping[str, Any]) -> bool:
    return len(row) < 1000 and any(column_name(key) in IMAGE_COLUMNS for key in row)


def table_rows(table: Table, path: object) -> Iterator[Record]:
    """Of a table with a header. A short row's last cells are empty."""
    columns = tuple(table.header or ())
    for line, cells in table.rows:
        if not is_comment(cells, columns):
            values = cells + [""] * (len(columns) - len(cells))
            yield Record(f"{path}, {table.unit} {line}", columns, values, table.written)


def read_rows(path: Path, problems: Problems, *wanted: Collection[str]) -> Any:
    """The rows of any container, as a list of `Record`, or else the JSON object that it holds.

    A table's header has one of the names in each of `wanted`. Without it, a text table gives None.
    """
    if is_parquet(path):
        return [row for _, row in shard_rows([path])]
    if is_workbook(path):
        sheets = read_sheets(path, *wanted)
        if sheets[0].table.header is None:
            columns = " and ".join(f"one of {examples(names)}" for names in wanted)
            raise InputError(f"{path}: no sheet has a header row with {columns}. Add one.")
        return [row for sheet in sheets for row in table_rows(sheet.table, sheet.place)]
    return rows_in_text(read_text(path), path, problems, *wanted)


def rows_in_text(text: str, path: Path, problems: Problems, *wanted: Collection[str]) -> Any:
    """As `read_rows`."""
    if is_json_lines(text):
        return list(json_lines(text, path, problems))
    if is_json(text):
        document = parse_json(text, path, object_pairs_hook=JsonObject)
        return list(listed(document, path)) if isinstance(document, list) else document
    table = read_table(text, path, *wanted)
    return None if table.header is None else list(table_rows(table, path))


def list_cell(cell: str) -> Any:
    """A cell's list of texts, as JSON, Python or NumPy print one. Other text stays as it is."""
    text = cell.strip()
    if not re.match(r"""\[[\s\[]*(?:["']|\]$|\{["'])""", text):
        return cell
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        pass
    # NumPy prints no commas, and Python's parser would run such texts together.
    parts = [part for part in _LIST_PART.findall(text) if part]
    spaced = "".join(part if part == "[" else f"{part}," for part in parts)
    try:
        with warnings.catch_warnings(action="ignore"):
            if not _LIST_PART.sub("", text):
                return ast.literal_eval(spaced[:-1])  # nothing but brackets and quoted text
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        pass
    raise InputError(f"the list {text[:40]} is cut short or malformed. Write it as JSON.")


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
