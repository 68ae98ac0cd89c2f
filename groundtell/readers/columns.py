"""A row of any file, and how its columns are found by their names."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from groundtell.data.ids import is_picture_name
from groundtell.errors import InputError, examples

IMAGE_COLUMNS = (
    "imageid", "image", "imagename", "filename", "file", "imagefile", "imagepath", "filepath",
    "path", "img", "imgid", "photo", "photoid", "picture", "id", "name", "cocoid", "imgpath",
    "imgname", "imagefilename", "imageurl", "url", "key",
)  # fmt: skip
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "setname")
_KINDS = {"imageid": "id", "photoid": "id", "id": "id", "imgid": "imgid", "cocoid": "cocoid"}
_FOLDER_COLUMNS = ("filepath", "folder", "directory", "dir")
NAMING_COLUMNS = frozenset([*IMAGE_COLUMNS, *_FOLDER_COLUMNS])


@lru_cache(maxsize=4096)
def column_name(text: str) -> str:
    """The spelling under which `Image ID`, `image_id` and `imageId` are one name."""
    return re.sub(r"[\W_]", "", text).casefold()


@lru_cache(maxsize=1024)
def find_columns(columns: tuple[str, ...], names: tuple[str, ...]) -> list[int]:
    """The places of the columns that have one of `names`, the earliest name first."""
    return [columns.index(name) for name in names if name in columns]


@lru_cache(maxsize=1024)
def _column_names(keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(column_name, keys))


def is_blank(value: Any) -> bool:
    """None, empty text, or the NaN that pandas writes for either."""
    return value is None or value != value or (isinstance(value, str) and not value.strip())


class Row(NamedTuple):
    """A line of a table, a JSON object, or the files of one picture."""

    place: str  # in its file, for messages
    columns: tuple[str, ...]  # as `column_name` spells them
    values: Sequence[Any]
    written: tuple[str, ...] = ()  # the columns as the file spells them
    split: str | None = None  # the one that its file, folder or sheet is named after

    @classmethod
    def of(cls, value: Any, place: str = "") -> "Row":
        """From a JSON object. Any other value has no columns, and is the row's one value."""
        if not isinstance(value, dict):
            return cls(place, (), [value])
        return cls(place, _column_names(keys := tuple(value)), list(value.values()), keys)

    def get(self, *names: str) -> Any:
        """The value under the earliest of `names` that has one."""
        for at in find_columns(self.columns, names):
            if not is_blank(value := self.values[at]):
                return value
        return None

    def fields(self) -> dict[str, Any]:
        """The values, by the columns' names as the file spells them."""
        return dict(zip(self.written or self.columns, self.values, strict=False))

    @property
    def listed_keys(self) -> str:
        """For a refusal."""
        return examples(dict.fromkeys(filter(None, self.written or self.columns)), 16)

    def with_first(self, key: str, value: object) -> "Row":
        """The row with one more column, which is found before any other of its name."""
        columns, written = (column_name(key), *self.columns), (key, *(self.written or self.columns))
        return Row(self.place, columns, [value, *self.values], written, self.split)

    def without(self, columns: Collection[str]) -> "Row":
        places = [at for at, column in enumerate(self.columns) if column not in columns]
        parts = self.columns, self.values, self.written or self.columns
        names, values, written = (tuple(part[at] for at in places) for part in parts)
        return Row(self.place, names, values, written, self.split)

    def of_image(self, name: object, keep_ids: bool = True) -> "Row":
        """The row of the image `name`, whatever the row calls it. Its ids stay as further names."""
        unnamed = self._replace(columns=_without_names(self.columns, keep_ids))
        return unnamed.with_first("image", name)


@lru_cache(maxsize=1024)
def _without_names(columns: tuple[str, ...], keep_ids: bool) -> tuple[str, ...]:
    ids = _KINDS if keep_ids else {}
    return tuple(ids.get(c, "") if c in NAMING_COLUMNS and c != "name" else c for c in columns)


class ImageNames(NamedTuple):
    """The name that a row gives its image, that name's kind, and its names of other kinds."""

    name: object
    kind: str
    others: dict[str, object]


def image_names(row: Row, columns: tuple[str, ...] = IMAGE_COLUMNS) -> ImageNames:
    """Every name that the row gives its image. The earliest of `columns` gives the id."""
    names: dict[str, object] = {}
    for at in find_columns(row.columns, columns):
        value, kind = row.values[at], _KINDS.get(row.columns[at], "file_name")
        if isinstance(value, list) and len(value) == 1:
            (value,) = value
        if isinstance(value, dict):  # a picture as the Hugging Face Hub keeps it
            value = value.get("path")
        if is_blank(value):
            if not names and isinstance(value, str):
                break  # an empty cell: another column's number would be taken for this one's
        elif kind != "file_name" or not names:
            names.setdefault(kind, value)
        elif is_picture_name(value) and value.endswith(str(names.get(kind, "")).strip()):
            names[kind] = value  # a path says more than the file's name
    name, folder = names.get("file_name"), row.get(*_FOLDER_COLUMNS)
    if isinstance(folder, str) and is_picture_name(name) and not is_picture_name(folder):
        names["file_name"] = f"{folder.strip()}/{str(name).strip()}"
    kind = next(iter(names), "id")
    return ImageNames(names.pop(kind, None), kind, names)


def image_of(
    row: Row, key: str = "image_column", columns: tuple[str, ...] = IMAGE_COLUMNS
) -> ImageNames:
    """As `image_names`, for a row that must name one image. `key` names its column."""
    names = image_names(row, columns)
    if names.name is not None and not isinstance(names.name, list):
        return names
    keys = [(row.written or row.columns)[at] for at in find_columns(row.columns, columns)]
    if names.name:
        problem = f"its {keys[0]} lists several pictures"
    else:
        problem = f"the image id is missing under {keys[0]}" if keys else "names no image"
    raise InputError(
        f"{problem}. Give each row one image, or choose its column with {key}= from "
        f"{row.listed_keys or 'the keys of an object'}."
    )
