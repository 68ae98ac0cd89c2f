"""Looks into parsed JSON with a message, and not a KeyError, for what is missing."""

from typing import Any

from groundtell.data.ids import is_picture_name
from groundtell.data.sizes import MAX_COORDINATE
from groundtell.datamodules.readers.containers.columns import ImageNames
from groundtell.errors import InputError


def field(record: Any, key: str, kind: type | tuple[type, ...] = object) -> Any:
    if not isinstance(record, dict) or record.get(key) is None:
        raise InputError(f"has no {key}. Add it; docs/data.md shows the format.")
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


def karpathy_names(record: Any) -> ImageNames:
    """COCO's images go by their cocoid, and all others by their file."""
    if not (isinstance(record, dict) and (record.get("cocoid") or record.get("filename"))):
        raise InputError("has no filename. Add it; docs/data.md shows the format.")
    file, folder = record.get("filename"), record.get("filepath")
    if is_picture_name(file) and folder and not is_picture_name(folder):
        file = f"{folder}/{file}"
    if record.get("cocoid"):
        return ImageNames(
            record["cocoid"], "cocoid", {"file_name": file, "imgid": record.get("imgid")}
        )
    return ImageNames(file, "file_name", {"imgid": record.get("imgid")})
