"""The file that has what a system wrote for each image, beside what people wrote."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from groundtell.data.info import Box
from groundtell.errors import InputError
from groundtell.storage.files import reading, replacing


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


def write_sentences(path: Path, images: Iterable[CaptionedImage]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        file.writelines(json.dumps(image) + "\n" for image in images)


def read_sentences(path: Path) -> Iterator[CaptionedImage]:
    kind = TypeAdapter(CaptionedImage)
    with reading(path) as file:
        for number, line in enumerate(file, 1):
            try:
                yield kind.validate_json(line)
            except ValidationError:
                raise InputError(f"{path}, line {number}: damaged. Delete the file.") from None
