"""Which image is in which split: a folder of lists, a JSON object, or a table."""

import hashlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from groundtell.data.identity import IdIndex
from groundtell.data.ids import PICTURE_SUFFIXES, image_key, is_picture_name
from groundtell.datamodules.readers.captions.karpathy import karpathy_names
from groundtell.errors import InputError, examples
from groundtell.readers.archives import is_hidden
from groundtell.readers.columns import (
    IMAGE_COLUMNS,
    SPLIT_COLUMNS,
    ImageNames,
    Row,
    image_names,
    image_of,
)
from groundtell.readers.problems import Problems
from groundtell.readers.rows import Wanted, listed, pairs_of, read_rows, unwrapped
from groundtell.readers.split_names import SPLIT_NAMES, TRAIN_AND_VAL, split_in_name, split_name

log = logging.getLogger(__name__)
_LIST_SUFFIXES = ("", ".txt", ".csv", ".tsv", ".lst", ".list", ".json", ".jsonl", ".parquet")
_PICTURE = "|".join(map(re.escape, PICTURE_SUFFIXES))
_PATH_AND_MORE = re.compile(rf"(.*?(?:{_PICTURE}))(?:#\d+)?(?:\s+(.*))?", re.IGNORECASE)
HELD_OUT_SHARE = 0.1
_BORDER = 0.1  # between the hashes of validation and of test
Listing = Iterator[tuple[str, ImageNames, object]]  # place, image, split


class SplitLists(NamedTuple):
    id_index: IdIndex
    splits: dict[str, str]  # by the keys of `id_index`


def read_split_lists(path: Path, problems: Problems) -> SplitLists:
    """The split of each image that the file or folder lists. An image in two is in neither."""
    splits: dict[str, tuple[str, str]] = {}
    id_index, contested = IdIndex(), set()
    for place, (name, kind, others), given in (
        _folder(path, problems) if path.is_dir() else _file(path, problems)
    ):
        with problems.at(place):
            split, key = split_name(given), id_index.add(name, kind, **others)
            before, where = splits.setdefault(key, (split, place))
            if before != split:
                contested.add(key)
                raise InputError(
                    f"image {id_index.id(key)} is in {split}, but also in {before} ({where}). "
                    "Keep it in one split."
                )
    if not splits:
        raise InputError(f"{path}: names no image. Give lists of ids; see docs/data.md.")
    return SplitLists(
        id_index, {k: split for k, (split, _) in splits.items() if k not in contested}
    )


def _plain(name: object) -> ImageNames:
    return ImageNames(name, "id", {})


def _folder(folder: Path, problems: Problems) -> Listing:
    files = {
        path: Path(path.name.lower().removesuffix(".gz"))
        for path in sorted(folder.iterdir())
        if not path.is_dir() and not is_hidden(Path(path.name))
    }
    files = {path: name for path, name in files.items() if name.suffix in _LIST_SUFFIXES}
    lists = {path: split for path, name in files.items() if (split := split_in_name(name.stem))}
    if not {"train", "val"} & set(lists.values()):  # then trainval.txt repeats no other list
        lists |= {path: "train" for path, name in files.items() if TRAIN_AND_VAL.search(name.stem)}
    # JSON beside plain lists is more likely their captions or boxes.
    lists = {p: s for p, s in lists.items() if files[p].suffix not in _LIST_SUFFIXES[-3:]} or lists
    if not lists:
        raise InputError(f"{folder}: holds no list of ids. Add train.txt, val.txt and test.txt.")
    if unread := [path.name for path in files if path not in lists]:
        log.warning(
            "%s: %s not read as a split. A list has just one of train, val and test in its name.",
            folder,
            examples(unread, 6) + (" is" if len(unread) == 1 else " are"),
        )
    for path, split in lists.items():
        if not path.exists():
            raise InputError(f"{path}: is a link that leads nowhere. Repair it, or remove it.")
        yield from ((place, names, split) for place, names in _one_list(path, problems))


