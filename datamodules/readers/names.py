"""Lists of names, one a line: groundable classes, region labels and detector queries."""

import logging
from pathlib import Path

import numpy as np

from groundtell.data.ids import written
from groundtell.errors import InputError
from groundtell.readers.columns import column_name
from groundtell.storage.arrays import load_arrays
from groundtell.storage.files import json_start, parse_json, read_text
from groundtell.storage.plain_pickles import pickled_list
from groundtell.text.words import composed

log = logging.getLogger(__name__)
_HEADERS = {
    "class", "classes", "classname", "classnames", "name", "names", "label", "labels", "category",
    "id", "classid", "index",
}  # fmt: skip
_LONGEST_NAME = 3  # words; a first line with more is a title


def read_names(path: Path, may_have_title: bool = False) -> list[str]:
    """In lower case. A name's synonyms, on its line, stay with it and are split by commas."""
    if path.suffix.lower() == ".npy":
        return _array_names(path)
    text = read_text(path)
    if json_start(text) == "[":
        lines = [str(name) for name in parse_json(text, path)]
    else:
        lines = text.split("\n")
    names = []
    for line in map(composed, lines):
        cells = line.replace(";", ",").replace("\t", ",").replace("|", ",").split(",")
        synonyms = [" ".join(cell.strip().strip('"').lower().split()) for cell in cells]
        synonyms = list(filter(None, synonyms))
        if synonyms and not synonyms[0].startswith("#"):
            names.append(",".join([s for s in synonyms if not s.isdigit()] or synonyms))  # no ids
    # Only the first lines can be a title and a header: further down, "class" is a class.
    if names and names[0].endswith(":"):
        del names[0]
    elif names and len(names[0].split(",")[0].split()) > _LONGEST_NAME:
        if not may_have_title:  # labels are known by their line, so a wrong guess would shift all
            raise InputError(
                f'{path}: "{names[0]}" could be a title or a name. Remove a title or end it with a '
                "colon, and shorten a name to three words."
            )
        log.warning('%s: "%s" is read as a title. If it is a name, shorten it.', path, names.pop(0))
    if names and {column_name(cell) for cell in names[0].split(",")} <= _HEADERS:
        del names[0]
    if not names:
        raise InputError(f"{path}: holds no names. Write one on each line.")
    return names


def _array_names(path: Path) -> list[str]:
    """An array has no title or header, and every place in it counts."""
    names = pickled_list(path) or np.squeeze(next(iter(load_arrays(path).values()))).tolist()
    if not (isinstance(names, list) and names and all(isinstance(n, str | bytes) for n in names)):
        raise InputError(f"{path}: is no list of names. Give a text file with one on each line.")
    spelled = (composed(written(name)).lower().split(",") for name in names)
    return [",".join(" ".join(synonym.split()) for synonym in own) for own in spelled]


def read_classes(path: Path) -> list[str]:
    classes = list(dict.fromkeys(read_names(path, may_have_title=True)))
    if len(classes) == 1 and "," in classes[0]:  # the whole list, saved across one row
        return classes[0].split(",")
    return classes
