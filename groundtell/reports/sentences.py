# TEMP: goes once task=score writes a Result.
"""The file that has what a system wrote for each image, beside what people wrote."""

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


def sentences_file(folder: Path, split: str) -> Path:
    return folder / "details" / f"sentences_{split}.jsonl"
