"""Flickr8k's and Flickr30k's token files: `<file>#<n>`, a tab, the caption."""

import re
from pathlib import Path

from groundtell.datamodules.records import CaptionSet, Problems
from groundtell.errors import InputError

_LINE = re.compile(r'\s*"?([^\s"#,;|][^\t"#,;|]*)#\d+"?(?:[\t ,;|]+(.*))?')
_QUOTED = re.compile(r'"((?! )(?:[^"]|"")*)"[\s,;]*')


def is_token_file(text: str) -> bool:
    lines = [line for line in text[:20_000].split("\n") if line.strip()][:20]
    matches = [found for line in lines if (found := _LINE.fullmatch(line))]
    return 2 * sum(not found[1].endswith(" ") for found in matches) > len(lines)


def read_token_file(text: str, path: Path, problems: Problems) -> CaptionSet:
    found = CaptionSet("Flickr tokens")
    for number, line in enumerate(text.split("\n"), 1):
        parts = _LINE.fullmatch(line)
        is_title = parts is None and not found.images
        if not line.strip(" \t,;") or is_title:
            continue
        with problems.at(f"{path}, line {number}"):
            if parts is None:
                raise InputError("is not <file>#<number>, a tab and a caption. Repair the line.")
            found.add_caption(parts[1], _caption(parts[2] or ""), problems)
    return found


def _caption(text: str) -> str:
    if quoted := _QUOTED.fullmatch(text):  # by a spreadsheet
        return quoted[1].replace('""', '"')
    if "\t" in text.strip():
        raise InputError("has a column after the caption. Remove it, or add a header row.")
    return text
