"""What the columns of a table, or the keys of a JSON object, say about an image."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from groundtell.data.ids import is_picture_name
from groundtell.datamodules.readers.containers.tables import IMAGE_COLUMNS, column_name

_KINDS = {"imageid": "id", "photoid": "id", "id": "id", "imgid": "imgid", "cocoid": "cocoid"}
_FOLDER_COLUMNS = ("filepath", "folder", "directory", "dir")
NAMING_COLUMNS = frozenset([*IMAGE_COLUMNS, *_FOLDER_COLUMNS])


class Record(NamedTuple):
    """A row of any container."""

    place: str
    columns: tuple[str, ...]  # as `column_name` spells them
    values: Sequence[Any]
    written: tuple[str, ...] = ()  # the columns as the file spells them
    split: str | None = None  # the one that its file, folder or sheet is named after

    def get(self, *names: str) -> Any:
        """The value under the earliest of `names` that has one."""
        for at in _places(self.columns, names):
            if not is_blank(value := self.values[at]):
                return value
        return None


@lru_cache(maxsize=1024)
def _columns(keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(column_name, keys))


def record(place: str, row: Any) -> Record:
    """A row that is no object has no columns, and itself as its one value."""
    if not isinstance(row, dict):
        return Record(place, (), [row])
    return Record(place, _columns(keys := tuple(row)), list(row.values()), keys)


def renamed(row: Record, file: str | None, keep_ids: bool = True) -> Record:
    """The row of the picture `file`, whatever it calls that. Its ids stay as further names."""
    columns = ("image", *_without_names(row.columns, keep_ids))
    written = row.written and ("image", *row.written)
    return Record(row.place, columns, [file, *row.values], written, row.split)


@lru_cache(maxsize=1024)
def _without_names(columns: tuple[str, ...], keep_ids: bool) -> list[str]:
    kept = _KINDS if keep_ids else {}
    return [kept.get(c, "") if c in NAMING_COLUMNS and c != "name" else c for c in columns]


class ImageNames(NamedTuple):
    name: object
    kind: str
    others: dict[str, object]


def is_blank(value: Any) -> bool:
    """None, empty text, or the NaN that pandas writes for either."""
    return value is None or value != value or (isinstance(value, str) and not value.strip())


@lru_cache(maxsize=1024)
def _places(columns: tuple[str, ...], names: tuple[str, ...]) -> list[int]:
    return [columns.index(name) for name in names if name in columns]


def image_names(record: Record, columns: tuple[str, ...] = IMAGE_COLUMNS) -> ImageNames:
    """Every name that the row gives its image. The earliest of `columns` gives the id."""
    found: dict[str, object] = {}
    for at in _places(record.columns, columns):
        value, kind = record.values[at], _KINDS.get(record.columns[at], "file_name")
        if isinstance(value, dict):  # a picture as the Hugging Face Hub keeps it
            value = value.get("path")
        if is_blank(value):
            if not found and isinstance(value, str):
                break  # an empty cell: another column's number would be taken for this one's
        elif kind != "file_name" or not found:
            found.setdefault(kind, value)
        elif is_picture_name(value) and value.endswith(str(found.get(kind, "")).strip()):
            found[kind] = value  # a path says more than the file's name
    name, folder = found.get("file_name"), record.get(*_FOLDER_COLUMNS)
    if isinstance(folder, str) and is_picture_name(name) and not is_picture_name(folder):
        found["file_name"] = f"{folder.strip()}/{str(name).strip()}"
    kind = next(iter(found), "id")
    return ImageNames(found.pop(kind, None), kind, found)
