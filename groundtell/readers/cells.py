"""The value that a cell holds, and refusals for one that is missing or of the wrong type."""

import ast
import json
import re
import warnings
from typing import Any, NamedTuple

from groundtell.data.sizes import MAX_COORDINATE
from groundtell.errors import InputError, examples
from groundtell.storage.files import decode

_MAY_BE_PRINTED = re.compile(r"""\s*(?:[\[{(]|```|tensor\(|array\(|b["'])""")
_FENCED = re.compile(r"\s*```\w*(.*?)```\s*", re.DOTALL)
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
# Each alternative begins with quoted text, which is passed over as it is.
_ARRAY_WORDS = re.compile(
    rf"({_QUOTED})|\b(?:tensor|array|np\.\w+)(?=\()|,\s*(?:device|dtype|grad_fn|size)=[^)]*", re.S
)
_ITEM = re.compile(rf"({_QUOTED}|[\]}}\d.])(\s+(?=[-\d\"'\[{{]))?", re.S)


class TextFile(NamedTuple):
    """A picture's own text file, which is a cell of its row."""

    place: str
    content: bytes


def unpacked(cell: Any) -> Any:
    """The list or object that a cell holds as JSON, or as Python, NumPy or PyTorch print one. Any
    other value stays as it is. Nothing is run."""
    if isinstance(cell, TextFile):
        cell = decode(cell.content, "the file")
    if not (isinstance(cell, str) and _MAY_BE_PRINTED.match(cell)):
        return cell
    text = (fenced[1] if (fenced := _FENCED.fullmatch(cell)) else cell).strip()
    try:
        try:
            value = json.loads(text, strict=False)
        except ValueError:
            # NumPy prints no commas, and Python's parser would run such texts together.
            text = _ARRAY_WORDS.sub(lambda match: match[1] or "", text)
            text = _ITEM.sub(lambda match: match[1] + ("," if match[2] else ""), text)
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text)
            if isinstance(value, bytes):
                return value.decode()
            value = json.loads(json.dumps(value, default=bytes.decode))  # tuples become lists
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
    return value if isinstance(value, list | dict) else cell


def field(record: Any, key: str, kind: type | tuple[type, ...] = object) -> Any:
    """The value that a JSON object must have under `key`."""
    if not isinstance(record, dict) or record.get(key) is None:
        keys = f" (its keys are {examples(record, 16)})" if isinstance(record, dict) else ""
        raise InputError(f"has no {key}{keys}. Add it; docs/data.md shows the format.")
    if not isinstance(record[key], kind):
        raise InputError(f"its {key} is {str(record[key])[:40]!r}, of the wrong type. Correct it.")
    return record[key]


def optional_list(document: dict[str, Any], key: str, path: object) -> list[Any]:
    if not isinstance(records := document.get(key) or [], list):
        raise InputError(f"{path}: its {key} is {str(records)[:40]!r}, not a list. Correct it.")
    return records


def whole_number(value: Any, name: str) -> int:
    try:
        if float(value) == int(float(value)) and abs(float(value)) < 2**63:
            return int(float(value))
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"its {name} is {str(value)[:40]!r}, not a whole number of up to 18 digits. Correct it."
    )


def image_size(width: Any, height: Any) -> tuple[int, int] | None:
    """None for 0, which labelling tools write for an unknown size."""
    size = whole_number(width, "image's width"), whole_number(height, "image's height")
    if max(size) > MAX_COORDINATE:
        raise InputError(f"its image is {size[0]}×{size[1]}. Give the size in pixels.")
    return size if min(size) > 0 else None


def size_of(record: dict[str, Any]) -> tuple[int, int] | None:
    if not (record.get("width") and record.get("height")):
        return None
    return image_size(record["width"], record["height"])


def is_box(value: Any) -> bool:
    """Four numbers that can be pixels."""
    numbers = isinstance(value, list) and all(type(v) in (int, float) for v in value)
    return numbers and len(value) == 4 and all(abs(v) <= MAX_COORDINATE for v in value)
