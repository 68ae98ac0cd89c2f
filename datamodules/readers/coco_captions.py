"""COCO's captions_*.json."""

from pathlib import Path
from typing import Any

from groundtell.datamodules.readers.documents import field, size_of
from groundtell.datamodules.records import CaptionSet, Problems


def read_coco_captions(document: dict[str, Any], path: Path, problems: Problems) -> CaptionSet:
    found = CaptionSet("COCO captions")
    for number, record in enumerate(document.get("images") or [], 1):
        with problems.at(f"{path}, image {number}"):
            image = found.new_image(field(record, "id"))
            image.size, image.file_name = size_of(record), record.get("file_name")
    for number, record in enumerate(document["annotations"], 1):
        with problems.at(f"{path}, annotation {number}"):
            found.add_caption(field(record, "image_id"), field(record, "caption"), problems)
    return found
