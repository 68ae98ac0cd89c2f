"""The file that has what a system wrote for each image, beside what people wrote."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from groundtell.data.info import Box


class BoxedText(NamedTuple):
    text: str  # some words of the caption
    boxes: Sequence[Box]  # several for a plural, and none where nothing was found


class CaptionedImage(NamedTuple):
    image: str
    size: tuple[int, int] | None
    references: list[str]  # those that the caption is scored against
    caption: str
    boxed: list[BoxedText]  # in the caption's order


def letters(text: str) -> str:
    """What stays of a caption however it was capitalised, spaced and punctuated."""
    return re.sub(r"[\W_]+", "", text.lower())


def sentences_file(folder: Path, split: str) -> Path:
    return folder / "details" / f"sentences_{split}.jsonl"