def _one_list(path: Path, problems: Problems) -> Iterator[tuple[str, ImageNames]]:
    _, rows, document, table = read_rows(path, problems, Wanted("images"))
    if isinstance(document, dict):
        one_row = isinstance(image_names(Row.of(document)).name, str | int)
        document = [document] if one_row else document.get("images") or unwrapped(document)
    if isinstance(document, dict | list):
        rows = listed(list(document), path)
    if table is None:
        named = ((row.place, _row_names(row)) for row in rows)
        yield from ((place, names) for place, names in named if names.name is not None)
        return
    for line, cells in table.rows:
        cells = [cell.strip() for cell in cells if cell.strip()]
        if not cells[0].startswith("#"):
            for names in _names_in_line(cells, alone=len(table.rows) == 1):
                yield f"{path}, line {line}", names


def _row_names(row: Row) -> ImageNames:
    return image_names(row) if row.columns else _plain(row.values[0] if row.values else None)


def _names_in_line(cells: list[str], alone: bool) -> list[ImageNames]:
    """One image, its file and its id in either order, or a whole list saved across the line."""
    if len(cells) == 1:
        words = cells[0].split()
        numbers = alone and all(word.isdigit() for word in words)
        id_first = (
            len(words) == 2 and words[0].isdigit() and ("/" in words[1] or words[0] in words[1])
        )
        if numbers or id_first or all(map(is_picture_name, words)):
            cells = words
        elif parts := _PATH_AND_MORE.fullmatch(cells[0]):
            cells = [part for part in parts.groups() if part]
    files = [cell for cell in cells if is_picture_name(cell)]
    if len(files) == 1 and len(cells) == 2:
        (other,) = (cell for cell in cells if cell not in files)
        return [
            ImageNames(files[0], "file_name", {"id": other if len(other.split()) == 1 else None})
        ]
    return [
        ImageNames(cell, "file_name" if files else "id", {})
        for cell in cells
        if not cell.startswith("#")
    ]


def _file(path: Path, problems: Problems) -> Listing:
    _, rows, document, table = read_rows(path, problems, Wanted("splits", SPLIT_COLUMNS))
    if isinstance(document, dict):
        yield from _json(document, path)
    elif table is None:
        for row in rows:
            with problems.at(row.place):
                yield row.place, image_of(row), row.get(*SPLIT_COLUMNS) or row.split or ""
    else:
        for line, cells in table.rows:
            cells = cells[0].rsplit(None, 1) if len(cells) == 1 else cells
            if cells[0].startswith("#"):
                continue
            if len(cells) < 2:
                raise InputError(
                    f"{path}, line {line}: needs an image and its split. Add the split, or give a "
                    "folder with train.txt, val.txt and test.txt."
                )
            name, split = cells[1::-1] if cells[0].strip().casefold() in SPLIT_NAMES else cells[:2]
            yield f"{path}, line {line}", _plain(name), split


def _json(document: dict[str, Any], path: Path) -> Listing:
    if isinstance(images := document.get("images"), list):  # Karpathy's file, or GVD's dictionary
        for number, image in enumerate(images, 1):
            if not isinstance(image, dict) or "split" not in image:
                raise InputError(f"{path}, image {number}: has no split. Give a file with splits.")
            by_file = image.get("cocoid") or image.get("filename")
            names = (
                karpathy_names(image)
                if by_file
                else image_names(Row.of(image), ("id", *IMAGE_COLUMNS))
            )
            if image["split"] != "rest":
                yield f"{path}, image {number}", names, image["split"]
        return
    if isinstance(inside := unwrapped(document), list):
        yield from ((r.place, image_names(r), r.get(*SPLIT_COLUMNS)) for r in listed(inside, path))
        return
    lists = {key: value for key, value in inside.items() if isinstance(value, list)}
    if unknown := [key for key in lists if not split_in_name(key)]:
        raise InputError(f"{path}: {examples(unknown)} is no split. Write train, val or test.")
    for key, entries in lists.items():
        for row in listed(entries, path, f"{key} entry"):
            yield row.place, _row_names(row), split_in_name(key)
    if not lists:
        yield from ((f"{path}, image {name}", _plain(name), s) for name, s in pairs_of(inside))


def seeded_split(name: str, seed: int, val_share: float, test_share: float) -> str:
    """An image's split, by its own name and the seed, so that no other image can move it.

    The name's hash is a point on a circle, where the held-out splits grow away from one border, so
    neither moves the other.
    """
    digest = hashlib.sha256(f"{seed}/{image_key(name)}".encode()).digest()
    place = (int.from_bytes(digest[:6]) / 2**48 - _BORDER) % 1
    if place < test_share:
        return "test"
    return "val" if place >= 1 - val_share else "train"
