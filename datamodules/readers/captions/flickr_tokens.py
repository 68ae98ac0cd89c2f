"""Flickr's token files (`<file>#<n>`, a tab, the caption), and lines of a name and a caption."""

import re
from pathlib import Path

from groundtell.data.ids import PICTURE_SUFFIXES
from groundtell.datamodules.prepare.progress import progress
from groundtell.datamodules.readers.captions.rows import CAPTION_COLUMNS, NUMBERED_COLUMNS
from groundtell.datamodules.readers.containers.tables import IMAGE_COLUMNS, find_header
from groundtell.datamodules.records import CaptionSet, Problems
from groundtell.errors import InputError

_LINE = re.compile(r'\s*"?([^\s"#,;|][^\t"#,;|]*)(?:#(?:enc|zh[a-z]))?#\d+"?(?:[\t ,;|]+(.*))?')
_QUOTED = re.compile(r'"((?! )(?:[^"]|"")*)"[\s,;]*')
_PICTURE = "|".join(map(re.escape, PICTURE_SUFFIXES))
# A picture's name or an id with a digit, and then a space where a table would have its separator.
_SPACED = re.compile(
    rf'\s*(?![^\t,;|]*(?:{_PICTURE}) *[\t,;|])([^\t",;|]*?(?:{_PICTURE})|[^\s",;|\d]*\d[^\s",;|]*)'
    r"(?:[ \xa0]+(?![ \t,;|])([^\t]*))?\s*",
    re.IGNORECASE,
)


def _head(text: str) -> list[str]:
    return [line for line in text[:20_000].split("\n") if line.strip()][:20]


def is_token_file(text: str) -> bool:
    lines = _head(text)
    matches = [found for line in lines if (found := _LINE.fullmatch(line))]
    return 2 * sum(not found[1].endswith(" ") for found in matches) > len(lines)


def is_spaced_file(text: str) -> bool:
    if find_header(text, IMAGE_COLUMNS, CAPTION_COLUMNS + NUMBERED_COLUMNS):
        return False
    matches = [_SPACED.fullmatch(line[:1000]) for line in _head(text)]
    return 3 * sum(bool(found and found[2]) for found in matches) > 2 * len(matches)


def read_token_file(text: str, path: Path, problems: Problems) -> CaptionSet:
    shape = "<file>#<number>, a tab and a caption"
    return _read_lines(text, path, problems, CaptionSet("Flickr tokens"), _LINE, shape)


def read_spaced_file(text: str, path: Path, problems: Problems) -> CaptionSet:
    shape = "an image, a space and a caption"
    return _read_lines(text, path, problems, CaptionSet("named lines"), _SPACED, shape)


def _read_lines(
    text: str, path: Path, problems: Problems, found: CaptionSet, form: re.Pattern[str], shape: str
) -> CaptionSet:
    for number, line in enumerate(progress(text.split("\n"), "Captions"), 1):
        parts = form.fullmatch(line)
        is_title = parts is None and not found.images
        if not line.strip(" \t,;") or is_title:
            continue
        with problems.at(f"{path}, line {number}"):
            if parts is None:
                raise InputError(f"is not {shape}. Repair the line.")
            found.add_caption(parts[1], _caption(parts[2] or ""), problems)
    return found


def _caption(text: str) -> str:
    if quoted := _QUOTED.fullmatch(text):  # by a spreadsheet
        return quoted[1].replace('""', '"')
    if "\t" in text.strip():
        raise InputError("has a column after the caption. Remove it, or add a header row.")
    return text
